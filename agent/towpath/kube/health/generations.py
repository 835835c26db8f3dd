"""Keeps what a controller said about an earlier spec from counting, as success or as failure."""

from typing import Any

from towpath.kube.health.reading import condition, field, mappings, number, text
from towpath.model.base import KubeObject


def unobserved(kube_object: KubeObject) -> str | None:
    """Why the status is not about the present spec, if it is not."""
    generation = number(kube_object, "metadata", "generation")
    status = field(kube_object, "status")
    observed = number(status, "observedGeneration", default=generation)
    conditions = mappings(status, "conditions")
    stale = [item for item in conditions if _is_stale(item, generation)]
    # Operators leave old side conditions standing, so only the summary, or all of them, hold things up.
    if stale and (len(stale) == len(conditions) or any(text(item, "type") == "Ready" for item in stale)):
        observed = min(observed, max(number(item, "observedGeneration") for item in stale))
    if not generation or observed >= generation:
        return None
    reason = f"its controller has not caught up with generation {generation}"
    # Flux says why it is stuck in a current condition, while its observedGeneration stays behind.
    current = [item for item in conditions if number(item, "observedGeneration") == generation]
    ready = condition({"conditions": current}, "Ready")
    return f"{reason}; {ready}" if ready.false else reason


def without_stale_conditions(kube_object: KubeObject) -> KubeObject:
    generation = number(kube_object, "metadata", "generation")

    def current(node: Any, key: object) -> Any:
        if isinstance(node, dict):
            return {name: current(value, name) for name, value in node.items()}
        if isinstance(node, list):
            return [
                current(item, None) for item in node if key != "conditions" or not _is_stale(item, generation)
            ]
        return node

    return {**kube_object, "status": current(kube_object.get("status"), None)}


def _is_stale(condition: object, generation: int) -> bool:
    return 0 < number(condition, "observedGeneration") < generation

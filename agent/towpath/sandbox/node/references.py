"""The ConfigMaps and Secrets that a pod needs before its containers can start."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from towpath.sandbox.node.api import Api, Json, path_beside


@dataclass(frozen=True)
class Reference:
    kind: str
    name: str
    keys: tuple[str, ...] = ()


def mounted_by(pod: Json) -> Iterator[Reference]:
    for volume in pod["spec"].get("volumes", []):
        for source in (volume, *(volume.get("projected", {}).get("sources") or [])):
            for field, kind in (("configMap", "ConfigMap"), ("secret", "Secret")):
                if (used := source.get(field)) and not used.get("optional"):
                    keys = tuple(item["key"] for item in used.get("items", []))
                    yield Reference(kind, used.get("name") or used["secretName"], keys)


def read_by(container: Json) -> Iterator[Reference]:
    for source in (
        *container.get("envFrom", []),
        *(item.get("valueFrom", {}) for item in container.get("env", [])),
    ):
        for field, kind in (("configMap", "ConfigMap"), ("secret", "Secret")):
            if (used := source.get(f"{field}Ref") or source.get(f"{field}KeyRef")) and not used.get(
                "optional"
            ):
                yield Reference(kind, used["name"], (used["key"],) if "key" in used else ())


async def first_missing(api: Api, pod: Json, references: Iterable[Reference]) -> str | None:
    """In the kubelet's words."""
    for reference in references:
        kind, name = reference.kind, reference.name
        found = await api.get(path_beside(pod, f"{kind.lower()}s", name))
        if found is None:
            return f'{kind.lower()} "{name}" not found'
        for key in reference.keys:
            if key not in found.get("data", {}) and key not in found.get("binaryData", {}):
                return f"couldn't find key {key} in {kind} {pod['metadata']['namespace']}/{name}"
    return None

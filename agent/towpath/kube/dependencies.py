"""Recognises rejections that are about another object of the same release."""

from collections.abc import Iterable

from towpath.kube.api_errors import Rejected
from towpath.kube.declaring import Declared
from towpath.kube.health.reading import text
from towpath.kube.identity import ObjectKey


def kind_defined_by(definition: Declared) -> tuple[str, str]:
    return text(definition.body, "spec", "group"), text(definition.body, "spec", "names", "kind")


def missed_by(error: Rejected, candidates: Iterable[ObjectKey]) -> ObjectKey | None:
    """The one that admission looked for and did not find, such as a pod's ServiceAccount."""
    message = str(error)
    if error.code not in (403, 404) or error.is_by_policy:
        return None
    for key in candidates:
        is_named = f'"{key.name}" not found' in message or f" {key.name} was found" in message
        if is_named and key.kind.lower() in message.lower():
            return key
    return None

"""Fields that people have added to an applied object. No release removes them, so they must be seen."""

import json
from collections.abc import Iterator
from functools import lru_cache

from towpath.kube.context import TargetContext
from towpath.kube.objects import marks
from towpath.kube.objects.declaration import Declared
from towpath.kube.objects.fields import Field, undeclared
from towpath.kube.objects.identity import DEFINITION, NAMESPACE
from towpath.kube.objects.managed_fields import FieldSet, entries_of, fields_of
from towpath.model.base import KubeObject
from towpath.model.events.status import Addition
from towpath.model.text.patterns import fits_any

MOST_OBJECTS = 50
_MOST_FIELDS = 20
# A manager is named after its User-Agent unless it says otherwise. Web consoles pass on the browser's.
_PEOPLES_TOOLS = (
    *("kubectl", "kubectl.exe", "kubectl-*", "oc", "oc.exe", "k9s", "k9s.exe"),
    *("Mozilla", "dashboard", "dashboard-api", "headlamp*", "node-fetch", "curl"),
)
_KUBECTLS_NOTES = ("f:kubectl.kubernetes.io/", "f:kubernetes.io/change-cause")


def added_by_hand(context: TargetContext, item: Declared, live: KubeObject) -> Addition | None:
    edits = [
        entry
        for entry in entries_of(live)
        if _is_a_persons_tool(str(entry.get("manager"))) and entry.get("subresource") != "status"
        # Whoever makes the object anew from an export is credited with the server's defaults too.
        if f"f:{marks.OWNERS}" not in fields_of([entry]).get("f:metadata", {}).get("f:annotations", {})
    ]
    # These are meant to be filled in or shared by others.
    if not edits or item.key.type in (NAMESPACE, DEFINITION) or marks.is_on(item.body, marks.CREATE_ONLY):
        return None
    theirs = fields_of(edits)
    added = [part for one in undeclared(Field.root(live), item.body) for part in _among(one, theirs)]
    managers = {
        str(entry["manager"])
        for entry in edits
        if any(one.share_of(fields_of([entry])) is not None for one in added)
    }
    fields = list(map(_path, added))[:_MOST_FIELDS]
    return (
        Addition(subject=context.subject(item.key), fields=fields, managers=sorted(managers))
        if added
        else None
    )


@lru_cache(maxsize=256)
def _is_a_persons_tool(manager: str) -> bool:
    return fits_any(manager, _PEOPLES_TOOLS)


def _among(one: Field, fields: FieldSet) -> Iterator[Field]:
    if one.share_of(fields) is None or one.steps[-1].startswith(_KUBECTLS_NOTES):
        return
    if one.is_item or not (parts := one.parts()):
        yield one
        return
    for part in parts:
        yield from _among(part, fields)


def _path(one: Field) -> str:
    """With the names of list items, since a variable's position says nothing."""
    parts = []
    for step, place in zip(one.steps, one.path, strict=True):
        name = json.loads(step[2:]).get("name", place) if step.startswith("k:") else place
        parts.append(f"[{name}]" if isinstance(place, int) or "." in place else f".{name}")
    return "".join(parts).removeprefix(".")

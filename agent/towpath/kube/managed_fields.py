"""The server's record of who set which field."""

import copy
import json
from collections.abc import Iterable
from typing import Any

from towpath.kube import marks
from towpath.model.base import KubeObject, canonical_json, content_hash

FieldSet = dict[str, Any]
"""A tree with keys like `f:spec`, `k:{"name":"web"}`, `v:"finalizer"` and `.` for the node itself."""


def entries_of(kube_object: KubeObject) -> list[dict[str, Any]]:
    return kube_object["metadata"].get("managedFields") or []


def fields_of(entries: Iterable[dict[str, Any]]) -> FieldSet:
    return union(*(entry.get("fieldsV1") or {} for entry in entries))


def union(*sets: FieldSet) -> FieldSet:
    if len(sets) == 1:
        return sets[0]
    keys = {key for fields in sets for key in fields}
    return {key: union(*(fields[key] for fields in sets if key in fields)) for key in keys}


def field_set_at(kube_object: KubeObject, path: list[str]) -> FieldSet:
    """The field at this path, with all that it holds."""

    def tree(node: Any, rest: list[str]) -> FieldSet:
        if rest:
            return {f"f:{rest[0]}": tree(node[rest[0]], rest[1:])}
        parts = node.items() if isinstance(node, dict) else ()
        return {f"f:{name}": tree(part, []) for name, part in parts} | ({".": {}} if parts else {})

    return tree(kube_object, path)


def fingerprint(kube_object: KubeObject, manager: str) -> str:
    """Whoever changes or removes a field takes it from its manager. So while this stays as an apply left it,
    every applied field still has its value. Empty if the manager has no fields."""
    fields = fields_of(entry for entry in entries_of(kube_object) if entry.get("manager") == manager)
    proven = [kube_object["metadata"].get("uid"), marks.annotations(kube_object).get(marks.CONTENT), fields]
    return content_hash(canonical_json(proven))[:16] if fields else ""


def overruled(before: KubeObject, after: KubeObject) -> list[str]:
    """The other managers that an apply took fields from."""
    left = [(entry.get("manager"), entry.get("fieldsV1")) for entry in entries_of(after)]
    losers = {
        str(entry.get("manager"))
        for entry in entries_of(before)
        if (entry.get("manager"), entry.get("fieldsV1")) not in left
    }
    return sorted(name for name in losers if name.partition(":")[0] != marks.BOOKKEEPER)


def without(kube_object: KubeObject, fields: FieldSet, but: FieldSet) -> KubeObject:
    """A copy that lacks the fields which are in `fields` and not in `but`."""
    result = copy.deepcopy(kube_object)
    _strip(result, fields, but)
    return result


def _strip(node: Any, fields: FieldSet, but: FieldSet) -> None:
    for step, below in fields.items():
        if (place := _find(node, step)) is None:
            continue
        if step not in but and (not below or "." in below):
            del node[place]
        else:
            _strip(node[place], below, but.get(step, {}))


def _find(node: Any, step: str) -> str | int | None:
    form, _, name = step.partition(":")
    if form == "f" and isinstance(node, dict):
        return name if name in node else None
    if form in ("k", "v") and isinstance(node, list):
        wanted = json.loads(name)
        for index, item in enumerate(node):
            if item == wanted or (form == "k" and isinstance(item, dict) and item | wanted == item):
                return index
    return None

"""Compares the server's answer with the declaration. It accepts some changes without making them."""

import json
from collections.abc import Sequence

from towpath.kube.api.client import JSON
from towpath.kube.api.errors import Rejected, Unchangeable
from towpath.kube.context import TargetContext
from towpath.kube.health.fields import field, mappings
from towpath.kube.objects.declaration import Declared
from towpath.kube.objects.fields import Field, named, satisfies, unmet
from towpath.model.base import KubeObject

_SERVICE = ("", "Service")
_ALLOCATED = ("clusterIP", "clusterIPs", "ipFamilies", "nodePort", "healthCheckNodePort")


def left_out(body: KubeObject, answer: KubeObject) -> list[str]:
    return _left_out(_unmet(body, answer), answer)


def _left_out(unsatisfied: list[Field], answer: KubeObject) -> list[str]:
    absent = [leaf.path for leaf in unsatisfied if leaf.value_in(answer) is None]
    why = "a feature that is off, or an admission policy"
    return [f"the cluster leaves out {named(absent)}, because of {why}"] if absent else []


async def verify(
    context: TargetContext,
    item: Declared,
    body: KubeObject,
    earlier: KubeObject | None,
    dropped: Sequence[Field],
    live: KubeObject,
    answer: KubeObject,
) -> list[str]:
    """Gives notes for the plan, or raises Unchangeable.

    A value that did not move may be a default, or admission's choice. Then a new object would get it too.
    """
    is_service = item.key.type == _SERVICE
    if is_service and _is_headless(answer) and not _is_headless(body):
        raise Unchangeable("spec.clusterIP", "A headless Service stays headless")
    unsatisfied = _unmet(body, answer)
    unmoved = [
        leaf
        for leaf in unsatisfied
        if leaf.value_in(answer) == leaf.value_in(live) and leaf.value_in(earlier) != leaf.value
    ]
    staying = [
        leaf for one in dropped for leaf in one.leaves() if leaf.value and leaf.value_in(answer) == leaf.value
    ]
    notes = _left_out(unsatisfied, answer)
    if allocated := [leaf for leaf in staying if is_service and set(leaf.path) & set(_ALLOCATED)]:
        notes.append(f"{named(leaf.path for leaf in allocated)} is no longer declared, and stays allocated")
        staying = [leaf for leaf in staying if leaf not in allocated]
    if not unmoved and not staying:
        return notes
    if (new := await _as_new(context, item, body)) is None:
        paths = named(leaf.path for leaf in (*unmoved, *staying))
        return [*notes, f"{paths} stays as it is; the server refuses the dry run that would show why"]
    ignored = [leaf.path for leaf in unmoved if satisfies(leaf.value_in(new), leaf.value)]
    kept = [leaf.path for leaf in staying if leaf.value_in(new) != leaf.value]
    if ignored or kept:
        remedy = "; declare the value that you want instead of dropping the field" if kept else ""
        why = f"The server accepts the change and keeps the old value{remedy}"
        raise Unchangeable(named([*ignored, *kept]), why, is_silent=True)
    return notes


def _unmet(body: KubeObject, answer: KubeObject) -> list[Field]:
    return list(unmet(Field.root(body, answer), answer))


def _is_headless(service: KubeObject) -> bool:
    return "None" in (field(service, "spec", "clusterIP"), *(field(service, "spec", "clusterIPs") or ()))


async def _as_new(context: TargetContext, item: Declared, body: KubeObject) -> KubeObject | None:
    """What the server would make of the declaration if the object did not exist."""
    name = f"{item.key.name[:40].rstrip('-.')}-{item.content[:8]}"
    twin = json.loads(json.dumps(body))
    twin["metadata"]["name"] = name
    if item.key.type == _SERVICE:
        for part in (twin.get("spec") or {}, *mappings(twin, "spec", "ports")):
            for taken in ("nodePort", "healthCheckNodePort", *(() if _is_headless(body) else _ALLOCATED[:2])):
                part.pop(taken, None)
    path = item.resource.path(item.key.namespace)
    try:
        answer = await context.client.write("POST", path, twin, JSON, context.manager, dry_run=True)
    except Rejected:
        return None
    return dict(json.loads(json.dumps(answer).replace(name, item.key.name)))

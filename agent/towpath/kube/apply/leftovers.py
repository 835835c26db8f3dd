"""What a live object must lose to be as declared. An apply alone leaves whatever another manager has too."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from towpath.kube.api.client import MERGE
from towpath.kube.context import TargetContext
from towpath.kube.objects import marks
from towpath.kube.objects.declaration import Declared
from towpath.kube.objects.fields import Field, Path, named, satisfies, undeclared
from towpath.kube.objects.identity import NAMESPACE
from towpath.kube.objects.managed_fields import FieldSet, entries_of, fields_of, minus, union
from towpath.kube.objects.sequence import is_custom
from towpath.model.base import KubeObject

_ACCOUNT, _OLD_ACCOUNT = "f:serviceAccountName", "f:serviceAccount"
_NEVER_IN_THE_WAY = ("metadata", "status", "data", "binaryData")
# Not `kubectl-edit`, `kubectl-rollout` and their like: undoing a `rollout restart` would restart the pods.
_DEPLOYERS = (
    "argocd-application-controller",
    "argocd-controller",
    "helm",
    "helm-controller",
    "kubectl",
    "kubectl-client-side-apply",
    "kubectl-create",
    "kubectl-last-applied",
    "kubectl-replace",
    "kustomize-controller",
    "oc",
    "tailor",
)


class Leftovers:
    def __init__(
        self,
        context: TargetContext,
        item: Declared,
        live: KubeObject,
        body: KubeObject,
        earlier: KubeObject | None,
        yielded: Collection[Path],
    ) -> None:
        """`earlier` is what was declared when it was last applied."""
        self._body, self._earlier, self._yielded = body, earlier, yielded
        self._root = Field.root(live)
        self._undeclared = list(undeclared(self._root, body))
        before = predecessors(context, item, live)
        ours = [entry for entry in entries_of(live) if entry.get("manager") == context.manager]
        self._others = [entry for entry in entries_of(live) if entry not in ours and entry not in before]
        self._ours = fields_of(ours)
        self._inherited = _fields_set_by([*ours, *before])

        gone = [part for one in self._undeclared for part in self._no_longer_declared(one)]
        self.unwanted = [one for one in gone if not self._kept_by(one)]
        """All that is to go."""
        self.dropped = [one for one in self.unwanted if self._was_declared(one)]
        """Without a predecessor's, which include the defaults that the server filled in for it."""
        self.notes = [
            f"{named([one.path])} is no longer declared, and stays because {manager} sets it too"
            for one in gone
            if (manager := self._kept_by(one))
        ]
        renamed = self._renamed(self._root) if any(one.is_item for one in self._undeclared) else ()
        self.unwanted += [*renamed, *([] if is_custom(item.key) else self._aliases())]

    @property
    def contested(self) -> list[Field]:
        """The unwanted fields that an apply alone would leave."""
        others = fields_of(self._others)
        return [
            one
            for one in self.unwanted
            if one.share_of(self._ours) is None or one.share_of(others) is not None
        ]

    @property
    def foreign(self) -> list[Field]:
        """What else is not declared, and may have to make way for something that is."""
        return [
            one
            for one in self._undeclared
            if one not in self.unwanted and one.path[0] not in _NEVER_IN_THE_WAY and not self._is_yielded(one)
        ]

    def _was_declared(self, one: Field) -> bool:
        return one.share_of(self._ours) is not None or one.value_in(self._earlier) is not None

    def _is_yielded(self, one: Field) -> bool:
        return any(one.path[: len(path)] == path for path in self._yielded)

    def _no_longer_declared(self, one: Field) -> list[Field]:
        share, was_declared = one.share_of(self._inherited), one.value_in(self._earlier) is not None
        if (share is None and not was_declared) or self._is_yielded(one):
            return []
        if one.is_item:
            return [one] if was_declared or not share or "." in share else []
        found = [inner for part in one.parts() for inner in self._no_longer_declared(part)]
        return [one] if found == one.parts() else found

    def _kept_by(self, one: Field) -> str:
        """A program that applies a field means it to be there. An edit only happened to touch it."""
        for entry in self._others:
            manager = str(entry.get("manager"))
            is_meant = entry.get("operation") == "Apply" or entry.get("subresource") == "scale"
            if is_meant and not _is_deployer(manager) and one.share_of(fields_of([entry])) is not None:
                return manager
        return ""

    def _renamed(self, node: Field) -> Iterator[Field]:
        """Items whose key someone edited, like a container's name. The declared one must not get a twin."""
        parts, before = node.parts(), node.value_in(self._earlier)
        for part in parts:
            if isinstance(part.value, dict | list) and part.value_in(self._body) is not None:
                yield from self._renamed(part)
        if not isinstance(before, list) or not parts:
            return
        added = [
            part
            for part in parts
            if part in self._undeclared and part.managed and part.value_in(self._earlier) is None
        ]
        present = {part.steps for part in parts}
        for lost in Field(before, node.managed, node.steps, node.path).parts() if added else ():
            twins = [part for part in added if _is_alike(lost, part.value)]
            if lost.steps not in present and twins and not self._is_yielded(twins[0]):
                added.remove(twins[0])
                yield twins[0]

    def _aliases(self) -> Iterator[Field]:
        """The server fills each of a pod's two fields for its account from the other."""
        dropped = {one.steps for one in self.unwanted}
        for one in self._undeclared:
            *pod, name = one.steps
            other = {_ACCOUNT: _OLD_ACCOUNT, _OLD_ACCOUNT: _ACCOUNT}.get(name)
            if (*pod, other) in dropped:
                yield one
            old_spelling = Field(None, None, (*pod, _OLD_ACCOUNT))
            if name == _ACCOUNT and old_spelling.value_in(self._body) not in (None, one.value):
                yield one


def _is_alike(declared: Field, item: Any) -> bool:
    rest = {name: value for name, value in declared.value.items() if f'"{name}":' not in declared.steps[-1]}
    return satisfies(item, rest)


# Takes over other managers' fields. An apply removes only those that are ours alone.


def _is_deployer(manager: str) -> bool:
    return manager.removesuffix(".exe") in _DEPLOYERS


def predecessors(context: TargetContext, item: Declared, live: KubeObject) -> list[dict[str, Any]]:
    """The entries of the tools that deployed an object which is not ours yet."""
    # What a platform team put on a namespace, such as its pod security level, is not the app's to remove.
    if item.key.type == NAMESPACE or context.owner in marks.owners_of(live):
        return []
    # An app in the same namespace keeps its fields, unless the object is being taken from it.
    is_taken = not item.key.namespace or marks.TAKE_FROM in marks.annotations(item.body)
    sharers = [] if is_taken else [marks.manager_of(owner.app) for owner in marks.owners_of(live)]
    return [
        entry
        for entry in entries_of(live)
        if not entry.get("subresource")
        and (manager := entry.get("manager", "")) not in (context.manager, *sharers)
        and (_is_deployer(manager) or manager.startswith(marks.manager_of("")))
    ]


async def take_over(
    context: TargetContext, item: Declared, live: KubeObject, also: Sequence[Field]
) -> KubeObject:
    """Makes ours the predecessors' fields, and `also` ours alone. No value changes."""
    earlier = predecessors(context, item, live)
    if not earlier and not also:
        return live
    merged = [e for e in entries_of(live) if e in earlier or e.get("manager") == context.manager]
    ours = {
        "manager": context.manager,
        "operation": "Apply",
        "apiVersion": merged[0]["apiVersion"] if merged else live["apiVersion"],
        "fieldsType": "FieldsV1",
        "fieldsV1": union(_fields_set_by(merged), *(one.as_field_set() for one in also)),
    }
    others = [entry for entry in entries_of(live) if entry not in merged]
    for one in also:
        others = [entry | {"fieldsV1": minus(entry.get("fieldsV1") or {}, one.steps)} for entry in others]
    metadata = {"managedFields": [ours, *others], "resourceVersion": live["metadata"]["resourceVersion"]}
    return await context.client.write("PATCH", item.path, {"metadata": metadata}, MERGE, marks.BOOKKEEPER)


def _fields_set_by(entries: list[dict[str, Any]]) -> FieldSet:
    fields = fields_of(entries)
    # A Secret that was applied with `stringData` has no manager for the keys that this became.
    return union(fields, {"f:data": fields["f:stringData"]}) if "f:stringData" in fields else fields

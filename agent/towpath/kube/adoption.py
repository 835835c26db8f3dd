"""Takes over the fields of the tool that deployed an object before, so that those we do not declare go."""

from collections.abc import Sequence
from typing import Any

from towpath.kube import marks
from towpath.kube.client import JSON, MERGE
from towpath.kube.declaring import Declared
from towpath.kube.identity import NAMESPACE
from towpath.kube.managed_fields import FieldSet, entries_of, fields_of, union, without
from towpath.kube.site import Site
from towpath.model.base import KubeObject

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


def predecessors(site: Site, item: Declared, live: KubeObject) -> list[dict[str, Any]]:
    # What a platform team put on a namespace, such as its pod security level, is not the app's to remove.
    if item.key.type == NAMESPACE:
        return []
    return [
        entry
        for entry in entries_of(live)
        if not entry.get("subresource")
        and (manager := entry.get("manager", "")) != site.manager
        and (manager.removesuffix(".exe") in _DEPLOYERS or manager.startswith(marks.manager_of("")))
    ]


async def inherit_fields(
    site: Site, item: Declared, live: KubeObject, also: Sequence[FieldSet] = ()
) -> KubeObject:
    """Makes them ours, so that the next apply removes those that it does not set."""
    earlier = predecessors(site, item, live) if site.owner not in marks.owners_of(live) else []
    if not earlier and not also:
        return live
    merged = [e for e in entries_of(live) if e in earlier or e.get("manager") == site.manager]
    ours = {
        "manager": site.manager,
        "operation": "Apply",
        "apiVersion": merged[0]["apiVersion"] if merged else live["apiVersion"],
        "fieldsType": "FieldsV1",
        "fieldsV1": union(_fields_set_by(merged), *also),
    }
    metadata = {
        "managedFields": [ours, *(entry for entry in entries_of(live) if entry not in merged)],
        "resourceVersion": live["metadata"]["resourceVersion"],
    }
    return await site.client.write("PATCH", item.path, {"metadata": metadata}, MERGE, marks.BOOKKEEPER)


async def preview_inheritance(site: Site, item: Declared, applied: KubeObject) -> KubeObject:
    """What a dry run would have given after `inherit_fields`, which a dry run cannot build on."""
    if not (earlier := predecessors(site, item, applied)):
        return applied
    others = fields_of(entry for entry in entries_of(applied) if entry not in earlier)
    stripped = without(applied, _fields_set_by(earlier), but=others)
    # The earlier tool also owns the defaults that the server filled in. This brings them back.
    return await site.client.write("PUT", item.path, stripped, JSON, site.manager, dry_run=True)


def _fields_set_by(entries: list[dict[str, Any]]) -> FieldSet:
    fields = fields_of(entries)
    # A Secret that was applied with `stringData` has no manager for the keys that this became.
    return union(fields, {"f:data": fields["f:stringData"]}) if "f:stringData" in fields else fields

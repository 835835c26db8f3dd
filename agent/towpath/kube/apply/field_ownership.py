"""Leaves alone the fields that others rightly set or that would lose data to set back, and says why."""

import copy
import dataclasses
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from towpath.kube.api.discovery import AUTOSCALERS
from towpath.kube.api.errors import Rejected
from towpath.kube.apply.stateful_sets import STATEFUL_SET
from towpath.kube.context import TargetContext
from towpath.kube.health.fields import field, mappings, number, text
from towpath.kube.objects import marks
from towpath.kube.objects.declaration import Declared
from towpath.kube.objects.fields import Field, Path, named, quantity, unmet, without_nulls
from towpath.kube.objects.identity import CLAIM, JOB, ObjectKey
from towpath.kube.objects.lookups import with_reused_values
from towpath.kube.objects.managed_fields import entries_of
from towpath.model.base import KubeObject
from towpath.model.documents.objects import FieldSelector, selected_paths
from towpath.model.text.field_paths import Location, locate

_SCALERS = ("HorizontalPodAutoscaler", "ScaledObject")
_REPLICAS = ("spec", "replicas")
# Manifests often hold a blank where a controller will write. To restore it would break what the object does.
_FILLED_IN = {
    "APIService": "spec.caBundle",
    "CustomResourceDefinition": "spec.conversion.webhook.clientConfig.caBundle",
    "MutatingWebhookConfiguration": "webhooks[*].clientConfig.caBundle",
    "PersistentVolumeClaim": "spec.volumeName",
    "Route": "spec.host",
    "ValidatingWebhookConfiguration": "webhooks[*].clientConfig.caBundle",
}
# The last is a newline in base64, which Kubebuilder writes as an empty CA bundle.
_BLANKS = (None, "", "Cg==")
_PINNED = re.compile(r"(?P<repository>\S+?)(?P<tag>:\w[-.\w]*)?@(?P<digest>sha\d+:[0-9a-f]+)")


@dataclasses.dataclass
class WantedObject:
    """What to apply: a copy of the declared object, with some values as they are in `live`."""

    body: KubeObject
    live: KubeObject
    notes: list[str] = dataclasses.field(default_factory=list)
    """Empty if nothing was left."""
    yielded: set[Path] = dataclasses.field(default_factory=set)
    """Fields of `live` that are not taken from their managers, even when they are dropped."""

    def keep(self, locations: list[Location], why: str) -> None:
        """Gives these fields of `body` their live values."""
        left = []
        for location in reversed(locations):
            parent = _counterpart(self.body, self.live, location.path[:-1])
            if parent is None and any(isinstance(step, int) for step in location.path[:-1]):
                continue  # A new list item, such as a container, starts with its declared values.
            found = _counterpart(self.body, self.live, location.path)
            if found != location.value and (found or location.value or found is not None):
                left.append(location.path)
            if found is None:
                del location.parent[location.key]
            else:
                location.set(copy.deepcopy(found))
        if left:
            self.say(left[::-1], why)

    def spare(self, path: str) -> None:
        self.yielded |= {location.path for location in locate(self.live, path)}

    def say(self, paths: list[Path], why: str) -> None:
        self.notes.append(f"{named(paths)} stays as it is, because {why}")


class FieldOwnership:
    def __init__(
        self,
        context: TargetContext,
        ignored: list[FieldSelector],
        declared: list[Declared],
        known: Collection[ObjectKey],
        rollback: bool,
    ) -> None:
        """`known` are the inventory's objects: an autoscaler among them counts only if still declared."""
        self._context = context
        self._ignored = ignored
        self._known = known
        self._rollback = rollback
        self._scalers = [item.body for item in declared if item.key.kind in _SCALERS]

    async def wanted(
        self, item: Declared, live: KubeObject | None, earlier: KubeObject | None
    ) -> WantedObject:
        """`earlier` is what was declared when it was last applied. A new object gets all its values."""
        current = await with_reused_values(self._context, item, live)
        body = without_nulls(item.key, current)
        wanted = WantedObject(body, live or {})
        if current != item.body:
            wanted.notes.append("a value that the chart reuses was changed in the cluster, and stays so")
        if live is None:
            return wanted
        for path in selected_paths(self._ignored, body):
            wanted.keep(locate(body, path), "the pipeline's ignoreFields names it")
            wanted.spare(path)
        if filled_in := _FILLED_IN.get(item.key.kind):
            blanks = [place for place in locate(body, filled_in) if place.value in _BLANKS]
            wanted.keep(blanks, "a controller fills it in")
            wanted.spare(filled_in)
        if item.key.kind == "ClusterRole" and body.get("aggregationRule"):
            wanted.keep(locate(body, "rules"), "it is aggregated")
            wanted.spare("rules")
        if item.key.type == ("", "ServiceAccount"):
            _keep_added_pull_secrets(wanted, earlier)
        if item.key.type == CLAIM:
            _keep_grown_size(wanted)
        if item.key.type == ("", "PersistentVolume") and text(live, "status", "phase") == "Released":
            policies = locate(body, "spec.persistentVolumeReclaimPolicy")
            wanted.keep([one for one in policies if one.value != "Retain"], "the volume would be erased")
        if isinstance(field(live, *_REPLICAS), int) and isinstance(body.get("spec"), dict):
            await self._keep_replicas(item.key, wanted, earlier)
        return wanted

    async def _keep_replicas(self, key: ObjectKey, wanted: WantedObject, earlier: KubeObject | None) -> None:
        spec, running = wanted.body["spec"], field(wanted.live, *_REPLICAS)
        declared, before = spec.get("replicas"), field(earlier, *_REPLICAS)
        entries = entries_of(wanted.live)
        setters = [entry for entry in entries if field(entry, "fieldsV1", "f:spec", "f:replicas") is not None]
        has_scaler = any(entry.get("subresource") == "scale" for entry in setters)
        is_at_stake = declared is not None or before is not None or (setters and not has_scaler)
        if not is_at_stake or declared == running:
            return
        is_lowered = isinstance(declared, int) and isinstance(before, int) and declared < before
        if await self._is_scaled(key, setters, running, declared):
            why = "an autoscaler sets it" if running else "an autoscaler has chosen 0, so no pod runs"
        elif _would_delete_claims(key, wanted) and (self._rollback or not is_lowered):
            why = "scaling down would delete claims; `kubectl scale` does so if that is what you want"
        else:
            return
        wanted.yielded.add(_REPLICAS)
        wanted.say([_REPLICAS], why)
        # A field that nobody else has set falls back to its default when we stop setting it.
        if has_scaler:
            spec.pop("replicas", None)
        else:
            spec["replicas"] = running

    async def _is_scaled(
        self, key: ObjectKey, setters: list[dict[str, Any]], running: int, declared: object
    ) -> bool:
        managers = [text(entry, "manager") for entry in setters]
        if any("scaler" in name or "keda" in name for name in managers):
            return True

        def has_a_say(scalers: list[KubeObject]) -> bool:
            # A plain autoscaler neither acts at 0 nor chooses it.
            return any(_is_target(key, one) and (_knows_zero(one) or not is_zero) for one in scalers)

        is_zero = 0 in (running, declared)
        if has_a_say(self._scalers):
            return True
        try:
            live, _ = await self._context.client.list_all(AUTOSCALERS.path(key.namespace), {})
        except Rejected:
            return "kube-controller-manager" in managers and declared != 0
        return has_a_say([scaler for scaler in live if ObjectKey.of(scaler) not in self._known])


def _is_target(key: ObjectKey, scaler: KubeObject) -> bool:
    return (
        field(scaler, "metadata", "namespace") == key.namespace
        and (text(scaler, "spec", "scaleTargetRef", "kind") or "Deployment") == key.kind
        and text(scaler, "spec", "scaleTargetRef", "name") == key.name
    )


def _knows_zero(scaler: KubeObject) -> bool:
    kinds = [
        scaler["kind"],
        *(owner.get("kind") for owner in mappings(scaler, "metadata", "ownerReferences")),
    ]
    return "ScaledObject" in kinds or field(scaler, "spec", "minReplicas") == 0


def _would_delete_claims(key: ObjectKey, wanted: WantedObject) -> bool:
    path = "spec", "persistentVolumeClaimRetentionPolicy", "whenScaled"
    return (
        key.type == STATEFUL_SET
        and bool(field(wanted.live, "spec", "volumeClaimTemplates"))
        and (field(wanted.body, *path) or field(wanted.live, *path)) == "Delete"
        and number(wanted.body, *_REPLICAS, default=1) < number(wanted.live, *_REPLICAS)
    )


def _keep_added_pull_secrets(wanted: WantedObject, earlier: KubeObject | None) -> None:
    """The server keeps this list as one value, so to apply ours would remove what OpenShift has added."""
    declared, before = mappings(wanted.body, "imagePullSecrets"), mappings(earlier, "imagePullSecrets")
    live = mappings(wanted.live, "imagePullSecrets")
    added = [
        one
        for one in live
        if one not in declared
        and (one not in before if earlier else re.search(r"-dockercfg-\w+$", text(one, "name")))
    ]
    if not added:
        return
    kept = [one for one in live if one in declared or one in added]
    wanted.body["imagePullSecrets"] = [*kept, *(one for one in declared if one not in kept)]
    wanted.notes.append("imagePullSecrets keeps the entries that others have added")


def _keep_grown_size(wanted: WantedObject) -> None:
    """A request that the volume has not met can still be lowered, though not as far as its capacity."""
    for size in locate(wanted.body, "spec.resources.requests.storage"):
        declared = quantity(size.value)
        requested = quantity(field(wanted.live, "spec", "resources", "requests", "storage"))
        capacity = quantity(field(wanted.live, "status", "capacity", "storage")) or requested
        if declared and requested and capacity and declared < requested and declared <= capacity:
            wanted.keep([size], "a claim cannot shrink")


def _counterpart(ours: Any, theirs: Any, path: tuple[str | int, ...]) -> Any:
    """List items are matched by name where they have one, because sidecars shift positions."""
    for step in path:
        ours = ours[step]
        if isinstance(step, str):
            theirs = field(theirs, step)
        elif not isinstance(theirs, list):
            return None
        elif name := field(ours, "name"):
            theirs = next((item for item in theirs if field(item, "name") == name), None)
        else:
            theirs = theirs[step] if step < len(theirs) else None
    return theirs


def pod_template(kube_object: KubeObject) -> Any:
    """Or whatever else an operator makes its pods from."""
    return field(kube_object, "spec", "template") or kube_object.get("spec")


@dataclass(frozen=True)
class Running:
    body: KubeObject
    """The declaration, with the live references."""
    is_rebuilt: bool
    """It is a Job, and one of its tags has another digest now."""

    @property
    def note(self) -> str:
        if self.is_rebuilt:
            return f"its image was rebuilt, and it runs again only if it is annotated with {marks.RECREATE}"
        return "its images differ only by their tags, which arrive when its pods next change"


def with_running_images(key: ObjectKey, body: KubeObject, live: KubeObject) -> Running | None:
    if key.type == ("batch", "CronJob"):
        return None
    runs_once = key.type == JOB and not marks.is_on(body, marks.RECREATE)
    result, is_rebuilt = None, False
    specs = (part for part in Field.root(body, live).parts() if part.path == ("spec",))
    leaves = [leaf for part in specs for leaf in unmet(part, live.get("spec"))]
    for path, ours, theirs in (
        found for one in leaves for found in _texts(one.value, one.value_in(live), one.path)
    ):
        declared, running = _PINNED.fullmatch(ours), _PINNED.fullmatch(theirs)
        if not declared or not running or declared["repository"] != running["repository"]:
            continue
        if declared["digest"] != running["digest"]:
            if not (runs_once and declared["tag"] and running["tag"] in (None, declared["tag"])):
                continue
            is_rebuilt = True
        parent: Any = (result := result or copy.deepcopy(body))
        for step in path[:-1]:
            parent = parent[step]
        parent[path[-1]] = theirs
    return Running(result, is_rebuilt) if result else None


def _texts(ours: Any, theirs: Any, path: Path) -> Iterator[tuple[Path, str, str]]:
    """Those that differ."""
    if ours == theirs:
        return
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for name, part in ours.items():
            yield from _texts(part, theirs.get(name), (*path, name))
    elif isinstance(ours, list) and isinstance(theirs, list):
        for index, (part, other) in enumerate(zip(ours, theirs, strict=False)):
            yield from _texts(part, other, (*path, index))
    elif isinstance(ours, str) and isinstance(theirs, str):
        yield path, ours, theirs

"""Turns rendered manifests into the objects that a target declares: named, placed and within the limits."""

import base64
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from towpath.kube.api.discovery import Resource
from towpath.kube.context import TargetContext
from towpath.kube.delivery import Bundle, Delivery
from towpath.kube.health.fields import field as read
from towpath.kube.health.fields import group_and_kind, mappings, text
from towpath.kube.objects import marks
from towpath.kube.objects.crd_schemas import schema_change
from towpath.kube.objects.hook_annotations import Hook, hook_of, sync_wave
from towpath.kube.objects.identity import DEFINITION, SECRET, ObjectKey
from towpath.kube.objects.list_keys import without_repeated_keys
from towpath.kube.objects.namespaces import with_forced_namespace
from towpath.model.base import NAME_PATTERN, KubeObject, canonical_json, content_hash
from towpath.model.errors import PermanentError
from towpath.model.events.status import Change, Effect, Problem
from towpath.model.manifest import Manifest, Reuse
from towpath.model.text.wording import listing

_API_VERSION = re.compile(r"([a-z0-9][-a-z0-9.]*/)?[a-z0-9][-a-z0-9]*")
_SET_BY_THE_SERVER = (
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "managedFields",
    "selfLink",
)
# Controllers keep these annotations up to date. A declared value would be drift after every rollout.
_KEPT_BY_CONTROLLERS = (
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
    "autoscaling.alpha.kubernetes.io/conditions",
    "autoscaling.alpha.kubernetes.io/current-metrics",
)
_NEVER_DECLARED = frozenset((*marks.WRITTEN, marks.LAST_APPLIED, *_KEPT_BY_CONTROLLERS))
# With the suffix it fits a label value, as a Job's name must.
_LONGEST_PREFIX = 55


@dataclass(frozen=True, eq=False)
class Declared:
    key: ObjectKey
    resource: Resource
    body: KubeObject = field(repr=False)
    file: str
    bundle: Bundle = field(repr=False)
    encrypted: bool
    served: bool
    """False if its kind comes only with a CRD of the same delivery."""
    generated: bool
    """Its name was made for this promotion."""
    in_crds_folder: bool
    hook: Hook | None
    reused: list[Reuse] = field(repr=False)

    @cached_property
    def content(self) -> str:
        return content_hash(canonical_json(self.body))[:32]

    @property
    def size(self) -> int:
        return len(canonical_json(self.body))

    @property
    def sync_wave(self) -> int:
        return self.hook.wave if self.hook else sync_wave(self.body)

    @property
    def path(self) -> str:
        return self.resource.path(self.key.namespace, self.key.name)

    def change(self, effect: Effect, diff: str = "", note: str = "") -> Change:
        return Change(
            step=self.bundle.step,
            api_version=self.resource.api_version,
            kind=self.key.kind,
            namespace=self.key.namespace,
            name=self.key.name,
            effect=effect,
            diff=diff,
            note=note,
        )


@dataclass
class Declarations:
    items: list[Declared] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    """Of the manifests that are not among `items`."""
    left: list[Change] = field(default_factory=list)
    """CRDs that are not among `items`, because the cluster has them from elsewhere."""

    def of_step(self, step: str) -> list[Declared]:
        return [item for item in self.items if item.bundle.step == step]


async def declare(
    context: TargetContext, delivery: Delivery, promotion: str, foreign_crds: Collection[str] = ()
) -> Declarations:
    result = Declarations()
    bundles = without_repeated_keys(with_forced_namespace(delivery.bundles, context.owner.namespace))
    defined = _defined_resources(bundles, foreign_crds)
    found: dict[tuple[str, str], Resource | None] = {}
    by_key: dict[ObjectKey, list[Declared]] = {}
    for bundle in bundles:
        if not bundle.manifests:
            result.problems.append(Problem(message=f"step {bundle.step} has no objects"))
        for position, manifest in enumerate(bundle.manifests):
            if chart_crd_name(manifest) in foreign_crds:
                continue
            kind = text(manifest.object, "apiVersion"), text(manifest.object, "kind")
            try:
                _check_shape(manifest.object)
                if kind not in found:
                    found[kind] = await context.discovery.find(*kind)
                if not (resource := found[kind] or defined.get(kind)):
                    raise PermanentError(await _why_unknown(context, *kind))
                seed = f"{promotion} {bundle.step} {position}"
                item = _declared(context, bundle, manifest, resource, seed, served=bool(found[kind]))
                twin = _twin_of(item, by_key.setdefault(item.key, []))
            except PermanentError as error:
                if (hook := hook_of(manifest.object)) and hook.is_skipped:
                    continue
                subject = f"{kind[1]}/{_given_name(manifest.object)}"
                result.problems.append(Problem(subject=subject, message=f"{error} ({manifest.file})"))
                continue
            if twin is None:
                by_key[item.key].append(item)
                result.items.append(item)
            elif item.in_crds_folder and schema_change(item.body, twin.body).is_downgrade:
                by_key[item.key] = [replace(item, bundle=twin.bundle)]
                result.items[result.items.index(twin)] = by_key[item.key][0]
    result.notes = _placement_notes(context, result.items)
    return result


def chart_crd_name(manifest: Manifest) -> str:
    """Empty unless it is a CRD in a chart's `crds/`."""
    is_one = manifest.in_crds_folder and group_and_kind(manifest.object) == DEFINITION
    return text(manifest.object, "metadata", "name") if is_one else ""


def _declared(
    context: TargetContext,
    bundle: Bundle,
    manifest: Manifest,
    resource: Resource,
    seed: str,
    *,
    served: bool,
) -> Declared:
    # Nothing below these two levels is changed in place.
    body = dict(manifest.object)
    metadata = body["metadata"] = dict(body["metadata"])
    generated = not metadata.get("name")
    if generated:
        suffix = content_hash(f"{context.owner} {seed}".encode())[:8]
        metadata["name"] = metadata.pop("generateName")[:_LONGEST_PREFIX] + suffix
    named = metadata.pop("namespace", None)
    if resource.namespaced:
        metadata["namespace"] = named or context.owner.namespace
        if not isinstance(metadata["namespace"], str) or not re.fullmatch(
            NAME_PATTERN, metadata["namespace"]
        ):
            raise PermanentError(f"{named!r} is not a valid namespace")
    key = ObjectKey.of(body)
    context.limits.check(resource, key)
    _check_not_reserved(key)
    _drop_live_state(body, resource)
    if key.type == SECRET:
        _fold_string_data(body)
    return Declared(
        key,
        resource,
        body,
        manifest.file,
        bundle,
        manifest.encrypted,
        served,
        generated,
        bool(chart_crd_name(manifest)),
        hook_of(body),
        # They would be filled in from live Secrets.
        [] if context.is_untrusted else manifest.reused,
    )


def _given_name(kube_object: KubeObject) -> str:
    return text(kube_object, "metadata", "name") or text(kube_object, "metadata", "generateName")


def _check_shape(kube_object: KubeObject) -> None:
    if not _API_VERSION.fullmatch(text(kube_object, "apiVersion")) or not text(kube_object, "kind"):
        raise PermanentError("it needs a valid apiVersion and kind")
    name = read(kube_object, "metadata", "name") or read(kube_object, "metadata", "generateName")
    if not isinstance(name, str) or name in ("", ".", "..") or "/" in name:
        raise PermanentError("it needs a metadata.name that is text without a slash")
    if isinstance(kube_object.get("items"), list):
        # It would store the object, and then answer each request for it with an internal error.
        raise PermanentError(
            "the API server cannot serve an object with a top-level list `items`; move it under spec"
        )
    for part in ("labels", "annotations"):
        entries = read(kube_object, "metadata", part) or {}
        if not isinstance(entries, dict):
            raise PermanentError(f"metadata.{part} must be a mapping")
        for key, value in entries.items():
            if not isinstance(value, str | None):
                raise PermanentError(f'the value of metadata.{part}["{key}"] must be text: put it in quotes')
    annotations = marks.annotations(kube_object)
    for switch in marks.SWITCHES:
        if annotations.get(switch, "true") not in ("true", "false"):
            raise PermanentError(f'the annotation {switch} must be "true" or "false"')


def _check_not_reserved(key: ObjectKey) -> None:
    is_hold = key.type == ("", "ConfigMap") and key.name in (marks.NAMESPACE_HOLD, marks.CLUSTER_HOLD)
    if is_hold or (key.type == SECRET and key.name.startswith("towpath.")):
        raise PermanentError("this name is reserved for Towpath's own use")


def _twin_of(item: Declared, namesakes: list[Declared]) -> Declared | None:
    """The earlier declaration of the same object. Subcharts often bring one CRD, each in its own version."""
    for other in namesakes:
        if other.content == item.content or (other.in_crds_folder and item.in_crds_folder):
            return other
        # Charts use one name for hooks of different moments, and for an object that a hook needs early.
        if (item.hook.events & other.hook.events) if item.hook and other.hook else item.hook == other.hook:
            raise PermanentError(f"it is declared twice with different content, first in {other.file}")
    return None


def _drop_live_state(body: KubeObject, resource: Resource) -> None:
    """Manifests are often exports of live objects."""
    metadata = body["metadata"]
    if resource.has_status:
        body.pop("status", None)
    for name in _SET_BY_THE_SERVER:
        metadata.pop(name, None)
    for part in ("labels", "annotations"):
        entries = (metadata.pop(part, None) or {}).items()
        if kept := {key: value or "" for key, value in entries if key not in _NEVER_DECLARED}:
            metadata[part] = kept


def _fold_string_data(secret: KubeObject) -> None:
    """The server records no manager for what `stringData` becomes, so a dropped key would stay for ever."""
    plain: Any = secret.pop("stringData", None) or {}
    if not isinstance(plain, dict) or not isinstance(secret.get("data") or {}, dict):
        raise PermanentError("data and stringData must be mappings")
    for part, entries in (("stringData", plain), ("data", secret.get("data") or {})):
        for key, value in entries.items():
            if not isinstance(value, str | None):
                raise PermanentError(f'the value of {part}["{key}"] must be text: put it in quotes')
    if plain:
        encoded = {key: base64.b64encode((value or "").encode()).decode() for key, value in plain.items()}
        secret["data"] = (secret.get("data") or {}) | encoded


def _defined_resources(
    bundles: list[Bundle], foreign_crds: Collection[str]
) -> dict[tuple[str, str], Resource]:
    specs = [
        read(manifest.object, "spec")
        for bundle in bundles
        for manifest in bundle.manifests
        if group_and_kind(manifest.object) == DEFINITION and chart_crd_name(manifest) not in foreign_crds
    ]
    resources = [
        Resource(
            f"{text(spec, 'group')}/{text(version, 'name')}",
            text(spec, "names", "kind"),
            text(spec, "names", "plural"),
            namespaced=text(spec, "scope") != "Cluster",
            has_status=read(version, "subresources", "status") is not None,
        )
        for spec in specs
        for version in mappings(spec, "versions")
        if version.get("served")
    ]
    return {(resource.api_version, resource.kind): resource for resource in resources}


async def _why_unknown(context: TargetContext, api_version: str, kind: str) -> str:
    if other := await context.discovery.find_in_any_version(api_version, kind):
        return f"the cluster serves {kind} as {other.api_version}, not as {api_version}"
    return f"the cluster has no kind {kind} in {api_version}, and no CRD of this release defines it"


def _placement_notes(context: TargetContext, items: list[Declared]) -> list[str]:
    elsewhere: dict[str, list[str]] = {}
    for item in items:
        if item.key.namespace and item.key.namespace != context.owner.namespace:
            elsewhere.setdefault(item.key.namespace, []).append(f"{item.key.kind}/{item.key.name}")
    return [
        f"{listing(names)}: applied in namespace {namespace}, as the files say, "
        f"not in {context.owner.namespace}; the source's forceNamespace would move them"
        for namespace, names in elsewhere.items()
    ]

"""What a commit that nobody has reviewed may learn of live objects.

Masks cannot stop it. A template disguises what it looks up, a commit that declares guesses sees which one
gets masked, and a dry run tells whether a guess equals the live value. So here nothing that the commit wrote
is compared with a secret, by us or by the API server. A live object is open only if this target's stored
render shows that it came from plain text in Git. Any other is withheld.
"""

import base64
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from towpath.kube.api.errors import Rejected
from towpath.kube.apply.applier import Applied
from towpath.kube.context import TargetContext
from towpath.kube.delivery import Bundle, Delivery
from towpath.kube.health.fields import text
from towpath.kube.objects import marks
from towpath.kube.objects.declaration import Declared
from towpath.kube.objects.diff import Path, shown_part, unified_diff
from towpath.kube.objects.identity import DEFINITION, NAMESPACE, RUNS_ONCE, SECRET, ObjectKey
from towpath.kube.objects.lookups import Lookups
from towpath.kube.objects.masks import SecretMask
from towpath.kube.state.inventory import Inventory
from towpath.model.base import KubeObject
from towpath.model.events.status import Change, Problem
from towpath.model.manifest import SHA256, Manifest, is_encoded
from towpath.model.text.decoys import DECOY, DECOY_NUMBER, decoy_text
from towpath.model.text.redaction import MASK, Redactor

_HOLD_NO_SECRETS = (
    NAMESPACE,
    DEFINITION,
    ("storage.k8s.io", "StorageClass"),
    ("networking.k8s.io", "IngressClass"),
)
DECOYS_REJECTED = "the server does not take its decoys"
_NODE = ("", "Node")
_PUBLIC_LABELS = (marks.APP, "app.kubernetes.io/managed-by")
_FOREIGN = "it exists, and is not this target's alone, so a plan neither reads nor compares it"
_SECRET = "it holds secrets, so a plan does not compare its values"
_UNKNOWN = "the stored renders do not show what it holds, as during a rollout, so a plan does not compare it"
_DECOY_TEXT = re.compile(rf"{DECOY}[0-9a-f]+", re.IGNORECASE)
# Each is also valid as a quantity, a port and a count.
_OTHER_DECOYS = (1000, 2000)
_Name = tuple[str, str]
"""A kind and a name."""


class Exposure:
    """Judges live objects by the renders that the target has stored."""

    def __init__(self, context: TargetContext, inventory: Inventory, stored: list[Delivery]) -> None:
        self._context = context
        # With a render missing, the others do not show what is secret.
        self._entries = inventory.entries if len(stored) == len(inventory.live_renders) else {}
        self._manifests = _by_name(stored)
        self.secrets = Redactor()
        for delivery in stored:
            self.secrets.forms.update(delivery.secrets)
        for manifest in (one for manifests in self._manifests.values() for one in manifests):
            self.secrets.add_if_secret(manifest.object)

    @classmethod
    async def load(cls, context: TargetContext, inventory: Inventory | None = None) -> Self:
        inventory = inventory or await Inventory.load(context)
        return cls(context, inventory, await inventory.live_deliveries())

    def stored(self, key: ObjectKey) -> list[Manifest]:
        """The latest first."""
        return self._manifests.get((key.kind, key.name), [])

    def why_withheld(self, live: KubeObject) -> str:
        key, us, owners = ObjectKey.of(live), self._context.owner, marks.owners_of(live)
        stored = self.stored(key)
        if key.type in _HOLD_NO_SECRETS and not _has_secrets(key, stored):
            return ""
        if not stored or us not in owners or any(one.app != us.app for one in owners):
            return _FOREIGN
        entry = self._entries.get(key)
        if entry is None or entry.content != marks.annotations(live).get(marks.CONTENT):
            return _UNKNOWN
        # One that is only created keeps the values of a render that is long gone.
        is_old = marks.is_on(live, marks.CREATE_ONLY) or marks.is_on(stored[0].object, marks.CREATE_ONLY)
        has_copy = self._forms_in(shown_part(live)) - self.forms_in_git(key)
        is_frozen = key.type in RUNS_ONCE and self.hidden_annotations(live)
        return _SECRET if _has_secrets(key, stored) or is_old or has_copy or is_frozen else ""

    def forms_in_git(self, key: ObjectKey) -> set[str]:
        """Secret values that an open object's files have in plain text too, like a user called `shop`."""
        stored = [_with_annotations(one.object, set(one.confidential), MASK) for one in self.stored(key)]
        return self._forms_in([stored, self._context.owner.namespace])

    def hidden_annotations(self, live: KubeObject) -> set[Path]:
        """A chart puts a Secret's hash on its pods, and a hash lets one test guesses at home."""
        hidden = {path for one in self.stored(ObjectKey.of(live)) for path in one.confidential}
        for path, value in _annotations(live) if self.secrets.forms else ():
            if SHA256.fullmatch(value):
                hidden.add(path)
        return hidden

    def disguised(self, live: KubeObject) -> KubeObject:
        """As a render may see it."""
        key, shown = ObjectKey.of(live), shown_part(live)
        metadata = {name: live["metadata"][name] for name in ("uid",) if name in live["metadata"]}

        def decoy(path: Path, value: Any) -> Any:
            if not isinstance(value, str):
                return value if value is None or isinstance(value, bool) else DECOY_NUMBER
            stand_in = decoy_text((tuple(key), path))
            return base64.b64encode(stand_in.encode()).decode() if is_encoded(live, path) else stand_in

        if self.why_withheld(live):
            shown = _concealed(shown, decoy, self.secrets)
        else:
            shown = _with_annotations(shown, self.hidden_annotations(live), decoy_text(tuple(key)))
            shown = _concealed(shown, lambda _, one: self._scrubbed(one), self.secrets)
        if "status" in live:
            is_public = key.type in _HOLD_NO_SECRETS
            shown["status"] = live["status"] if is_public else _leaves(live["status"], decoy, self.secrets)
        owners = {name: marks.annotations(live).get(name) for name in (marks.APP, marks.OWNERS)}
        if annotations := marks.annotations(shown) | {name: one for name, one in owners.items() if one}:
            metadata["annotations"] = annotations
        # Any other label may have been filled from a Secret, also in a pod that only inherits it.
        public = {name: one for name, one in marks.labels(live).items() if name in _PUBLIC_LABELS}
        if labels := marks.labels(live) if key.type == _NODE else marks.labels(shown) | public:
            metadata["labels"] = labels
        return shown | {"metadata": shown["metadata"] | metadata}

    def _scrubbed(self, value: Any) -> Any:
        return self.secrets.scrub(value) if isinstance(value, str) else value

    def _forms_in(self, value: object) -> set[str]:
        written = json.dumps(value, ensure_ascii=False) if self.secrets.forms else ""
        return {form for form in self.secrets.forms if form in written}


@dataclass(frozen=True)
class DecoyLookups(Lookups):
    async def get(self, path: str) -> KubeObject | None:
        if (found := await super().get(path)) is None:
            return None
        exposure = await Exposure.load(self.context)
        if not found.get("kind", "").endswith("List") or "items" not in found:
            return exposure.disguised(found)
        kind = {"apiVersion": found["apiVersion"], "kind": found["kind"].removesuffix("List")}
        return found | {"items": [exposure.disguised(kind | one) for one in found["items"] or []]}


class UntrustedMask(SecretMask):
    """By itself it knows only the commit's own Secrets and decoys."""

    def __init__(self, context: TargetContext, delivery: Delivery, exposure: Exposure) -> None:
        super().__init__(context, [delivery])
        self._exposure = exposure
        self._planned = _by_name([delivery])
        self._open: set[ObjectKey] = set()

    def rehearsable(self, item: Declared, live: KubeObject) -> Declared | None:
        if self._why_withheld(item, live):
            return None
        self._open.add(item.key)
        return replace(item, body=_with_annotations(item.body, self._hidden(item, live), DECOY))

    def excuse(self, item: Declared, error: Rejected) -> str:
        planned = self._planned.get((item.key.kind, "" if item.generated else item.key.name), [])
        is_about_data = item.key.type == SECRET and any(one.startswith("data") for one in error.fields)
        has_decoys = any(one.encrypted or one.confidential for one in planned)
        # Where it wants a number, the server names the field and not the value.
        said = re.sub(r"\[[^\]]*\]", "", str(error))
        fields = _decoy_fields(planned, item.body)
        is_named = any(re.search(rf"{re.escape(one)}(?![\w.])", said) for one in fields)
        is_about_decoys = is_about_data or is_named or DECOY in str(error)
        return DECOYS_REJECTED * (has_decoys and is_about_decoys)

    def with_other_decoys(self, item: Declared) -> list[Declared]:
        planned = self._planned.get((item.key.kind, "" if item.generated else item.key.name), [])

        def other(number: int, path: Path, value: Any) -> Any:
            if path == ("metadata", "name"):
                return value
            if isinstance(value, str):
                return _DECOY_TEXT.sub(str(number), value)
            return number if _is_decoy_number(planned, path, value) else value

        numbers = _OTHER_DECOYS if any(one.encrypted or one.confidential for one in planned) else ()
        return [replace(item, body=_leaves(item.body, partial(other, one), Redactor())) for one in numbers]

    def scrubbed(self, problem: Problem) -> Problem:
        """It is about an object that the commit no longer has, so the commit wrote none of it."""
        details = list(map(self._exposure.secrets.scrub, problem.details))
        message = self._exposure.secrets.scrub(problem.message)
        return Problem(subject=problem.subject, message=message, details=details)

    def problem(self, item: Declared, error: Exception) -> Problem:
        if item.key in self._open:
            return self._mask_of(item).problem(item, error)
        return super().problem(item, error)

    async def change(self, item: Declared, applied: Applied) -> Change:
        if (live := applied.before) is None:
            return await super().change(item, applied)
        if why := "" if item.key in self._open else self._why_withheld(item, live):
            return self._withheld(item, live, why, applied.note)
        if not (hidden := self._hidden(item, live)):
            return await self._mask_of(item).change(item, applied)
        before, after = (_with_annotations(one, hidden, MASK) for one in (live, applied.after))
        change = await self._mask_of(item).change(item, replace(applied, before=before, after=after))
        note = "its checksums may depend on secrets, so a plan does not compare them"
        return change if change.diff or change.effect != "changed" else item.change("uncompared", note=note)

    def _why_withheld(self, item: Declared, live: KubeObject) -> str:
        has_decoys = _has_secrets(item.key, self._planned.get((item.key.kind, item.key.name), []))
        return self._exposure.why_withheld(live) or (_SECRET if has_decoys else "")

    def _hidden(self, item: Declared, live: KubeObject) -> set[Path]:
        planned = self._planned.get((item.key.kind, item.key.name), [])
        return self._exposure.hidden_annotations(live) | {
            path for one in planned for path in one.confidential
        }

    def _mask_of(self, item: Declared) -> SecretMask:
        forms = self._redactor.forms | self._exposure.forms_in_git(item.key)
        bundle = Bundle(step="", manifests=self._planned.get((item.key.kind, item.key.name), []))
        return SecretMask(
            self._context, [Delivery(version="", render="", bundles=[bundle], secrets=[*forms])]
        )

    def _withheld(self, item: Declared, live: KubeObject, why: str, note: str) -> Change:
        """Which fields come and go is no secret."""
        note = "; ".join(filter(None, (why, note)))
        stored, planned = self._exposure.stored(item.key), self._planned[item.key.kind, item.key.name]
        if self._context.owner not in marks.owners_of(live):
            return item.change("adopted", note=note)
        if not stored:
            return item.change("uncompared", note=note)
        before = _concealed(stored[0].object, lambda *_: MASK, self._exposure.secrets)
        after = _concealed(planned[0].object, lambda *_: MASK, self._redactor)
        diff = unified_diff(before, after, None)
        return item.change("changed" if diff else "uncompared", diff, note)


def _by_name(deliveries: list[Delivery]) -> dict[_Name, list[Manifest]]:
    found = defaultdict(list)
    for manifest in (
        one for delivery in deliveries for bundle in delivery.bundles for one in bundle.manifests
    ):
        found[text(manifest.object, "kind"), text(manifest.object, "metadata", "name")].append(manifest)
    return dict(found)


def _has_secrets(key: ObjectKey, manifests: list[Manifest]) -> bool:
    """In more than annotations, which can be left out of a comparison."""
    paths = (path for one in manifests for path in one.confidential)
    is_in_field = any(path[-2:-1] != ("annotations",) or int in map(type, path) for path in paths)
    return key.type == SECRET or any(one.encrypted for one in manifests) or is_in_field


def _is_decoy_number(planned: list[Manifest], path: Path, value: Any) -> bool:
    """A number that the commit spells out is none: to change it would hide a mistake, or make one."""

    def is_within(fields: list[Path]) -> bool:
        return any(path[: len(field)] == field for field in fields)

    def holds_for(manifest: Manifest) -> bool:
        fields = manifest.decoy_fields or []
        # A template may compute with a decoy, and makes 0 of its text.
        if path in fields or (value in (0, DECOY_NUMBER) and is_within(fields)):
            return True
        is_anywhere = manifest.encrypted and manifest.decoy_fields is None
        return value == DECOY_NUMBER and (is_anywhere or is_within(manifest.confidential))

    return type(value) is int and any(map(holds_for, planned))


def _decoy_fields(planned: list[Manifest], node: Any, path: Path = ()) -> Iterator[str]:
    """Like `ports.port`: the last two names of each field that may hold one."""
    if isinstance(node, dict | list):
        for name, one in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _decoy_fields(planned, one, (*path, name))
    elif (
        DECOY in node.lower()
        if isinstance(node, str)
        else node == DECOY_NUMBER and _is_decoy_number(planned, path, node)
    ):
        yield ".".join([name for name in path if isinstance(name, str)][-2:])


def _annotations(node: Any, path: Path = ()) -> Iterator[tuple[Path, str]]:
    for name, value in node.items() if isinstance(node, dict) else ():
        if path[-1:] == ("annotations",) and isinstance(value, str):
            yield (*path, name), value
        else:
            yield from _annotations(value, (*path, name))


def _with_annotations(kube_object: KubeObject, paths: set[Path], value: str) -> KubeObject:
    if not paths:
        return kube_object
    copy: KubeObject = _leaves(kube_object, lambda path, old: value if path in paths else old, Redactor())
    return copy


def _concealed(kube_object: KubeObject, stand_in: Callable[[Path, Any], Any], keys: Redactor) -> KubeObject:
    """Only its kind, its name and the names of its fields are left."""
    concealed: KubeObject = _leaves(kube_object, stand_in, keys)
    metadata = kube_object["metadata"]
    named = {name: metadata[name] for name in ("name", "namespace") if name in metadata}
    public = ("apiVersion", "kind", *(("type",) if kube_object["kind"] == "Secret" else ()))
    kept = {name: kube_object[name] for name in public if name in kube_object}
    return concealed | kept | {"metadata": concealed.get("metadata", {}) | named}


def _leaves(node: Any, change: Callable[[Path, Any], Any], keys: Redactor, path: Path = ()) -> Any:
    """A template can make a key of a secret, so `keys` masks those."""
    if isinstance(node, dict):
        return {
            MASK if key in keys.forms and len(path) > 1 else key: _leaves(one, change, keys, (*path, key))
            for key, one in node.items()
        }
    if isinstance(node, list):
        return [_leaves(one, change, keys, (*path, index)) for index, one in enumerate(node)]
    return change(path, node)

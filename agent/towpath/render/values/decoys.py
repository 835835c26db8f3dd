"""Finds where secret values went, by rendering again with decoys in their place.

A template can disguise a secret beyond what any search would find. What comes out the same both times is
sure to hold none.
"""

import base64
import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Literal, TypeVar

from towpath.images.fields import image_fields
from towpath.model.base import KubeObject
from towpath.model.errors import InputError
from towpath.model.manifest import FieldPath, Manifest, data_of, is_checksum, is_encoded
from towpath.model.text.field_paths import differing_paths, format_path, value_at
from towpath.model.text.redaction import MASK
from towpath.render.context import RenderContext
from towpath.render.values.decoy_texts import decoy, separators_in, unlike
from towpath.render.values.target import SecretValue


@dataclass(frozen=True)
class Separators:
    """All values are decoys, in which these separators are changed too."""

    changed: bytes
    is_checked: bool = False
    """They must pass a chart's schema, so that the run fails where the real one does."""


Disguise = Literal["none", "all", "checked", "rotated", "numbers"] | Separators
"""Which values are decoys. `checked` is `all`, but they must pass a chart's schema. `rotated` changes only
the texts and numbers from the cluster, so that the same objects come out. `numbers` puts another number in
place of each of a plan's decoys."""
Attempt = Callable[[Disguise], Awaitable[list[Manifest]]]
T = TypeVar("T")

_TEMPLATE_PLACE = re.compile(r"[-\w./]+/templates/[-\w./]+(:\d+)*")
_NAMING = (
    ("apiVersion",),
    ("kind",),
    *(("metadata", part) for part in ("name", "generateName", "namespace")),
)
_SHORTEST_IN_A_NAME = 3
# So many letters in a row are not shared with a secret by chance, as a hash in a name might share fewer.
_TELLING_PART = 8
_OTHER_NUMBER = 1000
_A_KEY = "the name of a field"


def disguised_values(context: RenderContext, disguise: Disguise) -> dict[str, Any]:
    def replacement(secret: SecretValue) -> Any:
        if disguise == "none" or (disguise == "rotated" and isinstance(secret.value, bool)):
            return secret.value
        if isinstance(secret.value, str) and disguise != "numbers":
            return _decoy_text(secret, _changed_separators(disguise)).decode()
        return _other_scalar(secret.value, disguise)

    return context.values.with_secrets(replacement)


def disguised_layer(decrypted: dict[str, Any], disguise: Disguise) -> dict[str, Any]:
    if disguise in ("none", "rotated"):
        return decrypted
    values: dict[str, Any] = each_scalar(decrypted, lambda value: _other_scalar(value, disguise))
    return values


def each_scalar(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: each_scalar(item, change) for key, item in value.items()}
    return [each_scalar(item, change) for item in value] if isinstance(value, list) else change(value)


def _other_scalar(value: Any, disguise: Disguise) -> Any:
    if isinstance(value, bool):
        return value if disguise == "numbers" else not value
    if isinstance(value, int | float):
        return _OTHER_NUMBER if disguise == "numbers" else value + 1
    if not isinstance(value, str):
        return value
    if disguise == "numbers":
        return str(_OTHER_NUMBER)
    return unlike(value.encode(), _changed_separators(disguise)).decode() + "x"


def needs_schema(disguise: Disguise) -> bool:
    return disguise.is_checked if isinstance(disguise, Separators) else disguise in ("none", "checked")


def _changed_separators(disguise: Disguise) -> bytes:
    return disguise.changed if isinstance(disguise, Separators) else b""


async def with_other_separators(run: Callable[[bytes], Awaitable[T]], separators: bytes) -> list[T]:
    """Shows where a part went that has only separators, which the first decoys keep.

    If the template cannot do without some, each is changed by itself.
    """
    with contextlib.suppress(InputError):
        return [await run(separators)] if separators else []
    results = []
    for one in separators if len(separators) > 1 else b"":
        with contextlib.suppress(InputError):
            results.append(await run(bytes([one])))
    return results


async def render_with_secrets(
    context: RenderContext,
    attempt: Attempt,
    name: str,
    secrets: list[SecretValue],
    decrypted: Sequence[dict[str, Any]] = (),
) -> list[Manifest]:
    """`name` starts a message. `secrets` are those from the cluster."""
    context.request.redactor.add([secret.value for secret in secrets])
    scalars = [secret.value for secret in secrets]
    each_scalar(list(decrypted), scalars.append)
    separators = separators_in(one.encode() for one in scalars if isinstance(one, str))

    def with_decoys(changed: bytes, *, is_checked: bool = False) -> Awaitable[list[Manifest]]:
        return attempt(Separators(changed, is_checked) if changed else "checked")

    try:
        manifests = await attempt("none")
    except InputError as error:
        what = "a value from a Secret" if secrets else "a decrypted value"
        # An error that names no template may be a schema's.
        again = partial(with_decoys, is_checked=not _TEMPLATE_PLACE.search(str(error)))
        raise await without_secrets(error, again, separators, name, what) from None
    if context.request.decoys:
        await _find_decoy_numbers(manifests, attempt)
    others: list[Manifest] = []
    with contextlib.suppress(InputError):
        others = await attempt("all")
    _mark_affected(manifests, others)
    if not all(manifest.encrypted for manifest in manifests):
        for further in await with_other_separators(with_decoys, separators):
            _mark_affected(manifests, further)
    if secrets:
        if context.decrypted or any(isinstance(secret.value, bool) for secret in secrets):
            others = []
            with contextlib.suppress(InputError):
                others = await attempt("rotated")
        refuse_published_secrets(context, manifests, others, secrets)
        for manifest, twin in zip(manifests, twins_of(manifests, others), strict=True):
            _follow_rotation(manifest, twin, secrets)
    return manifests


def _mark_affected(manifests: list[Manifest], others: list[Manifest]) -> None:
    unaffected = {_without_checksums(other): other.object for other in others}
    for manifest in manifests:
        twin = unaffected.get(_without_checksums(manifest))
        manifest.encrypted |= twin is None or any(
            path[-2:-1] != ("annotations",) for path in differing_paths(manifest.object, twin)
        )


async def _find_decoy_numbers(manifests: list[Manifest], attempt: Attempt) -> None:
    """A template that wants a number makes 0 of any decoy's text, so only digits show where it went."""
    with contextlib.suppress(InputError):
        for manifest, twin in zip(manifests, twins_of(manifests, await attempt("numbers")), strict=True):
            # One that is encrypted already has decoys from a file, which this run has not changed.
            if twin and not manifest.encrypted:
                manifest.decoy_fields = list(differing_paths(manifest.object, twin))


async def without_secrets(
    error: InputError,
    with_decoys: Callable[[bytes], Awaitable[object]],
    separators: bytes,
    name: str,
    what: str,
) -> InputError:
    """Only the words that the render also fails with when it gets decoys, whatever their separators."""
    place, messages = _place_of(error), []

    async def message_with(changed: bytes) -> str:
        try:
            await with_decoys(changed)
        except InputError as other:
            if changed and _place_of(other) != place:
                raise
            return str(other)
        return ""

    if first := await message_with(b""):
        messages = [first, *await with_other_separators(message_with, separators)]
    if messages and all(messages):
        return InputError(reduce(_common_words, messages, str(error)))
    return InputError(f"{name}: {place} fails on {what}, so the cause is not shown")


def _place_of(error: InputError) -> str:
    return found[0] if (found := _TEMPLATE_PLACE.search(str(error))) else "the template"


def published_fields(context: RenderContext, kube_object: KubeObject) -> list[FieldPath]:
    """Those that the journal must have in clear."""
    images = image_fields(kube_object, context.request.image_fields)
    return [*_NAMING, *(field.location.path for field in images)]


def published_secret(manifest: Manifest, where: str, secret: SecretValue) -> InputError:
    return InputError(
        f"{manifest.file}: {where} would hold {secret}, but the names of objects, fields and images leave "
        "the cluster; take that value from a ConfigMap or from `values`"
    )


def refuse_published_secrets(
    context: RenderContext, manifests: list[Manifest], others: list[Manifest], secrets: list[SecretValue]
) -> None:
    """A user called `shop` is no reason to refuse the Deployment `shop`, which the decoys leave as it is."""

    def published(manifest: Manifest) -> Iterator[tuple[str, str]]:
        for path in published_fields(context, manifest.object):
            yield format_path(path), str(value_at(manifest.object, path) or "")
        yield from ((_A_KEY, key) for key in _keys(manifest.object))

    def letters(text: object) -> str:
        return re.sub(r"[\W_]", "", str(text).lower())

    request = context.request
    harmless = {text for other in others for _, text in published(other)}
    # Such a word is public anyway. It turns up in a name that only has another hash, for example.
    known: dict[str, set[str]] = defaultdict(set)
    for where, text in (found for other in others for found in published(other)):
        known[where].add(letters(text))
    in_pipeline = set() if others else {letters([request.app, request.namespace, request.values])}
    sought = {
        letters(form): secret
        for secret in secrets
        if not isinstance(secret.value, bool) and len(str(secret.value)) >= _SHORTEST_IN_A_NAME
        for form in (secret.value, base64.b64encode(str(secret.value).encode()).decode())
    }
    for manifest in manifests:
        for where, text in published(manifest):
            if text in harmless or (where == _A_KEY and not others):
                continue
            # Without the decoys' render, a part may be a common word. And a text of YAML brings its own keys.
            most = _TELLING_PART if others and where != _A_KEY else None
            for form, secret in sought.items():
                parts = _parts_in(form, letters(text), len(form[:most]))
                if any(all(part not in one for one in known[where] | in_pipeline) for part in parts):
                    raise published_secret(manifest, where, secret)


def _parts_in(secret: str, text: str, length: int) -> Iterator[str]:
    parts = (text[start : start + length] for start in range(len(text) - length + 1))
    return (part for part in parts if part and part in secret)


def _keys(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _keys(item)


def _follow_rotation(manifest: Manifest, twin: KubeObject, secrets: list[SecretValue]) -> None:
    """A text that depends on a Secret may change without a new approval. A copy of a key follows that key."""
    for path in differing_paths(manifest.object, twin):
        real, other = content_at(manifest.object, path), content_at(twin, path)
        if not real or not other:
            continue
        manifest.varying.append(path)
        for secret in (one for one in secrets if isinstance(one.value, str)):
            forms = str(secret.value).encode(), _decoy_text(secret)
            if forms[0] not in real:
                forms = base64.b64encode(forms[0]), base64.b64encode(forms[1])
            # Where the same word also stands for something else, replacing it would do harm.
            if real.count(forms[0]) == other.count(forms[1]) > 0:
                manifest.reused += secret.reuse_at(path)


def _decoy_text(secret: SecretValue, separators: bytes = b"") -> bytes:
    source = (secret.namespace, secret.name, secret.key, secret.within)
    return decoy(str(secret.value).encode(), source, separators)


def twins_of(manifests: list[Manifest], others: list[Manifest]) -> list[KubeObject]:
    """For each manifest its counterpart in another run, or nothing. Its name may be random too."""

    def by_origin(some: list[Manifest]) -> dict[tuple[str, str], list[KubeObject]]:
        groups = defaultdict(list)
        for one in some:
            groups[one.file, one.object["kind"]].append(one.object)
        return groups

    ours, theirs = by_origin(manifests), by_origin(others)
    twins = {}
    for origin, group in ours.items():
        named = {one["metadata"].get("name"): one for one in theirs[origin]}
        for position, one in enumerate(group):
            by_position = theirs[origin][position] if len(theirs[origin]) == len(group) else {}
            twins[id(one)] = named.get(one["metadata"].get("name"), by_position)
    return [twins[id(manifest.object)] for manifest in manifests]


def content_at(kube_object: KubeObject, path: FieldPath) -> bytes:
    if is_encoded(kube_object, path):
        return data_of(kube_object).get(str(path[1]), b"")
    return text.encode() if isinstance(text := value_at(kube_object, path), str) else b""


def _common_words(message: str, other: str) -> str:
    harmless = set(other.split())
    return " ".join(word if word in harmless else MASK for word in message.split())


def _without_checksums(manifest: Manifest) -> str:
    """Diffs and plans hide those in annotations, so they are no reason to hide a whole workload."""

    def blanked(mapping: dict[str, object]) -> dict[str, object]:
        return {key: "" if is_checksum((key,), value) else value for key, value in mapping.items()}

    return json.dumps(json.loads(json.dumps(manifest.object), object_hook=blanked), sort_keys=True)

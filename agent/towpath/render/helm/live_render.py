"""Renders a chart for a cluster in which it may already run.

A template can do anything with what it looks up or draws at random. So we find out by experiment: Helm runs
again with one thing changed, and whatever then differs depends on that thing. A chart that reads no Secret,
time or random value is rendered once.
"""

import base64
import contextlib
import re
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from functools import partial

from towpath.kube.api.discovery import SECRETS
from towpath.kube.objects import marks
from towpath.kube.objects.hook_annotations import hook_of
from towpath.kube.objects.identity import SECRET, ObjectKey, group_of
from towpath.model.base import KubeObject
from towpath.model.errors import InputError
from towpath.model.manifest import Excerpt, FieldPath, Manifest, Reuse, data_of
from towpath.model.text.field_paths import differing_paths, value_at
from towpath.render.context import RenderContext
from towpath.render.helm.api_proxy import ApiProxy, Variation
from towpath.render.values.decoy_texts import decoy, separators_in
from towpath.render.values.decoys import (
    content_at,
    refuse_published_secrets,
    twins_of,
    with_other_separators,
    without_secrets,
)
from towpath.render.values.target import SecretValue

_CONFIG_MAP = ("", "ConfigMap")
# A shorter value turns up in any text by accident.
_SHORTEST_WITHIN_A_TEXT = 6
_WORD = re.compile(rb"[-\w+/]+=*(?![^\s\"',])|[-\w+/]+")

Place = tuple[ObjectKey, str]
"""A key of a Secret or ConfigMap."""


class LiveRender:
    def __init__(
        self,
        context: RenderContext,
        proxy: ApiProxy,
        template: Callable[[], Awaitable[list[Manifest]]],
        *,
        unsteady: bool,
    ) -> None:
        self._context = context
        self._proxy = proxy
        self._template = template
        self._is_unsteady = unsteady
        self._looked_up: dict[ObjectKey, KubeObject] = {}
        self._sources: list[tuple[Place, Excerpt, bytes]] = []
        """Each value that belongs to the cluster, with its decoy."""
        self._own: set[ObjectKey] = set()
        """What the chart makes, also if only while that does not exist."""

    async def render(self) -> list[Manifest]:
        manifests = await self._run_for_real()
        looked_up = self._looked_up = self._proxy.found
        if await self._recall_random_values(manifests):
            manifests = await self._run_for_real()
        rendered = {self._key(manifest) for manifest in manifests}
        # What the chart reads from another's ConfigMap is neither secret nor its own to keep.
        reusable = {
            key: one
            for key, one in looked_up.items()
            if key.type == SECRET or (key.type == _CONFIG_MAP and key in rendered)
        }
        self._own |= rendered
        with_decoys = None
        if reusable or self._proxy.random or self._proxy.reads_clock or self._is_unsteady:
            with_decoys = await self._trace(manifests, reusable)
            await self._keep_disguised_random_values(manifests)
        left_out = await self._left_out_for_existing(rendered, looked_up)
        if with_decoys is not None and (secrets := self._foreign_secrets()):
            refuse_published_secrets(self._context, manifests, with_decoys, secrets)
        return manifests + left_out

    async def _run_for_real(self) -> list[Manifest]:
        try:
            return await self._run(Variation())
        except InputError as error:
            secrets = frozenset(key for key in self._proxy.found if key.type == SECRET)
            if not secrets or self._context.request.decoys:
                raise
            again = partial(self._run_with_separators, Variation(decoy_data=secrets, decoy_random=True))
            separators = separators_in(
                value for key in secrets for value in data_of(self._proxy.found[key]).values()
            )
            what = "a Secret that it looked up"
            raise await without_secrets(error, again, separators, "helm", what) from None

    async def _run_with_separators(self, variation: Variation, changed: bytes) -> list[Manifest]:
        return await self._run(replace(variation, separators=changed))

    async def _run(self, variation: Variation) -> list[Manifest]:
        self._proxy.variation = variation
        try:
            return await self._template()
        finally:
            self._proxy.variation = Variation()

    async def _recall_random_values(self, manifests: list[Manifest]) -> bool:
        """A value that goes into a Secret is drawn once. From then on it is read back from that Secret."""
        offers = []
        for call, _, (key, name), excerpt in self._random_values_in(manifests):
            if found := excerpt.counterpart(data_of(await self._live_secret(key)).get(name, b"")):
                is_encoded_twice = excerpt.value not in _spellings(self._proxy.random[call])[:3]
                with contextlib.suppress(ValueError):
                    value = base64.b64decode(found[1], validate=True) if is_encoded_twice else found[1]
                    offers.append((found[0], call, (key, name, value.decode())))
        recalled: dict[str, tuple[ObjectKey, str, str]] = {}
        for _, call, offer in sorted(offers, key=lambda offer: -offer[0]):
            if offer not in recalled.values():
                recalled.setdefault(call, offer)
        self._proxy.random |= {call: offer[2].encode() for call, offer in recalled.items()}
        self._context.request.redactor.add([offer[2] for offer in recalled.values()])
        return bool(recalled)

    def _random_values_in(self, manifests: list[Manifest]) -> Iterator[tuple[str, int, Place, Excerpt]]:
        """Those that are a key's whole value come first. The number says which of its spellings it has."""
        found = []
        for manifest in manifests:
            if (key := self._key(manifest)).type != SECRET:
                continue
            for name, text in data_of(manifest.object).items():
                for call, value in self._proxy.random.items():
                    for number, spelled in enumerate(_spellings(value)):
                        is_within = len(spelled) >= _SHORTEST_WITHIN_A_TEXT and spelled in text
                        if spelled and (spelled == text or is_within):
                            found.append((call, number, (key, name), Excerpt.of(spelled, text)))
                            break
        return iter(sorted(found, key=lambda one: bool(one[3].before or one[3].after)))

    async def _trace(
        self, manifests: list[Manifest], reusable: dict[ObjectKey, KubeObject]
    ) -> list[Manifest] | None:
        """Marks the fields that vary, that may be secret, and that follow a live value.

        Gives what the chart makes of decoys for all that it may reuse, if it takes them.
        """
        for key, found in reusable.items():
            for name, value in data_of(found).items():
                self._sources.append(((key, name), Excerpt(value=value), decoy(value, (key, name))))
        for call, number, place, excerpt in self._random_values_in(manifests):
            self._sources.append((place, excerpt, _spellings(decoy(self._proxy.random[call], call))[number]))
        has_secrets = any(key.type == SECRET for (key, _), _, _ in self._sources)
        for variation in (
            Variation(decoy_data=frozenset(reusable), decoy_random=True, later=True),
            Variation(decoy_random=True, later=True),
            Variation(later=True),
            Variation(),
        ):
            with contextlib.suppress(InputError):
                others = await self._run(variation)
                break
            # The chart fails on a decoy, so it is not known where the real value went.
            for manifest in manifests:
                manifest.encrypted |= has_secrets
        else:
            return None
        for manifest, twin in zip(manifests, twins_of(manifests, others), strict=True):
            varying = list(differing_paths(manifest.object, twin))
            manifest.varying += varying
            manifest.confidential += varying if has_secrets else []
            manifest.reused += [reuse for path in varying for reuse in self._reuses(manifest, twin, path)]
            # Such as a value that the chart reads back in parts.
            live = data_of(reusable.get(self._key(manifest)))
            for path, name, text in _data_fields(manifest):
                is_unexplained = all(reuse.field != path for reuse in manifest.reused)
                if path in varying and is_unexplained and live.get(name) == text:
                    manifest.reused.append(
                        self._reuse(path, (self._key(manifest), name), Excerpt(value=text))
                    )
        if has_secrets and variation.decoy_random:
            await self._mark_separators(manifests, variation)
        return others if variation.decoy_data else None

    async def _mark_separators(self, manifests: list[Manifest], variation: Variation) -> None:
        secrets = (excerpt.value for (key, _), excerpt, _ in self._sources if key.type == SECRET)
        run = partial(self._run_with_separators, variation)
        for others in await with_other_separators(run, separators_in(secrets)):
            for manifest, twin in zip(manifests, twins_of(manifests, others), strict=True):
                paths = differing_paths(manifest.object, twin)
                manifest.confidential += [path for path in paths if path not in manifest.confidential]

    def _foreign_secrets(self) -> list[SecretValue]:
        """A chart may keep a suffix for its names in a Secret of its own."""
        return [
            SecretValue(content.decode(errors="replace"), key.namespace or "", key.name, name, content)
            for key, found in self._looked_up.items()
            if key.type == SECRET and key not in self._own
            for name, content in data_of(found).items()
        ]

    def _reuses(self, manifest: Manifest, twin: KubeObject, path: FieldPath) -> Iterator[Reuse]:
        real, other = content_at(manifest.object, path), content_at(twin, path)
        seen = set()
        for place, excerpt, stand_in in self._sources:
            pairs = (excerpt.value, stand_in), (base64.b64encode(excerpt.value), base64.b64encode(stand_in))
            if excerpt.value not in seen and any(a and a in real and b in other for a, b in pairs):
                seen.add(excerpt.value)
                yield self._reuse(path, place, excerpt)

    def _reuse(self, path: FieldPath, place: Place, excerpt: Excerpt) -> Reuse:
        key, name = place
        if key.type == SECRET:
            self._context.request.redactor.add(excerpt.value.decode(errors="replace"))
        namespace = key.namespace or ""
        return Reuse(field=path, kind=key.kind, namespace=namespace, name=key.name, key=name, excerpt=excerpt)

    async def _keep_disguised_random_values(self, manifests: list[Manifest]) -> None:
        """Such as `randAlphaNum 32 | sha256sum`. A certificate, which differs in every run, is not one."""
        suspects = [
            (position, path, name, text)
            for position, manifest in enumerate(manifests)
            if self._key(manifest).type == SECRET
            for path, name, text in _data_fields(manifest)
            if path in manifest.varying and all(reuse.field != path for reuse in manifest.reused)
        ]
        traced = {call for call, *_ in self._random_values_in(manifests)}
        untraced = {call: value for call, value in self._proxy.random.items() if call not in traced}
        if not suspects or not untraced:
            return
        same = twins_of(manifests, await self._run(Variation()))
        for call in untraced:
            del self._proxy.random[call]
        redrawn = twins_of(manifests, await self._run(Variation()))
        self._proxy.random |= untraced
        drawn: list[tuple[Place, Excerpt]] = []
        for position, path, name, text in suspects:
            manifest = manifests[position]
            if content_at(same[position], path) != text or content_at(redrawn[position], path) == text:
                continue
            for excerpt in _differing_words(text, content_at(redrawn[position], path)):
                drawn.append(((self._key(manifest), name), excerpt))
        # The apply path puts the live values in, wherever the chart has put the new ones.
        for manifest in manifests:
            for path in manifest.varying:
                content = content_at(manifest.object, path)
                for place, excerpt in drawn:
                    if excerpt.value in content or base64.b64encode(excerpt.value) in content:
                        manifest.reused.append(self._reuse(path, place, excerpt))
                        manifest.confidential.append(path)

    async def _left_out_for_existing(
        self, rendered: set[ObjectKey], looked_up: dict[ObjectKey, KubeObject]
    ) -> list[Manifest]:
        """What `if not (lookup …)` guards stays declared, so that it is neither pruned nor changed."""
        kept: dict[ObjectKey, Manifest] = {}
        for hidden, found in looked_up.items():
            # What a hook made has no owner once it is no longer declared, but keeps its stamp.
            is_ours = (
                self._is_ours(found) or marks.annotations(found).get(marks.APP) == self._context.request.app
            )
            if hidden in rendered or not is_ours:
                continue
            try:
                manifests = await self._run(Variation(hidden=hidden))
            except InputError:
                continue
            self._own.update(map(self._key, manifests))
            for manifest in manifests:
                key, body = self._key(manifest), manifest.object
                if key in rendered or key in kept or hook_of(body):
                    continue
                live = looked_up.get(key) or await self._read(body, key)
                if live and self._is_ours(live):
                    kept[key] = self._as_it_is(manifest, live)
        return list(kept.values())

    def _as_it_is(self, manifest: Manifest, live: KubeObject) -> Manifest:
        body = manifest.object
        body["metadata"]["annotations"] = marks.annotations(body) | {marks.CREATE_ONLY: "true"}
        if self._key(manifest).type in (SECRET, _CONFIG_MAP):
            body.pop("stringData", None)
            body |= {part: live[part] for part in ("data", "binaryData") if part in live}
        manifest.varying = [(part,) for part in body if part not in ("apiVersion", "kind", "metadata")]
        manifest.confidential = manifest.varying
        return manifest

    async def _read(self, body: KubeObject, key: ObjectKey) -> KubeObject | None:
        live = self._context.request.live
        is_here = live and key.name and key.namespace == self._context.request.namespace
        return await live.read(body["apiVersion"], key.kind, key.name) if live and is_here else None

    def _is_ours(self, live: KubeObject) -> bool:
        return any(owner.app == self._context.request.app for owner in marks.owners_of(live))

    async def _live_secret(self, key: ObjectKey) -> KubeObject | None:
        return await self._proxy.get(SECRETS.path(key.namespace, key.name)) if key.name else None

    def _key(self, manifest: Manifest) -> ObjectKey:
        body, here = manifest.object, self._context.request.namespace
        named = None if self._context.source.force_namespace else body["metadata"].get("namespace")
        key = ObjectKey(group_of(body["apiVersion"]), body["kind"], None, body["metadata"].get("name") or "")
        # Only what was looked up is compared by key, and that shows whether its kind has namespaces.
        return key if key in self._looked_up else key._replace(namespace=named or here)


def _spellings(value: bytes) -> list[bytes]:
    return [value, value.lower(), value.upper(), base64.b64encode(value)]


def _data_fields(manifest: Manifest) -> Iterator[tuple[FieldPath, str, bytes]]:
    for name, text in data_of(manifest.object).items():
        parts = ("stringData", "binaryData", "data")
        yield (
            next((part, name) for part in parts if value_at(manifest.object, (part, name)) is not None),
            name,
            text,
        )


def _differing_words(text: bytes, other: bytes) -> list[Excerpt]:
    """Of two texts that differ only in what was drawn at random."""
    words, others = _WORD.findall(text), _WORD.findall(other)
    if _WORD.sub(b"", text) != _WORD.sub(b"", other) or len(words) != len(others):
        return [Excerpt(value=text)]
    return [Excerpt.of(word, text) for word, twin in zip(words, others, strict=True) if word != twin]

"""Files in, objects out, whichever tool the folder was written for."""

import asyncio
import contextlib
import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

from towpath.git.disk import scratch_folder
from towpath.model.base import canonical_json, content_hash
from towpath.model.documents.source import RendererName, Source
from towpath.model.documents.validation import suggestion
from towpath.model.errors import InputError, TemporaryError, TowpathError
from towpath.model.manifest import Manifest
from towpath.model.state.release import source_pin
from towpath.model.text.yaml import Tally
from towpath.render import plain
from towpath.render.context import RenderContext
from towpath.render.helm import renderer as helm
from towpath.render.helm.charts import render_charts
from towpath.render.jsonnet import renderer as jsonnet
from towpath.render.kustomize import renderer as kustomize
from towpath.render.kustomize.build import Build
from towpath.render.manifests import ManifestReader
from towpath.render.openshift import renderer as template
from towpath.render.request import ClusterReads, LiveTarget, Rendered, RenderRequest
from towpath.render.values.cluster import read_values
from towpath.render.values.decoys import Disguise, disguised_values, render_with_secrets
from towpath.render.values.target import TargetValues
from towpath.runtime.settings.agent import RenderSettings

__all__ = ["LiveTarget", "RenderRequest", "Rendered", "render", "sources_needed"]


class Renderer(Protocol):
    """A module with these two functions."""

    def evidence(self, context: RenderContext) -> str | None:
        """What shows that the folder is meant for this renderer."""

    async def render(self, context: RenderContext) -> list[Manifest]: ...


RENDERERS: dict[RendererName, Renderer] = {
    "plain": plain,
    "kustomize": kustomize,
    "helm": helm,
    "template": template,
    "jsonnet": jsonnet,
}
_READ_VALUES = (helm, template, jsonnet)


def sources_needed(name: str, sources: dict[str, Source]) -> set[str]:
    needed = {name}
    if source := sources.get(name):
        needed.update(file.source for file in source.values_files if file.source)
        if source.helm and source.helm.chart and source.helm.chart.source:
            needed.add(source.helm.chart.source)
    for unknown in sorted(needed - sources.keys()):
        raise InputError(f"there is no source {unknown}{suggestion(unknown, sources)}")
    return needed


async def render(request: RenderRequest, settings: RenderSettings, cache: Path) -> Rendered:
    sources_needed(request.source, request.sources)
    target = request.app, request.environment, request.namespace
    reader = ManifestReader((*target, request.source, request.sources[request.source].path, request.decoys))
    try:
        async with contextlib.AsyncExitStack() as cleanup:
            scratch = await cleanup.enter_async_context(scratch_folder(scratch_parent(cache)))
            workspace = await cleanup.enter_async_context(scratch_folder(cache / "workspaces"))
            context = RenderContext(request, settings, cache.absolute(), scratch, workspace, cleanup, reader)
            renderer = await asyncio.to_thread(_choose, context)
            context.values = await _values_for(renderer, context)
            manifests = await _finished(renderer, context)
            if not manifests:
                raise InputError("; ".join([f"{context.path}: renders no objects", *context.notes]))
    except TowpathError as error:
        error.args = (request.redactor.scrub(str(error)),)
        raise
    except OSError as error:
        raise TemporaryError(f"cannot render: {error}") from None
    reader.remember()
    for manifest in manifests:
        request.redactor.add_if_secret(manifest.object)
    notes = [request.redactor.scrub(note) for note in dict.fromkeys(context.notes)]
    return Rendered(
        manifests,
        list(dict.fromkeys(context.files)),
        notes,
        context.pins,
        context.generated,
        _cluster_reads(renderer, context, manifests),
    )


async def _values_for(renderer: Renderer, context: RenderContext) -> TargetValues:
    if renderer in _READ_VALUES or context.source.substitute:
        return await read_values(context)
    if context.request.values_from and len(context.request.sources) == 1:
        context.notes.append(f"{context.path}: nothing reads `valuesFrom`; set the source's `substitute`")
    return TargetValues(context.request.values)


async def _finished(renderer: Renderer, context: RenderContext) -> list[Manifest]:
    """With the source's patches and variables."""
    if renderer in (helm, kustomize):
        # Each does that itself, since it may have to render its charts several times.
        manifests: list[Manifest] = await renderer.render(context)
        return manifests
    build = await Build.over_output(context)

    async def attempt(of_charts: list[list[Manifest]], disguise: Disguise) -> list[Manifest]:
        own = replace(context, request=replace(context.request, values=disguised_values(context, disguise)))
        if disguise != "none":
            own = replace(own, generated={}, tally=Tally())
        return await build.finish(await renderer.render(own), of_charts)

    async def finish(of_charts: list[list[Manifest]]) -> list[Manifest]:
        if renderer in _READ_VALUES and (secrets := context.values.secrets):
            return await render_with_secrets(context, partial(attempt, of_charts), str(context.path), secrets)
        return await attempt(of_charts, "none")

    return await render_charts(context, build.charts, finish)


def _cluster_reads(renderer: Renderer, context: RenderContext, manifests: list[Manifest]) -> ClusterReads:
    """A chart accounts for its own inputs. The commits stand for any other file that fills a field."""
    request, source, reads = context.request, context.source, context.cluster_reads
    is_bare_chart = renderer is helm and not (source.patches or source.kustomize or source.substitute)
    if is_bare_chart or not any(manifest.varying for manifest in manifests):
        return reads
    commits = {name: request.pins.get(source_pin(name)) for name in request.checkouts}
    inputs = [reads.inputs, context.values.steady, source.to_json(), commits, context.pins]
    return replace(reads, inputs=content_hash(canonical_json(inputs)))


def _choose(context: RenderContext) -> Renderer:
    if context.source.renderer:
        return RENDERERS[context.source.renderer]
    found = {name: sign for name, one in RENDERERS.items() if (sign := one.evidence(context))}
    if len(found) > 1:
        readings = " or ".join(f"{name} ({sign})" for name, sign in found.items())
        raise InputError(f"{context.path}: could be {readings}; set the source's `renderer`")
    return RENDERERS[next(iter(found), "plain")]


def scratch_parent(cache: Path) -> Path:
    """In memory where possible, because Kustomize can only be given decrypted values as files."""
    in_memory = Path(f"/dev/shm/towpath-{os.getuid()}")
    with contextlib.suppress(OSError):
        in_memory.mkdir(mode=0o700, exist_ok=True)
        if in_memory.lstat().st_uid == os.getuid() and not in_memory.is_symlink():
            return in_memory
    return cache / "scratch"

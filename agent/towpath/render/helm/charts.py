"""Renders charts, and has their objects finished, as often as it takes to learn what depends on what.

Patches and variables are part of each run, so that what is learnt holds for the objects that are applied.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from towpath.kube.objects.lookups import digest_of
from towpath.model.base import canonical_json, content_hash
from towpath.model.errors import InputError
from towpath.model.manifest import Manifest
from towpath.model.text.interpolation import merge_values
from towpath.render.context import RenderContext
from towpath.render.helm.api_proxy import ApiProxy, open_proxy
from towpath.render.helm.archives import ChartFiles, contents, outside_schema_references
from towpath.render.helm.command import SKIP_SCHEMA, SchemaRejection, cluster_flags, template
from towpath.render.helm.dependencies import write_chart
from towpath.render.helm.instrumentation import Instrumented
from towpath.render.helm.live_render import LiveRender
from towpath.render.helm.schemas import DECRYPTED, rejects_only_decoys
from towpath.render.helm.values import Layer, integer_flags
from towpath.render.request import ClusterReads, LiveTarget
from towpath.render.values.decoys import (
    Disguise,
    disguised_layer,
    disguised_values,
    each_scalar,
    needs_schema,
    render_with_secrets,
)

Finish = Callable[[list[list[Manifest]]], Awaitable[list[Manifest]]]
"""Takes the objects of each chart."""


@dataclass(frozen=True)
class Chart:
    name: str
    """As messages should call it."""
    files: ChartFiles
    layers: list[Layer]
    release: str
    namespace: str
    flags: list[str] = field(default_factory=list)
    takes_target_values: bool = False
    """Only the source's own chart does, after its layers."""


async def render_charts(context: RenderContext, charts: list[Chart], finish: Finish) -> list[Manifest]:
    if not charts:
        return await finish([])
    charts = [await _without_outside_schema(context, chart) for chart in charts]
    if context.request.live:
        return await _render_live(context, context.request.live, charts, finish)
    return await (await _templater(context, charts, finish, None))()


async def _without_outside_schema(context: RenderContext, chart: Chart) -> Chart:
    if reference := await asyncio.to_thread(next, outside_schema_references(chart.files, chart.name), None):
        context.notes.append(
            f"{chart.name}: values were not checked against its schema, which refers to {reference}"
        )
        return replace(chart, flags=[*chart.flags, SKIP_SCHEMA])
    return chart


async def _render_live(
    context: RenderContext, live: LiveTarget, charts: list[Chart], finish: Finish
) -> list[Manifest]:
    def written(chart: Chart, target: dict[str, Any]) -> bytes:
        return canonical_json([layer.values for layer in chart.layers] + [target] * chart.takes_target_values)

    instrumented = [
        await asyncio.to_thread(Instrumented, chart.files, written(chart, context.values.real), number)
        for number, chart in enumerate(charts)
    ]
    revision = await live.next_revision() if any(one.reads_revision for one in instrumented) else 0
    unsteady = revision > 0 or any(one.is_unsteady for one in instrumented)
    async with open_proxy(live.lookups, context.scratch / "kubeconfig", revision) as proxy:
        flags = await cluster_flags(context, live, proxy)
        changed = [
            replace(chart, files=one.files, flags=[*chart.flags, *flags])
            for chart, one in zip(charts, instrumented, strict=True)
        ]
        run = await _templater(context, changed, finish, proxy)
        try:
            manifests = await LiveRender(context, proxy, run, unsteady=unsteady).render()
        except InputError:
            for found in proxy.found.values():
                context.request.redactor.add_if_secret(found)
            raise
    lookups = {path: digest_of(answer) for path, answer in proxy.answers.items()}
    inputs = ""
    if any(manifest.varying for manifest in manifests):
        parts = (written(one, context.values.steady) + canonical_json(contents(one.files)) for one in charts)
        inputs = content_hash(b"".join(parts))
    context.cluster_reads = ClusterReads(context.cluster_reads.lookups | lookups, revision, inputs)
    return manifests


async def _templater(
    context: RenderContext, charts: list[Chart], finish: Finish, proxy: ApiProxy | None
) -> Callable[[], Awaitable[list[Manifest]]]:
    folders = [context.workspace / f"chart-{number:03}" for number in range(len(charts))]
    for chart, folder in zip(charts, folders, strict=True):
        await asyncio.to_thread(write_chart, chart.files, folder)

    async def attempt(disguise: Disguise) -> list[Manifest]:
        outputs = []
        for chart, folder in zip(charts, folders, strict=True):
            flags = [f"--namespace={chart.namespace}", *chart.flags]
            flags += [SKIP_SCHEMA] * (not needs_schema(disguise))
            layers = [
                disguised_layer(one.values, disguise) if one.encrypted else one.values for one in chart.layers
            ]
            if chart.takes_target_values:
                layers.append(disguised_values(context, disguise))
                flags += integer_flags(context.request.values, context.values.marked)
            values = merge_values(*layers)
            helm = partial(template, context, folder, chart.name, chart.release, values)
            try:
                outputs.append(await helm(flags, proxy))
            except SchemaRejection as error:
                if not context.request.decoys or not await asyncio.to_thread(
                    rejects_only_decoys, error.report, chart.files, chart.name, _marked_values(context, chart)
                ):
                    raise
                context.notes.append(
                    f"{chart.name}: its schema does not take the decoys, and passes the rest"
                )
                outputs.append(await helm([*flags, SKIP_SCHEMA], proxy))
        return await finish(outputs)

    secrets = context.values.secrets if any(chart.takes_target_values for chart in charts) else []
    decrypted = [layer.values for chart in charts for layer in chart.layers if layer.encrypted]
    if not secrets and not decrypted:
        return partial(attempt, "none")

    async def run() -> list[Manifest]:
        # Such a run is only compared with the first, and nothing of it is kept or shown.
        if proxy and proxy.variation.later:
            return await attempt("none")
        return await render_with_secrets(context, attempt, f"{charts[0].name}: helm", secrets, decrypted)

    return run


def _marked_values(context: RenderContext, chart: Chart) -> dict[str, Any]:
    layers = [
        each_scalar(one.values, lambda _: DECRYPTED) if one.encrypted else one.values for one in chart.layers
    ]
    return merge_values(*layers, context.values.marked if chart.takes_target_values else {})

"""Helm charts, as objects. No Helm release is recorded, and hooks come out as annotated manifests."""

import asyncio

from towpath.model.interpolation import merge_values
from towpath.model.manifest import Manifest
from towpath.render.charts.archives import ChartFiles, outside_schema_references, unpack
from towpath.render.charts.assembling import assemble, write_chart
from towpath.render.charts.decoys import template_with_secrets
from towpath.render.charts.pulling import locked_chart
from towpath.render.charts.templating import SKIP_SCHEMA, template
from towpath.render.charts.values import read_layers
from towpath.render.job import Job


def evidence(job: Job) -> str | None:
    if job.source.helm and job.source.helm.chart:
        return "the source's `helm.chart`"
    if job.path.is_file():
        return "a chart archive" if job.path.name.endswith(".tgz") else None
    return "Chart.yaml" if (job.path / "Chart.yaml").is_file() else None


async def render(job: Job) -> list[Manifest]:
    name, files = await _chart(job)
    layers = await read_layers(job, chart_is_here=name == str(job.path))
    flags = []
    if reference := await asyncio.to_thread(next, outside_schema_references(files, name), None):
        job.notes.append(f"{name}: values were not checked against its schema, which refers to {reference}")
        flags.append(SKIP_SCHEMA)
    chart = job.workspace / "chart"
    await asyncio.to_thread(write_chart, files, chart)
    if any(layer.encrypted for layer in layers):
        return await template_with_secrets(job, chart, name, layers, flags)
    return await template(job, chart, name, merge_values(*(layer.values for layer in layers)), flags)


async def _chart(job: Job) -> tuple[str, ChartFiles]:
    chart = job.source.helm.chart if job.source.helm else None
    if chart and chart.repo and chart.name:
        archive = await locked_chart(job, chart.repo, chart.name, chart.version)
        return f"chart {chart.name}", await asyncio.to_thread(unpack, archive, chart.name)
    folder = job.path_of(chart.source) if chart and chart.source else job.path
    return str(folder), await assemble(job, folder)

"""Helm charts, as objects. No Helm release is recorded, and hooks come out as annotated manifests."""

import asyncio
import json
import re
from typing import Any

from towpath.model.errors import InputError
from towpath.model.interpolation import merge_values
from towpath.model.manifest import Manifest
from towpath.render.charts.archives import ChartFiles, outside_schema_references, unpack
from towpath.render.charts.assembling import assemble, write_chart
from towpath.render.charts.pulling import locked_chart
from towpath.render.charts.templating import template
from towpath.render.charts.values import read_layers
from towpath.render.job import Job
from towpath.sources.disk import scratch_folder

_SKIP_SCHEMA = "--skip-schema-validation"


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
        flags.append(_SKIP_SCHEMA)
    async with scratch_folder(job.cache / "charts") as chart:
        await asyncio.to_thread(write_chart, files, chart)
        manifests = await template(job, chart, name, merge_values(*(layer.values for layer in layers)), flags)
        if any(layer.encrypted for layer in layers):
            decoys = merge_values(
                *(_decoy(layer.values) if layer.encrypted else layer.values for layer in layers)
            )
            try:
                unaffected = await template(job, chart, name, decoys, [_SKIP_SCHEMA])
            except InputError:
                unaffected = []
            _mark_all_but(unaffected, manifests)
    return manifests


async def _chart(job: Job) -> tuple[str, ChartFiles]:
    chart = job.source.helm.chart if job.source.helm else None
    if chart and chart.repo and chart.name:
        archive = await locked_chart(job, chart.repo, chart.name, chart.version)
        return f"chart {chart.name}", await asyncio.to_thread(unpack, archive, chart.name)
    folder = job.path_of(chart.source) if chart and chart.source else job.path
    return str(folder), await assemble(job, folder)


def _decoy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _decoy(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_decoy(item) for item in value]
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return value + 1
    if isinstance(value, str):
        return (
            "".join(("y" if letter in "xX" else "x") if letter.isalnum() else letter for letter in value)
            + "x"
        )
    return value


def _mark_all_but(with_decoys: list[Manifest], manifests: list[Manifest]) -> None:
    """A template may reshape a secret beyond recognition. An object that other values leave the same has none."""
    unaffected = {_without_checksums(manifest) for manifest in with_decoys}
    for manifest in manifests:
        manifest.encrypted = _without_checksums(manifest) not in unaffected


def _without_checksums(manifest: Manifest) -> str:
    """Charts put a Secret's hash on their pods, which is no reason to hide a workload's diff."""
    return re.sub(
        r'("[^"]*checksum[^"]*": )"[0-9a-f]{64}"', r"\1", json.dumps(manifest.object, sort_keys=True)
    )

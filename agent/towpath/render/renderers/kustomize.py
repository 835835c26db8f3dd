"""Kustomize overlays, built by `kustomize` itself, without plugins."""

import asyncio
import contextlib
import json
import os
import re
from collections.abc import Iterator

from towpath.model.base import KubeObject
from towpath.model.errors import InputError
from towpath.model.manifest import Manifest
from towpath.model.yaml_text import read_yaml
from towpath.render.job import Job
from towpath.render.kustomizations.staging import Stage, kustomization_in
from towpath.render.leaks import safe_message
from towpath.render.manifests import manifests_in
from towpath.render.parsing import read_manifests
from towpath.runtime.recent import Recent

# The same files are built again for each target in a cluster, and for each release that only names an image.
_BUILT: Recent[bytes] = Recent(megabytes=4)
_SEPARATOR = re.compile(rb"^---\n", re.MULTILINE)
_DUPLICATE = re.compile(r"already registered id: (\w+)\.[^/]*/(\S+)\.[^.\s]+")


def evidence(job: Job) -> str | None:
    file = kustomization_in(job.path)
    return file.name if file else None


async def render(job: Job) -> list[Manifest]:
    job.refuse_values_files("a kustomization")
    stage = Stage(job)
    folder = await stage.add_folder(job.path)
    place = str(kustomization_in(job.path))
    if (output := _BUILT.get(inputs := stage.fingerprint(folder))) is None:
        with job.computing():
            built = await job.run("kustomize", "build", folder, env=dict.fromkeys(os.environ))
        if built.code:
            cause = await asyncio.to_thread(_explain, job, stage, built.stderr)
            raise InputError(f"{place}: kustomize: {cause}")
        _BUILT.put(inputs, output := built.stdout, len(built.stdout))
    manifests = await asyncio.to_thread(_parse, job, output, place)
    if job.decrypted:
        _mark_encrypted(job, stage, manifests)
    return manifests


def _parse(job: Job, output: bytes, place: str) -> list[Manifest]:
    return [
        manifest
        for text in _SEPARATOR.split(output)
        for document in read_manifests(text, f"the output of {place}", job.tally)
        for manifest in manifests_in(document.data, place)
    ]


def _mark_encrypted(job: Job, stage: Stage, manifests: list[Manifest]) -> None:
    """Kustomize renames objects and copies values between them, but changes neither kinds nor values."""
    for manifest in manifests:
        text = json.dumps(manifest.object)
        holds_secret = job.request.redactor.scrub(text) != text
        manifest.encrypted = holds_secret or manifest.object["kind"] in stage.encrypted_kinds


def _explain(job: Job, stage: Stage, output: str) -> str:
    twice = _DUPLICATE.search(output)
    declaring = []
    for file, data in _staged_objects(stage):
        # Kustomize's errors print whole objects.
        job.request.redactor.add_if_secret(data)
        match data:
            case {"kind": kind, "metadata": {"name": name}} if twice and twice.groups() == (kind, name):
                declaring.append(file)
    if twice and len(declaring) > 1:
        return f"{twice[1]}/{twice[2]} is declared more than once: see {' and '.join(declaring)}"
    cause = "\n".join(line for line in output.splitlines() if not line.startswith("# Warning"))
    return safe_message(job, stage.unstaged(cause))


def _staged_objects(stage: Stage) -> Iterator[tuple[str, KubeObject]]:
    for file, place in stage.files.items():
        with contextlib.suppress(InputError):
            for document in read_yaml(place.read_bytes(), file):
                if isinstance(document.data, dict):
                    yield document.place(), document.data

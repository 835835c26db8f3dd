"""Kustomize overlays, built by `kustomize` itself, without plugins."""

import asyncio
import contextlib
import json

from towpath.model.errors import InputError
from towpath.model.manifest import Manifest
from towpath.model.yaml_text import read_yaml
from towpath.render.job import Job
from towpath.render.kustomizations.staging import Stage, kustomization_in
from towpath.render.leaks import safe_message
from towpath.render.manifests import manifests_in


def evidence(job: Job) -> str | None:
    file = kustomization_in(job.path)
    return file.name if file else None


async def render(job: Job) -> list[Manifest]:
    job.refuse_values_files("a kustomization")
    stage = Stage(job)
    folder = await stage.add_folder(job.path)
    place = str(kustomization_in(job.path))
    # Its own limit on paths is not needed: the stage holds no links and no path that leads out of it.
    built = await job.run(
        "kustomize", "build", "--load-restrictor=LoadRestrictionsNone", folder, env={"PATH": ""}
    )
    if built.code:
        await asyncio.to_thread(_learn_secrets, job, stage)
        cause = "\n".join(line for line in built.stderr.splitlines() if not line.startswith("# Warning"))
        raise InputError(f"{place}: kustomize: {safe_message(job, stage.unstaged(cause))}")
    documents = await asyncio.to_thread(read_yaml, built.stdout, f"the output of {place}")
    manifests = [manifest for document in documents for manifest in manifests_in(document.data, place)]
    if job.decrypted:
        _mark_encrypted(job, stage, manifests)
    return manifests


def _mark_encrypted(job: Job, stage: Stage, manifests: list[Manifest]) -> None:
    """Kustomize renames objects and copies values between them, but changes neither kinds nor values."""
    for manifest in manifests:
        text = json.dumps(manifest.object)
        holds_secret = job.request.redactor.scrub(text) != text
        manifest.encrypted = holds_secret or manifest.object["kind"] in stage.encrypted_kinds


def _learn_secrets(job: Job, stage: Stage) -> None:
    """Kustomize's errors print whole objects."""
    for file in stage.files:
        with contextlib.suppress(InputError):
            for document in read_yaml(file.read_bytes(), file.name):
                if isinstance(document.data, dict):
                    job.request.redactor.add_if_secret(document.data)

"""A folder's `.jsonnet` files, together with the plain manifests beside them."""

import asyncio
import json
import sys
from pathlib import Path

from towpath.model.base import canonical_json
from towpath.model.documents.source_options import JsonnetOptions
from towpath.model.errors import InputError, TemporaryError
from towpath.model.manifest import Manifest
from towpath.render.context import RenderContext
from towpath.render.manifests import manifests_in
from towpath.render.plain import MANIFEST_SUFFIXES, find_documents, is_for_kustomize
from towpath.render.repository import RepoPath
from towpath.runtime.subprocesses import Overran

_SUFFIX = ".jsonnet"
_LONGEST_MESSAGE = 2000


def evidence(context: RenderContext) -> str | None:
    if context.source.jsonnet:
        return "the source's `jsonnet`"
    if not (programs := list(filter(_is_program, context.path.entries() or [context.path]))):
        return None
    # A folder with manifests is plain unless its source says otherwise, or its subfolders would be pruned.
    files = context.path.walk(is_for_kustomize(context))
    if not (manifest := next((one for one in files if one.name.lower().endswith(MANIFEST_SUFFIXES)), None)):
        return f"{_SUFFIX} files"
    live = context.request.live
    if live and any(str(one) in live.files for one in programs):
        raise InputError(
            f"{context.path}: with {manifest} it is no longer taken for Jsonnet, whose objects here would be "
            "pruned; set the source's `renderer` to jsonnet, or to the renderer that is to replace it"
        )
    return None


async def render(context: RenderContext) -> list[Manifest]:
    context.refuse_values_files("Jsonnet")
    options = context.source.jsonnet or JsonnetOptions()
    is_a_patch = is_for_kustomize(context)

    def leaves_out(entry: RepoPath, is_folder: bool) -> bool:
        return _is_left_out(entry, is_folder, options) or is_a_patch(entry, is_folder)

    files = await asyncio.to_thread(lambda: list(filter(context.chooses, context.path.walk(leaves_out))))
    others = [file for file in files if not file.name.endswith((_SUFFIX, ".libsonnet"))]
    manifests = [one for found in await find_documents(context, others) for one in found.manifests()]
    if programs := list(filter(_is_program, files)):
        for name, output in (await _evaluate(context, programs, options)).items():
            context.files.append(name)
            manifests += await asyncio.to_thread(_manifests, context, name, output)
    return manifests


def _is_program(file: RepoPath) -> bool:
    return file.name.endswith(_SUFFIX) and not file.name.startswith(".")


def _is_left_out(entry: RepoPath, is_folder: bool, options: JsonnetOptions) -> bool:
    return is_folder and (not options.recurse or entry.name.startswith("."))


async def _evaluate(context: RenderContext, files: list[RepoPath], options: JsonnetOptions) -> dict[str, str]:
    root = RepoPath.root_of(context.path.root)
    libs = [(root / lib.lstrip("/")).must_exist() for lib in options.libs]
    variables = {"values": context.request.values} | options.ext_vars
    job = {
        "root": str(root.path),
        "files": [file.relative for file in files],
        "search": [folder.relative for folder in (*reversed(libs), context.path.folder)],
        # JSON is Jsonnet code too.
        "variables": {name: json.dumps(value) for name, value in variables.items()} | options.ext_code,
        "arguments": {name: json.dumps(value) for name, value in options.tlas.items()} | options.tla_code,
    }
    try:
        finished = await context.run(
            "jsonnet",
            *("-P", "-m", f"{__package__}.evaluator"),
            executable=Path(sys.executable),
            stdin=canonical_json(job),
        )
    except Overran:
        seconds = context.settings.timeout.total_seconds()
        raise InputError(
            f"{context.path}: jsonnet did not finish within {seconds:g}s; see `agent.render.timeout`"
        ) from None
    if finished.code:
        cause = finished.stderr.rpartition("\n")[2][:200] or f"exit code {finished.code}"
        raise InputError(f"{context.path}: jsonnet crashed: {cause}")
    answer = json.loads(finished.stdout)
    if "error" in answer:
        # Scrubbed first, or half of a secret might be left.
        message = " ".join(context.request.redactor.scrub(answer["error"]).split())[:_LONGEST_MESSAGE]
        raise (TemporaryError if answer["temporary"] else InputError)(message)
    outputs: dict[str, str] = answer["outputs"]
    return outputs


def _manifests(context: RenderContext, file: str, output: str) -> list[Manifest]:
    """A file gives one object or a list of them."""
    manifests = []
    for document in context.reader.read(output.encode(), file, context.tally):
        if not isinstance(document.data, list):
            manifests += manifests_in(document.data, file)
            continue
        for index, item in enumerate(document.data):
            manifests += manifests_in(item, f"{file}[{index}]") if item is not None else []
    return manifests

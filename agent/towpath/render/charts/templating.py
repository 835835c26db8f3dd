"""`helm template`, against the target's cluster when there is one."""

import asyncio
import re
import shlex
from pathlib import Path
from typing import Any

from towpath.model.errors import InputError, TemporaryError
from towpath.model.manifest import Manifest
from towpath.model.yaml_text import read_yaml, write_yaml
from towpath.render.charts.program import UNREACHABLE, home, run_helm
from towpath.render.charts.values import integer_flags
from towpath.render.job import Job
from towpath.render.leaks import safe_message
from towpath.render.manifests import manifests_in

SKIP_SCHEMA = "--skip-schema-validation"

_SOURCE_COMMENT = re.compile(r"^---\n# Source: (.*)\n", re.MULTILINE)
_FILE_ANNOTATION = "postrenderer.helm.sh/postrender-filename"
_CHECK_FAILED = re.compile(r"unable to build kubernetes objects|could not get information about the resource")


async def template(
    job: Job, chart: Path, name: str, values: dict[str, Any], flags: list[str]
) -> list[Manifest]:
    """`name` is the chart as messages should call it."""
    request = job.request
    release = (job.source.helm and job.source.helm.release_name) or request.app
    arguments = [f"--namespace={request.namespace}", "--include-crds", "--values=-", *flags]
    arguments += [*integer_flags(request.values), *await _cluster_flags(job), "--", release, str(chart)]
    finished = await run_helm(job, "template", *arguments, stdin=write_yaml(values))
    withheld = b""
    if finished.code and _CHECK_FAILED.search(finished.stderr):
        # Helm gives up on a kind that the cluster does not serve yet, as when its CRD is in this very chart.
        # A post-renderer sees the objects before that check, and keeps them from it.
        kept = job.scratch / "withheld.yaml"
        withholding = await _withholding_post_renderer(job, kept)
        finished = await run_helm(job, "template", *withholding, *arguments, stdin=write_yaml(values))
        withheld = kept.read_bytes() if kept.exists() else b""
    if finished.code:
        said = finished.stderr.replace(str(chart), name).partition("\n\nUse --debug")[0]
        cause = safe_message(job, said[max(said.find("Error: "), 0) :])
        passing = request.live and UNREACHABLE.search(cause) and "execution error at" not in cause
        raise (TemporaryError if passing else InputError)(f"{name}: helm: {cause}")
    return await asyncio.to_thread(lambda: [*_parse(withheld, name), *_parse(finished.stdout, name)])


async def _cluster_flags(job: Job) -> list[str]:
    if (live := job.request.live) is None:
        return []
    return [
        *(f"--kubeconfig={live.kubeconfig.absolute()}", "--qps=200", "--burst-limit=400"),
        *("--dry-run=server", "--take-ownership", "--disable-openapi-validation"),
        *(["--is-upgrade"] if live.installed else []),
        *(["--validate"] if await _is_helm_3(job) else []),
    ]


async def _is_helm_3(job: Job) -> bool:
    return (await run_helm(job, "version", "--short")).stdout.startswith(b"v3.")


async def _withholding_post_renderer(job: Job, kept: Path) -> list[str]:
    # The script is an argument, because memory file systems forbid running files.
    script = f"cat >> {shlex.quote(str(kept))}; echo '# withheld'"
    kept.unlink(missing_ok=True)
    if await _is_helm_3(job):
        return ["--post-renderer=sh", "--post-renderer-args=-c", f"--post-renderer-args={script}"]
    plugin = {
        "apiVersion": "v1",
        "type": "postrenderer/v1",
        "name": "withhold",
        "version": "1.0.0",
        "runtime": "subprocess",
        "runtimeConfig": {"platformCommand": [{"command": "sh", "args": ["-c", script]}]},
    }
    folder = home(job) / "data" / "plugins" / "withhold"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "plugin.yaml").write_bytes(write_yaml(plugin))
    return ["--post-renderer=withhold"]


def _parse(output: bytes, chart: str) -> list[Manifest]:
    parts = ["", *_SOURCE_COMMENT.split(output.decode(errors="replace"))]
    manifests = []
    for source, text in zip(parts[::2], parts[1::2], strict=True):
        for document in read_yaml(text.encode(), f"the output of {_file(chart, source)}"):
            file = _file(chart, _take_file_annotation(document.data) or source)
            manifests += manifests_in(document.data, file)
    return manifests


def _take_file_annotation(data: Any) -> str | None:
    match data:
        case {"metadata": {"annotations": dict(annotations)}} if _FILE_ANNOTATION in annotations:
            file = str(annotations.pop(_FILE_ANNOTATION))
            if not annotations:
                del data["metadata"]["annotations"]
            return file
    return None


def _file(chart: str, source: str) -> str:
    return f"{chart}/{source.partition('/')[2]}".removeprefix("./").rstrip("/")

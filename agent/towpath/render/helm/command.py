"""`helm template`, against the target's cluster when there is one."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

from towpath.model.errors import InputError, TemporaryError
from towpath.model.manifest import Manifest
from towpath.model.text.yaml import write_yaml
from towpath.render.context import RenderContext
from towpath.render.helm.api_proxy import ApiProxy
from towpath.render.manifests import manifests_in
from towpath.render.request import LiveTarget
from towpath.render.sops import safe_message
from towpath.runtime.programs import find_program
from towpath.runtime.subprocesses import Finished

SKIP_SCHEMA = "--skip-schema-validation"
_SOURCE_COMMENT = re.compile(r"^---\n# Source: (.*)\n", re.MULTILINE)
# As forgiving as Helm's own, which lets `{{-` pull a document up onto its separator's line.
_SEPARATOR = re.compile(r"^---", re.MULTILINE)
_CRDS_FOLDER = re.compile(r"[^/]+/(charts/[^/]+/)*crds/")
_CHECK_FAILED = re.compile(r"unable to build kubernetes objects|could not get information about the resource")
_SCHEMA_REPORT = "specifications of the schema(s) in the following chart(s):"
_NOT_YAML = "towpath: stops: here"
_PRINT_CRDS = r"""
{{- define "towpath.crds" }}
  {{- range $path, $_ := .Files.Glob "crds/**.{yaml,yml,json}" }}
    {{- printf "\n---\n# Source: %s/%s\n%s" $.Chart.Name $path ($.Files.Get $path) }}
  {{- end }}
  {{- range .Subcharts }}{{ include "towpath.crds" . }}{{ end }}
{{- end }}
{{- include "towpath.crds" . }}
---
"""
UNREACHABLE = re.compile(
    r"dial tcp|connection (refused|reset)|(i/o|handshake) timeout|deadline exceeded|cluster unreachable"
    r'|": (unexpected )?EOF|unable to handle the request|(: |code )(429|50[0234])\b|(?i:too ?many ?requests)'
)
_versions: dict[tuple[int, int, int], bytes] = {}


class SchemaRejection(InputError):
    def __init__(self, message: str, report: str) -> None:
        super().__init__(message)
        self.report = report
        """Helm's own lines, neither cut short nor masked. They must not be shown."""


async def template(
    context: RenderContext,
    chart: Path,
    name: str,
    release: str,
    values: dict[str, Any],
    flags: list[str],
    proxy: ApiProxy | None,
) -> list[Manifest]:
    """`name` is the chart as messages should call it."""
    arguments = ["--include-crds", "--values=-", *flags, "--", release, str(chart)]

    async def run(*arguments: str) -> Finished:
        on_start = proxy.start_run if proxy else lambda: None
        return await run_helm(context, "template", *arguments, stdin=write_yaml(values), on_start=on_start)

    with context.computing():
        finished = await run(*arguments)
        if finished.code and _CHECK_FAILED.search(finished.stderr):
            finished = await _without_checks(chart, partial(run, "--debug", "--no-hooks", *arguments))
    if finished.code:
        if proxy and proxy.outage:
            raise TemporaryError(f"{name}: helm: {proxy.outage}")
        said = finished.stderr.replace(str(chart), name).partition("\n\nUse --debug")[0]
        cause = safe_message(context, said[max(said.find("Error: "), 0) :])
        if report := said.partition(_SCHEMA_REPORT)[2]:
            raise SchemaRejection(f"{name}: helm: {cause}", report)
        raise InputError(f"{name}: helm: {cause}")
    return await asyncio.to_thread(_parse, finished.stdout, name, context)


async def cluster_flags(context: RenderContext, live: LiveTarget, proxy: ApiProxy) -> list[str]:
    return [
        *(f"--kubeconfig={proxy.kubeconfig.absolute()}", "--qps=200", "--burst-limit=400"),
        *("--dry-run=server", "--take-ownership", "--disable-openapi-validation"),
        *(["--is-upgrade"] if await live.is_installed() else []),
        *(["--validate"] if await _is_helm_3(context) else []),
    ]


async def _is_helm_3(context: RenderContext) -> bool:
    """Asking takes as long as a small render, so it is asked again only when the program has changed."""
    found = find_program(_program(context)).stat()
    build = (found.st_dev, found.st_ino, found.st_ctime_ns)
    if not _versions.get(build):
        _versions[build] = (await run_helm(context, "version", "--short")).stdout
    return _versions[build].startswith(b"v3.")


async def _without_checks(chart: Path, run: Callable[[], Awaitable[Finished]]) -> Finished:
    """Helm gives up on a kind that the cluster does not serve yet, as when its CRD is in this very chart.

    No flag skips that check, and Helm 4's post-renderers change folded text. But with --debug, a file that
    is not YAML makes it stop earlier and print all that it rendered. That includes the hooks, which
    --no-hooks keeps it from printing twice, but not crds/, which the file therefore adds.
    """
    stopper = chart / "templates" / "towpath-stopper.yaml"
    stopper.parent.mkdir(exist_ok=True)
    stopper.write_text(_PRINT_CRDS + _NOT_YAML)
    try:
        finished = await run()
    finally:
        stopper.unlink()
    if _NOT_YAML.encode() not in finished.stdout:
        return finished
    return Finished(0, finished.stdout.replace(_NOT_YAML.encode(), b""), "")


def _parse(output: bytes, chart: str, context: RenderContext) -> list[Manifest]:
    parts = ["", *_SOURCE_COMMENT.split(output.decode(errors="replace"))]
    manifests = []
    for source, text in sorted(zip(parts[::2], parts[1::2], strict=True), key=lambda pair: pair[0]):
        file = _file(chart, source)
        for written in _SEPARATOR.split(text):
            content = written.lstrip().encode()
            for document in context.reader.read(content, f"the output of {file}", context.tally):
                for manifest in manifests_in(document.data, file):
                    manifest.in_crds_folder = bool(_CRDS_FOLDER.match(source))
                    manifests.append(manifest)
    return manifests


def _file(chart: str, source: str) -> str:
    return f"{chart}/{source.partition('/')[2]}".removeprefix("./").rstrip("/")


# Helm, with none of the plugins, repositories or cluster settings of whoever started the process.


def _program(context: RenderContext) -> str:
    return context.source.helm.program if context.source.helm else "helm"


def home(context: RenderContext) -> Path:
    return context.scratch / "helm"


def cache_home(context: RenderContext) -> Path:
    return context.workspace / "helm"


async def run_helm(
    context: RenderContext,
    *arguments: str | Path,
    stdin: bytes = b"",
    server: str = "",
    on_start: Callable[[], object] = lambda: None,
) -> Finished:
    isolated = {name: None for name in os.environ if name.startswith("HELM_")} | {
        "KUBECONFIG": os.devnull,
        "KUBECACHEDIR": str(context.workspace / "kube"),
        "HELM_CACHE_HOME": str(cache_home(context)),
        "HELM_CONFIG_HOME": str(home(context) / "config"),
        "HELM_DATA_HOME": str(home(context) / "data"),
    }
    program = _program(context)
    return await context.run(program, *arguments, stdin=stdin, env=isolated, server=server, on_start=on_start)

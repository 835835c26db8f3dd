"""Where `towpath configure` finds documents. Each origin can be read again and again, for `--follow`."""

import base64
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from towpath.cli.document_files import DocumentFile, candidates_in, files_at
from towpath.model.base import KubeObject
from towpath.model.errors import InputError, PermanentError
from towpath.runtime.files import read_file
from towpath.runtime.settings.git import GitSettings
from towpath.runtime.settings.kube import KubeSettings


class Snapshot(NamedTuple):
    files: list[DocumentFile]
    provenance: str = ""
    """For the journal, where it says more than who sent the request."""


Origin = Callable[[], Awaitable[Snapshot]]


@asynccontextmanager
async def local_origin(paths: Sequence[str]) -> AsyncIterator[Origin]:
    async def read() -> Snapshot:
        return Snapshot(files_at(paths))

    yield read


@asynccontextmanager
async def git_origin(url: str, branch: str | None, path: str, settings: GitSettings) -> AsyncIterator[Origin]:
    from towpath.sources.mirrors import GitMirrors

    last: dict[str, Snapshot] = {}

    async def read() -> Snapshot:
        commit = await mirrors.resolve(url, None, branch)
        if commit not in last:
            last.clear()
            async with mirrors.checkout(url, commit) as root:
                last[commit] = Snapshot(_files_in_checkout(root.resolve(), path), f"{url} at {commit}")
        return last[commit]

    with tempfile.TemporaryDirectory(prefix="towpath-") as cache:
        mirrors = GitMirrors(Path(cache), settings)
        yield read


def _files_in_checkout(root: Path, path: str) -> list[DocumentFile]:
    def inside(entry: Path) -> Path:
        try:
            if entry.resolve(strict=True).is_relative_to(root):
                return entry
        except (OSError, RuntimeError):
            raise InputError(f"the repository has no {entry.relative_to(root)}") from None
        raise InputError(f"{entry.relative_to(root)} leads out of the repository")

    start = inside(root / path.strip("/"))
    if not start.is_dir():
        return [DocumentFile(path, read_file(start), "named")]
    return [
        DocumentFile(str(file.relative_to(root)), read_file(file), "found")
        for file in candidates_in(start, inside)
    ]


@asynccontextmanager
async def config_map_origin(
    selector: str, namespace: str | None, context: str | None
) -> AsyncIterator[Origin]:
    from towpath.kube.client import Client, Connection
    from towpath.kube.credentials import Credentials

    credentials = Credentials(None, context)
    namespace = namespace or credentials.namespace or "default"
    place = f"ConfigMaps labelled {selector} in {namespace}"

    async def read() -> Snapshot:
        try:
            found, _ = await client.list_all(
                f"/api/v1/namespaces/{namespace}/configmaps", {"labelSelector": selector}
            )
        except PermanentError as error:
            raise PermanentError(f"{place}: {error}") from None
        return Snapshot([file for config_map in found for file in _files_in_config_map(config_map)], place)

    async with Connection(credentials, KubeSettings()) as connection:
        client = Client(connection)
        yield read


def _files_in_config_map(config_map: KubeObject) -> list[DocumentFile]:
    contents = {key: text.encode() for key, text in (config_map.get("data") or {}).items()}
    # kubectl puts a file that is not UTF-8 here.
    contents |= {key: base64.b64decode(text) for key, text in (config_map.get("binaryData") or {}).items()}
    name = config_map["metadata"]["name"]
    return [
        DocumentFile(f"ConfigMap/{name}/{key}", content, "found") for key, content in sorted(contents.items())
    ]

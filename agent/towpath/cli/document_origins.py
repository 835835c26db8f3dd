"""Where `towpath configure` finds documents, and how it sends them, once or whenever they change."""

import asyncio
import base64
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from towpath.bus.interface import MAX_RECORD_BYTES
from towpath.bus.keys import PrivateKey
from towpath.cli.document_files import DocumentFile, candidates_in, document_file, files_at, parse_documents
from towpath.cli.options import Format
from towpath.cli.terminal.output import complain, show, show_json, tell
from towpath.client.installation import Installation, connect
from towpath.client.requests import send
from towpath.model.base import KubeObject
from towpath.model.documents.kinds import KINDS
from towpath.model.documents.literal_secrets import secrets_in_request
from towpath.model.documents.validation import validate_strictly
from towpath.model.errors import InputError, PermanentError, TemporaryError, TowpathError
from towpath.model.events.configure import ConfigureRequest
from towpath.model.events.requests import Answer
from towpath.rules.config.pipeline_sets import kept_by
from towpath.runtime.retry import backoff
from towpath.runtime.settings.agent import KubeSettings
from towpath.runtime.settings.git import GitSettings
from towpath.runtime.settings.process import Settings

_LONGEST_PATIENCE = 3600
# The rest is for the event around it and the signature.
_LARGEST_REQUEST = MAX_RECORD_BYTES - 2000


class DocumentSnapshot(NamedTuple):
    files: list[DocumentFile]
    provenance: str = ""
    """For the journal, where it says more than who sent the request."""


Origin = Callable[[], Awaitable[DocumentSnapshot]]


@asynccontextmanager
async def local_origin(paths: Sequence[str]) -> AsyncIterator[Origin]:
    async def read() -> DocumentSnapshot:
        return DocumentSnapshot(files_at(paths))

    yield read


@asynccontextmanager
async def git_origin(url: str, branch: str | None, path: str, settings: GitSettings) -> AsyncIterator[Origin]:
    from towpath.git.cache import GitMirrors

    last: dict[str, DocumentSnapshot] = {}

    async def read() -> DocumentSnapshot:
        commit = await mirrors.resolve(url, None, branch)
        if commit not in last:
            last.clear()
            async with mirrors.checkout(url, commit) as root:
                last[commit] = DocumentSnapshot(
                    _files_in_checkout(root.resolve(), path), f"{url} at {commit}"
                )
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
        return [document_file(start, path, "named", root=root)]
    return [
        document_file(file, str(file.relative_to(root)), "found", root=root)
        for file in candidates_in(start, inside)
    ]


@asynccontextmanager
async def config_map_origin(
    selector: str, namespace: str | None, context: str | None
) -> AsyncIterator[Origin]:
    from towpath.kube.api.client import Client, Connection
    from towpath.kube.api.credentials import Credentials

    credentials = Credentials(None, context)
    namespace = namespace or credentials.namespace or "default"
    place = f"ConfigMaps labelled {selector} in {namespace}"

    async def read() -> DocumentSnapshot:
        try:
            found, _ = await client.list_all(
                f"/api/v1/namespaces/{namespace}/configmaps", {"labelSelector": selector}
            )
        except PermanentError as error:
            raise PermanentError(f"{place}: {error}") from None
        return DocumentSnapshot(
            [file for config_map in found for file in _files_in_config_map(config_map)], place
        )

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


@dataclass(frozen=True)
class DocumentSender:
    settings: Settings
    key: PrivateKey | None
    set_name: str | None
    prune: bool
    allow_empty: bool
    reason: str
    output: Format
    dry_run: bool = False

    async def once(self, origin: Origin) -> bool:
        return await self._send(await origin(), one_line=False)

    async def follow(self, origin: Origin, interval: timedelta) -> NoReturn:
        """Nothing that is read or answered ends it: the last good configuration stays until a fix arrives."""
        seconds = interval.total_seconds()
        seen, due, trouble = None, 0.0, ""
        while True:
            try:
                snapshot = await origin()
                if snapshot.files != seen:
                    seen, due, delays = snapshot.files, 0.0, backoff(2 * seconds, _LONGEST_PATIENCE)
                if time.monotonic() >= due:
                    # A refusal can be cured elsewhere, as when the missing cluster joins. But each is
                    # journaled, so the attempts thin out.
                    due = time.monotonic() + next(delays)
                    if await self._send(snapshot, one_line=True):
                        due = float("inf")
                if due == float("inf"):
                    trouble = ""
            except TowpathError as error:
                if isinstance(error, TemporaryError) and due != float("inf"):
                    due = 0.0
                if str(error) != trouble:
                    complain(trouble := str(error))
                    if self.output is Format.JSON:
                        show_json({"accepted": False, "error": trouble}, one_line=True)
            await asyncio.sleep(seconds)

    async def _send(self, snapshot: DocumentSnapshot, *, one_line: bool) -> bool:
        reading = parse_documents(snapshot.files)
        reading.tell_skipped()
        if not reading.documents and not self.allow_empty:
            remedy = "; to delete the whole set, add --allow-empty" if self.prune else ""
            raise InputError(f"found no Towpath documents{remedy}")
        reading.check(incomplete=KINDS)
        reason = "; ".join(filter(None, (self.reason, snapshot.provenance)))
        documents = [document for document, _ in reading.documents]
        keep = kept_by(reading.pipeline_sets) if self.prune else None
        asked = {"documents": documents, "set": self.set_name, "prune": self.prune, "keep": keep}
        request = validate_strictly(ConfigureRequest, asked | {"reason": reason})
        _require_fitting(request)
        if secrets := secrets_in_request(request):
            raise InputError(
                f"{'--reason or --git' if snapshot.provenance else '--reason'}: {secrets[0].message}"
            )
        async with connect(self.settings) as installation:
            if self.dry_run:
                answer, preview = await _tried(installation, request)
            else:
                answer, preview = (await send(installation, self.key, request)).answer, {}
        findings = reading.locate(answer.mistakes)
        if self.output is Format.JSON:
            mistakes = [asdict(one) for one in findings]
            show_json({**answer.to_json(), **preview, "mistakes": mistakes}, one_line=one_line)
        if not answer.accepted:
            tell(f"refused: {answer.message}")
            for line in (*answer.details, *findings):
                tell(str(line))
        elif self.output is Format.TEXT:
            show("\n".join([*answer.details, answer.message]))
        return answer.accepted


def _require_fitting(request: ConfigureRequest) -> None:
    """It is not divided for the user, because it is taken as a whole or not at all."""
    if (size := len(request.model_dump_json(exclude_none=True).encode())) <= _LARGEST_REQUEST:
        return
    remedy = "each with a --set of its own" if request.set else "Clusters before the Pipelines that name them"
    raise InputError(
        f"nothing was configured: the documents have {size // 1000} kB, and one `configure` takes "
        f"{_LARGEST_REQUEST // 1000} kB; send them in {size // _LARGEST_REQUEST + 1} or more parts, {remedy}"
    )


async def _tried(installation: Installation, request: ConfigureRequest) -> tuple[Answer, dict[str, Any]]:
    """It only reads, so that a pull request's build needs no right to configure."""
    from towpath.client.bus_follower import follow
    from towpath.views.history.preview import view_preview

    async with follow(installation, []) as follower:
        answer, preview = view_preview(follower.configuration, request, datetime.now(UTC))
    return answer, {"dryRun": True, **preview.to_json()}

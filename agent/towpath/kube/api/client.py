"""Raw JSON calls to the API server."""

import asyncio
import contextlib
import copy
import json
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import aiohttp
from pydantic_core import from_json

from towpath.kube.api.credentials import Credentials
from towpath.kube.api.errors import Rejected, error_for
from towpath.model.base import KubeObject
from towpath.model.errors import TemporaryError
from towpath.runtime.http import http_session
from towpath.runtime.settings.agent import KubeSettings

JSON = "application/json"
APPLY = "application/apply-patch+yaml"
MERGE = "application/merge-patch+json"
_METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
_METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"

_ATTEMPTS = 6
# An overloaded API server asks for up to 32 seconds.
_LONGEST_RETRY_AFTER = 60
_PAGE = 500
_LATE_SECONDS = 5

Params = Mapping[str, str]


class Connection:
    """The one pool of connections, and the bound on requests in flight."""

    def __init__(self, credentials: Credentials, settings: KubeSettings) -> None:
        self.credentials = credentials
        self.slots = asyncio.Semaphore(settings.concurrency)
        self.timeout = settings.timeout.total_seconds()
        self.only_dry_runs = False

    def for_dry_runs(self, concurrency: int) -> Self:
        """The same pool with a bound of its own. It refuses to change anything."""
        other = copy.copy(self)
        other.slots, other.only_dry_runs = asyncio.Semaphore(concurrency), True
        return other

    async def __aenter__(self) -> Self:
        # No limit: each watch holds a connection, and must never starve a request.
        self._session = http_session(connections=0)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    @contextlib.asynccontextmanager
    async def send(
        self, method: str, path: str, user: str | None, headers: Params, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Gives a successful response. It waits out throttling, and renews credentials once."""
        renewed = False
        for attempts_left in reversed(range(_ATTEMPTS)):
            login, tls = await self.credentials.current()
            identity = {"Authorization": login.authorization, "Impersonate-User": user or login.acts_as}
            try:
                async with self._session.request(
                    method,
                    login.server + path,
                    headers={**headers, **{name: value for name, value in identity.items() if value}},
                    ssl=tls,
                    server_hostname=login.server_name,
                    proxy=login.proxy,
                    allow_redirects=False,
                    **options,
                ) as response:
                    if response.status < 300:
                        yield response
                        return
                    error = error_for(response.status, _status(await response.read()))
            except (aiohttp.ClientError, OSError) as cause:
                raise TemporaryError(f"cannot reach the API server {login.server}: {_why(cause)}") from None
            if response.status == 401 and attempts_left and not renewed:
                self.credentials.rejected(login)
                renewed = True
            elif response.status == 429 and attempts_left and isinstance(error, TemporaryError):
                asked = response.headers.get("Retry-After", "")
                await asyncio.sleep(min(int(asked), _LONGEST_RETRY_AFTER) if asked.isdecimal() else 1)
            else:
                try:
                    raise error
                finally:
                    # Or it and this frame would keep each other, and those of all callers, in memory.
                    del error


@dataclass(frozen=True)
class Client:
    connection: Connection
    user: str | None = None
    """Whom to impersonate."""

    async def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Params | None = None,
        content_type: str = JSON,
        accept: str = JSON,
    ) -> KubeObject:
        if self.connection.only_dry_runs and method != "GET":
            options = body if method == "DELETE" else params
            if not (isinstance(options, Mapping) and options.get("dryRun")):
                raise RuntimeError(f"a plan tried to {method} {path}")
        async with (
            self.connection.slots,
            self.connection.send(
                method,
                path,
                self.user,
                {"Content-Type": content_type, "Accept": accept},
                params=params,
                data=None if body is None else _encode(body),
                timeout=aiohttp.ClientTimeout(total=self.connection.timeout),
            ) as response,
        ):
            return _decode(await response.read())

    async def get(self, path: str) -> KubeObject | None:
        return await self._unless_missing("GET", path)

    async def delete(
        self, path: str, seen: KubeObject | None = None, *, dry_run: bool = False
    ) -> KubeObject | None:
        """With `seen`, only if the object is still exactly that."""
        options: dict[str, Any] = {"propagationPolicy": "Background", "dryRun": ["All"] if dry_run else []}
        if seen:
            options["preconditions"] = {
                key: seen["metadata"][key] for key in ("uid", "resourceVersion") if key in seen["metadata"]
            }
        return await self._unless_missing("DELETE", path, options)

    async def write(
        self, method: str, path: str, body: object, content_type: str, manager: str, *, dry_run: bool = False
    ) -> KubeObject:
        params = {"fieldManager": manager, "fieldValidation": "Strict"}
        if content_type == APPLY:
            params["force"] = "true"
        if dry_run:
            params["dryRun"] = "All"
        return await self.call(method, path, body, params=params, content_type=content_type)

    async def list_all(
        self, path: str, params: Params, *, metadata_only: bool = False
    ) -> tuple[list[KubeObject], str]:
        """The objects, and the position from which to watch them."""
        objects: list[KubeObject] = []
        paging = {"limit": str(_PAGE)}
        while True:
            accept = _METADATA_LIST if metadata_only else JSON
            page = await self.call("GET", path, params={**params, **paging}, accept=accept)
            # The items of built-in kinds come without their type.
            kind = {"apiVersion": page["apiVersion"], "kind": page["kind"].removesuffix("List")}
            objects += [kind | item for item in page.get("items") or []]
            if not (more := page["metadata"].get("continue")):
                return objects, page["metadata"].get("resourceVersion", "")
            paging["continue"] = more

    async def watch(
        self, path: str, params: Params, seconds: int, *, metadata_only: bool = False
    ) -> AsyncGenerator[tuple[str, KubeObject], None]:
        """Events until the server ends the watch. A server that overstays `seconds` counts as down."""
        async with self.connection.send(
            "GET",
            path,
            self.user,
            {"Accept": _METADATA if metadata_only else JSON},
            params={**params, "watch": "1", "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)},
            timeout=aiohttp.ClientTimeout(total=seconds + _LATE_SECONDS),
        ) as response:
            unfinished = b""
            async for chunk in response.content.iter_any():
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                for event in map(_decode, filter(None, lines)):
                    if event["type"] == "ERROR":
                        raise error_for(event["object"].get("code", 500), event["object"])
                    yield event["type"], event["object"]

    async def fetch(self, path: str, accept: str) -> tuple[str, bytes]:
        """An answer that need not be JSON, with its content type."""
        timeout = aiohttp.ClientTimeout(total=self.connection.timeout)
        async with (
            self.connection.slots,
            self.connection.send("GET", path, self.user, {"Accept": accept}, timeout=timeout) as response,
        ):
            return response.headers.get("Content-Type", JSON), await response.read()

    async def _unless_missing(self, method: str, path: str, body: object = None) -> KubeObject | None:
        try:
            return await self.call(method, path, body)
        except Rejected as error:
            if error.code == 404:
                return None
            raise


def _encode(body: object) -> bytes:
    # An apply patch is parsed as YAML, which has no surrogate pairs and forbids some raw characters.
    text = json.dumps(body, ensure_ascii=False, separators=(",", ":"))
    is_plain = text.isascii() and "\x7f" not in text
    return (text if is_plain else text.translate(_YAML_ESCAPES)).encode(errors="replace")


_YAML_ESCAPES = {
    code: f"\\u{code:04x}" for code in (*range(0x7F, 0xA0), 0x2028, 0x2029, 0xFEFF, 0xFFFE, 0xFFFF)
}


def _decode(content: bytes) -> KubeObject:
    # Twice as fast as the standard reader, but not as deep.
    with contextlib.suppress(ValueError, TypeError):
        return dict(from_json(content))
    try:
        return dict(json.loads(content))
    except (ValueError, TypeError):
        raise TemporaryError("the API server's answer is not JSON; is a proxy in the way?") from None


def _status(content: bytes) -> dict[str, Any]:
    try:
        return _decode(content)
    except TemporaryError:
        return {}


def _why(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if isinstance(error.__cause__, ConnectionRefusedError):
        return "connection refused"
    if isinstance(error, aiohttp.ClientConnectorError):
        return str(error.__cause__ or error)
    if isinstance(error, aiohttp.ClientPayloadError | aiohttp.ServerDisconnectedError | ConnectionError):
        return "the connection broke"
    return str(error) or type(error).__name__

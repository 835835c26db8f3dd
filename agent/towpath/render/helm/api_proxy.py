"""The API server that Helm sees: read-only, on loopback, and only for the length of a render.

Helm gets no credentials, all its runs see one state of the cluster, and we learn what the chart looked up.
"""

import base64
import contextlib
import json
import re
import secrets
import socket
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path

from aiohttp import web

from towpath.kube.api.errors import Rejected
from towpath.kube.objects import marks
from towpath.kube.objects.identity import ObjectKey
from towpath.kube.objects.lookups import Lookups
from towpath.model.base import KubeObject
from towpath.model.errors import TemporaryError
from towpath.model.manifest import data_of, is_encoded
from towpath.render.helm.instrumentation import CALL_KIND, CALL_VERSION
from towpath.render.values.decoy_texts import decoy

_DOCUMENT = re.compile(r"/(version|openapi/.*|api(/v1)?|apis(/[^/]+){0,2})")
_OBJECTS = re.compile(r"/(api/v1|apis/[^/]+/[^/]+)(/namespaces/[^/]+)?(/[^/]+){1,2}")
_CALL = re.compile(rf"/apis/{CALL_VERSION}/namespaces/([^/]+)/calls/([^/]+)")
_CALLS = {
    "kind": "APIResourceList",
    "groupVersion": CALL_VERSION,
    "resources": [{"name": "calls", "kind": CALL_KIND, "namespaced": True, "verbs": ["get"]}],
}
# It changes every part of a date, from the second to the year.
_DECOY_SHIFT = "9745h1m1s"
_LONGEST_URL = 2**16
_DATA = {"data", "binaryData"}


@dataclass(frozen=True)
class Variation:
    """How one run of Helm departs from the truth."""

    hidden: ObjectKey | None = None
    decoy_data: frozenset[ObjectKey] = frozenset()
    decoy_random: bool = False
    separators: bytes = b""
    """Those that the decoys change too."""
    later: bool = False
    """At another time, and in another revision."""


@dataclass
class ApiProxy:
    lookups: Lookups
    kubeconfig: Path
    revision: int
    answers: dict[str, KubeObject | None] = field(default_factory=dict)
    """By path."""
    random: dict[str, bytes] = field(default_factory=dict)
    """What each call of a random function gives."""
    reads_clock: bool = False
    outage: TemporaryError | None = None
    variation: Variation = Variation()
    _documents: dict[tuple[str, str], tuple[str, bytes]] = field(default_factory=dict)
    _calls: Counter[str] = field(default_factory=Counter)
    _has_rendered: bool = False

    def start_run(self) -> None:
        self._calls, self._has_rendered, self.outage = Counter(), False, None

    @property
    def found(self) -> dict[ObjectKey, KubeObject]:
        objects = (one for answer in self.answers.values() for one in _objects_in(answer))
        return {ObjectKey.of(one): one for one in objects}

    async def get(self, path: str) -> KubeObject | None:
        if path not in self.answers:
            self.answers[path] = await self.lookups.get(path)
        return self.answers[path]

    async def handle(self, request: web.Request) -> web.Response:
        path = "/" + request.match_info["path"].rstrip("/")
        try:
            if path == f"/apis/{CALL_VERSION}":
                return web.json_response(_CALLS)
            if call := _CALL.fullmatch(path):
                answer = {"apiVersion": CALL_VERSION, "kind": CALL_KIND, "value": self._call(*call.groups())}
                return web.json_response(answer)
            if {".", ".."} & set(path.split("/")) or re.search(r"[%?#]", path):
                return _status(400, "BadRequest", "this is not the name of an object")
            if _DOCUMENT.fullmatch(path):
                return await self._document(path, request.headers.get("Accept", "*/*"))
            # After the templates, Helm asks whether each object exists. That is for the plan to find out.
            is_lookup = not self._has_rendered and _OBJECTS.fullmatch(path)
            found = self._varied(await self.get(path)) if is_lookup else None
            return web.json_response(found) if found else _status(404, "NotFound", "not found")
        except Rejected as error:
            return _status(error.code, error.reason, str(error))
        except TemporaryError as error:
            self.outage = error
            return _status(503, "ServiceUnavailable", str(error))

    async def _document(self, path: str, accept: str) -> web.Response:
        if (path, accept) not in self._documents:
            self._documents[path, accept] = await self.lookups.document(path, accept)
        content_type, content = self._documents[path, accept]
        return web.Response(body=content, headers={"Content-Type": content_type})

    def _call(self, site: str, argument: str) -> str:
        match site:
            case "end":
                self._has_rendered = True
                return ""
            case "revision":
                return str(self.revision + self.variation.later)
            case "clock":
                self.reads_clock = True
                return _DECOY_SHIFT if self.variation.later else "0s"
        self._calls[site] += 1
        call = f"{site}#{self._calls[site]}"
        value = self.random.setdefault(call, base64.b32decode(argument.removeprefix("=")))
        return (
            decoy(value, call, self.variation.separators) if self.variation.decoy_random else value
        ).decode()

    def _varied(self, answer: KubeObject | None) -> KubeObject | None:
        objects = []
        for one in _objects_in(answer):
            if (key := ObjectKey.of(one)) != self.variation.hidden:
                is_decoy = key in self.variation.decoy_data
                objects.append(_with_decoys(one, self.variation.separators) if is_decoy else one)
        return answer | {"items": objects} if answer and "items" in answer else next(iter(objects), None)


@contextlib.asynccontextmanager
async def open_proxy(lookups: Lookups, kubeconfig: Path, revision: int) -> AsyncIterator[ApiProxy]:
    proxy = ApiProxy(lookups, kubeconfig, revision)
    # Helm sends no token without TLS, so the path is what keeps out other users of this host.
    prefix = secrets.token_hex(16)
    application = web.Application()
    application.router.add_get(f"/{prefix}/{{path:.*}}", proxy.handle)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1, max_line_size=_LONGEST_URL)
    await runner.setup()
    try:
        listener = socket.create_server(("127.0.0.1", 0))
        await web.SockSite(runner, listener).start()
        server = f"http://127.0.0.1:{listener.getsockname()[1]}/{prefix}"
        config = {
            "current-context": "target",
            "contexts": [{"name": "target", "context": {"cluster": "target"}}],
            "clusters": [{"name": "target", "cluster": {"server": server}}],
        }
        kubeconfig.touch(0o600)
        kubeconfig.write_bytes(json.dumps(config).encode())
        yield proxy
    finally:
        await runner.cleanup()


def _objects_in(answer: KubeObject | None) -> list[KubeObject]:
    if answer is None or "items" not in answer:
        return [answer] if answer else []
    kind = {"apiVersion": answer["apiVersion"], "kind": answer["kind"].removesuffix("List")}
    return [kind | one for one in answer["items"] or []]


def _with_decoys(found: KubeObject, separators: bytes) -> KubeObject:
    decoys = {
        key: decoy(value, (ObjectKey.of(found), key), separators) for key, value in data_of(found).items()
    }

    def written(part: str, key: str) -> str:
        return (base64.b64encode(decoys[key]) if is_encoded(found, (part, key)) else decoys[key]).decode()

    parts = {part: {key: written(part, key) for key in found[part]} for part in found.keys() & _DATA}
    # kubectl repeats the data in an annotation.
    annotations = dict(found["metadata"].get("annotations") or {})
    if marks.LAST_APPLIED in annotations:
        annotations[marks.LAST_APPLIED] = json.dumps(parts)
        parts["metadata"] = found["metadata"] | {"annotations": annotations}
    return found | parts


def _status(code: int, reason: str, message: str) -> web.Response:
    status = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "reason": reason}
    return web.json_response(status | {"code": code, "message": message}, status=code)

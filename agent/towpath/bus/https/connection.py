"""Signed calls to the relay, through whatever lies between."""

import asyncio
import random
import socket
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import TypeVar

import aiohttp
from pydantic import ValidationError

from towpath.bus.https.protocol import INSTANCE_HEADER, TIME_HEADER, Proof
from towpath.bus.interface import UnknownKey
from towpath.bus.keys import PrivateKey
from towpath.model.base import Model
from towpath.model.errors import InputError, PermanentError, TemporaryError
from towpath.model.events.api import BUS, Trouble
from towpath.model.text.wording import harmless
from towpath.runtime.http import WEB_ERRORS, http_session, web_failure
from towpath.runtime.retry import backoff
from towpath.runtime.settings.bus import BusSettings, TlsSettings
from towpath.runtime.tls import trusting

A = TypeVar("A", bound=Model)

# A waiting read is silent, so only the kernel can find that the other end has gone.
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 2}
_IDLE_SECONDS = 70
"""Or each heartbeat of a slow agent would cost a TLS handshake. The server keeps a connection for longer."""
LONGEST_PAUSE_SECONDS = 15
_OUTAGE_PER_PAUSE = 4


class Interrupted(TemporaryError):
    """No relay has judged the call. Another attempt may reach one."""


@asynccontextmanager
async def open_connection(settings: BusSettings, key: PrivateKey) -> AsyncIterator["Connection"]:
    trust = _tls(settings.tls) if settings.url.startswith("https:") else True
    async with http_session(
        trust=trust, keep_alive=_IDLE_SECONDS, socket_factory=_socket, proxied=True
    ) as session:
        yield Connection(settings, key, session)


class Connection:
    def __init__(self, settings: BusSettings, key: PrivateKey, session: aiohttp.ClientSession) -> None:
        self._url, self._key, self._session = settings.url.rstrip("/"), key, session
        self._timeout = settings.timeout.total_seconds()
        self._clock_lag = 0.0
        self.instances: set[str] = set()
        """Of the servers that have answered so far."""
        self.answered_at = float("-inf")
        self._failing_since: float | None = None
        self._pause_until = 0.0

    async def call(self, operation: str, body: Model, answer: type[A]) -> A:
        """Repeats what was interrupted. A record may so be stored twice, which every reader allows for."""
        give_up, delays = time.monotonic() + self._timeout, backoff(first=0.05, longest=1)
        while True:
            try:
                return await self.attempt(operation, body, answer, give_up - time.monotonic())
            except Interrupted as error:
                delay = next(delays)
                is_wrong_address = not self.instances and isinstance(
                    error.__context__, aiohttp.ClientConnectorError
                )
                if is_wrong_address or time.monotonic() + 2 * delay > give_up:
                    raise
            await asyncio.sleep(delay)

    async def attempt(
        self, operation: str, body: Model, answer: type[A], seconds: float | None = None, wait: float = 0
    ) -> A:
        if (pause := self._pause_until - time.monotonic()) > 0:
            await asyncio.sleep(pause)
        content, began = body.model_dump_json().encode(), time.monotonic()
        proof = Proof.of(self._key, operation, content, round(time.time() + self._clock_lag))
        try:
            async with self._session.post(
                self._url + BUS + operation,
                data=content,
                headers={"authorization": proof.header, "content-type": "application/json"},
                timeout=aiohttp.ClientTimeout(total=wait + max(seconds or self._timeout, 0.01)),
                allow_redirects=False,
            ) as response:
                received = await response.read()
        except WEB_ERRORS as error:
            self._note_failure(began, wait)
            # Not even a bad certificate may stop an agent, which has drift to repair meanwhile.
            raise Interrupted(str(web_failure(self._url, error))) from None
        if not (instance := response.headers.get(INSTANCE_HEADER)):
            cause = f"{self._url}: something other than `towpath serve` answered {response.status}"
            if response.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
                raise TemporaryError(f"{cause}; let the proxy in front of it pass request bodies of 2 MB")
            self._note_failure(began, wait)
            raise Interrupted(cause)
        self.instances.add(instance)
        asked = response.headers.get("retry-after", "")
        if response.status == HTTPStatus.SERVICE_UNAVAILABLE and asked.isdecimal():
            self._note_failure(began, 0, at_least=int(asked))
        else:
            self._failing_since, self._pause_until = None, 0
        try:
            if response.status != HTTPStatus.OK:
                raise self._refusal(response, Trouble.model_validate_json(received).message)
            self.answered_at = time.monotonic()
            return answer.model_validate_json(received)
        except ValidationError:
            raise Interrupted(f"{self._url}: the answer was damaged on the way") from None

    def _note_failure(self, began: float, wait: float, at_least: int = 0) -> None:
        """All calls pause, the longer the longer it has lasted, so that a fleet comes back spread out."""
        now = time.monotonic()
        if wait and now - began > 1:
            return  # A proxy may have cut a waiting read, which is no trouble.
        self._failing_since = self._failing_since or began
        pause = min(max(at_least, (now - self._failing_since) / _OUTAGE_PER_PAUSE), LONGEST_PAUSE_SECONDS)
        self._pause_until = now + pause * random.uniform(0.25, 1)

    def _refusal(self, response: aiohttp.ClientResponse, cause: str) -> Exception:
        message = f"{self._url}: {harmless(cause[:500])}"
        if (its_time := response.headers.get(TIME_HEADER, "")).isdecimal():
            self._clock_lag = int(its_time) - time.time()
            return Interrupted(message)
        match response.status:
            case HTTPStatus.UNAUTHORIZED:
                return UnknownKey(message)
            case HTTPStatus.FAILED_DEPENDENCY:
                return TemporaryError(cause)
            case HTTPStatus.BAD_REQUEST | HTTPStatus.FORBIDDEN | HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
                return PermanentError(message)
        return Interrupted(message)


def _tls(settings: TlsSettings) -> ssl.SSLContext:
    context = trusting(settings.ca_file)
    if settings.certificate_file:
        try:
            context.load_cert_chain(settings.certificate_file, settings.key_file, password="")
        except OSError:
            raise InputError(
                "bus.tls: certificateFile and keyFile are no certificate and key in PEM"
            ) from None
    return context


def _socket(address: aiohttp.AddrInfoType) -> socket.socket:
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    for name in _KEEPALIVE.keys() & vars(socket).keys():
        made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEPALIVE[name])
    return made

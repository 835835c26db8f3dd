"""Calls to `towpath serve`, with its answers and failures in our own terms."""

import asyncio
import json
import os
import re
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Collection
from contextlib import aclosing, asynccontextmanager
from datetime import datetime, timedelta
from http import HTTPStatus
from typing import Any, TypeVar

import aiohttp
from pydantic import ValidationError
from yarl import URL

from towpath.bus.signatures import CONTENT_TYPE
from towpath.client.requests import PATIENCE, Settled, answer_or_withdraw
from towpath.client.updates import Update, entry_of
from towpath.model.base import Model, content_hash
from towpath.model.documents.credentials import normal_url
from towpath.model.errors import InputError, PermanentError, TemporaryError, TowpathError
from towpath.model.events import api
from towpath.model.events.envelope import Event
from towpath.model.events.facts import Fact
from towpath.model.events.plans import PlanReports
from towpath.model.events.request_catalog import Withdrawal
from towpath.model.events.requests import Answer, Reply, Request
from towpath.runtime.files import read_secret
from towpath.runtime.http import WEB_ERRORS, http_session, web_failure
from towpath.runtime.retry import retry
from towpath.runtime.settings.client import ServerSettings
from towpath.runtime.settings.logins import ca_file_of, changing_logins, read_logins
from towpath.runtime.tls import web_trust

_ACTIONS_URL, _ACTIONS_TOKEN = "ACTIONS_ID_TOKEN_REQUEST_URL", "ACTIONS_ID_TOKEN_REQUEST_TOKEN"
# A job's tokens last minutes, and `--wait` may last longer.
_RENEW_SECONDS = 60
M = TypeVar("M", bound=Model)
Query = list[tuple[str, str | float]]
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=2 * api.LONGEST_WAIT_SECONDS)
_PATIENCE_SECONDS = 10
_SESSION_SECONDS = 30
_ANSWERED = (HTTPStatus.OK, HTTPStatus.NO_CONTENT, HTTPStatus.UNPROCESSABLE_ENTITY)


class Bearer:
    def __init__(self, settings: ServerSettings, audience: str, session: aiohttp.ClientSession) -> None:
        self._settings, self._audience, self._session = settings, audience, session
        self._fetched, self._renew_at = "", 0.0
        self._is_job = bool(os.environ.get(_ACTIONS_URL) and os.environ.get(_ACTIONS_TOKEN))
        self.is_login = not (settings.token or settings.token_file or self._is_job)

    async def token(self) -> str:
        token = (await self._token()).strip()
        if not re.fullmatch(r"[!-~]+", token):
            raise InputError("the token for server.url is empty, or is more than one word")
        return token

    async def renew(self, due: str, ask: Callable[[str], Awaitable[str]]) -> None:
        """A provider may take a refresh token only once. So commands take turns, and none stops halfway."""

        async def replace() -> None:
            async with changing_logins() as logins:
                if (login := logins.servers.get(url := normal_url(self._audience))) and login.token == due:
                    logins.servers[url] = login.model_copy(update={"token": await ask(due)})

        replacing = asyncio.create_task(replace())
        try:
            await asyncio.shield(replacing)
        finally:
            await asyncio.wait([replacing])

    async def _token(self) -> str:
        if self._settings.token:
            return self._settings.token.get_secret_value()
        if self._settings.token_file:
            return read_secret(self._settings.token_file)
        if self.is_login:
            if login := read_logins().servers.get(normal_url(self._audience)):
                return login.token
            raise InputError(
                f"server.url needs a token: run `towpath login {self._audience}`, "
                "set TOWPATH_SERVER_TOKEN or server.tokenFile, "
                "or in GitHub Actions grant the job `id-token: write`"
            )
        if time.monotonic() >= self._renew_at:
            self._fetched, self._renew_at = await self._ask_actions(), time.monotonic() + _RENEW_SECONDS
        return self._fetched

    async def _ask_actions(self) -> str:
        name = "the token service of GitHub Actions"
        try:
            async with self._session.get(
                URL(os.environ[_ACTIONS_URL]).update_query(audience=self._audience),
                headers={"authorization": f"Bearer {os.environ[_ACTIONS_TOKEN]}"},
                allow_redirects=False,
            ) as response:
                if response.status != HTTPStatus.OK:
                    kind = TemporaryError if response.status >= 500 else PermanentError
                    raise kind(f"{name} answered {response.status}")
                return str((await response.json(content_type=None))["value"])
        except (ValueError, KeyError, TypeError):
            raise PermanentError(f"{name} gave no token") from None
        except WEB_ERRORS as error:
            raise web_failure(name, error) from None


class _Unanswered(TemporaryError):
    """The server waited for a coordinator in vain."""


class _RenewalDue(PermanentError):
    """The call was not carried out."""


class Server:
    def __init__(self, url: str, session: aiohttp.ClientSession, bearer: Bearer) -> None:
        self._url, self._session, self._bearer = url, session, bearer
        self._posted = 0
        """The events that may have reached the server."""

    async def send(
        self, request: Request, expires: datetime, timeout: timedelta, traceparent: str | None = None
    ) -> Reply:
        """Every attempt has the same id, so the request takes effect once."""
        envelope = {
            "specversion": "1.0",
            "id": uuid.uuid4().hex,
            "source": "towpath/client",
            "expirytime": expires.isoformat(),
            **({"traceparent": traceparent} if traceparent else {}),
        }
        seconds, posted_before = min(timeout.total_seconds(), api.LONGEST_WAIT_SECONDS), self._posted

        async def post(data: Request) -> Reply:
            # An older server refuses fields that it does not know, so those that say nothing are left out.
            fields = {"type": data.event_type, "data": data.model_dump(mode="json", exclude_defaults=True)}
            body = json.dumps(envelope | fields).encode()
            receipt = await self._ask(api.Receipt, api.EVENTS, [("wait", seconds)], body)
            answer = Answer.model_validate(dict(receipt))
            return Reply(request=content_hash(body), answer=answer, position=receipt.position)

        async def ask() -> Reply:
            try:
                return await retry(lambda: post(request), seconds=min(seconds, _PATIENCE_SECONDS))
            except _Unanswered:
                # The server's words are about its one attempt.
                raise TemporaryError(f"{self._url}: no coordinator answered") from None
            except TemporaryError as error:
                if self._posted == posted_before:
                    raise Settled(f"{error}; nothing was sent") from None
                raise

        async def withdraw() -> Reply:
            if self._posted == posted_before:
                raise Settled("nothing was sent")
            try:
                async with asyncio.timeout(2 * PATIENCE.total_seconds()):
                    return await retry(lambda: post(Withdrawal.of(request)), seconds=PATIENCE.total_seconds())
            except TimeoutError as error:
                raise web_failure(self._url, error) from None

        return await answer_or_withdraw(request, expires, ask(), withdraw)

    async def update(self, keys: Collection[str], cursor: str | None, wait: float) -> Update:
        query: Query = [*(("app", key) for key in keys), ("after", cursor or ""), ("wait", wait)]
        return await self._ask(Update, api.UPDATES, query)

    async def journal(self, keys: Collection[str], near: int | None = None) -> AsyncGenerator[Event[Fact]]:
        query: Query = [*(("app", key) for key in keys), *([] if near is None else [("near", near)])]
        async with aclosing(self.journal_lines(query)) as lines:
            async for fields in lines:
                yield entry_of(fields)

    async def journal_lines(self, query: Query) -> AsyncGenerator[dict[str, Any]]:
        response = await retry(lambda: self._open(api.JOURNAL, query), seconds=_PATIENCE_SECONDS)
        try:
            async for line in _lines(response):
                if "specversion" in (fields := json.loads(line)) or "chain" in fields:
                    yield fields
                elif (end := self._parse(api.JournalEnd, line)).complete:
                    return
                else:
                    raise PermanentError(f"{self._url}: {end.message}")
        except WEB_ERRORS as error:
            raise web_failure(self._url, error) from None
        except (ValueError, TypeError):
            raise self._stranger() from None
        finally:
            response.close()
        raise TemporaryError(f"{self._url}: the journal was cut short")

    async def plan_reports(self, app: str, plan: int, since: int, wait: float) -> PlanReports:
        query: Query = [("app", app), ("plan", plan), ("since", since), ("wait", wait)]
        return await self._ask(PlanReports, api.PLANS, query)

    async def whoami(self) -> api.Whoami:
        return await self._ask(api.Whoami, api.IDENTITY, [])

    async def sign_in_offer(self) -> api.SignInOffer:
        return self._parse(api.SignInOffer, await self._briefly("GET", api.SIGN_IN))

    async def begin_session(self, code: str, secret: str) -> api.SessionToken:
        body = json.dumps({"code": code, "secret": secret}).encode()
        return self._parse(api.SessionToken, await self._briefly("POST", api.SESSION, body=body))

    async def end_session(self) -> None:
        await self._briefly("DELETE", api.SESSION, await self._bearer.token())

    async def _renewed(self, token: str) -> str:
        return self._parse(api.SessionToken, await self._briefly("POST", api.RENEWAL, token)).token

    async def _briefly(
        self, method: str, path: str, token: str | None = None, body: bytes | None = None
    ) -> bytes:
        try:
            async with (
                asyncio.timeout(_SESSION_SECONDS),
                await self._call(method, path, token, [], body) as response,
            ):
                return await response.read()
        except WEB_ERRORS as error:
            raise web_failure(self._url, error) from None

    async def _ask(self, model: type[M], path: str, query: Query, body: bytes | None = None) -> M:
        try:
            async with await self._open(path, query, body) as response:
                return self._parse(model, await response.read())
        except WEB_ERRORS as error:
            raise web_failure(self._url, error) from None

    async def _open(self, path: str, query: Query, body: bytes | None = None) -> aiohttp.ClientResponse:
        method, token = "POST" if body else "GET", await self._bearer.token()
        try:
            return await self._call(method, path, token, query, body)
        except _RenewalDue:
            if not self._bearer.is_login:
                raise
        await self._bearer.renew(token, self._renewed)
        return await self._call(method, path, await self._bearer.token(), query, body)

    async def _call(
        self, method: str, path: str, token: str | None, query: Query, body: bytes | None
    ) -> aiohttp.ClientResponse:
        is_event = path == api.EVENTS
        headers = {"authorization": f"Bearer {token}"} if token else {}
        headers |= {"content-type": CONTENT_TYPE if is_event else "application/json"} if body else {}
        options: dict[str, Any] = {"params": query, "data": body, "headers": headers}
        self._posted += is_event
        try:
            response = await self._session.request(method, self._url + path, allow_redirects=False, **options)
            if response.status not in _ANSWERED:
                failure = self._failure(response, await response.read(), token)
                self._posted -= is_event and isinstance(failure, _RenewalDue)
                raise failure
        except WEB_ERRORS as error:
            self._posted -= is_event and isinstance(error, aiohttp.ClientConnectorError)
            failure = web_failure(self._url, error)
            if isinstance(error, aiohttp.ClientConnectorCertificateError):
                failure = PermanentError(f"{failure}; see `towpath login --ca-file`, or server.caFile")
            raise failure from None
        return response

    def _failure(self, response: aiohttp.ClientResponse, body: bytes, token: str | None) -> TowpathError:
        status = response.status
        try:
            message = api.Trouble.model_validate_json(body).message
        except ValidationError:
            message = f"answered {status}, and not as `towpath serve` does"
        if api.RENEW_HEADER in response.headers:
            return _RenewalDue(f"{self._url}: {message}")
        if status == HTTPStatus.UNAUTHORIZED and token and self._bearer.is_login:
            message += f"; run `towpath login {self._url}`"
        if status == HTTPStatus.GATEWAY_TIMEOUT:
            return _Unanswered(f"{self._url}: {message}")
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in (408, 429):
            return TemporaryError(f"{self._url}: {message}")
        return (InputError if status in (400, 413) else PermanentError)(f"{self._url}: {message}")

    def _parse(self, model: type[M], body: bytes) -> M:
        try:
            return model.model_validate_json(body)
        except ValidationError:
            raise self._stranger() from None

    def _stranger(self) -> PermanentError:
        return PermanentError(f"{self._url}: does not answer as this version of `towpath serve` does")


async def _lines(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """aiohttp's own refuses lines as long as an entry can be."""
    begun: list[bytes] = []
    async for chunk in response.content.iter_any():
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield b"".join([*begun, end])
            begun = []
        begun.append(rest)


@asynccontextmanager
async def open_server(settings: ServerSettings) -> AsyncIterator[Server]:
    url = (settings.url or "").rstrip("/")
    async with http_session(_TIMEOUT, trust=web_trust(ca_file_of(settings)), proxied=True) as session:
        yield Server(url, session, Bearer(settings, url, session))

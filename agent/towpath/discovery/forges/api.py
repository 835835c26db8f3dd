"""Calls to a forge's REST API: one at a time, paged, conditional, and within its rate limit."""

import asyncio
import json
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

import aiohttp
from yarl import URL

from towpath.model.errors import InputError, PermanentError, RateLimited, TemporaryError
from towpath.runtime.cache import MemoryCache
from towpath.runtime.http import WEB_ERRORS, http_session, web_failure
from towpath.runtime.rate_limit import RateLimit
from towpath.runtime.settings.forges import ForgeSettings
from towpath.runtime.tls import web_trust

_PATIENCE = aiohttp.ClientTimeout(total=30, connect=10)
_LARGEST_ANSWER = 32 * 2**20
_MOST_PAGES = 100
# What GitHub asks of a client that was not told how long to wait.
_USUAL_PAUSE = 60.0
_LONGEST_PAUSE = 3600.0
_MOVED = "the repository has moved; use its new URL, or set `apiUrl`"
_HINTS = {
    **dict.fromkeys((301, 302, 307, 308), _MOVED),
    401: "the token is wrong or has expired",
    403: "the token must be allowed to read its own user, to comment and to set statuses",
    404: "it is missing, the token may not see it, or the forge is of another `kind`",
}

Login = Callable[[], Awaitable[str]]
"""Gives the token."""


class Declined(PermanentError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class _Answer(NamedTuple):
    content: bytes
    etag: str | None
    has_next: bool


class Api:
    def __init__(self, settings: ForgeSettings, url: str, writes: RateLimit | None = None) -> None:
        self.url, self._writes = url, writes
        trust = web_trust(settings.ca_file, only=True)
        self._session = http_session(
            _PATIENCE, trust=trust, proxied=True, cookie_jar=aiohttp.DummyCookieJar()
        )
        self.calls = Counter(ok=0, limited=0, failed=0)
        self._turn = asyncio.Lock()
        self._paused_until = 0.0
        self._answers = MemoryCache[_Answer](megabytes=32)

    async def close(self) -> None:
        await self._session.close()

    async def call(self, login: Login, method: str, path: str, body: object = None) -> Any:
        return self._decoded(await self._ask(login, method, path, body), path)

    async def list(self, login: Login, path: str, size: int, field: str | None = None) -> list[Any]:
        """A page of `size` items may have a successor. It never gives a part, which would read as all."""
        found: dict[object, Any] = {}
        # By number, since a link from the server could lead the token elsewhere.
        for number in range(1, _MOST_PAGES + 1):
            answer, known = await self._ask(login, "GET", f"{path}&page={number}", None), len(found)
            page = self._decoded(answer, path)
            page = page.get(field) or [] if field and isinstance(page, dict) else page
            if not isinstance(page, list) or not all(isinstance(one, dict) and "id" in one for one in page):
                raise self.unexpected(path)
            found |= {one["id"]: one for one in page}
            # A full page that has not changed may have gained a successor. Gitea does not page comments.
            if len(found) == known or not (answer.has_next or len(page) >= size):
                return list(found.values())
        raise PermanentError(f"{self._place(path)}: has more than {_MOST_PAGES} pages")

    def unexpected(self, path: str) -> PermanentError:
        return PermanentError(
            f"{self._place(path)}: not the answer of such a forge; check `kind` and `apiUrl`"
        )

    def _place(self, path: str) -> str:
        return self.url + path.partition("?")[0]

    def _decoded(self, answer: _Answer, path: str) -> Any:
        try:
            return json.loads(answer.content) if answer.content else None
        except (ValueError, RecursionError):
            raise self.unexpected(path) from None

    async def _ask(self, login: Login, method: str, path: str, body: object) -> _Answer:
        async with self._turn:
            if (left := self._paused_until - time.monotonic()) > 0:
                raise RateLimited(f"{self.url}: its rate limit is used up", left)
            while method != "GET" and self._writes and not self._writes.take():
                await asyncio.sleep(self._writes.seconds_per_turn)
            result = "failed"
            try:
                answer = await self._exchange(await login(), method, path, body)
                result = "ok"
            except RateLimited:
                result = "limited"
                raise
            except WEB_ERRORS as error:
                raise web_failure(self.url, error) from None
            finally:
                self.calls[result] += 1
            return answer

    async def _exchange(self, token: str, method: str, path: str, body: object) -> _Answer:
        if not (token and token.isascii()):
            raise InputError(f"{self.url}: its `tokenFile` in `discover.forges` holds no token")
        kept = self._answers.get(path) if method == "GET" else None
        headers = {"Authorization": f"Bearer {token}", "Accept": "application/json"}
        # GitHub does not count an answer of "not modified" against the rate limit.
        headers |= {"If-None-Match": kept.etag} if kept and kept.etag else {}
        # As it is: GitLab takes a project's path with its slashes encoded.
        url = URL(self.url + path, encoded=True)
        async with self._session.request(
            method, url, json=body, headers=headers, allow_redirects=False
        ) as response:
            content = bytearray()
            async for chunk in response.content.iter_any():
                content += chunk
                if len(content) > _LARGEST_ANSWER:
                    raise PermanentError(f"{self._place(path)}: its answer is too large")
        status, asked = response.status, _pause_asked(response.headers)
        said = _message_in(content).replace(token, "…")[:200] if status >= 400 else ""
        is_limited = status == 429 or (status == 403 and (asked is not None or "rate limit" in said.lower()))
        if is_limited or asked is not None:
            asked = min(_USUAL_PAUSE if asked is None else asked, _LONGEST_PAUSE)
            self._paused_until = time.monotonic() + asked
        if is_limited:
            raise RateLimited(f"{self.url}: its rate limit is used up", asked)
        if status == 304 and kept:
            return kept
        if 200 <= status < 300:
            has_next = 'rel="next"' in response.headers.get("Link", "")
            answer = _Answer(bytes(content), response.headers.get("ETag"), has_next)
            if method == "GET" and answer.etag:
                self._answers.put(path, answer, len(content) + len(path))
            return answer
        problem = f"{method} {self._place(path)}: answers {status}" + (f" ({said})" if said else "")
        if status >= 500 or status in (408, 409):
            raise TemporaryError(problem)
        raise Declined(problem + (f"; {_HINTS[status]}" if status in _HINTS else ""), status)


def _message_in(content: bytearray) -> str:
    with suppress(ValueError, RecursionError, AttributeError):
        fields = json.loads(content)
        return str(fields.get("message") or fields.get("error") or "")
    return ""


def _pause_asked(headers: Mapping[str, str]) -> float | None:
    """Also an answer that succeeded can say that it was the last one allowed."""
    seconds = math.nan
    with suppress(ValueError, OverflowError):
        if after := headers.get("Retry-After"):
            seconds = (
                float(after) if after.isdigit() else parsedate_to_datetime(after).timestamp() - time.time()
            )
        # GitHub's, then GitLab's.
        for prefix in () if after else ("X-RateLimit", "RateLimit"):
            if headers.get(f"{prefix}-Remaining") == "0":
                seconds = float(headers.get(f"{prefix}-Reset", "nan")) - time.time()
    return None if math.isnan(seconds) else max(seconds, 1.0)

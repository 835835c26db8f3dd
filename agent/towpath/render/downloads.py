"""Content from outside Git. It is locked by its hash and cached under it, so a locked one needs no server."""

import asyncio
import base64
import re
from collections.abc import Mapping
from urllib.parse import urljoin

import aiohttp
from yarl import URL

from towpath.git.disk import in_use, trim
from towpath.git.urls import first_match, matches, split_server, without_login, without_user
from towpath.model.base import content_hash
from towpath.model.errors import InputError, PermanentError
from towpath.render.context import RenderContext
from towpath.runtime.files import MAX_FILE_BYTES, read_secret, replace_file
from towpath.runtime.http import WEB_ERRORS, busy, http_session, proxy_for, web_failure
from towpath.runtime.settings.git import Login
from towpath.runtime.tls import web_trust

MAX_REDIRECTS = 5


def digest_of(content: bytes) -> str:
    return f"sha256:{content_hash(content)}"


def check_allowed(context: RenderContext, url: str) -> None:
    if without_login(url) != url:
        raise InputError(f"{without_login(url)}: holds a password; give it to the agent in `render.logins`")
    if not any(matches(pattern, url) for pattern in context.settings.downloads):
        raise PermanentError(f"{url}: this agent's `render.downloads` does not allow it")


def _check_named(context: RenderContext, url: str) -> None:
    """A plan shows a file's content, which could be that of any server that only the agent reaches."""
    named = (pattern for pattern in context.settings.downloads if pattern != "*")
    if context.request.decoys and not any(matches(pattern, url) for pattern in named):
        raise PermanentError(
            f"{_shown(url)}: a plan reads a file only from a place that `render.downloads` names; "
            "`*` is not enough"
        )


def mirrored(context: RenderContext, url: str) -> str:
    for start in sorted(context.settings.mirrors, key=len, reverse=True):
        if f"{url}/".startswith(start.rstrip("/") + "/"):
            return context.settings.mirrors[start].rstrip("/") + url.removeprefix(start.rstrip("/"))
    return url


async def recall(context: RenderContext, digest: str) -> bytes | None:
    if not re.fullmatch(r"sha256:[0-9a-f]{64}", digest):
        raise PermanentError(f"the release's lock holds {digest!r}, which is not a digest")
    folder = context.cache / "downloads" / digest.removeprefix("sha256:")
    async with in_use(folder):
        content = (folder / "content").read_bytes() if (folder / "content").exists() else b""
    return content if digest_of(content) == digest else None


async def remember(context: RenderContext, content: bytes) -> None:
    folder = context.cache / "downloads" / content_hash(content)
    async with in_use(folder):
        replace_file(folder / "content", content)
        await asyncio.to_thread(trim, folder.parent, context.settings.cache_megabytes)


async def locked_file(context: RenderContext, url: str) -> bytes:
    check_allowed(context, url)
    _check_named(context, url)
    key = f"file:{url}"
    pinned = context.pinned(key)
    content = await recall(context, pinned) if pinned else None
    if content is None:
        content, _ = await download(context, mirrored(context, url), is_file=True)
        assert content is not None
        if pinned and digest_of(content) != pinned:
            raise PermanentError(f"{url}: has changed since this release locked it; make a new release")
        await remember(context, content)
    context.pins[key] = digest_of(content)
    return content


async def download(
    context: RenderContext,
    url: str,
    *,
    login: Login | None = None,
    conditions: dict[str, str] | None = None,
    is_file: bool = False,
) -> tuple[bytes | None, Mapping[str, str]]:
    """Gives the content, or None if the `conditions` show that it is unchanged, and the answer's headers.

    Only a chart repository's index has `conditions`, even if empty. As with Helm, its redirects are not
    checked, and its `login` holds for the whole server.
    """
    timeout = aiohttp.ClientTimeout(total=context.settings.timeout.total_seconds(), connect=10)
    server = split_server(url)[0]
    try:
        async with http_session(timeout) as session:
            for _ in range(MAX_REDIRECTS):
                is_given = login and split_server(url)[0] == server
                used = login if is_given else first_match(context.settings.logins, url)
                async with await _get(session, url, used, conditions or {}) as response:
                    if conditions and response.status == 304:
                        return None, response.headers
                    if response.status not in (301, 302, 303, 307, 308):
                        return await _body(_shown(url), response), response.headers
                    url = urljoin(url, response.headers.get("Location", ""))
                    if conditions is None:
                        check_allowed(context, url)
                    if is_file:
                        _check_named(context, url)
    except aiohttp.ClientConnectorCertificateError:
        raise PermanentError(
            f"{_shown(url)}: its certificate is not trusted; see `caFile` in `render.logins`"
        ) from None
    except ValueError:
        raise InputError(f"{_shown(url)}: not a URL") from None
    except WEB_ERRORS as error:
        raise web_failure(_shown(url), error) from None
    raise PermanentError(f"{_shown(url)}: more than {MAX_REDIRECTS} redirects")


def _shown(url: str) -> str:
    """A redirect's query may be a signature."""
    return without_login(url).partition("?")[0]


async def _get(
    session: aiohttp.ClientSession, url: str, login: Login | None, headers: dict[str, str]
) -> aiohttp.ClientResponse:
    if login and login.password_file:
        basic = base64.b64encode(f"{login.username}:{read_secret(login.password_file)}".encode()).decode()
        url, headers = without_user(url), headers | {"Authorization": f"Basic {basic}"}
    trusted = web_trust(login.ca_file if login else None, only=True)
    # Not by aiohttp's `trust_env`, which would bring the logins of ~/.netrc too.
    proxy = proxy_for(URL(url))
    return await session.get(url, headers=headers, ssl=trusted, proxy=proxy, allow_redirects=False)


async def _body(url: str, response: aiohttp.ClientResponse) -> bytes:
    if response.status != 200:
        advice = "; see `render.logins`" if response.status in (401, 403) else ""
        cause = f"{url}: the server answered {response.status} {response.reason}{advice}"
        is_busy = response.status in (408, 429) or response.status >= 500
        raise busy(cause, response) if is_busy else PermanentError(cause)
    content = bytearray()
    async for chunk in response.content.iter_any():
        content += chunk
        if len(content) > MAX_FILE_BYTES:
            raise PermanentError(f"{url}: larger than {MAX_FILE_BYTES // 2**20} MiB")
    return bytes(content)

"""Signing the command in and out.

The browser goes through the server to the provider, and brings back a one-time code: to a port of ours, or
through the person's clipboard. The code is good only with a secret that never leaves this process until then.
Unlike the device grant, this works with every provider, and opening a stranger's link gives them nothing.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from urllib.parse import urlencode

from aiohttp import web
from pydantic import SecretStr

from towpath.client.server import Server, open_server
from towpath.model.documents.credentials import SESSION_PREFIX, normal_url
from towpath.model.errors import InputError, PermanentError, TowpathError
from towpath.model.events import api
from towpath.runtime.settings.client import ServerSettings
from towpath.runtime.settings.logins import Login, ca_file_of, changing_logins, read_logins


class Attempt:
    def __init__(self, server: Server, url: str) -> None:
        self._server, self._url, self._secret = server, url, secrets.token_urlsafe(32)
        self._challenge = api.challenge_of(api.verifier_of(self._secret, url))

    async def by_pasting(self, ask: Callable[[str], Awaitable[str]]) -> api.SessionToken:
        """`ask` shows an address, and gives the code that the person got there."""
        pasted, mark = (await ask(self._address())).strip(), api.pasted_code(self._challenge, "")
        if not pasted.startswith(mark) or pasted == mark or not pasted.isascii():
            raise InputError("that is not the code of this login; run it again, and use its new address")
        return await self._server.begin_session(pasted.removeprefix(mark), self._secret)

    async def by_redirect(self, open_browser: Callable[[str], object]) -> api.SessionToken:
        outcomes: asyncio.Queue[api.SessionToken | TowpathError] = asyncio.Queue()

        async def take(request: web.BaseRequest) -> web.Response:
            if request.query.get("challenge") != self._challenge:
                return web.Response(status=404, text="This is not the login that the command waits for.")
            try:
                if not (code := request.query.get("code")):
                    raise PermanentError(request.query.get("error", "the browser brought no code"))
                granted = await self._server.begin_session(code, self._secret)
            except TowpathError as error:
                outcomes.put_nowait(error)
                return web.Response(status=400, text=f"The login failed: {error}")
            outcomes.put_nowait(granted)
            return web.Response(text=f"You are logged in as {granted.name}, and can close this tab.")

        runner = web.ServerRunner(web.Server(take, access_log=None), shutdown_timeout=2)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            open_browser(self._address(port=runner.addresses[0][1]))
            outcome = await asyncio.wait_for(outcomes.get(), api.SIGN_IN_SECONDS)
        except TimeoutError:
            raise PermanentError("the browser did not come back; try --no-browser") from None
        finally:
            await runner.cleanup()
        if isinstance(outcome, TowpathError):
            raise outcome
        return outcome

    def _address(self, **more: int) -> str:
        return f"{self._url}{api.START}?{urlencode({'challenge': self._challenge, **more})}"


async def log_in(
    settings: ServerSettings, finish: Callable[[Attempt], Awaitable[api.SessionToken]]
) -> api.SessionToken:
    url = normal_url(settings.url or "")
    async with changing_logins():
        pass  # Fails now if nothing can be kept, and not after the person has signed in.
    async with open_server(settings) as server:
        if (offered := (await server.sign_in_offer()).url) is None:
            raise PermanentError(
                f"{url}: has no `serve.signIn`; pipe a token to `towpath login --with-token`"
            )
        if offered != url:
            raise InputError(f"{url}: signs people in only at {offered}; if you trust that, log in there")
        granted = await finish(Attempt(server, url))
    await _keep(settings, granted.token)
    return granted


async def log_in_with(settings: ServerSettings, token: str) -> str:
    """Gives the token's name."""
    given = {"token": SecretStr(token), "ca_file": ca_file_of(settings)}
    async with open_server(settings.model_copy(update=given)) as server:
        name = (await server.whoami()).name
    await _keep(settings, token)
    return name


async def log_out(url: str | None) -> tuple[str, bool] | None:
    """Gives the server, if there was a login, and whether that was a session. It is forgotten in any case."""
    url = normal_url(url) if url else read_logins().current
    if url is None or url not in read_logins().servers:
        return None
    async with changing_logins() as logins:
        login = logins.servers.pop(url, None)
        # Another server does not take its place: the next command could act on the wrong one.
        logins.current = None if logins.current == url else logins.current
    try:
        return url, login is not None and await _end(url, login)
    except TowpathError as error:
        cause = f"{error}; the login is gone from here, but a copy of it may work until it expires"
        raise PermanentError(cause) from None


async def _keep(settings: ServerSettings, token: str) -> None:
    url = normal_url(settings.url or "")
    async with changing_logins() as logins:
        earlier, ca_file = logins.servers.get(url), ca_file_of(settings)
        logins.current, logins.servers[url] = url, Login(token=token, ca_file=ca_file)
    if earlier and earlier.token != token:
        # Or no logout could ever end it. The new login stands either way.
        with suppress(TowpathError):
            await _end(url, earlier.model_copy(update={"ca_file": ca_file}))


async def _end(url: str, login: Login) -> bool:
    if is_session := login.token.startswith(SESSION_PREFIX):
        settings = ServerSettings(url=url, token=SecretStr(login.token), ca_file=login.ca_file)
        async with open_server(settings) as server:
            await server.end_session()
    return is_session

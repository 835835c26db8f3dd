"""The server: follows the journal, and answers on one port until it is cancelled."""

import asyncio
import resource
import socket
import ssl
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

import aiohttp
import structlog
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from towpath.bus.interface import Bus
from towpath.bus.keys import PrivateKey
from towpath.bus.signatures import Signer
from towpath.model.errors import InputError
from towpath.model.events.requests import SYSTEM
from towpath.runtime.http import http_session
from towpath.runtime.listening import listen
from towpath.runtime.monitoring import Readiness
from towpath.runtime.settings.process import Settings
from towpath.runtime.settings.serve import ServeSettings
from towpath.runtime.tls import web_trust
from towpath.server.application import build_application
from towpath.server.auth.oidc import Issuers
from towpath.server.follower import SharedFollower
from towpath.server.notifications.sender import Notifier
from towpath.server.relay.calls import open_relay
from towpath.server.relay.proofs import Keys
from towpath.server.services import Services

_ISSUER_TIMEOUT = aiohttp.ClientTimeout(total=5)
_FAREWELL_SECONDS = 5
_LARGEST_HEAD = 2**16
_ACCEPTED_AT_ONCE = 32
"""uvloop accepts one connection per socket and turn of its loop, and a busy server's turns are long."""
_BACKLOG = 512
"""Callers in a longer queue would have given up by the time that their handshake is worked on."""
_KEEP_ALIVE_SECONDS = 75
"""Longer than between an agent's heartbeats, and than a load balancer keeps an idle connection."""


async def run_server(
    settings: Settings,
    bus: Bus,
    key: PrivateKey,
    readiness: Readiness,
    on_listening: Callable[[str], object] = lambda url: None,
) -> None:
    if not settings.coordinator_keys:
        raise InputError("set coordinatorKeys: without them the server would believe no journal")
    if settings.bus.is_relayed:
        raise InputError("bus.url: a server needs the bus itself, kafka:// or sqlite:")
    _allow_many_connections()
    log, serve = structlog.get_logger(), settings.serve
    journal = SharedFollower(settings, bus)
    keys = Keys(journal, settings.coordinator.admins)
    trust = web_trust(serve.issuer_ca_file)
    async with (
        http_session(_ISSUER_TIMEOUT, trust=trust, proxied=True) as session,
        open_relay(bus, keys.access, serve.records_per_minute) as relay,
    ):
        signer = Signer(key, settings.installation, "towpath/serve")
        services = Services(serve, journal, Issuers(session), signer, readiness)
        readiness.require(
            {"journal": lambda: journal.caught_up([SYSTEM]), "identity": services.forwarder.require_mandate}
        )
        listener = _Listener(_configuration(build_application(services, serve.page, relay), serve))
        with listen("serve", serve.address, serve.port) as port:
            url = _url(serve, port)
            log.info("listening", url=url, key=key.public)
            on_listening(url)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(journal.run())
                tasks.create_task(relay.follow_routes(journal))
                tasks.create_task(Notifier(journal, signer, serve.notifications).run())
                await listener.answer_on(port, on_stopping=(journal.dismiss, relay.dismiss))


class _BoundedHeads(HttpToolsProtocol):
    """uvicorn's fast parser, which by itself would keep headers of any size in memory."""

    _since_body = 0

    def data_received(self, data: bytes) -> None:
        self._since_body += len(data)
        super().data_received(data)
        if self._since_body > _LARGEST_HEAD and not self.transport.is_closing():
            self.send_400_response("The headers are too large.")

    def on_body(self, body: bytes) -> None:
        self._since_body = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._since_body = 0
        super().on_message_complete()


class _Listener(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """They are `run_main`'s, which cancels us."""
        yield

    async def answer_on(self, port: socket.socket, on_stopping: Iterable[Callable[[], None]]) -> None:
        """When cancelled, it lets the calls that are under way finish, for a few seconds."""
        copies = [port.dup() for _ in range(_ACCEPTED_AT_ONCE - 1)]
        serving = asyncio.create_task(self.serve([port, *copies]))
        try:
            await asyncio.shield(serving)
        finally:
            self.should_exit = True
            for dismiss in on_stopping:
                dismiss()
            await serving


def _configuration(application: ASGIApp, settings: ServeSettings) -> uvicorn.Config:
    configuration = uvicorn.Config(
        application,
        http=_BoundedHeads,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        backlog=_BACKLOG,
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="critical",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=_FAREWELL_SECONDS,
        ssl_certfile=settings.certificate_file,
        ssl_keyfile=settings.key_file,
    )
    try:
        configuration.load()
    except OSError as error:
        cause = (
            "they are no certificate and key in PEM form"
            if isinstance(error, ssl.SSLError)
            else error.strerror
        )
        raise InputError(f"serve.certificateFile and serve.keyFile: {cause}") from None
    return configuration


def _allow_many_connections() -> None:
    """Each agent keeps two open, and the usual soft limit is 1024."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _url(settings: ServeSettings, port: socket.socket) -> str:
    host = f"[{settings.address}]" if settings.address.version == 6 else settings.address
    return f"{'https' if settings.certificate_file else 'http'}://{host}:{port.getsockname()[1]}"

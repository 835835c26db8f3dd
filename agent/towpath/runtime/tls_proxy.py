"""A proxy on loopback that holds a registry client to TLS, for as long as that program runs.

crane and cosign fall back to plain HTTP for private addresses, Helm and they follow a redirect or a token
realm to it, and their flags for one insecure host stop the checks on all. None has a flag against this, but
Go programs send whatever is not for loopback to the proxy that their environment names.
"""

import asyncio
import base64
import functools
import hmac
import ipaddress
import os
import secrets
import shlex
import shutil
import socket
import ssl
import tempfile
import urllib.request
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import aiohttp
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from yarl import URL

from towpath.runtime.http import WEB_ERRORS, http_session, proxy_for
from towpath.runtime.tls import trusting

_HOP_HEADERS = ("connection", "keep-alive", "proxy-authorization", "proxy-connection", "transfer-encoding")
_CHUNK_BYTES = 2**20
_CONNECT_SECONDS = 30


def may_skip_tls(url: URL, insecure: Collection[str]) -> bool:
    """Whether it is on loopback, or at one of the `host[:port]` named."""
    host = url.host_subcomponent
    with suppress(ValueError):
        if host == "localhost" or ipaddress.ip_address(url.host or "").is_loopback:
            return True
    return f"{host}:{url.port}" in insecure or (url.is_default_port() and host in insecure)


@asynccontextmanager
async def tls_proxy(
    insecure: Collection[str] = (), ca_file: Path | None = None, *, verify: bool = False
) -> AsyncIterator[dict[str, str]]:
    """Gives the variables for the program. A plain request to any other host is answered with 426.

    With `verify`, the program checks no certificate, so the proxy checks those of the other hosts for it.
    """
    async with AsyncExitStack() as stack:
        proxy = _Proxy(insecure, ca_file, verify, stack)
        # Our own NO_PROXY would let plain requests past, so the proxy applies it instead. Where there is
        # neither that nor a certificate to check, TLS goes direct.
        is_tunnelled = verify or "https" in urllib.request.getproxies_environment()
        variables = {
            "HTTP_PROXY": await proxy.listen_for_requests(),
            "HTTPS_PROXY": await proxy.listen_for_tunnels() if is_tunnelled else "",
            "NO_PROXY": "",
        }
        variables |= {name.lower(): value for name, value in variables.items()}
        yield variables | stack.enter_context(_exempt_credential_helpers(variables))


class _Proxy:
    def __init__(
        self, insecure: Collection[str], ca_file: Path | None, verify: bool, stack: AsyncExitStack
    ) -> None:
        self._insecure = insecure
        self._trust = functools.cache(lambda: trusting(ca_file))
        self._verify = verify
        self._stack = stack
        # Or any local user could borrow the login of the proxy behind this one.
        self._login = f"towpath:{secrets.token_hex(16)}"

    async def listen_for_requests(self) -> str:
        session = http_session(
            aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type"),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        await self._stack.enter_async_context(session)
        relay = functools.partial(self._relay, session)
        server = web.Server(relay, access_log=None, handler_cancellation=True, auto_decompress=False)
        self._stack.push_async_callback(server.shutdown, 0.01)
        return self._address_of(await asyncio.get_running_loop().create_server(server, "127.0.0.1"))

    async def listen_for_tunnels(self) -> str:
        tunnels: set[asyncio.Task[None]] = set()

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            tunnels.add(asyncio.create_task(self._tunnel(reader, writer)))

        async def end_all() -> None:
            for tunnel in tunnels:
                tunnel.cancel()
            await asyncio.gather(*tunnels, return_exceptions=True)

        self._stack.push_async_callback(end_all)
        return self._address_of(await asyncio.start_server(accept, "127.0.0.1", limit=_CHUNK_BYTES))

    def _address_of(self, listener: asyncio.Server) -> str:
        self._stack.callback(listener.close)
        return f"http://{self._login}@127.0.0.1:{listener.sockets[0].getsockname()[1]}"

    def _admits(self, authorization: str) -> bool:
        return hmac.compare_digest(authorization.encode(errors="replace"), _basic(self._login).encode())

    async def _relay(self, session: aiohttp.ClientSession, request: web.BaseRequest) -> web.StreamResponse:
        if not self._admits(request.headers.get("Proxy-Authorization", "")):
            return web.Response(status=407)
        url = URL(request.raw_path, encoded=True)
        if not may_skip_tls(url, self._insecure):
            return web.Response(status=426, text=f"{url.host} is neither loopback nor named as insecure")
        response = web.StreamResponse()
        try:
            async with session.request(
                request.method,
                url,
                headers=_end_to_end(request.headers),
                data=request.content if request.body_exists else None,
                allow_redirects=False,
                proxy=proxy_for(url),
            ) as answer:
                response = web.StreamResponse(status=answer.status, headers=_end_to_end(answer.headers))
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    await response.write(chunk)
        except WEB_ERRORS as error:
            if not response.prepared:
                # Not 502, which would be taken for the registry's own word.
                return web.Response(status=421, text=_in_go_words(url, getattr(error, "os_error", error)))
            if request.transport:
                request.transport.abort()
        return response

    async def _tunnel(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async with AsyncExitStack() as connections:
            connections.callback(writer.close)
            head = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")
            if not any(self._admits(line.removeprefix("Proxy-Authorization: ")) for line in head):
                writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
                return
            url = URL(f"https://{head[0].split()[1]}")
            is_checked = self._verify and not may_skip_tls(url, self._insecure)
            try:
                async with asyncio.timeout(_CONNECT_SECONDS):
                    incoming, outgoing = await self._connect(url, connections)
                    if is_checked:
                        await outgoing.start_tls(self._trust(), server_hostname=url.raw_host)
            except (OSError, EOFError) as error:
                # Go reports this text as the cause.
                writer.write(f"HTTP/1.1 502 {_in_go_words(url, error)}\r\n\r\n".encode())
                return
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            if is_checked:
                await writer.start_tls(_any_identity())
            await asyncio.gather(_pipe(reader, outgoing), _pipe(incoming, writer))

    async def _connect(
        self, url: URL, connections: AsyncExitStack
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        proxy = proxy_for(url)
        first = URL(proxy) if proxy else url
        tls = self._trust() if proxy and first.scheme == "https" else None
        reader, writer = await asyncio.open_connection(
            first.raw_host, first.port, ssl=tls, limit=_CHUNK_BYTES
        )
        connections.callback(writer.close)
        if proxy:
            address = f"{url.host_subcomponent}:{url.port}"
            head = f"CONNECT {address} HTTP/1.1\r\nHost: {address}\r\n"
            if first.user:
                head += f"Proxy-Authorization: {_basic(first.user + ':' + (first.password or ''))}\r\n"
            writer.write(f"{head}\r\n".encode())
            status = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").splitlines()[0].partition(" ")[2]
            if not status.startswith("2"):
                raise OSError(f"the proxy answered {status}")
        return reader, writer


async def _pipe(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while chunk := await source.read(_CHUNK_BYTES):
            sink.write(chunk)
            await sink.drain()
    sink.close()


def _basic(login: str) -> str:
    return f"Basic {base64.b64encode(login.encode()).decode()}"


def _end_to_end(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if name.lower() not in _HOP_HEADERS]


def _in_go_words(url: URL, error: BaseException) -> str:
    """So that a failure is sorted alike whether the program or the proxy met it."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"x509: the certificate of {url.host} does not verify: {error.verify_message}"
    if isinstance(error, ssl.SSLError):
        is_plain = error.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")
        cause = "server gave HTTP response to HTTPS client" if is_plain else f"tls: {error.reason}"
    elif isinstance(error, socket.gaierror):
        cause = "no such host" if error.errno == socket.EAI_NONAME else "the name could not be looked up"
    elif isinstance(error, TimeoutError):
        cause = "i/o timeout"
    elif type(error) is OSError and not error.errno:
        cause = str(error)
    else:
        cause = os.strerror(number).lower() if (number := getattr(error, "errno", None)) else "unexpected EOF"
    return f"dial tcp {url.host_subcomponent}:{url.port}: {cause}"


@functools.cache
def _any_identity() -> ssl.SSLContext:
    """For a program that checks none. Nothing trusts it."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=towpath")
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now).sign(
        key, hashes.SHA256()
    )
    pem, context = serialization.Encoding.PEM, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        file.write(certificate.public_bytes(pem))
        context.load_cert_chain(file.name)
    return context


@functools.lru_cache(maxsize=64)
def _helpers_in(directory: str, _changed_at: int) -> list[str]:
    """It is wanted for every call to a registry, and a folder of programs is long."""
    return [file.name for file in Path(directory).iterdir() if file.name.startswith("docker-credential-")]


@contextmanager
def _exempt_credential_helpers(changed: Collection[str]) -> Iterator[dict[str, str]]:
    """A cloud's helper asks its metadata service over plain HTTP, so each runs with our own variables."""
    names: set[str] = set()
    for directory in os.get_exec_path():
        with suppress(OSError):
            names.update(_helpers_in(directory, os.stat(directory).st_mtime_ns))  # noqa: PTH116
    helpers = {name: program for name in names if (program := shutil.which(name))}
    if not helpers:
        yield {}
        return
    ours = {name: os.environ[name] for name in (*changed, "PATH") if name in os.environ}
    # Passed in the environment, since a proxy's address may hold a password.
    exports = [f'export {name}="$OUTER_{name}"' for name in ours]
    with tempfile.TemporaryDirectory(prefix="towpath-helpers-") as folder:
        for name, program in helpers.items():
            lines = ["#!/bin/sh", f"unset {' '.join(changed)}", *exports, f'exec {shlex.quote(program)} "$@"']
            Path(folder, name).write_text("\n".join(lines) + "\n")
            Path(folder, name).chmod(0o700)
        path = os.pathsep.join([folder, *os.get_exec_path()])
        yield {f"OUTER_{name}": value for name, value in ours.items()} | {"PATH": path}

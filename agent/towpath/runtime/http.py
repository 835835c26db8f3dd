"""The one way to call an HTTP server."""

import ipaddress
import ssl
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp
from yarl import URL

from towpath import __version__
from towpath.model.errors import InputError, PermanentError, RateLimited, TemporaryError, TowpathError

WEB_ERRORS = (aiohttp.ClientError, TimeoutError)


def http_session(
    timeout: aiohttp.ClientTimeout | None = None,
    *,
    trust: ssl.SSLContext | bool = True,
    connections: int = 100,
    keep_alive: float = 15,
    socket_factory: aiohttp.SocketFactoryType | None = None,
    proxied: bool = False,
    headers: Mapping[str, str] | None = None,
    **options: Any,
) -> aiohttp.ClientSession:
    """`proxied` honours HTTPS_PROXY and NO_PROXY, and unlike aiohttp's `trust_env` never reads ~/.netrc."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(
            ssl=trust, limit=connections, keepalive_timeout=keep_alive, socket_factory=socket_factory
        ),
        timeout=timeout,
        headers={"User-Agent": f"towpath/{__version__}", **(headers or {})},
        middlewares=[_through_proxy] if proxied else [],
        **options,
    )


async def _through_proxy(
    request: aiohttp.ClientRequest, proceed: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    if request.url.scheme == "https" and (proxy := proxy_for(request.url)):
        request.update_proxy(_checked_proxy(proxy), None, None)
    return await proceed(request)


def _checked_proxy(text: str) -> URL:
    """The libraries' own complaints name no variable, and may quote the password."""
    with suppress(ValueError):
        proxy = URL(text.strip())
        f"{proxy.user}{proxy.password}".encode("latin-1")
        if proxy.scheme in ("http", "https") and proxy.host and ":" not in (proxy.user or ""):
            return proxy
    raise InputError(
        "HTTPS_PROXY: should be http://[USER:PASSWORD@]HOST:PORT, with the login percent-encoded"
    )


def proxy_for(url: URL) -> str | None:
    """As Go programs choose it. aiohttp would send loopback, and the networks in NO_PROXY, to the proxy."""
    proxies = urllib.request.getproxies_environment()
    if url.host == "localhost" or urllib.request.proxy_bypass(url.authority):
        return None
    for network in ("127.0.0.0/8", "::1", *proxies.get("no", "").split(",")):
        with suppress(ValueError):
            if ipaddress.ip_address(url.host or "") in ipaddress.ip_network(network.strip(), strict=False):
                return None
    proxy = proxies.get(url.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def web_failure(address: str, error: Exception) -> TowpathError:
    """aiohttp's own messages may quote a request's headers or a proxy's login."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        cause = getattr(error.certificate_error, "verify_message", "it is not valid")
        return PermanentError(f"{address}: its certificate is not trusted: {cause}")
    if isinstance(error, aiohttp.ClientSSLError):
        return PermanentError(f"{address}: does not speak TLS")
    if isinstance(error, aiohttp.ClientConnectorError):
        to = " to the proxy" if isinstance(error, aiohttp.ClientProxyConnectionError) else ""
        return TemporaryError(f"{address}: cannot connect{to}: {error.os_error.strerror or 'no route'}")
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return TemporaryError(f"{address}: the proxy answered {error.status}; see HTTPS_PROXY and NO_PROXY")
    if isinstance(error, TimeoutError):
        return TemporaryError(f"{address}: no answer in time")
    return TemporaryError(f"{address}: the connection broke")


def busy(message: str, response: aiohttp.ClientResponse) -> TemporaryError:
    """For a status that means "not now". `Retry-After` is a number of seconds, or a date."""
    after, seconds = response.headers.get("Retry-After", "").strip(), None
    with suppress(ValueError, TypeError, OverflowError):
        is_count = after.isdecimal()
        seconds = (
            float(after) if is_count else (parsedate_to_datetime(after) - datetime.now(UTC)).total_seconds()
        )
    is_limit = response.status == 429 or seconds is not None
    return RateLimited(message, seconds) if is_limit else TemporaryError(message)

"""Calls to a server whose address the settings or the configuration give."""

import ssl
from pathlib import Path
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from towpath import __version__
from towpath.model.errors import InputError, PermanentError, TemporaryError, TowpathError
from towpath.runtime.files import read_file

WEB_ERRORS = (aiohttp.ClientError, TimeoutError)


def web_session(extra_authorities: Path | None, timeout: aiohttp.ClientTimeout) -> aiohttp.ClientSession:
    """It honours HTTPS_PROXY and NO_PROXY, and unlike aiohttp's `trust_env` never reads ~/.netrc."""
    context = ssl.create_default_context()
    if extra_authorities:
        try:
            context.load_verify_locations(cadata=read_file(extra_authorities).decode())
        except (ssl.SSLError, ValueError, TypeError):
            raise InputError(f"{extra_authorities}: holds no certificate in PEM form") from None
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=context),
        timeout=timeout,
        headers={"user-agent": f"towpath/{__version__}"},
        middlewares=[_through_proxy],
    )


async def _through_proxy(
    request: aiohttp.ClientRequest, proceed: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    proxy = getproxies().get("https") if request.url.scheme == "https" else None
    if proxy and not proxy_bypass(request.url.raw_host or ""):
        request.update_proxy(URL(proxy if "://" in proxy else f"http://{proxy}"), None, None)
    return await proceed(request)


def web_failure(address: str, error: Exception) -> TowpathError:
    """aiohttp's own messages may quote a request's headers or a proxy's login."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        cause = getattr(error.certificate_error, "verify_message", "it is not valid")
        return PermanentError(f"{address}: its certificate is not trusted: {cause}")
    if isinstance(error, aiohttp.ClientSSLError):
        return PermanentError(f"{address}: does not speak TLS")
    if isinstance(error, aiohttp.ClientConnectorError):
        return TemporaryError(f"{address}: cannot connect: {error.os_error.strerror or 'no route'}")
    if isinstance(error, TimeoutError):
        return TemporaryError(f"{address}: no answer in time")
    return TemporaryError(f"{address}: the connection broke")

"""HTTP requests on a pipeline's behalf, to the hosts that the cluster's admin allows."""

import ipaddress
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import aiohttp
from yarl import URL

from towpath.model.errors import InputError, PermanentError, TemporaryError
from towpath.model.text.patterns import fits_any
from towpath.runtime.files import read_secret
from towpath.runtime.http import http_session
from towpath.runtime.settings.agent import StepSettings
from towpath.runtime.tls import web_trust

_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 5
_MOST_BYTES = 4 * 2**20
_REQUEST_SECONDS = 10


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes


def allowed_url(text: str, settings: StepSettings) -> URL:
    """Contacts nothing, so a name that resolves to a refused address is caught only by `get`."""
    try:
        url = URL(text)
        host = (url.raw_host or "").lower().rstrip(".")
    except ValueError:
        raise InputError("the URL is not valid") from None
    if url.user or url.password:
        raise InputError("the URL holds a login; the agent's setting agent.steps.tokenFiles is for that")
    if url.scheme not in ("http", "https") or not host:
        raise InputError(f"{text} is not an http or https URL")
    if not fits_any(host, map(str.lower, settings.hosts)):
        raise PermanentError(f"{host} is not among the hosts that steps may call (agent.steps.hosts)")
    if refusal := address_refusal(host, settings):
        raise PermanentError(refusal)
    return url


def address_refusal(host: str, settings: StepSettings) -> str | None:
    try:
        address = ipaddress.ip_address(host.partition("%")[0])
    except ValueError:
        return None
    address = getattr(address, "ipv4_mapped", None) or address
    for network in settings.refused_networks:
        if address in network:
            return f"{address} is in {network}, which steps may not call (agent.steps.refusedNetworks)"
    return None


async def get(
    text: str, settings: StepSettings, *, query: Mapping[str, str] | None = None, stop_at: int | None = None
) -> Response:
    """Follows redirects, but for one whose status is `stop_at`."""
    url = allowed_url(text, settings)
    url = url.update_query(query) if query else url
    for _ in range(_MOST_REDIRECTS + 1):
        response, location = await _get_once(url, settings)
        if location is None or response.status == stop_at:
            return response
        try:
            url = allowed_url(str(url.join(URL(location))), settings)
        except (PermanentError, ValueError) as error:
            raise PermanentError(f"{url.host} redirects, but {error}") from None
    raise TemporaryError(f"{url.host} redirects more than {_MOST_REDIRECTS} times")


async def _get_once(url: URL, settings: StepSettings) -> tuple[Response, str | None]:
    refusals: list[str] = []

    def checked_socket(address_info: Any) -> socket.socket:
        # Judged at the last moment, so that a name cannot resolve one way for the check and then another.
        family, kind, protocol, _, (address, *_) = address_info
        if refusal := address_refusal(address, settings):
            refusals.append(refusal)
            raise PermissionError(refusal)
        return socket.socket(family, kind, protocol)

    timeout = aiohttp.ClientTimeout(total=_REQUEST_SECONDS)
    try:
        async with (
            http_session(
                timeout, trust=web_trust(settings.ca_file), socket_factory=checked_socket
            ) as session,
            session.get(url, headers=_login(url, settings), allow_redirects=False) as response,
        ):
            body = bytearray()
            while len(body) < _MOST_BYTES and (chunk := await response.content.readany()):
                body += chunk
            location = response.headers.get("Location") if response.status in _REDIRECTS else None
            return Response(response.status, bytes(body)), location
    except TimeoutError:
        raise TemporaryError(f"{url.host} did not answer within {_REQUEST_SECONDS}s") from None
    except aiohttp.ClientConnectorError as error:
        if refusals:
            raise PermanentError(f"{url.host}: {refusals[0]}") from None
        raise TemporaryError(f"cannot connect to {url.host}:{url.port}: {error.os_error}") from None
    except aiohttp.ClientError as error:
        raise TemporaryError(f"{url.host} gave no proper answer ({type(error).__name__})") from None


def _login(url: URL, settings: StepSettings) -> dict[str, str]:
    file = settings.token_files.get(str(url.origin()))
    return {"Authorization": f"Bearer {read_secret(file)}"} if file else {}

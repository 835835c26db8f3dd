"""Tokens for OAUTHBEARER, by OAuth's client credentials grant."""

import base64
import contextlib
import re
from typing import Any
from urllib.parse import quote_plus

import aiohttp

from towpath.bus.kafka.wire.errors import Unreachable
from towpath.model.errors import PermanentError, TemporaryError
from towpath.runtime.cache import Token
from towpath.runtime.http import WEB_ERRORS, http_session, web_failure
from towpath.runtime.settings.bus import SaslSettings
from towpath.runtime.tls import web_trust


async def grant(settings: SaslSettings, secret: str, patience: float) -> Token:
    place = f"the token endpoint {settings.token_url}"
    try:
        status, answer = await _ask(settings, secret, patience)
    except WEB_ERRORS as error:
        if isinstance(failure := web_failure(place, error), TemporaryError):
            raise Unreachable(str(failure)) from None
        raise PermanentError(f"{failure}; see bus.sasl.tokenCaFile") from None
    if status >= 500 or status in (408, 429):
        raise Unreachable(f"{place} answers {status}")
    if status != 200:
        # Only the standard's codes: a description may quote the request.
        code = re.fullmatch(r"(invalid|unauthorized|unsupported|access)_[a-z_]+", str(answer.get("error")))
        raise PermanentError(f"{place} answers {status}{f' ({code[0]})' if code else ''}; see bus.sasl")
    token, seconds = answer.get("access_token"), str(answer.get("expires_in"))
    if not isinstance(token, str) or not re.fullmatch(r"[!-~]+", token):
        raise PermanentError(f"{place} gives no access_token")
    return Token(token, int(seconds) if seconds.isdecimal() else 0)


async def _ask(settings: SaslSettings, secret: str, patience: float) -> tuple[int, dict[str, Any]]:
    """A provider may take a client's secret only in the form, or only in a header."""
    client = str(settings.username)
    form = {"grant_type": "client_credentials", **({"scope": settings.scope} if settings.scope else {})}
    basic = base64.b64encode(f"{quote_plus(client)}:{quote_plus(secret)}".encode()).decode()
    timeout, trust = aiohttp.ClientTimeout(total=patience), web_trust(settings.token_ca_file)
    async with http_session(timeout, trust=trust, proxied=True) as session:

        async def post(data: dict[str, str], **headers: str) -> tuple[int, dict[str, Any]]:
            url, body = str(settings.token_url), None
            async with session.post(url, data=data, headers=headers, allow_redirects=False) as answer:
                with contextlib.suppress(ValueError):
                    body = await answer.json(content_type=None)
                return answer.status, body if isinstance(body, dict) else {}

        status, answer = await post({**form, "client_id": client, "client_secret": secret})
        if status == 401 or answer.get("error") == "invalid_client":
            return await post(form, Authorization=f"Basic {basic}")
        return status, answer

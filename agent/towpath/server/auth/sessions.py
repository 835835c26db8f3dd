"""People's sessions. A session is its own token, encrypted, so any server with the same key can read it.

It holds the provider's claims and not roles, which each call looks up. The journal says which were ended.
"""

import asyncio
import base64
import os
import secrets
import time
import zlib
from typing import Any, TypeVar

import structlog
from cachetools import TTLCache
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from towpath.bus.keys import PrivateKey
from towpath.model.base import Model, canonical_json
from towpath.model.documents.credentials import SESSION_PREFIX
from towpath.model.errors import PermanentError, TemporaryError
from towpath.rules.auth.claims import Claims, matched_claims
from towpath.rules.config.configuration import Configuration
from towpath.runtime.settings.serve import SignInSettings
from towpath.server.auth.oidc import Issuers
from towpath.server.auth.provider import Provider
from towpath.server.errors import NotSignedIn

LONGEST_TOKEN = 4000
"""With its name, a cookie may have 4096 bytes."""
OUTAGE_SECONDS = 3600
"""How long a check may be overdue because the provider cannot be reached."""
REPEAT_SECONDS = 30
"""For how long a renewal can be repeated."""
_MOST_RENEWALS = 10_000
_RETRY_SECONDS = 60
_NONCE_BYTES = 12
M = TypeVar("M", bound=Model)


def now() -> float:
    return time.time()


class Cipher:
    """For what a browser or a command keeps for us, and must neither read nor change."""

    def __init__(self, key: bytes) -> None:
        self._cipher = AESGCM(key)

    def seal(self, value: Model) -> str:
        nonce, plain = os.urandom(_NONCE_BYTES), zlib.compress(canonical_json(value.to_json()))
        sealed = nonce + self._cipher.encrypt(nonce, plain, type(value).__name__.encode())
        return base64.urlsafe_b64encode(sealed).decode().rstrip("=")

    def open(self, kind: type[M], text: str) -> M | None:
        try:
            sealed = base64.urlsafe_b64decode(text + "==")
            plain = self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], kind.__name__.encode())
            return kind.model_validate_json(zlib.decompress(plain))
        except (ValueError, InvalidTag):
            return None


class Session(Model):
    id: str
    claims: dict[str, Any]
    expires: float
    refresh_token: str | None = None
    checked: float
    """When the provider last vouched for the claims."""
    due: float
    """When to ask it again."""

    @property
    def is_due(self) -> bool:
        return self.refresh_token is not None and now() >= self.due


class Sessions:
    def __init__(self, settings: SignInSettings, url: str, issuers: Issuers, key: PrivateKey) -> None:
        self.settings, self.url = settings, url
        self.provider = Provider(settings, url, issuers)
        # If one of these changes, earlier sessions cannot be opened.
        terms = ["sessions", url, settings.issuer, settings.client_id, settings.name_claim]
        self.cipher = Cipher(key.derive(canonical_json(terms).decode()))
        self._renewals = TTLCache[tuple[str, float], asyncio.Task[Session], float](
            _MOST_RENEWALS, REPEAT_SECONDS, timer=lambda: now()
        )

    async def begin(self, code: str, verifier: str, configuration: Configuration) -> Session:
        claims, tokens = await self.provider.redeem(code, verifier, configuration)
        return Session(
            id=secrets.token_hex(16),
            claims=dict(claims),
            expires=now() + self.settings.lifetime.total_seconds(),
            refresh_token=tokens.get("refresh_token"),
            checked=now(),
            due=now() + self.settings.recheck_after.total_seconds(),
        )

    async def renew(self, session: Session, configuration: Configuration) -> Session:
        """A provider may take a refresh token only once, and a page that is left may lose the answer.

        So a renewal runs to its end, and for a short while whoever repeats it gets the same result.
        """
        if not (session.is_due and session.refresh_token):
            return session
        key = (session.id, session.due)
        renewal = self._renewals.get(key)
        if renewal is None or (renewal.done() and (renewal.cancelled() or renewal.exception())):
            renewal = asyncio.create_task(self._renewed(session, session.refresh_token, configuration))
            self._renewals[key] = renewal
        return await asyncio.shield(renewal)

    async def _renewed(self, session: Session, refresh_token: str, configuration: Configuration) -> Session:
        pause = self.settings.recheck_after.total_seconds()
        try:
            tokens = await self.provider.refresh(refresh_token)
            refresh_token = tokens.get("refresh_token", refresh_token)
            claims = await self.provider.claims_now(tokens, session.claims, configuration)
            changes = {"claims": dict(claims), "checked": now(), "due": now() + pause}
        except TemporaryError as error:
            if now() > session.checked + pause + OUTAGE_SECONDS:
                raise
            structlog.get_logger().warning("cannot check a session with the provider", cause=str(error))
            changes = {"due": now() + min(pause, _RETRY_SECONDS)}
        return session.model_copy(update={**changes, "refresh_token": refresh_token})

    def token_of(self, session: Session, configuration: Configuration) -> str:
        """Someone in hundreds of groups keeps only those that an Identity names now."""
        for claims in (session.claims, self._essential(session.claims, configuration)):
            token = SESSION_PREFIX + self.cipher.seal(session.model_copy(update={"claims": claims}))
            if len(token) <= LONGEST_TOKEN:
                return token
        raise PermanentError(
            "the provider's claims and refresh token do not fit in a cookie; "
            "have it send fewer groups, or leave offline_access out of serve.signIn.scopes"
        )

    def open(self, token: str) -> Session:
        if (session := self.cipher.open(Session, token.removeprefix(SESSION_PREFIX))) is None:
            raise NotSignedIn("the session is not this server's, or its key or settings have changed")
        return session

    def _essential(self, claims: Claims, configuration: Configuration) -> Claims:
        whole = {"iss", "aud", "sub", "email_verified", self.settings.name_claim} & claims.keys()
        return matched_claims(configuration, claims) | {name: claims[name] for name in whole}

"""TLS and SASL settings, as the arguments that aiokafka takes."""

import ssl
from typing import Any

from aiokafka.abc import AbstractTokenProvider

from towpath.model.errors import InputError, TowpathError
from towpath.runtime.cache import Token, TokenCache
from towpath.runtime.files import read_secret
from towpath.runtime.settings.bus import BusSettings, SaslSettings, TlsSettings

TOKEN_MECHANISMS = ("OAUTHBEARER", "AWS_MSK_IAM")

# One for the process, since a coordinator has connections of its own for each partition.
_issued = TokenCache()


def security_options(settings: BusSettings, *, for_consumer: bool = False) -> dict[str, Any]:
    sasl = settings.sasl
    transport = "SSL" if settings.uses_tls else "PLAINTEXT"
    context = _tls_context(settings.tls) if settings.uses_tls else None
    options = {"security_protocol": transport, "ssl_context": context}
    if sasl.mechanism is None:
        return options
    options |= {"security_protocol": f"SASL_{transport}", "sasl_mechanism": sasl.mechanism}
    if sasl.mechanism in TOKEN_MECHANISMS:
        tokens = _ConsumerTokens(settings) if for_consumer else _Tokens(settings)
        return options | {"sasl_mechanism": "OAUTHBEARER", "sasl_oauth_token_provider": tokens}
    return options | {"sasl_plain_username": sasl.username, "sasl_plain_password": _password(sasl)}


def forget_token(settings: BusSettings) -> None:
    _issued.forget(_login_of(settings))


def _login_of(settings: BusSettings) -> tuple[object, ...]:
    return settings.url, settings.sasl.password, settings.sasl.model_dump_json()


def _tls_context(settings: TlsSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
    except OSError as error:
        raise InputError(
            f"bus.tls.caFile: {settings.ca_file}: {_why(error, 'a certificate in PEM')}"
        ) from None
    if settings.certificate_file:
        try:
            # The empty password keeps OpenSSL from asking for one on the terminal.
            context.load_cert_chain(settings.certificate_file, settings.key_file, password="")
        except OSError as error:
            files = " and ".join(str(file) for file in (settings.certificate_file, settings.key_file) if file)
            raise InputError(f"bus.tls: {files}: {_why(error, 'a certificate with its plain key')}") from None
    return context


def _why(error: OSError, expected: str) -> str | None:
    return f"not {expected}" if isinstance(error, ssl.SSLError) else error.strerror


def _password(settings: SaslSettings) -> str:
    if settings.password_file:
        return read_secret(settings.password_file)
    return settings.password.get_secret_value() if settings.password else ""


class _Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """A broker closes a connection whose token has run out, and the next one logs in afresh."""

    def __init__(self, settings: BusSettings) -> None:
        self._settings = settings

    async def token(self) -> str:
        if file := self._settings.sasl.token_file:
            return read_secret(file)
        return await _issued.get(_login_of(self._settings), self._issue)

    def extensions(self) -> dict[str, str]:
        return self._settings.sasl.extensions

    async def _issue(self) -> Token:
        sasl = self._settings.sasl
        if sasl.mechanism == "AWS_MSK_IAM":
            from towpath.bus.kafka.msk import sign

            return await sign(self._settings)
        from towpath.bus.kafka.oauth import grant

        return await grant(sasl, _password(sasl), self._settings.timeout.total_seconds() / 2)


class _ConsumerTokens(_Tokens):
    """The consumer tries again after a failed connection, but any other error ends its background tasks."""

    async def token(self) -> str:
        try:
            return await super().token()
        except TowpathError as error:
            raise ConnectionError(str(error)) from None

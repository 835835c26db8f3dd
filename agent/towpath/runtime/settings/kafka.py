"""How a process secures its connections to Kafka. Files are read at each connection, so they may rotate."""

from typing import Annotated, Literal, Self

from pydantic import SecretStr, model_validator

from towpath.model.base import Model, text_like
from towpath.runtime.settings.base import SettingsPath

_TOKEN_URL = r"https://[^@\s]+|http://(localhost|127\.0\.0\.1)(:[0-9]+)?/[^@\s]*"


class TlsSettings(Model):
    enabled: bool = False
    """Implied by any of the files."""
    ca_file: SettingsPath | None = None
    """The authorities to trust, in PEM. By default the system's."""
    certificate_file: SettingsPath | None = None
    """For mutual TLS: this process's certificate chain, in PEM."""
    key_file: SettingsPath | None = None
    """The certificate's unencrypted private key, unless it is in the same file."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.key_file and not self.certificate_file:
            raise ValueError("keyFile needs a certificateFile")
        return self

    @property
    def in_use(self) -> bool:
        return bool(self.enabled or self.ca_file or self.certificate_file)


class SaslSettings(Model):
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] | None = None
    """Without it there is no login."""
    username: str | None = None
    """With a password. With `tokenUrl`, the client id."""
    password: SecretStr | None = None
    """With `tokenUrl`, the client secret. Meant for TOWPATH_BUS_SASL_PASSWORD."""
    password_file: SettingsPath | None = None
    """Holds the password."""
    token_file: SettingsPath | None = None
    """OAUTHBEARER: a token that something else keeps fresh, such as a service account's."""
    token_url: Annotated[str, *text_like(_TOKEN_URL, "an https:// address")] | None = None
    """OAUTHBEARER: where to get tokens with the client credentials grant."""
    scope: str | None = None
    """What to ask `tokenUrl` for."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        tokens = [source for source in (self.token_file, self.token_url) if source]
        passwords = [source for source in (self.password, self.password_file) if source]
        if self.mechanism is None:
            if tokens or passwords or self.username:
                raise ValueError("mechanism is required")
        elif self.mechanism != "OAUTHBEARER" and tokens:
            raise ValueError("tokenFile and tokenUrl are for OAUTHBEARER only")
        elif self.mechanism == "OAUTHBEARER" and len(tokens) != 1:
            raise ValueError("OAUTHBEARER needs either tokenFile or tokenUrl")
        elif not self.token_file and not (self.username and len(passwords) == 1):
            raise ValueError(f"{self.mechanism} needs a username, and either password or passwordFile")
        return self

"""Both ends of the HTTP API: `serve` is the server's own section, and `server` is its clients'."""

from ipaddress import IPv4Address
from typing import Annotated, Self

from pydantic import AfterValidator, Field, IPvAnyAddress, SecretStr, model_validator

from towpath.model.base import Model
from towpath.model.web_addresses import is_protected, web_address
from towpath.runtime.settings.base import SettingsPath
from towpath.runtime.settings.notifications import NotificationSettings
from towpath.runtime.settings.page import PageSettings


class ServeSettings(Model):
    address: IPvAnyAddress = IPv4Address("127.0.0.1")
    """To listen on."""
    port: int = Field(default=8080, ge=0, le=65535)
    """0 takes a free one."""
    certificate_file: SettingsPath | None = None
    """To speak TLS: the certificate chain, in PEM, read at the start. Without it, put a proxy with TLS in
    front."""
    key_file: SettingsPath | None = None
    """The certificate's unencrypted private key, unless it is in the same file."""
    issuer_ca_file: SettingsPath | None = None
    """Authorities to trust for OIDC issuers besides the system's, in PEM. `HTTPS_PROXY` is honoured."""
    events_per_minute: int = Field(default=120, ge=1)
    """For each identity at each server. They may all come at once."""
    reads_per_minute: int = Field(default=3000, ge=1)
    """Likewise."""
    page: PageSettings = Field(default_factory=PageSettings)
    """The web page."""
    notifications: NotificationSettings = Field(default_factory=NotificationSettings)
    """What Notification documents may use."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.key_file and not self.certificate_file:
            raise ValueError("keyFile needs a certificateFile")
        return self


class ServerSettings(Model):
    url: Annotated[str, AfterValidator(web_address)] | None = None
    """Of `towpath serve`. Commands then go through it, even if `bus` is set, and need no key."""
    token: SecretStr | None = None
    """From `towpath token`, or an OIDC token. Meant for TOWPATH_SERVER_TOKEN."""
    token_file: SettingsPath | None = None
    """Read for each call, so that something else may keep it fresh."""
    ca_file: SettingsPath | None = None
    """Authorities to trust besides the system's, in PEM."""
    allow_http: bool = False
    """Send the token to another host without TLS."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.token and self.token_file:
            raise ValueError("needs either token or tokenFile, not both")
        if self.url and not is_protected(self.url) and not self.allow_http:
            raise ValueError("the token would travel in the clear; use https://, or set server.allowHttp")
        return self

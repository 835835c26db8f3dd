"""The section of `towpath serve`. Its clients read `server`."""

import re
from datetime import timedelta
from ipaddress import IPv4Address
from typing import Annotated, Self

from pydantic import AfterValidator, Field, IPvAnyAddress, model_validator

from towpath.model.base import Duration, Model, Name, text_like
from towpath.model.documents.credentials import IssuerUrl, is_protected, normal_url, web_address
from towpath.runtime.settings.base import SettingsPath


class PageSettings(Model):
    token_header: Annotated[str, *text_like(r"[-A-Za-z0-9]+", "a header's name")] = "Authorization"
    """Where a proxy in front puts the viewer's OIDC token, with or without `Bearer`. It is verified like any
    other."""
    public_apps: list[str] = Field(default_factory=list)
    """Anyone may see these on the page without signing in. `*` matches any text."""


def _check_origin(text: str) -> str:
    # The text is not quoted: people put passwords into URLs.
    if not re.fullmatch(r"https?://(\[[0-9a-f:.]+\]|[-*._a-z0-9]+)(:[0-9]{1,5})?", text):
        raise ValueError("should be like https://hooks.example.com, in lower case and with no path")
    return text


class NotificationSettings(Model):
    origins: list[Annotated[str, AfterValidator(_check_origin)]] = Field(default_factory=list)
    """Where webhooks may point: scheme, host and any unusual port, like `https://*.example.com`. Redirects
    are not followed. By default nowhere."""
    secrets: dict[Name, SettingsPath] = Field(default_factory=dict)
    """The files that a Notification may name. They are read for each message, so they can be rotated."""
    ca_file: SettingsPath | None = None
    """Authorities to trust for webhooks besides the system's, in PEM."""
    silent_after: Duration = timedelta(minutes=1)
    """How long a cluster or the coordinator must have been unknown before anyone is told."""


def _check_period(period: timedelta) -> timedelta:
    if not timedelta(minutes=1) <= period <= timedelta(days=30):
        raise ValueError("should be between 1m and 30d")
    return period


class SignInSettings(Model):
    issuer: IssuerUrl
    """The people's OIDC provider, exactly as its tokens name it."""
    client_id: str = Field(min_length=1)
    """Register it with the redirect URI `serve.url` + `/sign-in/callback`."""
    client_secret_file: SettingsPath | None = None
    """Read at each use, so it can be rotated. A public client has none."""
    name_claim: str = Field(default="email", min_length=1)
    """What names a person in the journal. An `email` must be verified. Any other must be unique, and not for
    people to choose."""
    scopes: list[str] = Field(default_factory=list)
    """By default `openid`, `email` and `profile`, and `groups` and `offline_access` if the provider lists
    them."""
    parameters: dict[str, str] = Field(default_factory=dict)
    """More for the authorization request, like `prompt` or `acr_values`."""
    lifetime: Annotated[Duration, AfterValidator(_check_period)] = timedelta(hours=12)
    """Of a session, from signing in."""
    recheck_after: Annotated[Duration, AfterValidator(_check_period)] = timedelta(minutes=5)
    """How long the provider's word is relied on, if it gives refresh tokens."""


class ServeSettings(Model):
    url: Annotated[str, AfterValidator(web_address)] | None = None
    """Where people and agents reach it, like `https://towpath.example.com`."""
    address: IPvAnyAddress = IPv4Address("127.0.0.1")
    """To listen on. `::` is every address, of IPv4 and IPv6."""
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
    records_per_minute: int = Field(default=12_000, ge=1000)
    """For each key that reaches the bus through this server. A call counts as one, and so do each record and
    each 10 kB."""
    sign_in: SignInSettings | None = None
    """Lets people sign in to the page and with `towpath login`. It needs `url`."""
    page: PageSettings = Field(default_factory=PageSettings)
    """The web page."""
    notifications: NotificationSettings = Field(default_factory=NotificationSettings)
    """What Notification documents may use."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.key_file and not self.certificate_file:
            raise ValueError("keyFile needs a certificateFile")
        if self.sign_in and not (
            self.url and is_protected(self.url) and normal_url(self.url).count("/") == 2
        ):
            raise ValueError("signIn needs a url like https://towpath.example.com, with no path")
        return self

"""What it takes to reach an installation. Most commands read no more than this."""

from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    Field,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from towpath.model.base import Model, Name, PublicKey
from towpath.model.documents.credentials import is_protected, web_address
from towpath.runtime.settings.base import SettingsPath
from towpath.runtime.settings.bus import NO_BUS, BusSettings


class ServerSettings(Model):
    url: Annotated[str, AfterValidator(web_address)] | None = None
    """Of `towpath serve`. Commands then go through it, even if `bus` is set, and need no key."""
    token: SecretStr | None = None
    """From `towpath token`, or an OIDC token. Meant for TOWPATH_SERVER_TOKEN. By default what
    `towpath login` has kept for this `url`."""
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


class ClientSettings(Model):
    installation: Name = "towpath"
    """Named in every signed event."""
    server: ServerSettings = Field(default_factory=ServerSettings)
    """For commands that go through `towpath serve`."""
    bus: BusSettings = Field(default=NO_BUS, validate_default=True)
    """Required, except for commands that go through `server.url`."""
    key: SettingsPath | None = None
    """The private key that this process signs with."""
    coordinator_keys: list[PublicKey] = Field(default_factory=list)
    """Whose orders, answers and journal to believe."""

    @field_validator("bus")
    @classmethod
    def _has_a_way_in(cls, bus: BusSettings, info: ValidationInfo) -> BusSettings:
        if not bus.url and "server" in info.data and not info.data["server"].url:
            raise ValueError("is required, unless server.url is set")
        return bus

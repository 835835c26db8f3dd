from ipaddress import IPv4Address
from typing import Literal

from pydantic import (
    Field,
    IPvAnyAddress,
)

from towpath.model.base import Model, PublicKey
from towpath.runtime.settings.agent import AgentSettings
from towpath.runtime.settings.base import SettingsPath
from towpath.runtime.settings.client import ClientSettings
from towpath.runtime.settings.discover import DiscoverSettings
from towpath.runtime.settings.serve import ServeSettings


class MonitoringSettings(Model):
    port: int | None = Field(default=None, ge=1, le=65535)
    """Where a service answers probes and `/metrics`. Without it, it opens no such port."""
    address: IPvAnyAddress = IPv4Address("127.0.0.1")
    """To listen on. `::` is every address, of IPv4 and IPv6."""


class CoordinatorSettings(Model):
    admins: dict[str, PublicKey] = Field(default_factory=dict)
    """Keys that may do everything, by name. They configure all other identities. `towpath serve` reads
    this too, to let them reach the bus through it."""
    first_documents: SettingsPath | None = None
    """A file of documents that is configured once, while the journal is empty."""
    checkpoint_every: int = Field(default=500, ge=1)
    """How many journal entries of a partition come between two checkpoints. An idle coordinator saves one
    sooner, and a very busy one later."""


class LogSettings(Model):
    level: Literal["debug", "info", "warning", "error"] = "info"
    """The least that is logged."""
    format: Literal["auto", "json", "text"] = "auto"
    """`auto` is text on a terminal and JSON elsewhere."""


class Settings(ClientSettings):
    log: LogSettings = Field(default_factory=LogSettings)
    """What a service writes to stderr."""
    monitoring: MonitoringSettings = Field(default_factory=MonitoringSettings)
    """Probes and metrics."""
    coordinator: CoordinatorSettings = Field(default_factory=CoordinatorSettings)
    """Read by `towpath coordinator`."""
    agent: AgentSettings = Field(default_factory=AgentSettings)
    """Read by `towpath agent`."""
    discover: DiscoverSettings = Field(default_factory=DiscoverSettings)
    """Read by `towpath discover`."""
    serve: ServeSettings = Field(default_factory=ServeSettings)
    """Read by `towpath serve`."""

    @property
    def joins_by_invitation(self) -> bool:
        """An agent with these settings has its keys in a Secret, or is about to."""
        return bool(self.agent.invitation or (self.bus.is_relayed and not self.key))

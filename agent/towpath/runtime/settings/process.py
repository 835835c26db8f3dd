from datetime import timedelta
from typing import Annotated, Literal

from pydantic import Field

from towpath.model.base import Duration, Model, Name, PublicKey, text_like
from towpath.runtime.settings.agent import AgentSettings
from towpath.runtime.settings.base import SettingsPath


class BusSettings(Model):
    url: Annotated[
        str, *text_like(r"kafka://[^/@\s]+|sqlite:.+", "kafka://HOST:PORT[,HOST:PORT…] or sqlite:PATH")
    ]
    prefix: Annotated[str, *text_like(r"[-._A-Za-z0-9]{0,100}", "a valid start of a topic name")] = "towpath."
    """The start of every topic, group and transactional id."""
    partitions: int = Field(default=8, ge=1, le=1024)
    """Of the topics that coordinators share. It counts only when they are created."""
    replicas: int | None = Field(default=None, ge=1)
    """Of the topics that Towpath creates. By default 3, or as many as there are brokers."""
    create_topics: bool = True
    timeout: Duration = timedelta(seconds=10)
    """How long to wait for a broker."""


class CoordinatorSettings(Model):
    admins: dict[str, PublicKey] = Field(default_factory=dict)
    """Keys that may do everything, by name. They configure all other identities."""
    checkpoint_every: int = Field(default=500, ge=1)
    """Journal entries per partition between checkpoints."""


class LogSettings(Model):
    level: Literal["debug", "info", "warning", "error"] = "info"
    format: Literal["auto", "json", "text"] = "auto"
    """`auto` is text on a terminal and JSON elsewhere."""


class Settings(Model):
    installation: Name = "towpath"
    """Named in every signed event."""
    bus: BusSettings
    key: SettingsPath | None = None
    """The private key that this process signs with."""
    coordinator_keys: list[PublicKey] = Field(default_factory=list)
    """Whose orders, answers and journal to believe."""
    log: LogSettings = LogSettings()
    coordinator: CoordinatorSettings = CoordinatorSettings()
    agent: AgentSettings = AgentSettings()

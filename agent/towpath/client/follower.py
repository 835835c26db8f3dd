"""The installation as it is now, however it is reached."""

from abc import ABC, abstractmethod
from datetime import UTC, datetime

from towpath.client.presence import Presence
from towpath.model.event import Event
from towpath.model.facts import Fact
from towpath.model.requests import SYSTEM
from towpath.model.state import AppState
from towpath.rules.configuration import Configuration
from towpath.rules.ledger import Ledger
from towpath.rules.world import World


class Follower(ABC):
    ledgers: dict[int, Ledger]
    presence: Presence

    @abstractmethod
    def ledger(self, key: str) -> Ledger: ...

    @abstractmethod
    async def catch_up(self) -> None:
        """With all that is committed now."""

    @abstractmethod
    async def poll(self, timeout: float) -> list[Event[Fact]]:
        """The new entries, which the ledgers then already reflect. There may be none."""

    @property
    def configuration(self) -> Configuration:
        return self.ledger(SYSTEM).configuration

    @property
    def apps(self) -> dict[str, AppState]:
        """Those that have had a release."""
        return {name: state for ledger in self.ledgers.values() for name, state in ledger.apps.items()}

    def app(self, name: str) -> AppState:
        return self.ledger(name).app(name)

    def world(self) -> World:
        return World(datetime.now(UTC), self.configuration, self.presence.sightings, self.presence.versions)

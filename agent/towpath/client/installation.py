"""The two ways to reach an installation. `send`, `follow`, `read_history` and `find_entry` take either."""

from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from towpath.bus import topics
from towpath.bus.connection import open_bus
from towpath.bus.interface import Bus, Partition, Record, partition_of
from towpath.bus.signatures import open_event
from towpath.model.errors import InputError
from towpath.model.events.envelope import Event, Payload
from towpath.runtime.settings.client import ClientSettings

if TYPE_CHECKING:
    from towpath.client.server import Server

P = TypeVar("P", bound=Payload)


@dataclass(frozen=True)
class BusInstallation:
    """A bus, and whose word on it is the coordinator's."""

    bus: Bus
    name: str
    coordinator_keys: Collection[str]
    partitions: int

    def partition_of(self, key: str) -> int:
        return partition_of(key, self.partitions)

    def journal_of(self, key: str) -> Partition:
        return Partition(topics.JOURNAL, self.partition_of(key))

    def open(self, record: Record, expected: Iterable[type[P]]) -> "Event[P]":
        """Raises Unacceptable unless a coordinator signed it."""
        return open_event(record, self.name, self.coordinator_keys, expected)


@dataclass(frozen=True)
class ServedInstallation:
    """A `towpath serve`, which signs for us and is taken at its word."""

    server: "Server"


Installation = BusInstallation | ServedInstallation


async def find_installation(settings: ClientSettings, bus: Bus) -> BusInstallation:
    partitions = len(await bus.partitions(topics.REQUESTS))
    return BusInstallation(bus, settings.installation, frozenset(settings.coordinator_keys), partitions)


@asynccontextmanager
async def connect(settings: ClientSettings) -> AsyncIterator[Installation]:
    if settings.server.url:
        # Importing aiohttp would slow the start of every command.
        from towpath.client.server import open_server

        async with open_server(settings.server) as server:
            yield ServedInstallation(server)
        return
    if not settings.coordinator_keys:
        raise InputError("the settings have no `coordinatorKeys`, so no answer could be believed")
    async with open_bus(settings.bus, settings.key) as bus:
        yield await find_installation(settings, bus)

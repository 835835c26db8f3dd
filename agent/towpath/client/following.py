"""The installation as it is now: the latest checkpoints, the journal since, and who is alive."""

from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from towpath.bus import topics
from towpath.bus.interface import Partition, Reader, Record
from towpath.bus.signing import Refusals
from towpath.client.checkpoints import latest_ledgers
from towpath.client.installation import Installation
from towpath.client.journal import next_in_chain
from towpath.client.presence import PRESENCE, Presence
from towpath.model.event import Event
from towpath.model.facts import Fact
from towpath.model.requests import SYSTEM
from towpath.model.state import AppState
from towpath.rules.configuration import Configuration
from towpath.rules.ledger import Ledger
from towpath.rules.world import World


class Follower:
    def __init__(
        self,
        installation: Installation,
        ledgers: dict[int, Ledger],
        keys: Collection[str] | None,
        reader: Reader,
        refusals: Refusals | None,
    ) -> None:
        self._installation, self._keys, self._reader = installation, keys, reader
        self.ledgers = ledgers
        self.presence = Presence(installation, refusals)

    @property
    def configuration(self) -> Configuration:
        return self.ledger(SYSTEM).configuration

    @property
    def apps(self) -> dict[str, AppState]:
        """Those that have had a release."""
        return {name: state for ledger in self.ledgers.values() for name, state in ledger.apps.items()}

    def ledger(self, key: str) -> Ledger:
        return self.ledgers[self._installation.partition_of(key)]

    def app(self, name: str) -> AppState:
        return self.ledger(name).app(name)

    def world(self) -> World:
        return World(datetime.now(UTC), self.configuration, self.presence.sightings, self.presence.versions)

    async def catch_up(self) -> None:
        presence = []
        async for record in self._reader.drain():
            if record.partition in PRESENCE:
                presence.append(record)
            else:
                self._take_entry(record)
        self._take_presence(presence, are_live=False)

    async def poll(self, timeout: float) -> list[Event[Fact]]:
        """The new entries, which the ledgers then already reflect. There may be none."""
        records = await self._reader.poll(timeout)
        entries = [self._take_entry(record) for record in records if record.partition not in PRESENCE]
        self._take_presence((record for record in records if record.partition in PRESENCE), are_live=True)
        return [entry for entry in entries if entry]

    def _take_entry(self, record: Record) -> Event[Fact] | None:
        if self._keys is not None and record.key not in self._keys:
            return None
        return replay(self._installation, self.ledgers[record.partition.number], record)

    def _take_presence(self, records: Iterable[Record], *, are_live: bool) -> None:
        self.presence.take(records, self.configuration, are_live=are_live)
        for number, ledger in self.ledgers.items():
            ledger.offset = self._reader.positions[Partition(topics.JOURNAL, number)]


def replay(installation: Installation, ledger: Ledger, record: Record) -> Event[Fact] | None:
    if event := next_in_chain(installation, ledger, record):
        ledger.apply(record.key, event.data, event.time)
    return event


@asynccontextmanager
async def follow(
    installation: Installation, apps: Collection[str] | None = None, refusals: Refusals | None = None
) -> AsyncIterator[Follower]:
    """Caught up with the configuration and the given apps, by default all."""
    keys = None if apps is None else {SYSTEM, *apps}
    numbers = range(installation.partitions) if keys is None else set(map(installation.partition_of, keys))
    ledgers = await latest_ledgers(installation, numbers)
    for ledger in ledgers.values() if keys else ():
        ledger.apps = {name: state for name, state in ledger.apps.items() if name in (keys or ())}
    starts = {Partition(topics.JOURNAL, number): ledger.offset for number, ledger in ledgers.items()}
    async with installation.bus.reader(starts | dict.fromkeys(PRESENCE, 0)) as reader:
        follower = Follower(installation, ledgers, keys, reader, refusals)
        await follower.catch_up()
        yield follower

"""Following on the bus: the latest checkpoints, the journal since, and who is alive."""

from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from towpath.bus import topics
from towpath.bus.interface import Offsets, Partition, Reader, Record
from towpath.bus.signatures import Refusals
from towpath.client.follower import Follower
from towpath.client.installation import BusInstallation, Installation, ServedInstallation
from towpath.client.journal.checkpoints import latest_states
from towpath.client.journal.parts import journal_reader
from towpath.client.journal.reading import PlacedEntry, next_in_chain
from towpath.client.presence import PRESENCE, BusPresence
from towpath.client.roll_calls import HEARTBEATS, likely_start, since_roll_call
from towpath.client.served_follower import follow_server
from towpath.model.events.envelope import Event
from towpath.model.events.facts import Fact
from towpath.model.events.requests import SYSTEM
from towpath.rules.partition import PartitionState


class BusFollower(Follower):
    presence: BusPresence

    def __init__(
        self,
        installation: BusInstallation,
        partition_states: dict[int, PartitionState],
        keys: Collection[str] | None,
        reader: Reader,
        refusals: Refusals | None,
    ) -> None:
        self._installation, self._keys, self._reader = installation, keys, reader
        self.partition_states = partition_states
        self.presence = BusPresence(installation, refusals)
        self._presence_read: Offsets = {}
        self._heartbeats_from = reader.positions.get(HEARTBEATS, 0)

    def partition_state(self, key: str) -> PartitionState:
        return self.partition_states[self._installation.partition_of(key)]

    def has_read(self, partition: Partition, end: int) -> bool:
        return self._presence_read.get(partition, 0) >= end

    async def catch_up(self) -> None:
        presence = []
        async for record in self._reader.drain():
            if record.partition in PRESENCE:
                presence.append(record)
            else:
                self._take_entry(record)
        presence = await since_roll_call(self._installation, self._heartbeats_from, presence)
        self._heartbeats_from = 0
        self._take_presence(presence, are_live=False)

    async def poll(self, timeout: float) -> list[Event[Fact]]:
        return [entry.event for entry in await self.poll_placed(timeout)]

    async def poll_placed(self, timeout: float) -> list[PlacedEntry]:
        records = await self._reader.poll(timeout)
        entries = [
            PlacedEntry(record.partition.number, record.offset, event)
            for record in records
            if record.partition not in PRESENCE and (event := self._take_entry(record))
        ]
        self._take_presence((record for record in records if record.partition in PRESENCE), are_live=True)
        return entries

    def _take_entry(self, record: Record) -> Event[Fact] | None:
        if self._keys is not None and record.key not in self._keys:
            return None
        return replay(self._installation, self.partition_states[record.partition.number], record)

    def _take_presence(self, records: Iterable[Record], *, are_live: bool) -> None:
        self.presence.take(records, self.configuration, are_live=are_live)
        self._presence_read = {one: self._reader.positions.get(one, 0) for one in PRESENCE}
        for number, partition_state in self.partition_states.items():
            partition_state.offset = self._reader.positions[Partition(topics.JOURNAL, number)]


def replay(
    installation: BusInstallation, partition_state: PartitionState, record: Record
) -> Event[Fact] | None:
    if event := next_in_chain(installation, partition_state, record):
        partition_state.apply(record.key, event.data, event.time)
    return event


def follow(
    installation: Installation, apps: Collection[str] | None = None
) -> AbstractAsyncContextManager[Follower]:
    """Caught up with the configuration and the given apps, by default all that may be read."""
    if isinstance(installation, ServedInstallation):
        return follow_server(installation, apps)
    return follow_bus(installation, apps)


@asynccontextmanager
async def follow_bus(
    installation: BusInstallation,
    apps: Collection[str] | None = None,
    refusals: Refusals | None = None,
    *,
    with_presence: bool = True,
) -> AsyncIterator[BusFollower]:
    keys = None if apps is None else {SYSTEM, *apps}
    numbers = range(installation.partitions) if keys is None else set(map(installation.partition_of, keys))
    partition_states = await latest_states(installation, numbers)
    for partition_state in partition_states.values() if keys else ():
        partition_state.apps = {
            name: state for name, state in partition_state.apps.items() if name in (keys or ())
        }
    starts = {
        Partition(topics.JOURNAL, number): partition_state.offset
        for number, partition_state in partition_states.items()
    }
    if with_presence:
        configuration = partition_states[installation.partition_of(SYSTEM)].configuration
        starts |= dict.fromkeys(PRESENCE, 0) | {HEARTBEATS: await likely_start(installation, configuration)}
    async with journal_reader(installation, starts) as reader:
        follower = BusFollower(installation, partition_states, keys, reader, refusals)
        await follower.catch_up()
        yield follower

"""The parts of chains that a question needs. The command, the API and the page all read them here."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Collection, Iterable
from contextlib import aclosing

from towpath.bus import topics
from towpath.bus.interface import Partition
from towpath.client.index.partition import PartitionIndex, open_index
from towpath.client.index.store import IndexDamaged
from towpath.client.installation import BusInstallation, Installation, ServedInstallation
from towpath.client.journal.reading import journal_records, next_in_chain
from towpath.client.updates import entry_of
from towpath.model.errors import TowpathError
from towpath.model.events.envelope import Event
from towpath.model.events.facts import Fact
from towpath.rules.partition import Chain, PartitionState
from towpath.views.history.segments import Segment, Wanted
from towpath.views.history.snapshots import Replayed, Snapshot, Unarchived, chain_of

_MOST_NAMED = 100
"""A server is told the names in the address, which holds only so many."""


async def replay(
    installation: Installation, keys: Collection[str], wanted: Wanted, take: Callable[[Replayed], None]
) -> None:
    """Of the given chains, or of all. Items are in order within a chain only."""

    async def feed(source: AsyncGenerator[Replayed]) -> None:
        async with aclosing(source):
            async for item in source:
                take(item)

    if isinstance(installation, ServedInstallation):
        await feed(_served(installation, keys, wanted))
        return
    try:
        async with asyncio.TaskGroup() as tasks:
            for number in _partitions(installation, keys):
                tasks.create_task(feed(_of_partition(installation, number, keys, wanted)))
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


async def replayed(
    installation: BusInstallation, keys: Collection[str], wanted: Wanted
) -> AsyncGenerator[Replayed]:
    """The same, one partition after another, for a taker that may be slow."""
    for number in _partitions(installation, keys):
        async with aclosing(_of_partition(installation, number, keys, wanted)) as items:
            async for item in items:
                yield item


async def parts_of_chain(installation: Installation, key: str, wanted: Wanted) -> list[Replayed]:
    items: list[Replayed] = []

    def take(item: Replayed) -> None:
        if isinstance(item, Snapshot) and item.position == 0:
            items.clear()
        items.append(item)

    await replay(installation, [key], wanted, take)
    return items


def _partitions(installation: BusInstallation, keys: Collection[str]) -> Iterable[int]:
    return sorted(set(map(installation.partition_of, keys))) or range(installation.partitions)


async def _served(
    installation: ServedInstallation, keys: Collection[str], wanted: Wanted
) -> AsyncGenerator[Replayed]:
    """A server that knows no index, or another format of it, sends whole chains."""
    query = [("app", key) for key in keys if len(keys) <= _MOST_NAMED]
    query.append(("wanted", wanted.model_dump_json(exclude_none=True)))
    async with aclosing(installation.server.journal_lines([*query])) as lines:
        async for fields in lines:
            item: Replayed
            if "specversion" in fields:
                item = entry_of(fields)
            else:
                item = (Snapshot if "state" in fields else Unarchived).model_validate(fields)
            if not keys or chain_of(item) in keys:
                yield item


async def _of_partition(
    installation: BusInstallation, number: int, keys: Collection[str], wanted: Wanted
) -> AsyncGenerator[Replayed]:
    begun: set[str] = set()
    async with open_index(installation, number) as index:
        try:
            if await index.read_head():
                async with aclosing(_indexed(index, keys, wanted)) as items:
                    async for item in items:
                        if isinstance(item, Snapshot):
                            begun.add(item.chain)
                        yield item
                return
        except TowpathError:
            pass  # If the fault is the journal's, it shows again below.
    for chain in begun:
        yield Snapshot.empty(chain)
    links, start = PartitionState(), {Partition(topics.JOURNAL, number): 0}
    async with aclosing(journal_records(installation, start, keys)) as records:
        async for record, believing in records:
            if event := next_in_chain(believing, links, record):
                yield event


async def _indexed(index: PartitionIndex, keys: Collection[str], wanted: Wanted) -> AsyncGenerator[Replayed]:
    """One pass over the partition, however many chains it is for."""
    async for _ in index.scan(keys):
        pass
    readings = {
        chain: _Reading(index, chain, wanted, segments)
        for chain in index.head.chains
        if (not keys or chain in keys) and (segments := await index.needed(chain, wanted))
    }
    ranges = [some for reading in readings.values() for one in reading.segments for some in one.ranges]
    async with aclosing(index.records(ranges, readings)) as records:
        async for record in records:
            reading = readings[record.key]
            if reading.is_due(record.offset):
                if snapshot := await reading.snapshot():
                    yield snapshot
                event = await index.entry(reading.links, record)
                if event and (unarchived := await reading.unarchived(event)):
                    yield unarchived
                reading.count_record()
                if event:
                    yield event
                    if wanted.ends_with(event.time):
                        reading.segments.clear()
    for reading in readings.values():
        if any(one.records for one in reading.segments):
            raise IndexDamaged(f"the journal lacks records of {reading.chain} that the index names")
        # An open segment may be empty, and only its snapshot be wanted.
        if reading.segments and (snapshot := await reading.snapshot()):
            yield snapshot


class _Reading:
    """How far one chain's segments have been read."""

    def __init__(self, index: PartitionIndex, chain: str, wanted: Wanted, segments: list[Segment]) -> None:
        self._index, self.chain, self._wanted = index, chain, wanted
        self.segments = deque(segments)
        self.links = PartitionState()
        self._records = 0
        self._began_at = 0
        self._asked: set[str] = set()

    def is_due(self, offset: int) -> bool:
        ranges = self.segments[0].ranges if self.segments else []
        return bool(ranges) and ranges[0][0] <= offset <= ranges[-1][1]

    async def snapshot(self) -> Snapshot | None:
        """If the entries before the next one were left out."""
        segment, known = self.segments[0], self.links.chains.get(self.chain)
        if self._records or (known and known.position == segment.start):
            return None
        snapshot = await self._index.snapshot_before(self.chain, segment)
        if self._wanted.commit and known is None:
            steps = await self._index.commit_steps(self.chain, self._wanted.commit, segment.start)
            snapshot.commit_steps = steps
        self.links.chains[self.chain] = Chain(position=snapshot.position, head=snapshot.head)
        self._began_at = snapshot.position
        return snapshot

    async def unarchived(self, event: Event[Fact]) -> Unarchived | None:
        return (
            await self._index.unarchived(event, self._began_at, self._asked)
            if self._wanted.take == "first"
            else None
        )

    def count_record(self) -> None:
        self._records += 1
        if self._records == (segment := self.segments[0]).records:
            if segment.end not in (None, self.links.chain(self.chain).position):
                raise IndexDamaged(f"the journal lacks entries of {self.chain} that the index names")
            self.segments.popleft()
            self._records = 0

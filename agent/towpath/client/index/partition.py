"""One partition of the journal, read through its index."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Iterable, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from datetime import UTC, datetime
from functools import cache, partial

from pydantic import TypeAdapter
from pydantic_core import from_json

from towpath.bus import topics
from towpath.bus.interface import Partition, Reader, Record
from towpath.client.index.store import IndexDamaged, IndexStore, Pause
from towpath.client.installation import BusInstallation
from towpath.client.journal.parts import journal_reader
from towpath.client.journal.reading import Belief, next_in_chain
from towpath.model.base import content_hash
from towpath.model.errors import TowpathError
from towpath.model.events.envelope import Event
from towpath.model.events.facts import Fact
from towpath.rules.partition import PartitionState
from towpath.views.history.commits import CommitStep
from towpath.views.history.segments import Anchor, IndexHead, Range, Segment, Wanted, merged
from towpath.views.history.snapshots import Snapshot, Unarchived, returning_release
from towpath.views.history.terms import hex_term, terms_in


@cache
def segments_shape() -> TypeAdapter[list[Segment]]:
    return TypeAdapter(list[Segment])


@cache
def steps_shape() -> TypeAdapter[list[CommitStep]]:
    return TypeAdapter(list[CommitStep])


class PartitionIndex:
    """For one task at a time. Whatever finds the index wrong raises IndexDamaged."""

    def __init__(self, installation: BusInstallation, number: int, closing: AsyncExitStack) -> None:
        self.store = IndexStore(installation, number, closing)
        self.head = IndexHead()
        """Empty, it is the index of a journal that has yet to be scanned."""
        self.pause: Pause = partial(asyncio.sleep, 0)
        self._installation, self._closing = installation, closing
        self._journal = Partition(topics.JOURNAL, number)
        self._reader: Reader | None = None
        self._belief = Belief(installation)

    async def read_head(self) -> bool:
        """Says whether there is one to go by."""
        try:
            found = await self.store.head()
        except TowpathError:
            return False  # The topic is missing, or we may not read it.
        if found:
            self.head = found.head
        return found is not None

    async def scan(self, keys: Collection[str] = ()) -> AsyncGenerator[int]:
        """Adds the records after the anchor to the open segments of these chains, by default of all.

        It gives each offset once the head has it, and may be left there.
        """
        head, anchor = self.head, self.head.anchor
        async with journal_reader(
            self._installation, {self._journal: anchor.offset if anchor else 0}
        ) as reader:
            async for record in reader.drain():
                here = Anchor(offset=record.offset, hash=content_hash(record.value or b""))
                if anchor:
                    if here != anchor:
                        break
                    anchor = None
                    continue
                # A stranger may give a record the key of another partition's chain.
                is_ours = self._installation.journal_of(record.key) == self._journal
                if is_ours and (not keys or record.key in keys):
                    if record.key not in head.chains:
                        head.chains[record.key] = [Segment()]
                    add_record(head.chains[record.key][-1], record)
                head.anchor = here
                yield record.offset
        if anchor:
            raise IndexDamaged(f"the index of partition {self._journal.number} is of another journal")

    async def members(self, group: Segment) -> list[Segment]:
        assert group.members
        return await self.store.load(group.members, segments_shape().validate_json)

    async def matching(
        self, segments: Sequence[Segment], fits: Callable[[Segment], bool], *, backwards: bool = False
    ) -> AsyncGenerator[Segment]:
        """No groups. It looks only into those that fit."""
        for segment in filter(fits, reversed(segments) if backwards else segments):
            if segment.members is None:
                yield segment
                continue
            async with aclosing(
                self.matching(await self.members(segment), fits, backwards=backwards)
            ) as inner:
                async for one in inner:
                    yield one

    async def needed(self, chain: str, wanted: Wanted) -> list[Segment]:
        if not wanted.concerns(segments := self.head.chains[chain]):
            return []
        async with aclosing(self.matching(segments, lambda one: wanted.may_match(chain, one))) as found:
            if wanted.take == "each":
                return [one async for one in found]
            first = await anext(found, segments[-1])
        if wanted.take == "first" and not first.is_doubted:
            return [first]
        later = self.matching(segments, lambda one: one.end is None or one.end > first.start)
        return [one async for one in later]

    async def snapshot_before(self, chain: str, segment: Segment) -> Snapshot:
        if segment.before is None:
            return Snapshot.empty(chain)
        return await self.store.snapshot(segment.before, self.pause)

    async def commit_steps(self, chain: str, commit: str, until: int) -> list[CommitStep]:
        """From the first segment that names the commit, up to that position."""
        steps: list[CommitStep] = []
        waiting, is_named = self.head.chains[chain][::-1], False
        while waiting and (segment := waiting.pop()).start < until:
            if not (is_named or segment.has(*hex_term("commit", commit))):
                continue
            if segment.members and not (is_named and segment.commit_steps and (segment.end or 0) <= until):
                waiting += reversed(await self.members(segment))
                continue
            is_named = True
            if segment.commit_steps:
                steps += await self.store.load(segment.commit_steps, steps_shape().validate_json)
        return steps

    async def unarchived(self, event: Event[Fact], start: int, asked: set[str]) -> Unarchived | None:
        """What a replay needs before this entry, if it began at a snapshot that may lack the release.

        `asked` gathers the versions that this replay need not look for again.
        """
        chain, version = event.subject or "", returning_release(event.data)
        if version is None or version in asked:
            return None
        asked.add(version)

        def has_archived(segment: Segment) -> bool:
            return segment.start < start and segment.has("archived", version)

        async with aclosing(self.matching(self.head.chains[chain], has_archived, backwards=True)) as found:
            segment = await anext(found, None)
        if segment is None or segment.after is None:
            return None
        snapshot = await self.store.snapshot(segment.after, self.pause)
        return Unarchived(chain=chain, version=version, renders=snapshot.trails.renders.get(version, {}))

    async def records(self, ranges: Iterable[Range], keys: Collection[str]) -> AsyncGenerator[Record]:
        """Those of these chains in the ranges, and any others of theirs that lie between close ranges."""
        fetched: list[Record] = []
        reached = 0
        # A reader that was left in the middle of a fetch cannot be used again.
        reader, self._reader = self._reader, None
        for first, last in merged(ranges):
            if reader is None:
                reading = journal_reader(self._installation, {self._journal: first})
                reader = await self._closing.enter_async_context(reading)
            if first >= reached:
                reader.seek(self._journal, first)
            while True:
                for record in fetched:
                    if first <= record.offset <= last and record.key in keys:
                        yield record
                if reached > last:
                    break
                until = {self._journal: reader.positions[self._journal] + 1}
                fetched = [one async for one in reader.drain(until)]
                reached = reader.positions[self._journal]
        self._reader = reader

    async def entry(self, links: PartitionState, record: Record) -> Event[Fact] | None:
        """Verified as in a read from the start. `links` has the end of its chain so far."""
        return next_in_chain(await self._belief.about(record), links, record)


@asynccontextmanager
async def open_index(installation: BusInstallation, number: int) -> AsyncIterator[PartitionIndex]:
    async with AsyncExitStack() as closing:
        yield PartitionIndex(installation, number, closing)


def add_record(segment: Segment, record: Record) -> None:
    """Its link is checked and its signature is not. Altering or removing an entry breaks the next link."""
    value = record.value or b""
    segment.add(record.offset, len(value))
    try:
        fields = from_json(value)
        segment.date(datetime.fromisoformat(fields["time"]).astimezone(UTC))
        segment.note(terms_in(fields["data"]))
        is_linked = fields.get("previous") == segment.last_hash
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError):
        is_linked = False
    if not is_linked:
        segment.doubt()
    segment.last_hash = content_hash(value)

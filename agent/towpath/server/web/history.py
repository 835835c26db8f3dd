"""The latest milestones that fit a selection, found through the index and shared among viewers."""

import asyncio
import heapq
import itertools
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from cachetools import LRUCache

from towpath.client.index.partition import PartitionIndex
from towpath.client.index.store import IndexDamaged
from towpath.model.errors import PermanentError, TowpathError
from towpath.model.events.envelope import Event
from towpath.model.events.facts import ConfigurationChanged, Fact
from towpath.model.events.requests import SYSTEM
from towpath.rules.auth.visibility import Visibility
from towpath.rules.partition import Chain, PartitionState
from towpath.server.follower import SharedFollower
from towpath.views.history.events import MILESTONES, HistoryEvent, Selection, order_of
from towpath.views.history.narrator import Narrator
from towpath.views.history.segments import IndexHead, Segment, Wanted

MOST_KEPT = 50_000
PATIENCE_SECONDS = 3.0
_MOST_OF_A_SEGMENT = 20_000
_MOST_REPLAYS = 32
_TARGETS_PER_REPLAY = 500
"""Each holds an app's state, so that of a larger app counts as several."""
_MOST_GROUPS = 1024
_SCANNED_PER_HEAD = 2000
"""After so many further offsets, the coordinator has a later head."""
_DISTRUST_SECONDS = 600


class HistoryExcerpt(NamedTuple):
    events: list[HistoryEvent]
    """The latest first."""
    has_more: bool
    is_reading: bool
    """The search is not finished. The next call goes on with it."""
    is_cut: bool
    """Older milestones may be missing, because there are too many."""


class _Told(NamedTuple):
    event: HistoryEvent
    shared: Event[Fact] | None
    """An entry of `_system`, of which a viewer may be allowed only a part."""


@dataclass
class _Partition:
    head: IndexHead = field(default_factory=IndexHead)
    scanned: int = 0
    """The head has every record before this offset. -1 until it has been compared with the journal."""
    head_due: int = 0
    """The offset at which to look for a later one."""
    distrusted_until: float = 0


@dataclass
class _Replay:
    """Of one segment, as far as it has come."""

    narrator: Narrator
    links: PartitionState
    told: deque[_Told]
    targets: int
    next_offset: int = 0
    records: int = 0


@dataclass
class _Search:
    visibility: Visibility
    selection: Selection
    most: int
    found: list[HistoryEvent] = field(default_factory=list)
    examined: int = 0
    is_cut: bool = False

    def take(self, told: list[_Told]) -> None:
        fitting = filter(self.selection.takes, seen_by(self.visibility, reversed(told)))
        self.found = heapq.nlargest(self.most, [*self.found, *fitting], key=order_of)
        self.examined += len(told)
        self.is_cut |= len(told) == _MOST_OF_A_SEGMENT or self.examined > MOST_KEPT // 2

    def could_use(self, latest: datetime) -> bool:
        is_full = len(self.found) == self.most and self.found[-1].time > latest
        return not is_full and self.examined <= MOST_KEPT // 2


class HistoryCache:
    """Its work is kept when it is cut short. So no page waits long for a long read."""

    def __init__(self, journal: SharedFollower) -> None:
        self._journal = journal
        self._partitions: dict[int, _Partition] = defaultdict(_Partition)
        self._reading = asyncio.Lock()
        self._searches: set[asyncio.Task[bool]] = set()
        self._patience = asyncio.timeout(None)
        """Of the call that is reading."""
        self._told: LRUCache[tuple[str, int], tuple[int, list[_Told]]] = LRUCache(
            MOST_KEPT, getsizeof=lambda kept: len(kept[1]) + 1
        )
        """By chain and first offset: how many records were read, and their milestones."""
        self._replays: LRUCache[tuple[str, int], _Replay] = LRUCache(
            _MOST_REPLAYS, getsizeof=lambda one: min(_MOST_REPLAYS, 1 + one.targets // _TARGETS_PER_REPLAY)
        )
        self._groups: LRUCache[str, list[Segment]] = LRUCache(_MOST_GROUPS)

    async def excerpt(
        self, visibility: Visibility, selection: Selection, most: int, skip: int = 0
    ) -> HistoryExcerpt:
        search = _Search(visibility, selection, skip + most + 1)
        # It may outlast its time to finish a snapshot, which the page does not wait for.
        self._searches.add(searching := asyncio.create_task(self._search_for_a_while(search)))
        searching.add_done_callback(self._searches.discard)
        await asyncio.wait([searching], timeout=PATIENCE_SECONDS)
        is_finished, found = searching.done() and searching.result(), search.found[skip:]
        return HistoryExcerpt(found[:most], len(found) > most, not is_finished, search.is_cut)

    async def _search_for_a_while(self, search: _Search) -> bool:
        """Says whether it has finished."""
        with suppress(TimeoutError, IndexDamaged):
            async with asyncio.timeout(PATIENCE_SECONDS) as patience, self._reading:
                self._patience = patience
                try:
                    await self._search(search)
                except IndexDamaged:
                    search.found, search.examined, search.is_cut = [], 0, False
                    await self._search(search)
                return True
        return False

    async def _search(self, search: _Search) -> None:
        app, installation = search.selection.app, self._journal.installation
        keys, wanted, turns = (
            [SYSTEM, app] if app else [],
            Wanted.by_selection(search.selection),
            itertools.count(),
        )
        waiting: list[tuple[float, int, str, Segment]] = []

        def consider(chain: str, segments: Iterable[Segment]) -> None:
            for one in (
                one for one in segments if wanted.may_match(chain, one) and one.latest >= one.earliest
            ):
                heapq.heappush(waiting, (-one.latest.timestamp(), next(turns), chain, one))

        async with AsyncExitStack() as closing:
            indexes, number = {}, 0
            try:
                for number, end in self._journal.place(keys).items():
                    indexes[number] = index = PartitionIndex(installation, number, closing)
                    await self._catch_up(index, self._partitions[number], end)
                    for chain, segments in index.head.chains.items():
                        is_shown = chain == SYSTEM or search.visibility.shows_app(chain)
                        if chain in (keys or [chain]) and is_shown:
                            consider(chain, segments)
                while waiting and search.could_use(waiting[0][-1].latest):
                    *_, chain, segment = heapq.heappop(waiting)
                    index = indexes[number := installation.partition_of(chain)]
                    if segment.members:
                        consider(chain, await self._members(index, segment))
                    else:
                        search.take(await self._milestones(index, chain, segment))
            except TowpathError as error:
                is_lasting, now = isinstance(error, PermanentError), time.monotonic()
                if is_lasting and self._partitions[number].distrusted_until > now:
                    raise  # It is the journal's fault.
                self._partitions[number] = _Partition(distrusted_until=now + _DISTRUST_SECONDS * is_lasting)
                self._told.clear()
                self._replays.clear()
                raise IndexDamaged(str(error)) from None

    async def _catch_up(self, index: PartitionIndex, known: _Partition, end: int) -> None:
        index.head = known.head
        if known.head_due <= known.scanned and known.distrusted_until <= time.monotonic():
            if await index.read_head():
                known.head, known.scanned = index.head, -1
            known.head_due = end + _SCANNED_PER_HEAD
        if known.scanned != end:
            async with aclosing(index.scan()) as offsets:
                async for offset in offsets:
                    if offset % 1000 == 0:
                        await asyncio.sleep(0)
            known.scanned = end

    async def _members(self, index: PartitionIndex, group: Segment) -> list[Segment]:
        assert group.members
        if group.members.hash not in self._groups:
            self._groups[group.members.hash] = await index.members(group)
        return self._groups[group.members.hash]

    async def _milestones(self, index: PartitionIndex, chain: str, segment: Segment) -> list[_Told]:
        key = chain, segment.ranges[0][0]
        if key in self._told and self._told[key][0] == segment.records:
            return self._told[key][1]
        # An open segment may have been read beyond where the coordinator has since closed it.
        if (replay := self._replays.get(key)) is None or replay.records > segment.records:
            # Half a snapshot cannot be kept, so a large one would never be read within the time.
            deadline = self._patience.when()
            self._patience.reschedule(None)
            try:
                snapshot, narrator = await index.snapshot_before(chain, segment), Narrator({})
            finally:
                self._patience.reschedule(deadline)
            narrator.resume(snapshot)
            links = PartitionState(chains={chain: Chain(position=snapshot.position, head=snapshot.head)})
            targets = sum(len(one.targets) for one in snapshot.state.environments.values())
            replay = self._replays[key] = _Replay(narrator, links, deque(maxlen=_MOST_OF_A_SEGMENT), targets)
        unread = [
            (max(first, replay.next_offset), last)
            for first, last in segment.ranges
            if last >= replay.next_offset
        ]
        async with aclosing(index.records(unread, [chain])) as records:
            async for record in records:
                if event := await index.entry(replay.links, record):
                    replay.told += milestones_of(replay.narrator, event)
                replay.next_offset, replay.records = record.offset + 1, replay.records + 1
                await asyncio.sleep(0)
        if replay.records != segment.records:
            raise IndexDamaged(f"the journal lacks records of {chain} that the index names")
        if not segment.is_open:
            del self._replays[key]
        self._told[key] = replay.records, (told := list(replay.told))
        return told


def milestones_of(narrator: Narrator, entry: Event[Fact]) -> list[_Told]:
    shared = entry if entry.subject == SYSTEM else None
    return [_Told(one, shared) for one in narrator.tell(entry) if one.event in MILESTONES]


def seen_by(visibility: Visibility, told: Iterable[_Told]) -> Iterator[HistoryEvent]:
    """`told` is of `_system`, or of an app that it may read."""
    for event, shared in told:
        if visibility.is_total or shared is None:
            yield event
        elif part := visibility.entry(shared):
            yield from _part_of(event, part)


def _part_of(whole: HistoryEvent, part: Event[Fact]) -> Iterator[HistoryEvent]:
    """Told again from the part of its entry that the viewer may see."""
    for one in Narrator({}).tell(part):
        if isinstance(part.data, ConfigurationChanged):
            # Of an Identity they see only some groups.
            shown = {document.title for document in part.data.documents if document.kind != "Identity"}
            changes = [change for change in whole.changes or () if change.document in shown]
            yield one.model_copy(update={"changes": changes})
        elif one.summary == whole.summary:
            yield one

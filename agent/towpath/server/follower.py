"""The server's one follower of the journal. It keeps nothing per reader, and waits for none of them."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Collection, Mapping
from contextlib import aclosing, suppress
from itertools import takewhile

import structlog

from towpath.bus import topics
from towpath.bus.interface import Bus, Partition
from towpath.client.bus_follower import BusFollower, follow_bus
from towpath.client.installation import BusInstallation, find_installation
from towpath.client.journal.reading import PlacedEntry, entries_from
from towpath.model.errors import TemporaryError
from towpath.runtime.retry import retry
from towpath.runtime.settings.process import Settings

RECENT_ENTRIES = 500
"""Kept per partition. A reader that is further behind is served from the bus."""
MOST_AT_ONCE = 500
CATCH_UP_SECONDS = 10.0
_MOST_GOING_BACK = 4

Place = Mapping[int, int]
"""The next journal offset to read, by partition."""


class SharedFollower:
    def __init__(self, settings: Settings, bus: Bus) -> None:
        self._settings, self._bus = settings, bus
        self._installation: BusInstallation | None = None
        self._follower: BusFollower | None = None
        self._recent: dict[int, deque[PlacedEntry]] = {}
        self._recent_from: dict[int, int] = {}
        self._moved = asyncio.Event()
        self.is_stopping = False
        self._asking = asyncio.Lock()
        self._going_back = asyncio.Semaphore(_MOST_GOING_BACK)
        self._questions = 0
        self._last_answer: tuple[int, Place] = (0, {})

    @property
    def installation(self) -> BusInstallation:
        assert self._installation is not None, "await caught_up() first"
        return self._installation

    @property
    def follower(self) -> BusFollower:
        """Unfiltered, and changing at every await. Show a caller only what its `visibility` allows."""
        if self._follower is None:
            raise TemporaryError("the server is still reading the journal")
        return self._follower

    async def run(self) -> None:
        log = structlog.get_logger()
        await retry(
            self._follow, on_error=lambda error: log.warning("waiting for the journal", cause=str(error))
        )

    def dismiss(self) -> None:
        """Sends all who wait for news on to another server, so that this one can stop."""
        self.is_stopping = True
        self._announce_move()

    def place(self, keys: Collection[str] = ()) -> Place:
        """How far it has read in the partitions of these chains, by default in all."""
        partition_states = self.follower.partition_states
        return {number: partition_states[number].offset for number in self._partitions(keys)}

    async def caught_up(self, keys: Collection[str] = ()) -> None:
        """With all that is committed now in these chains, and so with what any command has returned from."""
        try:
            async with asyncio.timeout(CATCH_UP_SECONDS):
                while self._follower is None:
                    await self._moved.wait()
                ends = await self._ends()
                while any(at < ends[one] for one, at in self.place(keys).items()):
                    await self._moved.wait()
        except TimeoutError:
            raise TemporaryError("the server cannot catch up with the journal; see its log") from None

    async def moved_from(self, place: Place, seconds: float) -> None:
        """Returns once the journal has gone beyond it, or the time is up."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while all(
                    self.follower.partition_states[number].offset <= at for number, at in place.items()
                ):
                    if self.is_stopping:
                        raise TemporaryError("the server is stopping")
                    await self._moved.wait()

    async def entries_after(self, start: Place, keys: Collection[str]) -> tuple[list[PlacedEntry], Place]:
        """Of these chains, by default of all, and where to go on. It may stop short of `place`."""
        end = {number: self.follower.partition_states[number].offset for number in start}
        if any(at < self._recent_from[number] for number, at in start.items()):
            return await self._entries_on_bus(start, end, keys)
        entries = [entry for number, at in start.items() for entry in self._recent_entries(number, at)]
        return [entry for entry in entries if not keys or entry.event.subject in keys], end

    def _announce_move(self) -> None:
        self._moved.set()
        self._moved = asyncio.Event()

    def _recent_entries(self, number: int, start: int) -> list[PlacedEntry]:
        return list(takewhile(lambda entry: entry.offset >= start, reversed(self._recent[number])))[::-1]

    async def _entries_on_bus(
        self, start: Place, end: Place, keys: Collection[str]
    ) -> tuple[list[PlacedEntry], Place]:
        entries: list[PlacedEntry] = []
        starts = {Partition(topics.JOURNAL, number): at for number, at in start.items()}
        async with self._going_back, aclosing(entries_from(self.installation, starts, keys)) as found:
            async for entry in found:
                if entry.offset < end[entry.partition]:
                    entries.append(entry)
                if len(entries) == MOST_AT_ONCE:
                    return entries, {**start, **{one.partition: one.offset + 1 for one in entries}}
        return entries, end

    def _partitions(self, keys: Collection[str]) -> Collection[int]:
        return set(map(self.installation.partition_of, keys)) or range(self.installation.partitions)

    async def _ends(self) -> Place:
        """All who wait share one call to the bus, provided that it began after they came."""
        asked_before = self._questions
        async with self._asking:
            if self._last_answer[0] <= asked_before:
                self._questions += 1
                journal = [Partition(topics.JOURNAL, number) for number in self._partitions(())]
                ends = await self.installation.bus.ends(journal)
                self._last_answer = self._questions, {one.number: end for one, end in ends.items()}
            return self._last_answer[1]

    async def _follow(self) -> None:
        self._installation = await find_installation(self._settings, self._bus)
        async with follow_bus(self.installation) as follower:
            self._follower, self._recent = follower, defaultdict(deque)
            self._recent_from = dict(self.place())
            while True:
                self._announce_move()
                for entry in await follower.poll_placed(5):
                    (recent := self._recent[entry.partition]).append(entry)
                    if len(recent) > RECENT_ENTRIES:
                        self._recent_from[entry.partition] = recent.popleft().offset + 1

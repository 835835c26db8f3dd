"""Reads the journal from the bookmark on, and writes a letter for each Notification that asks for one."""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from towpath.bus import topics
from towpath.bus.interface import Partition, Reader, Record
from towpath.bus.signing import KEY_HEADER
from towpath.client.checkpoints import latest_ledgers
from towpath.client.journal import next_in_chain
from towpath.model.notification import Bookmark
from towpath.model.requests import SYSTEM
from towpath.rules.ledger import Ledger
from towpath.rules.notifying import asks_for
from towpath.server.fleet import Fleet, Place
from towpath.server.notifications.board import Board, Letter
from towpath.server.notifications.notices import News, Reporter
from towpath.server.notifications.silences import Silences

STALE_AFTER = timedelta(days=1)
_LOOK_SECONDS = 1.0
_BOOKMARK_SECONDS = 10.0
_POSTED_AT_ONCE = 100


class Scribe:
    """It has a reader of its own: an entry is told against the state before it, which the fleet has left."""

    def __init__(self, fleet: Fleet, board: Board, start: Place, silent_after: timedelta) -> None:
        self._fleet, self._board, self._start = fleet, board, start
        self._silences = Silences(board.bookmark.silent if board.bookmark else (), silent_after)
        self._ledgers: dict[int, Ledger] = {}
        self._vouched: dict[int, dict[str, int]] = {}
        self._reporter = Reporter({})
        self._written_at = self._looked_at = time.monotonic()

    async def run(self) -> None:
        await self._go_back()
        starts = {Partition(topics.JOURNAL, number): one.offset for number, one in self._ledgers.items()}
        async with self._fleet.installation.bus.reader(starts) as reader:
            # One bookmark for the whole backlog, as it also confirms what a predecessor left half written.
            await self._write(
                [news async for record in reader.drain() for news in self._read(record)], reader
            )
            while True:
                news = [one for record in await reader.poll(_LOOK_SECONDS) for one in self._read(record)]
                if time.monotonic() - self._looked_at >= _LOOK_SECONDS:
                    self._looked_at = time.monotonic()
                    news += self._silences.news_in(self._fleet.follower.world())
                is_due = time.monotonic() - self._written_at >= _BOOKMARK_SECONDS
                if news or (is_due and self._bookmark(reader) != self._board.bookmark):
                    await self._write(news, reader)

    async def _go_back(self) -> None:
        installation = self._fleet.installation
        latest = await latest_ledgers(installation, self._start)
        self._vouched = {number: dict(ledger.signers) for number, ledger in latest.items()}
        overtaken = {number: at for number, at in self._start.items() if latest[number].offset > at}
        self._ledgers = latest | (
            await latest_ledgers(installation, overtaken, overtaken) if overtaken else {}
        )
        states = {app: state for one in self._ledgers.values() for app, state in one.apps.items()}
        self._reporter = Reporter(states)
        for ledger in self._ledgers.values():
            ledger.apps = {}

    def _read(self, record: Record) -> Iterator[News]:
        number, signer = record.partition.number, record.headers.get(KEY_HEADER, "")
        believing = self._fleet.installation
        if record.offset < self._vouched[number].get(signer, 0):
            believing = replace(believing, coordinator_keys=[signer])
        if event := next_in_chain(believing, self._ledgers[number], record):
            is_new = record.offset >= self._start[number] and datetime.now(UTC) - event.time < STALE_AFTER
            yield from (news for news in self._reporter.news_in(event) if is_new)

    def _bookmark(self, reader: Reader) -> Bookmark:
        offsets = {partition.number: offset for partition, offset in reader.positions.items()}
        return Bookmark(offsets=offsets, silent=sorted(self._silences.told))

    async def _write(self, news: list[News], reader: Reader) -> None:
        await self._fleet.caught_up([SYSTEM])
        configuration = self._fleet.follower.configuration
        letters = [
            Letter(name, *one)
            for one in news
            for name, document in configuration.notifications.items()
            if asks_for(document.spec, one.notice, configuration)
        ]
        for first in range(0, len(letters), _POSTED_AT_ONCE):
            async with asyncio.TaskGroup() as tasks:
                for letter in letters[first : first + _POSTED_AT_ONCE]:
                    tasks.create_task(self._board.add(letter))
        await self._board.seen(await self._board.post(self._bookmark(reader)))
        self._written_at = time.monotonic()

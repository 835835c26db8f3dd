"""Keeps the index of the partitions that this coordinator owns, in the time that promotions leave over.

Nothing waits for it, and no failure of it stops the coordinator.
"""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import structlog

from towpath.bus import topics
from towpath.bus.interface import Offsets, Partition
from towpath.client.index.building import IndexBuilder
from towpath.client.index.partition import open_index
from towpath.client.index.store import IndexDamaged
from towpath.coordinator.intake import CoordinatorContext
from towpath.model.errors import TemporaryError, TowpathError
from towpath.views.history.segments import IndexHead

LOOK_SECONDS = 5.0
RETRY_SECONDS = 60.0
FEWEST_NEW_RECORDS = 100
_HEAD_BYTES_PER_RECORD = 250
"""A large head is saved less often."""
_LONGEST_DELAY_SECONDS = 60
_CHECK_SECONDS = 24 * 3600
_SLICE_SECONDS = 0.005
_BUSY_SECONDS = 0.25
_SHARE_WHEN_BUSY = 0.05
_LONGEST_REST_SECONDS = 10
"""A slice may have been long only because the bus was slow."""


class _PartitionLost(TemporaryError):
    """Its new owner saves under the same names, so compaction would drop what one of the two heads names."""


@dataclass
class _Indexed:
    journal_end: int
    index_end: int
    step: int
    """So many new offsets are worth a new head."""
    updated_at: float
    checked_at: float


class Indexer:
    def __init__(self, context: CoordinatorContext, owned: Collection[int]) -> None:
        """`owned` changes as partitions come and go."""
        self._context, self._owned, self._bus = context, owned, context.installation.bus
        self._indexed: dict[int, _Indexed] = {}
        self._journal_ends: Offsets = {}
        self._is_busy = False
        self._began = self._looked_at = self._slice_began = time.monotonic()

    async def run(self) -> None:
        log, trouble, has_topic = structlog.get_logger(), "", False
        await self._context.is_open.wait()
        while True:
            try:
                if not has_topic:
                    await self._provide_topic()
                has_topic = True
                await asyncio.sleep(LOOK_SECONDS)
                await self._update_all()
                trouble = ""
            except TowpathError as error:
                if is_new := trouble != (trouble := str(error)):
                    log.warning("the journal is not being indexed", cause=trouble, next="towpath doctor")
                self._indexed.clear()
                # A topic that has only now gone is soon made again.
                await asyncio.sleep(LOOK_SECONDS if has_topic and is_new else RETRY_SECONDS)
                has_topic = False
            except Exception:
                log.exception("could not index the journal")
                await asyncio.sleep(RETRY_SECONDS)

    async def _provide_topic(self) -> None:
        wanted = topics.index_topic(self._context.installation.partitions)
        await topics.ensure_topics(self._bus, [wanted], create=self._context.create_topics)

    async def _update_all(self) -> None:
        self._indexed = {number: one for number, one in self._indexed.items() if number in self._owned}
        await self._look()
        ends = await self._bus.ends([Partition(topics.INDEX, number) for number in self._owned])
        for (_, number), index_end in ends.items():
            if number in self._owned and self._is_due(number, index_end):
                with suppress(_PartitionLost):
                    await self._update(number)

    def _is_due(self, number: int, index_end: int) -> bool:
        end, now = self._journal_ends.get(Partition(topics.JOURNAL, number), 0), time.monotonic()
        known = self._indexed.get(number)
        if self._is_busy and now - (known.updated_at if known else self._began) < _LONGEST_DELAY_SECONDS:
            return False
        if known is None or known.index_end != index_end or now - known.checked_at > _CHECK_SECONDS:
            return end >= FEWEST_NEW_RECORDS
        return end - known.journal_end >= known.step

    async def _update(self, number: int) -> None:
        context, known, now = self._context, self._indexed.get(number), time.monotonic()
        partition, end = (
            Partition(topics.INDEX, number),
            self._journal_ends[Partition(topics.JOURNAL, number)],
        )
        is_as_left = known and known.index_end == (await self._bus.ends([partition]))[partition]
        checked_at = (
            known.checked_at if known and is_as_left and now - known.checked_at <= _CHECK_SECONDS else now
        )
        self._slice_began = now
        async with open_index(context.installation, number) as index:
            builder = IndexBuilder(index, context.signer, partial(self._pause, number))
            try:
                # Signing what another key wrote would let a thief's snapshots outlast the key's rotation.
                if (found := await index.store.head()) and found.signer == context.signer.key.public:
                    index.head = found.head
                if checked_at == now:
                    await builder.check()
                head = await builder.catch_up()
            except IndexDamaged as error:
                structlog.get_logger().warning("rebuilding the index", partition=number, cause=str(error))
                index.head = IndexHead()
                head = await builder.catch_up()
        step = max(FEWEST_NEW_RECORDS, head.size // _HEAD_BYTES_PER_RECORD)
        self._indexed[number] = _Indexed(end, head.offsets[-1] + 1, step, time.monotonic(), checked_at)

    async def _pause(self, number: int) -> None:
        if (worked := time.monotonic() - self._slice_began) >= _SLICE_SECONDS:
            await self._rest(worked)
        if number not in self._owned:
            raise _PartitionLost(f"partition {number} has another owner")

    async def _rest(self, worked: float) -> None:
        if time.monotonic() - self._looked_at > _BUSY_SECONDS:
            await self._look()
        rest = min(worked * (1 / _SHARE_WHEN_BUSY - 1), _LONGEST_REST_SECONDS)
        await asyncio.sleep(rest if self._is_busy else 0)
        self._slice_began = time.monotonic()

    async def _look(self) -> None:
        """The coordinator counts as busy if it has journaled anything since the last look."""
        ends = await self._bus.ends([Partition(topics.JOURNAL, number) for number in self._owned])
        self._is_busy = any(self._journal_ends.get(one, end) != end for one, end in ends.items())
        self._journal_ends, self._looked_at = self._journal_ends | ends, time.monotonic()

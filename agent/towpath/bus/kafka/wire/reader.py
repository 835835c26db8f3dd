import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from aiokafka.protocol.fetch import FetchRequest

from towpath.bus.interface import Offsets, Partition, Reader, Record
from towpath.bus.kafka.wire.batches import unpack
from towpath.bus.kafka.wire.brokers import NEWEST, OLDEST, Brokers
from towpath.bus.kafka.wire.connections import BrokerAddress, Connections
from towpath.bus.kafka.wire.errors import OFFSET_OUT_OF_RANGE, check
from towpath.model.errors import TemporaryError
from towpath.runtime.retry import backoff

_READ_COMMITTED = 1
_PARTITION_BYTES = 2**21
_RESPONSE_BYTES = 2**24

_Fetched = tuple[list[Record], Offsets]


@asynccontextmanager
async def open_reader(brokers: Brokers, starts: Offsets) -> AsyncIterator[Reader]:
    async with brokers.deadline():
        oldest, newest = await brokers.offsets(starts, OLDEST), await brokers.offsets(starts, NEWEST)
    positions = {
        partition: start if oldest[partition] <= start <= newest[partition] else oldest[partition]
        for partition, start in starts.items()
    }
    reader = _KafkaReader(brokers, positions)
    reader.missed = frozenset(partition for partition, start in starts.items() if start < oldest[partition])
    try:
        yield reader
    finally:
        await reader.close()


class _KafkaReader(Reader):
    """Leaves one fetch waiting at each leader, across polls. The broker answers when it has something."""

    def __init__(self, brokers: Brokers, positions: Offsets) -> None:
        self.positions = positions
        self._brokers = brokers
        # Its own, because a waiting fetch holds up everything behind it on a connection.
        self._connections = Connections(brokers.settings)
        self._fetches: dict[asyncio.Task[_Fetched | None], list[Partition]] = {}
        self._delays = backoff(first=0.02, longest=1)

    async def poll(self, timeout: float) -> list[Record]:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + timeout
        while self.positions:
            self._start_fetches()
            done, _ = await asyncio.wait(
                self._fetches, timeout=deadline - loop.time(), return_when=asyncio.FIRST_COMPLETED
            )
            if not done:
                return []
            task = done.pop()
            del self._fetches[task]
            records, positions = task.result() or ([], {})
            if not positions.items() <= self.positions.items():
                self.positions.update(positions)
                return records
        await asyncio.sleep(timeout)
        return []

    async def ends(self) -> Offsets:
        async with self._brokers.deadline():
            return await self._brokers.offsets(self.positions, NEWEST)

    async def close(self) -> None:
        for task in self._fetches:
            task.cancel()
        await asyncio.gather(*self._fetches, return_exceptions=True)
        await self._connections.close()

    def _start_fetches(self) -> None:
        busy = {partition for partitions in self._fetches.values() for partition in partitions}
        idle = [partition for partition in self.positions if partition not in busy]
        for leader, partitions in self._brokers.known_leaders(idle).items():
            self._fetches[asyncio.create_task(self._attempt(leader, partitions))] = partitions

    async def _attempt(self, leader: BrokerAddress | None, partitions: list[Partition]) -> _Fetched | None:
        with suppress(TemporaryError):
            if leader is None:
                await self._brokers.leaders(partitions)
                return None
            fetched = await self._fetch(leader, partitions)
            self._delays = backoff(first=0.02, longest=1)
            return fetched
        self._brokers.forget_routes()
        await asyncio.sleep(next(self._delays))
        return None

    async def _fetch(self, leader: BrokerAddress, partitions: list[Partition]) -> _Fetched:
        asked = {partition: (self.positions[partition], _PARTITION_BYTES) for partition in partitions}
        # Well within the connection's own patience.
        wait = round(self._brokers.timeout * 1000 / 4)
        request = FetchRequest(wait, 1, _RESPONSE_BYTES, _READ_COMMITTED, self._brokers.by_topic(asked))
        response = await self._connections.send(leader, request)
        check(getattr(response, "error_code", 0), "reading")
        records: list[Record] = []
        positions: Offsets = {}
        for partition, (code, _, _, _, aborted, *_, data) in self._brokers.by_partition(response.topics):
            if code == OFFSET_OUT_OF_RANGE:
                async with self._brokers.deadline():
                    positions |= await self._brokers.offsets([partition], OLDEST)
                if positions[partition] > self.positions[partition]:
                    self.missed |= {partition}
                continue
            check(code, self._brokers.name(partition.topic))
            batch, positions[partition] = unpack(
                partition, self.positions[partition], data or b"", aborted or ()
            )
            records += batch
        return records, positions

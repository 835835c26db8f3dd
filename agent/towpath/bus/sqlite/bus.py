import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Sequence
from contextlib import AbstractContextManager, asynccontextmanager
from pathlib import Path
from typing import TypeVar

from towpath.bus.interface import (
    Bus,
    Copies,
    Fenced,
    Message,
    Offsets,
    Partition,
    Reader,
    Record,
    Topic,
    Writer,
)
from towpath.bus.sqlite.database import Database, open_database
from towpath.bus.sqlite.tables import Tables
from towpath.model.errors import PermanentError
from towpath.runtime.files import try_lock
from towpath.runtime.settings.bus import BusSettings

T = TypeVar("T")

_STANDBY_SECONDS = 0.1


@asynccontextmanager
async def open_sqlite(settings: BusSettings) -> AsyncIterator[Bus]:
    path = Path(settings.url.removeprefix("sqlite:")).resolve()
    async with open_database(path, settings.timeout.total_seconds()) as database:
        lock = path.with_name(f"{path.name}-{settings.prefix}coordinator.lock")
        yield _SqliteBus(_Store(database, settings.prefix), lock)


class _Store:
    """Runs work on the tables, each piece in one transaction."""

    def __init__(self, database: Database, prefix: str) -> None:
        self.database = database
        self._prefix = prefix

    async def read(self, work: Callable[[Tables], T]) -> T:
        return await self.database.read(lambda connection: work(Tables(connection, self._prefix)))

    async def write(self, work: Callable[[Tables], T], appended: Sequence[Message] = ()) -> T:
        result = await self.database.write(lambda connection: work(Tables(connection, self._prefix)))
        self.database.note_growth({self._prefix + message.topic for message in appended})
        return result

    def growth_of(self, partitions: Iterable[Partition]) -> AbstractContextManager[asyncio.Event]:
        return self.database.growth_of({self._prefix + partition.topic for partition in partitions})


class _SqliteBus(Bus):
    def __init__(self, store: _Store, lock: Path) -> None:
        self._store = store
        self._lock = lock

    async def describe(self, names: Sequence[str]) -> dict[str, Topic]:
        return await self._store.read(lambda tables: tables.describe(names))

    async def create(self, topics: Sequence[Topic]) -> None:
        await self._store.write(lambda tables: tables.create(topics))

    async def copies(self, names: Sequence[str]) -> dict[str, Copies]:
        return dict.fromkeys(await self.describe(names), Copies())

    async def require_writable(self) -> None:
        await self._store.database.require_writable()

    async def publish_all(self, messages: Sequence[Message]) -> list[int]:
        return await self._store.write(lambda tables: tables.append(messages), messages)

    async def ends(self, partitions: Sequence[Partition]) -> Offsets:
        return await self._store.read(lambda tables: tables.ends(partitions))

    @asynccontextmanager
    async def reader(self, starts: Offsets) -> AsyncIterator[Reader]:
        ends = await self.ends(list(starts))
        positions = {
            partition: start if 0 <= start <= ends[partition] else 0 for partition, start in starts.items()
        }
        with self._store.growth_of(starts) as stale:
            yield _SqliteReader(self._store, positions, stale)

    @asynccontextmanager
    async def writer(self, partition: int) -> AsyncIterator[Writer]:
        epoch = await self._store.write(lambda tables: tables.begin_epoch(partition))
        yield _SqliteWriter(self._store, partition, epoch)

    async def assignments(self, topic: str) -> AsyncGenerator[set[int]]:
        """One coordinator holds everything, by a lock that the kernel frees when its process ends."""
        partitions = await self.partitions(topic)
        try:
            lock = self._lock.open("ab")
        except OSError as error:
            raise PermanentError(f"{self._lock}: {error.strerror}") from None
        with lock:
            while not try_lock(lock.fileno()):
                await asyncio.sleep(_STANDBY_SECONDS)
            yield {partition.number for partition in partitions}
            await asyncio.Event().wait()


class _SqliteReader(Reader):
    def __init__(self, store: _Store, positions: Offsets, stale: asyncio.Event) -> None:
        self._store = store
        self.positions = positions
        self._stale = stale
        self._stale.set()

    async def poll(self, timeout: float) -> list[Record]:
        deadline = asyncio.get_running_loop().time() + timeout
        while await self._wait_until_stale(deadline):
            # Before reading, so that no commit slips between.
            self._stale.clear()
            try:
                records, positions = await self._store.read(lambda tables: tables.fetch(self.positions))
            except BaseException:
                self._stale.set()
                raise
            if positions != self.positions:
                self._stale.set()
                counts = Counter(record.partition for record in records)
                self.missed |= {
                    one for one, at in positions.items() if at - self.positions[one] > counts[one]
                }
                self.positions.update(positions)
                return records
        return []

    async def ends(self) -> Offsets:
        ends = await self._store.read(lambda tables: tables.ends(self.positions))
        if ends != self.positions:
            self._stale.set()
        return ends

    async def _wait_until_stale(self, deadline: float) -> bool:
        try:
            async with asyncio.timeout_at(deadline):
                return await self._stale.wait()
        except TimeoutError:
            return False


class _SqliteWriter(Writer):
    def __init__(self, store: _Store, partition: int, epoch: int) -> None:
        self._store = store
        self._partition = partition
        self._epoch = epoch

    async def consumed(self, partitions: Iterable[Partition]) -> Offsets:
        return await self._store.read(lambda tables: tables.consumed(partitions))

    async def commit(self, messages: Sequence[Message], consumed: Offsets) -> list[int]:
        def store(tables: Tables) -> list[int]:
            if tables.epoch(self._partition) != self._epoch:
                raise Fenced(self._partition)
            tables.note_consumed(consumed)
            return tables.append(messages)

        return await self._store.write(store, messages)

"""Serves each cluster its part of the shared topic of orders. One reader of the bus does for all of them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from weakref import WeakValueDictionary

import structlog

from towpath.bus import topics
from towpath.bus.interface import Bus, MissingTopic, Partition, Reader, Record
from towpath.model.errors import TemporaryError, TowpathError
from towpath.runtime.retry import backoff
from towpath.server.relay.load import Busy, Turns
from towpath.server.relay.order_store import OrderStore

CATCH_UP_SECONDS = 5
_CHECK_SECONDS = 15
_TOPIC = Partition(topics.SHARED_ORDERS)


class SharedOrders:
    def __init__(self, bus: Bus, tasks: asyncio.TaskGroup) -> None:
        self._bus, self._tasks = bus, tasks
        self._following: asyncio.Task[None] | None = None
        self._store: OrderStore | None = None
        self._position = 0
        self._trouble = ""
        self._moved = asyncio.Event()
        self._news: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        self._next_end: asyncio.Task[int | TowpathError] | None = None
        self._asking = asyncio.Lock()
        self._turns = Turns()

    def start(self) -> None:
        """Until a cluster has this route, the topic need not exist."""
        self._following = self._following or self._tasks.create_task(self._keep_following())

    def close(self) -> None:
        for task in filter(None, (self._following, self._next_end)):
            task.cancel()

    async def end(self, cluster: str) -> int:
        """An agent acts only once it has read this far, so a server that lags can show it no stale order."""
        return (await self._caught_up()).end(cluster)

    async def read(self, cluster: str, start: int) -> tuple[list[Record], int]:
        """Returns once there is a record, with the position after them."""
        self._turns.end(cluster)
        store = self._store
        if store is None or start > self._position:
            store = await self._caught_up()
            if start > self._position:
                return [], 0  # Its place is in a topic that has since been replaced.
        while store is self._store:
            if not store.has_news(cluster, start):
                await self._news.setdefault(cluster, asyncio.Event()).wait()
                continue
            await self._turns.take(cluster)
            if store is self._store and (records := store.page(cluster, start)):
                return records, records[-1].offset + 1
        raise TemporaryError(self._trouble or "the server reads the orders anew")

    async def _caught_up(self) -> OrderStore:
        self.start()
        self._next_end = self._next_end or self._tasks.create_task(self._ask_for_end())
        if isinstance(end := await asyncio.shield(self._next_end), TowpathError):
            raise TemporaryError(str(end))
        try:
            async with asyncio.timeout(CATCH_UP_SECONDS):
                while self._store is None or self._position < end:
                    await self._moved.wait()
                self._trouble = ""
                return self._store
        except TimeoutError:
            after = f", which failed the last time: {self._trouble}" if self._trouble else ""
            raise Busy(f"it is still reading the orders{after}") from None

    async def _ask_for_end(self) -> int | TowpathError:
        """All who wait share one call to the bus, which begins after the last of them came."""
        async with self._asking:
            self._next_end = None
            try:
                return (await self._bus.ends([_TOPIC]))[_TOPIC]
            except TowpathError as error:
                return error

    async def _keep_following(self) -> None:
        for delay in backoff(longest=3):
            try:
                async with self._bus.reader({_TOPIC: 0}) as reader, self._new_store(reader) as store:
                    await self._follow(reader, store)
            except TowpathError as error:
                if str(error) != self._trouble:
                    structlog.get_logger().warning("waiting for the orders", cause=str(error))
                self._trouble = str(error)
            await asyncio.sleep(delay)

    @asynccontextmanager
    async def _new_store(self, reader: Reader) -> AsyncIterator[OrderStore]:
        with closing(OrderStore()) as store:
            self._store, self._position = store, reader.positions[_TOPIC]
            try:
                yield store
            finally:
                self._store = None
                self._wake(set(self._news))

    async def _follow(self, reader: Reader, store: OrderStore) -> None:
        """An outage of the bus does not end it, so the topic is read from its start only once."""
        self._wake(set())
        while True:
            records = await reader.poll(_CHECK_SECONDS)
            if (position := reader.positions[_TOPIC]) < self._position or (
                position == self._position and await self._has_shrunk(reader)
            ):
                raise TemporaryError(f"the topic {_TOPIC.topic} was replaced")
            clusters, self._position = store.add(records), position
            self._wake(clusters)

    async def _has_shrunk(self, reader: Reader) -> bool:
        try:
            return (await reader.ends())[_TOPIC] < self._position
        except TemporaryError as error:
            return isinstance(error, MissingTopic)

    def _wake(self, clusters: set[str]) -> None:
        for cluster in clusters:
            if news := self._news.pop(cluster, None):
                news.set()
        self._moved.set()
        self._moved = asyncio.Event()

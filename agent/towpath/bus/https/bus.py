import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from towpath.bus.batching import Batcher
from towpath.bus.https.connection import Connection, open_connection
from towpath.bus.https.protocol import (
    LONGEST_WAIT_SECONDS,
    MOST_MESSAGES,
    OFFSETS_PER_ROUTE,
    PublishAnswer,
    PublishCall,
    ReadAnswer,
    ReadCall,
    TopicsAnswer,
    TopicsCall,
    as_offsets,
    as_places,
)
from towpath.bus.interface import (
    Bus,
    Copies,
    Message,
    MissingTopic,
    Offsets,
    Partition,
    Reader,
    Record,
    Topic,
    UnknownKey,
    Writer,
)
from towpath.bus.keys import PrivateKey
from towpath.model.errors import InputError, TemporaryError
from towpath.runtime.retry import backoff
from towpath.runtime.settings.bus import BusSettings

_FRESH_SECONDS = 60
_MOST_FAILURES_ALONE = 5
_TOLD_ENDS_SECONDS = 1


@asynccontextmanager
async def open_https(settings: BusSettings, key: PrivateKey) -> AsyncIterator[Bus]:
    async with open_connection(settings, key) as connection:
        bus = _HttpsBus(connection)
        try:
            yield bus
        finally:
            await bus.close()


class _HttpsBus(Bus):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._batchers = defaultdict[str, Batcher](lambda: Batcher(self.publish_all, MOST_MESSAGES))
        self._failure = ""

    async def close(self) -> None:
        for batcher in self._batchers.values():
            await batcher.close()

    async def describe(self, names: Sequence[str]) -> dict[str, Topic]:
        return (await self._connection.call("describe", TopicsCall(names=list(names)), TopicsAnswer)).topics

    async def copies(self, names: Sequence[str]) -> dict[str, Copies]:
        return (await self._connection.call("copies", TopicsCall(names=list(names)), TopicsAnswer)).copies

    async def partitions(self, topic: str) -> list[Partition]:
        try:
            answer = await self._connection.call("partitions", TopicsCall(names=[topic]), TopicsAnswer)
        except TemporaryError as error:
            # A server sends an error's words, and not its type.
            missing = MissingTopic(topic)
            raise (missing if error.args == missing.args else error) from None
        return [Partition(topic, number) for number in range(answer.partitions[topic])]

    async def require_writable(self) -> None:
        if self._failure:
            raise TemporaryError(self._failure)

    async def require_usable(self, read: Partition) -> None:
        """Thousands of agents are probed every few seconds, and their heartbeats tell as much."""
        if time.monotonic() - self._connection.answered_at > _FRESH_SECONDS:
            await self.ends([read])
        await self.require_writable()

    async def publish(self, message: Message) -> int:
        message.require_fitting()
        return await self._batchers[message.topic].add(message)

    async def publish_all(self, messages: Sequence[Message]) -> list[int]:
        try:
            answer = await self._connection.call(
                "publish", PublishCall(messages=list(messages)), PublishAnswer
            )
        except TemporaryError as error:
            self._failure = str(error)
            raise
        self._failure = ""
        return answer.offsets

    async def ends(self, partitions: Sequence[Partition]) -> Offsets:
        call = ReadCall(positions=as_places(dict.fromkeys(partitions, 0)))
        return as_offsets((await self._connection.call("ends", call, ReadAnswer)).positions)

    @asynccontextmanager
    async def reader(self, starts: Offsets) -> AsyncIterator[Reader]:
        ends = await self.ends(list(starts))
        positions = {one: start if 0 <= start <= ends[one] else 0 for one, start in starts.items()}
        reader = _HttpsReader(self, self._connection, positions)
        try:
            yield reader
        finally:
            await reader.close()

    async def create(self, topics: Sequence[Topic]) -> None:
        raise _not_relayed()

    def writer(self, partition: int) -> AbstractAsyncContextManager[Writer]:
        raise _not_relayed()

    def assignments(self, topic: str) -> AsyncGenerator[set[int]]:
        raise _not_relayed()


def _not_relayed() -> InputError:
    return InputError(
        "bus.url: this needs the bus itself, kafka:// or sqlite:, and cannot go through a server"
    )


class _HttpsReader(Reader):
    """Leaves one read waiting at the server, across polls. The server answers when it has something."""

    idle_seconds = 300

    def __init__(self, bus: Bus, connection: Connection, positions: Offsets) -> None:
        self.positions = positions
        self._bus, self._connection = bus, connection
        self._reading: asyncio.Task[ReadAnswer] | None = None
        self._servers_known = len(connection.instances)
        self._told_ends: Offsets | None = None
        self._told_at = 0.0
        self._has_changed_route = False

    async def poll(self, timeout: float) -> list[Record]:
        reading = self._reading = self._reading or asyncio.create_task(self._read())
        await asyncio.wait([reading], timeout=timeout)
        if not reading.done():
            return []
        self._reading = None
        for partition, position in as_offsets(reading.result().positions).items():
            route, offset = divmod(self.positions.get(partition, 0), OFFSETS_PER_ROUTE)
            self._has_changed_route |= offset > 0 and position // OFFSETS_PER_ROUTE != route
            self.positions[partition] = position
        return reading.result().records

    def drain(self, until: Offsets | None = None) -> AsyncIterator[Record]:
        """An agent drains after each order. The ends that came with that order save it a call."""
        told, self._told_ends = self._told_ends, None
        is_fresh = time.monotonic() - self._told_at < _TOLD_ENDS_SECONDS
        return super().drain(told if until is None and is_fresh else until)

    async def ends(self) -> Offsets:
        return await self._bus.ends(list(self.positions))

    def may_have_been_replaced(self) -> bool:
        """Nobody can move or restore the bus behind a server without starting that anew.

        A change of route takes it past the end of the former topic, however little of that it has read.
        """
        return self._has_changed_route or len(self._connection.instances) > self._servers_known

    async def close(self) -> None:
        if self._reading:
            self._reading.cancel()
            await asyncio.gather(self._reading, return_exceptions=True)

    async def _read(self) -> ReadAnswer:
        """Until a position has moved, or a new server has answered."""
        call = ReadCall(positions=as_places(self.positions), wait=LONGEST_WAIT_SECONDS)
        delays, servers_known = backoff(first=0.05, longest=2), len(self._connection.instances)
        failures_alone, answered_at = 0, self._connection.answered_at
        while len(self._connection.instances) == servers_known:
            began = time.monotonic()
            try:
                answer = await self._connection.attempt("read", call, ReadAnswer, wait=call.wait)
                if as_offsets(answer.positions) != self.positions:
                    self._told_ends = None if answer.ends is None else as_offsets(answer.ends)
                    self._told_at = time.monotonic()
                    return answer
            except UnknownKey:
                raise
            except TemporaryError:
                # `ends` tells of an outage, but not that reads fail while other calls get through.
                failures_alone += answered_at != (answered_at := self._connection.answered_at)
                if failures_alone > _MOST_FAILURES_ALONE:
                    raise
            # A proxy that cuts an idle request is no trouble, so the next one follows at once.
            if time.monotonic() - began > 1:
                delays, failures_alone = backoff(first=0.05, longest=2), 0
            else:
                await asyncio.sleep(next(delays))
        return ReadAnswer(positions=[])

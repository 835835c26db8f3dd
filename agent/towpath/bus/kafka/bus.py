import time
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager

from towpath.bus.interface import (
    Bus,
    Copies,
    Message,
    MissingTopic,
    Offsets,
    Partition,
    Reader,
    Topic,
    Writer,
)
from towpath.bus.kafka.group import follow_assignments
from towpath.bus.kafka.wire.admin import confirm_topics, count_copies, create_topics, describe_topics
from towpath.bus.kafka.wire.brokers import NEWEST, Brokers, open_brokers
from towpath.bus.kafka.wire.producer import Publisher, take_partition
from towpath.bus.kafka.wire.reader import open_reader
from towpath.model.errors import TemporaryError
from towpath.runtime.settings.bus import BusSettings


@asynccontextmanager
async def open_kafka(settings: BusSettings) -> AsyncIterator[Bus]:
    """Connects on first use, and again whenever it has to."""
    async with open_brokers(settings) as brokers:
        yield _KafkaBus(brokers)


class _KafkaBus(Bus):
    def __init__(self, brokers: Brokers) -> None:
        self._brokers = brokers
        self._publisher = Publisher(brokers)
        self._failure, self._failure_until = "", 0.0

    async def describe(self, names: Sequence[str]) -> dict[str, Topic]:
        async with self._brokers.deadline():
            return await self._brokers.persist(lambda: describe_topics(self._brokers, names))

    async def partitions(self, topic: str) -> list[Partition]:
        """Unlike `describe`, it needs no right to read a topic's settings."""
        async with self._brokers.deadline():
            found = await self._brokers.persist(lambda: self._brokers.look_up([topic]))
        if not found:
            raise MissingTopic(topic)
        return [Partition(topic, number) for number in sorted(found[topic])]

    async def create(self, topics: Sequence[Topic]) -> None:
        async with self._brokers.deadline():
            await self._brokers.persist(lambda: create_topics(self._brokers, topics))
            await self._brokers.persist(
                lambda: confirm_topics(self._brokers, [topic.name for topic in topics])
            )

    async def copies(self, names: Sequence[str]) -> dict[str, Copies]:
        async with self._brokers.deadline():
            return await self._brokers.persist(lambda: count_copies(self._brokers, names))

    async def require_writable(self) -> None:
        """Kafka has no trial write, but every service sends heartbeats."""
        if time.monotonic() < self._failure_until:
            raise TemporaryError(self._failure)

    async def publish_all(self, messages: Sequence[Message]) -> list[int]:
        try:
            offsets = await self._publisher.publish(messages)
        except TemporaryError as error:
            # Long enough for the next attempt to end.
            self._failure, self._failure_until = str(error), time.monotonic() + 2 * self._brokers.timeout
            raise
        self._failure_until = 0
        return offsets

    async def ends(self, partitions: Sequence[Partition]) -> Offsets:
        async with self._brokers.deadline():
            return await self._brokers.offsets(partitions, NEWEST)

    def reader(self, starts: Offsets) -> AbstractAsyncContextManager[Reader]:
        return open_reader(self._brokers, starts)

    @asynccontextmanager
    async def writer(self, partition: int) -> AsyncIterator[Writer]:
        # Connections of its own, so that one partition's commit never waits behind another's.
        async with open_brokers(self._brokers.settings) as brokers:
            yield await take_partition(brokers, partition)

    async def assignments(self, topic: str) -> AsyncGenerator[set[int]]:
        await self.partitions(topic)  # Subscribing to a missing topic could create it.
        async with aclosing(follow_assignments(self._brokers, topic)) as assignments:
            async for partitions in assignments:
                yield partitions

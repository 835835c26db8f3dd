from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager

from aiokafka.protocol.admin import CreateTopicsRequest, DescribeConfigsRequest

from towpath.bus.interface import Bus, Message, Offsets, Partition, Reader, Topic, Writer, missing_topic
from towpath.bus.kafka.brokers import NEWEST, Brokers, open_brokers
from towpath.bus.kafka.failures import TOPIC_EXISTS, Retriable, check
from towpath.bus.kafka.membership import follow_assignments
from towpath.bus.kafka.producing import Publisher
from towpath.bus.kafka.reader import open_reader
from towpath.bus.kafka.writer import take_partition
from towpath.runtime.settings.process import BusSettings

_TOPIC_RESOURCE = 2
_USUAL_REPLICAS = 3


@asynccontextmanager
async def open_kafka(settings: BusSettings) -> AsyncIterator[Bus]:
    """Connects on first use, and again whenever it has to."""
    async with open_brokers(settings) as brokers:
        yield _KafkaBus(brokers)


class _KafkaBus(Bus):
    def __init__(self, brokers: Brokers) -> None:
        self._brokers = brokers
        self._prefix = brokers.settings.prefix
        self._publisher = Publisher(brokers)

    async def describe(self, names: Sequence[str]) -> dict[str, Topic]:
        async with self._brokers.deadline():
            return await self._brokers.persist(lambda: self._describe(names))

    async def partitions(self, topic: str) -> list[Partition]:
        """Unlike `describe`, it needs no right to read a topic's settings."""
        async with self._brokers.deadline():
            found = await self._brokers.persist(lambda: self._brokers.look_up([topic]))
        if not found:
            raise missing_topic(topic)
        return [Partition(topic, number) for number in sorted(found[topic])]

    async def create(self, topics: Sequence[Topic]) -> None:
        async with self._brokers.deadline():
            await self._brokers.persist(lambda: self._create(topics))
            await self._brokers.persist(lambda: self._confirm([topic.name for topic in topics]))

    async def publish(self, message: Message) -> int:
        return await self._publisher.publish(message)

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

    async def _describe(self, names: Sequence[str]) -> dict[str, Topic]:
        layouts = await self._brokers.look_up(names)
        if not layouts:
            return {}
        resources = [(_TOPIC_RESOURCE, self._prefix + name, None) for name in layouts]
        answer = await self._brokers.ask_any(DescribeConfigsRequest(resources, False))
        topics = {}
        for code, _, _, full_name, entries in answer.resources:
            check(code, f"the settings of the topic {full_name}")
            name = full_name.removeprefix(self._prefix)
            config = {key: value for key, value, *_ in entries if value is not None}
            topics[name] = Topic(name, len(layouts[name]), config)
        return topics

    async def _create(self, topics: Sequence[Topic]) -> None:
        brokers = self._brokers
        existing = await brokers.look_up(topic.name for topic in topics)
        replicas = brokers.settings.replicas or min(_USUAL_REPLICAS, len(brokers.addresses))
        # With one copy in sync, `acks=all` would promise no more than that copy's disk.
        durability = {"min.insync.replicas": "2"} if replicas >= _USUAL_REPLICAS else {}
        wanted: list[tuple[object, ...]] = [
            (
                self._prefix + topic.name,
                topic.partitions,
                replicas,
                [],
                [*(durability | dict(topic.config)).items()],
            )
            for topic in topics
            if topic.name not in existing
        ]
        if not wanted:
            return
        if brokers.controller is None:
            raise Retriable("it has no controller")
        request = CreateTopicsRequest(wanted, round(brokers.timeout * 1000 / 3), False)
        for name, code, detail in (await brokers.connections.send(brokers.controller, request)).topic_errors:
            if code != TOPIC_EXISTS:
                check(code, f"the new topic {name}", detail)

    async def _confirm(self, names: Sequence[str]) -> None:
        """Brokers hear of a new topic a moment after the controller has made it."""
        if missing := set(names) - (await self._brokers.look_up(names)).keys():
            raise Retriable(f"{self._brokers.name(min(missing))} has not appeared")

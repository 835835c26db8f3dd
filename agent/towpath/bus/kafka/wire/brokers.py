"""Finds the broker that a request must go to, and tries again when leadership moves."""

import asyncio
import random
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from enum import IntEnum
from typing import Any, TypeVar

from aiokafka.conn import collect_hosts
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.offset import OffsetRequest

from towpath.bus.interface import MissingTopic, Offsets, Partition, missing_partition
from towpath.bus.kafka.wire.connections import BrokerAddress, Connections
from towpath.bus.kafka.wire.errors import UNKNOWN_TOPIC, Retriable, Unreachable, check
from towpath.bus.topics import GROUP
from towpath.model.errors import TemporaryError
from towpath.runtime.retry import backoff
from towpath.runtime.settings.bus import BusSettings

T = TypeVar("T")

OLDEST, NEWEST = -2, -1
_NOT_A_REPLICA = -1
_READ_UNCOMMITTED = 0

_setbacks: ContextVar[list[Retriable]] = ContextVar("setbacks")


class BrokerRole(IntEnum):
    """What a broker can be the coordinator of."""

    GROUP = 0
    TRANSACTION = 1


class Brokers:
    def __init__(self, settings: BusSettings) -> None:
        self.settings = settings
        self.timeout = settings.timeout.total_seconds()
        self.seeds = settings.url.removeprefix("kafka://")
        self.group = settings.prefix + GROUP
        self.connections = Connections(settings)
        self.addresses: dict[int, BrokerAddress] = {}
        self.controller: BrokerAddress | None = None
        self._leaders: dict[str, dict[int, int]] = {}
        self._coordinators: dict[tuple[BrokerRole, str], BrokerAddress] = {}

    @asynccontextmanager
    async def deadline(self, seconds: float | None = None) -> AsyncIterator[None]:
        """Around every operation, because `persist` never gives up by itself."""
        setbacks: list[Retriable] = []
        token = _setbacks.set(setbacks)
        try:
            async with asyncio.timeout(seconds or self.timeout):
                yield
        except TimeoutError:
            raise self._given_up(setbacks[-1] if setbacks else Unreachable("no answer in time")) from None
        finally:
            _setbacks.reset(token)

    async def persist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        delays = backoff(first=0.002, longest=0.5)
        while True:
            try:
                return await attempt()
            except Retriable as setback:
                if not self.addresses:  # Nothing has ever answered: most likely a wrong address.
                    raise self._given_up(setback) from None
                _setbacks.get([])[:] = [setback]
                self.forget_routes()
            await asyncio.sleep(next(delays))

    def forget_routes(self) -> None:
        self._leaders = {}
        self._coordinators = {}

    async def ask_any(self, request: object) -> Any:
        seeds = [BrokerAddress(host, port) for host, port, _ in collect_hosts(self.seeds)]
        others = list({*seeds, *self.addresses.values()})
        random.shuffle(others)
        failures = []
        for address in dict.fromkeys([*self.connections.connected(), *others]):
            try:
                return await self.connections.send(address, request)
            except Unreachable as failure:
                failures.append(str(failure))
        raise Unreachable("; ".join(failures))

    async def ask_coordinator(self, role: BrokerRole, name: str, request: object) -> Any:
        if (address := self._coordinators.get((role, name))) is None:
            found = await self.ask_any(FindCoordinatorRequest(name, role))
            check(found.error_code, f"the {role.name.lower()} {name}")
            address = self._coordinators[role, name] = BrokerAddress(found.host, found.port)
        return await self.connections.send(address, request)

    async def ask_leaders(
        self, asked: Mapping[Partition, tuple[Any, ...]], build: Callable[[list[Any]], object]
    ) -> dict[Partition, tuple[Any, ...]]:
        """Each partition's answer, after its error code. A partition that has answered is not asked again."""
        answers: dict[Partition, tuple[Any, ...]] = {}

        async def ask(leader: BrokerAddress, partitions: list[Partition]) -> None:
            request = build(self.by_topic({partition: asked[partition] for partition in partitions}))
            response = await self.connections.send(leader, request)
            results = list(self.by_partition(response.topics))
            answers.update({partition: tuple(rest) for partition, (code, *rest) in results if not code})
            for partition, (code, *_) in results:
                check(code, self.name(partition.topic))

        async def attempt() -> None:
            leaders = await self.leaders(partition for partition in asked if partition not in answers)
            outcomes = await asyncio.gather(*map(ask, leaders, leaders.values()), return_exceptions=True)
            for outcome in outcomes:
                if outcome is not None:
                    raise outcome

        await self.persist(attempt)
        return answers

    async def offsets(self, partitions: Iterable[Partition], which: int) -> Offsets:
        """The newest is the high watermark, not the last stable offset, which lags behind a commit."""
        answers = await self.ask_leaders(
            dict.fromkeys(partitions, (which,)),
            lambda topics: OffsetRequest(_NOT_A_REPLICA, _READ_UNCOMMITTED, topics),
        )
        return {partition: offset for partition, (_, offset) in answers.items()}

    async def leaders(self, partitions: Iterable[Partition]) -> dict[BrokerAddress, list[Partition]]:
        wanted = list(partitions)
        layouts = await self.layouts({partition.topic for partition in wanted})
        led = defaultdict(list)
        for partition in wanted:
            if (leader := layouts[partition.topic].get(partition.number)) is None:
                raise missing_partition(partition)
            if leader not in self.addresses:
                raise Retriable(f"{self.name(partition.topic)}: partition {partition.number} has no leader")
            led[self.addresses[leader]].append(partition)
        return led

    def known_leaders(self, partitions: Iterable[Partition]) -> dict[BrokerAddress | None, list[Partition]]:
        """Without asking. Under None are those that `leaders` has to find first."""
        led = defaultdict(list)
        for partition in partitions:
            leader = self._leaders.get(partition.topic, {}).get(partition.number, _NOT_A_REPLICA)
            led[self.addresses.get(leader)].append(partition)
        return led

    async def layouts(self, topics: set[str]) -> dict[str, dict[int, int]]:
        """The leader of each partition, as last heard. Raises if a topic is missing."""
        layouts = {topic: self._leaders[topic] for topic in topics if topic in self._leaders}
        if unknown := topics - layouts.keys():
            layouts |= await self.look_up(unknown)
        if missing := topics - layouts.keys():
            raise MissingTopic(min(missing))
        return layouts

    async def look_up(self, topics: Iterable[str]) -> dict[str, dict[int, int]]:
        prefix = self.settings.prefix
        names = [prefix + topic for topic in topics]
        metadata = await self.ask_any(MetadataRequest(names, allow_auto_topic_creation=False))
        self.addresses |= {node: BrokerAddress(host, port) for node, host, port, *_ in metadata.brokers}
        self.controller = self.addresses.get(metadata.controller_id)
        found = {}
        for code, name, _, partitions in metadata.topics:
            if code != UNKNOWN_TOPIC:
                check(code, f"the topic {name}")
                found[name.removeprefix(prefix)] = {number: leader for _, number, leader, *_ in partitions}
        self._leaders |= found
        return found

    def name(self, topic: str) -> str:
        return f"the topic {self.settings.prefix}{topic}"

    def by_topic(self, entries: Mapping[Partition, tuple[Any, ...]]) -> list[tuple[str, list[Any]]]:
        """As requests list partitions: under their topic, each a number alone or a number with its fields."""
        topics = defaultdict(list)
        for (topic, number), fields in entries.items():
            topics[self.settings.prefix + topic].append((number, *fields) if fields else number)
        return list(topics.items())

    def by_partition(self, topics: Iterable[tuple[str, Any]]) -> Iterator[tuple[Partition, list[Any]]]:
        for name, partitions in topics:
            for number, *fields in partitions:
                yield Partition(name.removeprefix(self.settings.prefix), number), fields

    def _given_up(self, setback: Retriable) -> TemporaryError:
        if isinstance(setback, Unreachable):
            return TemporaryError(
                f"cannot reach Kafka at {self.seeds}: {str(setback).removeprefix(self.seeds + ': ')}"
            )
        return TemporaryError(f"Kafka at {self.seeds} is not ready: {setback}")


@asynccontextmanager
async def open_brokers(settings: BusSettings) -> AsyncIterator[Brokers]:
    brokers = Brokers(settings)
    try:
        yield brokers
    finally:
        await brokers.connections.close()

"""What Towpath needs from a log of records. Topic names here have no prefix.

Every failure to reach the bus is a TemporaryError; a refusal by it is a PermanentError."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import ClassVar, NamedTuple

from towpath.model.errors import PermanentError, TemporaryError

MAX_RECORD_BYTES = 1_000_000
_WORD = 0xFFFFFFFF
_MIXER = 0x5BD1E995
_KAFKA_SEED = 0x9747B28C


class Partition(NamedTuple):
    topic: str
    number: int = 0


Offsets = dict[Partition, int]


@dataclass(frozen=True)
class Message:
    topic: str
    key: str
    value: bytes | None
    """None is a tombstone."""
    headers: Mapping[str, str] = field(default_factory=dict)
    partition: int | None = None
    """By default the key's."""

    @property
    def size(self) -> int:
        texts = "".join((self.key, *self.headers, *self.headers.values()))
        return len(self.value or b"") + len(texts.encode())

    def require_fitting(self) -> None:
        if (size := self.size) > MAX_RECORD_BYTES:
            raise PermanentError(
                f"the record {self.key} for {self.topic} has {size} bytes; the limit is {MAX_RECORD_BYTES}"
            )

    def destination(self, partitions: int) -> Partition:
        """Where it goes in a topic of so many partitions. Raises if no bus may store it."""
        self.require_fitting()
        if self.partition is None:
            return Partition(self.topic, partition_of(self.key, partitions))
        if not 0 <= self.partition < partitions:
            raise missing_partition(Partition(self.topic, self.partition))
        return Partition(self.topic, self.partition)


@dataclass(frozen=True)
class Record:
    partition: Partition
    offset: int
    key: str
    value: bytes | None
    headers: Mapping[str, str]


@dataclass(frozen=True)
class Topic:
    name: str
    partitions: int
    config: Mapping[str, str]
    """In Kafka's terms."""


@dataclass(frozen=True)
class Copies:
    """Of a topic's partition that has the fewest."""

    assigned: int = 1
    in_sync: int = 1
    possible: int = 1
    """As many as the cluster has brokers, up or down, and at most the usual three."""


class Fenced(TemporaryError):
    """Another coordinator has taken this partition."""

    def __init__(self, partition: int) -> None:
        super().__init__(f"another coordinator has taken partition {partition}")


class UnknownKey(TemporaryError):
    """The server does not know our key, or not yet."""


class Reader(ABC):
    """Reads committed records in order. Offsets have gaps, so judge progress by `positions`."""

    positions: Offsets
    """The next offset to read."""
    missed: frozenset[Partition] = frozenset()
    """Where retention took records before it came to them. Whoever has made up for that empties it.

    It says nothing of compacted topics, or over HTTPS.
    """
    idle_seconds: ClassVar[float] = 5
    """How long a poll may last before a reader that never stops should ask `ends` whether all is well."""

    @abstractmethod
    async def poll(self, timeout: float) -> list[Record]:
        """Returns as soon as there is a record, or with none once `timeout` is up or a position has moved.

        While a broker is away it returns nothing; `ends` tells.
        """

    @abstractmethod
    async def ends(self) -> Offsets:
        """As `Bus.ends`, for the partitions that it reads."""

    def seek(self, partition: Partition, offset: int) -> None:
        """To an offset before the partition's end.

        Only before the first poll, or after `drain` has ended: at other times a fetch may be waiting.
        """
        self.positions[partition] = offset

    def may_have_been_replaced(self) -> bool:
        """Other records may stand at the offsets that it has passed, though no call has failed."""
        return False

    async def drain(self, until: Offsets | None = None) -> AsyncIterator[Record]:
        """At least everything up to `until`, by default up to where the records end now."""
        ends = await self.ends() if until is None else until
        while any(self.positions[partition] < end for partition, end in ends.items()):
            if not (records := await self.poll(0.5)):
                await self.ends()  # Raises if the bus has gone, where polling would wait for ever.
            for record in records:
                yield record


class Writer(ABC):
    """The only writer for one coordinator partition. Opening one fences the one before it."""

    @abstractmethod
    async def consumed(self, partitions: Iterable[Partition]) -> Offsets:
        """The input offsets of the last commit, or 0."""

    @abstractmethod
    async def commit(self, messages: Sequence[Message], consumed: Offsets) -> list[int]:
        """All or nothing; gives each message's offset. After any error, drop the writer and all state."""


class Bus(ABC):
    @abstractmethod
    async def describe(self, names: Sequence[str]) -> dict[str, Topic]:
        """Those of the topics that exist."""

    @abstractmethod
    async def create(self, topics: Sequence[Topic]) -> None:
        """A topic that exists is left as it is."""

    @abstractmethod
    async def copies(self, names: Sequence[str]) -> dict[str, Copies]:
        """Of those topics that exist. It needs no right to read their settings."""

    @abstractmethod
    async def require_writable(self) -> None:
        """Raises if this process's writes are failing, though reads may work. It stores no record."""

    @abstractmethod
    async def publish_all(self, messages: Sequence[Message]) -> list[int]:
        """Gives the offsets once the records are durable. After an error, any of them may be stored."""

    @abstractmethod
    async def ends(self, partitions: Sequence[Partition]) -> Offsets:
        """Offsets beyond every record whose commit has begun. A reader gets there once those have ended."""

    @abstractmethod
    def reader(self, starts: Offsets) -> AbstractAsyncContextManager[Reader]:
        """An offset that is no longer stored means the oldest one. A missing topic is a TemporaryError."""

    @abstractmethod
    def writer(self, partition: int) -> AbstractAsyncContextManager[Writer]: ...

    @abstractmethod
    def assignments(self, topic: str) -> AsyncGenerator[set[int]]:
        """Joins the coordinators' group, and yields this member's partitions whenever they change."""

    async def publish(self, message: Message) -> int:
        """Calls that start in order are stored in order."""
        [offset] = await self.publish_all([message])
        return offset

    async def require_usable(self, read: Partition) -> None:
        await self.ends([read])
        await self.require_writable()

    async def partitions(self, topic: str) -> list[Partition]:
        if not (found := await self.describe([topic])):
            raise MissingTopic(topic)
        return [Partition(topic, number) for number in range(found[topic].partitions)]


class MissingTopic(TemporaryError):
    def __init__(self, name: str) -> None:
        super().__init__(f"the topic {name} does not exist: start a coordinator, or see `towpath topics`")


def missing_partition(partition: Partition) -> PermanentError:
    return PermanentError(f"the topic {partition.topic} has no partition {partition.number}")


@lru_cache(maxsize=4096)
def partition_of(key: str, partitions: int) -> int:
    """Which partition a key belongs to. Here, and not from aiokafka, so that SQLite users never import that.

    As Kafka's Java client does it.
    """
    return (_murmur2(key.encode()) & 0x7FFFFFFF) % partitions


def _murmur2(data: bytes) -> int:
    state = _KAFKA_SEED ^ len(data)
    whole = len(data) - len(data) % 4
    for start in range(0, whole, 4):
        block = int.from_bytes(data[start : start + 4], "little") * _MIXER & _WORD
        state = (state * _MIXER ^ (block ^ block >> 24) * _MIXER) & _WORD
    if tail := data[whole:]:
        state = (state ^ int.from_bytes(tail, "little")) * _MIXER & _WORD
    state = (state ^ state >> 13) * _MIXER & _WORD
    return state ^ state >> 15

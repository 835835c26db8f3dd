"""The topics, and the least that each kind of process must be allowed on them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Literal

from towpath.bus.interface import MAX_RECORD_BYTES, Bus, Copies, Topic
from towpath.model.base import SHARED
from towpath.model.errors import PermanentError
from towpath.runtime.settings.bus import BusSettings

REQUESTS = "requests"
REPLIES = "replies"
STATUS = "status"
HEARTBEATS = "heartbeats"
JOURNAL = "journal"
CHECKPOINTS = "checkpoints"
VERSIONS = "versions"
INDEX = "index"
NOTIFICATIONS = "notifications"
BOOKMARK_KEY, SENDER_KEY = "_bookmark", "_sender"
"""Its records that are no notices."""
READ_BY_VIEWERS = (JOURNAL, CHECKPOINTS, HEARTBEATS, VERSIONS, INDEX)
READ_BY_CLIENTS = (REPLIES, *READ_BY_VIEWERS)
WRITTEN_BY_AGENTS = (STATUS, HEARTBEATS)
WRITTEN_BY_DISCOVERY = (REQUESTS, HEARTBEATS)
GROUP = "coordinators"
TRANSACTIONS = "coordinator-"
"""Followed by the partition's number, a transactional id."""
_HOUR = 3_600_000
_WEEK = 7 * 24 * _HOUR
_FOR_EVER = -1
_BATCH_BYTES = MAX_RECORD_BYTES + 1000
"""The largest record, and its framing."""
LONGEST_SEGMENT = 24 * _HOUR
"""For a compacted topic on a broker that allows no short ones."""
_SAFE = {"unclean.leader.election.enable": "false", "max.message.bytes": "1048588"}
"""Kafka's own defaults, which a broker's may not be: Amazon MSK elects leaders that lack records."""


def promotions(cluster: str) -> str:
    return f"promotions.{cluster}"


SHARED_ORDERS = promotions(SHARED)
"""For the clusters that come over HTTPS. The rights that servers have to `promotions.` cover it."""


def shared_key(cluster: str, key: str) -> str:
    return f"{cluster}/{key}"


def split_shared_key(shared: str) -> tuple[str, str]:
    cluster, _, key = shared.partition("/")
    return cluster, key


def required_topics(partitions: int, clusters: Iterable[str] = ()) -> list[Topic]:
    return [
        _kept(REQUESTS, partitions, _WEEK),
        _kept(STATUS, partitions, _WEEK),
        _kept(JOURNAL, partitions, _FOR_EVER),
        _kept(CHECKPOINTS, partitions, _WEEK),
        _kept(REPLIES, 1, _HOUR),
        # Every command that looks reads it whole.
        _compacted(HEARTBEATS, segment_milliseconds=_HOUR // 6),
        _compacted(VERSIONS),
        _compacted(NOTIFICATIONS),
        *map(promotions_topic, clusters),
    ]


def index_topic(partitions: int) -> Topic:
    """Not among the required ones: without it, questions about the past take longer and nothing else."""
    return replace(_compacted(INDEX), partitions=partitions)


def all_topics(partitions: int, clusters: Iterable[str] = ()) -> list[Topic]:
    """What to ask a Kafka team for."""
    optional = [index_topic(partitions), _compacted(SHARED_ORDERS)]
    return [*required_topics(partitions), *optional, *map(promotions_topic, clusters)]


async def partition_count(bus: Bus, default: int) -> int:
    """Fixed by the first start, because another count would move apps away from their journal."""
    found = await bus.describe([JOURNAL, REQUESTS])
    return next((found[name].partitions for name in (JOURNAL, REQUESTS) if name in found), default)


def promotions_topic(cluster: str) -> Topic:
    return _compacted(promotions(cluster))


def _kept(name: str, partitions: int, milliseconds: int) -> Topic:
    config = {"cleanup.policy": "delete", "retention.ms": str(milliseconds), "retention.bytes": "-1"}
    return Topic(name, partitions, config | _SAFE)


def _compacted(name: str, segment_milliseconds: int = _HOUR) -> Topic:
    # Kafka never compacts the newest segment, so segments are closed early.
    return Topic(name, 1, {"cleanup.policy": "compact", "segment.ms": str(segment_milliseconds)} | _SAFE)


async def ensure_topics(bus: Bus, wanted: list[Topic], *, create: bool) -> None:
    """Raises, naming every problem, unless all exist and are safe."""
    names = [topic.name for topic in wanted]
    found = await bus.describe(names)
    if create and (missing := [topic for topic in wanted if topic.name not in found]):
        await bus.create(missing)
        found = await bus.describe(names)
    problems = [
        f"{topic.name}: {problem}" for topic in wanted for problem in dangers(topic, found.get(topic.name))
    ]
    if problems:
        raise PermanentError(
            "\n  ".join(["these topics are not fit for use; see `towpath topics`:", *problems])
        )


def single_copy(copies: Copies) -> str | None:
    """Why one broker's loss would destroy records that others could have kept. It stops no coordinator: only
    Kafka's admin can mend it, and that takes time."""
    if copies.assigned == 1 and copies.possible > 1:
        return "has one replica though the cluster has more brokers, so the loss of one would destroy it"
    if copies.in_sync == 1 and copies.assigned > 1:
        return f"has 1 of {copies.assigned} replicas in sync, so that broker's loss would destroy records"
    return None


def dangers(wanted: Topic, found: Topic | None) -> Iterator[str]:
    if found is None:
        yield "does not exist"
        return
    if found.partitions != wanted.partitions:
        yield f"has {found.partitions} partitions, and needs {wanted.partitions}"
    policy = found.config.get("cleanup.policy")
    if policy != wanted.config["cleanup.policy"]:
        yield f"cleanup.policy is {policy}, which loses records; it must be {wanted.config['cleanup.policy']}"
    if found.config.get("unclean.leader.election.enable") == "true":
        yield "unclean.leader.election.enable is true, which loses records; it must be false"
    if int(found.config.get("max.message.bytes", _BATCH_BYTES)) < _BATCH_BYTES:
        yield f"max.message.bytes is {found.config['max.message.bytes']}; it must be at least {_BATCH_BYTES}"
    if wanted.name == JOURNAL:
        for limit in ("retention.ms", "retention.bytes"):
            if int(found.config.get(limit, _FOR_EVER)) != _FOR_EVER:
                yield f"{limit} is {found.config[limit]}, which would delete the journal; it must be -1"
    elif (
        wanted.name in (REQUESTS, STATUS)
        and 0 <= int(found.config.get("retention.ms", _FOR_EVER)) < 24 * _HOUR
    ):
        yield "retention.ms is under a day, which loses input while no coordinator runs"


class ProcessKind(StrEnum):
    COORDINATOR = "coordinator"
    AGENT = "agent"
    SERVER = "server"
    DISCOVERY = "discovery"
    CLIENT = "client"
    VIEWER = "viewer"


@dataclass(frozen=True)
class Right:
    resource: Literal["topic", "group", "transactional-id"]
    name: str
    operations: tuple[str, ...]
    """Read and Write imply Describe."""
    pattern: Literal["literal", "prefixed"] = "literal"


def rights_of(role: ProcessKind, settings: BusSettings, clusters: Sequence[str] = ()) -> list[Right]:
    def on(operation: str, *names: str) -> list[Right]:
        return [Right("topic", settings.prefix + name, (operation,)) for name in names]

    match role:
        case ProcessKind.VIEWER:
            return on("Read", *READ_BY_VIEWERS)
        case ProcessKind.CLIENT:
            return [*on("Write", REQUESTS), *on("Read", *READ_BY_CLIENTS)]
        case ProcessKind.DISCOVERY:
            return [*on("Write", *WRITTEN_BY_DISCOVERY), *on("Read", *READ_BY_CLIENTS)]
        case ProcessKind.SERVER:
            own = Right("topic", settings.prefix + NOTIFICATIONS, ("Read", "Write"))
            orders = Right("topic", settings.prefix + promotions(""), ("Read",), "prefixed")
            return [*rights_of(ProcessKind.CLIENT, settings), own, orders, *on("Write", *WRITTEN_BY_AGENTS)]
        case ProcessKind.AGENT:
            return [*on("Read", *map(promotions, clusters)), *on("Write", *WRITTEN_BY_AGENTS)]
        case ProcessKind.COORDINATOR:
            operations = ("Read", "Write", "DescribeConfigs", *["Create"] * settings.create_topics)
            shared = [topic.name for topic in all_topics(settings.partitions)]
            return [
                *(Right("topic", settings.prefix + name, operations) for name in shared),
                Right("topic", settings.prefix + promotions(""), operations, "prefixed"),
                Right("group", settings.prefix + GROUP, ("Read",)),
                Right("transactional-id", settings.prefix + TRANSACTIONS, ("Write",), "prefixed"),
            ]

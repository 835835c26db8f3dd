"""Makes a bus drop what it would have dropped after weeks."""

import sqlite3
from contextlib import asynccontextmanager, closing

from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from tests.support.waiting import eventually
from towpath.bus.interface import Message

FILLER = "filler"
"""The key of unsigned records that make a bus tidy up. Every reader passes over them."""
_MONTH = 30 * 86_400_000
_HASTY = {
    "cleanup.policy": "compact",
    "segment.ms": "500",
    "delete.retention.ms": "0",
    "min.cleanable.dirty.ratio": "0",
}


@asynccontextmanager
async def kafka_admin(settings):
    admin = AIOKafkaAdminClient(bootstrap_servers=settings.url.removeprefix("kafka://"))
    await admin.start()
    try:
        yield admin
    finally:
        await admin.close()


async def expire(settings, bus, *names):
    """Everything in these topics is deleted. On SQLite they may be compacted ones, too."""
    partitions = [one for name in names for one in await bus.partitions(name)]
    if settings.url.startswith("kafka:"):
        doomed = {
            TopicPartition(settings.prefix + one.topic, one.number): RecordsToDelete(before_offset=-1)
            for one in partitions
        }
        async with kafka_admin(settings) as admin:
            await admin.delete_records(doomed)
        return
    with closing(_file_of(settings)) as file, file:
        for name in names:
            logs, values = "SELECT id FROM logs WHERE topic = :name", {"name": settings.prefix + name}
            file.execute(f"UPDATE records SET stored_at = stored_at - {_MONTH} WHERE log IN ({logs})", values)
            file.execute("UPDATE logs SET swept_at = 0 WHERE topic = :name", values)
    await _fill(bus, partitions)


async def compact(settings, bus):
    """Every compacted topic loses its replaced records, and its tombstones."""
    names = [name.removeprefix(settings.prefix) for name in await _topic_names(settings)]
    found = await bus.describe(names)
    compacted = {
        name: one.config for name, one in found.items() if one.config.get("cleanup.policy") == "compact"
    }
    partitions = [one for name in compacted for one in await bus.partitions(name)]

    async def tombstones():
        async with bus.reader(dict.fromkeys(partitions, 0)) as reader:
            return {(one.partition, one.offset) async for one in reader.drain() if one.value is None}

    async def are_gone():
        # Kafka closes a segment, and so can clean it, only when a later record comes.
        await _fill(bus, {partition for partition, _ in doomed})
        return doomed.isdisjoint(await tombstones())

    doomed = await tombstones()
    if settings.url.startswith("kafka:"):
        async with kafka_admin(settings) as admin:
            hasty = [
                ConfigResource(ConfigResourceType.TOPIC, settings.prefix + name, _HASTY) for name in compacted
            ]
            cleaner = ConfigResource(ConfigResourceType.BROKER, "1", {"log.cleaner.backoff.ms": "100"})
            await admin.alter_configs([*hasty, cleaner])
    else:
        await expire(settings, bus, *compacted)
    await eventually(are_gone)


async def _topic_names(settings):
    if settings.url.startswith("kafka:"):
        async with kafka_admin(settings) as admin:
            return [name for name in await admin.list_topics() if name.startswith(settings.prefix)]
    with closing(_file_of(settings)) as file:
        return [name for (name,) in file.execute("SELECT name FROM topics")]


def _file_of(settings):
    return sqlite3.connect(settings.url.removeprefix("sqlite:"), 60)


async def _fill(bus, partitions):
    await bus.publish_all([Message(one.topic, FILLER, b"", partition=one.number) for one in partitions])

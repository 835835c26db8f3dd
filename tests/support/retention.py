"""Makes a bus drop what it would have dropped after weeks."""

import sqlite3
from contextlib import asynccontextmanager, closing

from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, RecordsToDelete

from towpath.bus.interface import Message

FILLER = "filler"
"""The key of unsigned records that make a bus tidy up. Every reader passes over them."""
_MONTH = 30 * 86_400_000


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
    with closing(sqlite3.connect(settings.url.removeprefix("sqlite:"), 60)) as file, file:
        for name in names:
            logs, values = "SELECT id FROM logs WHERE topic = :name", {"name": settings.prefix + name}
            file.execute(f"UPDATE records SET stored_at = stored_at - {_MONTH} WHERE log IN ({logs})", values)
            file.execute("UPDATE logs SET swept_at = 0 WHERE topic = :name", values)
    await fill(bus, partitions)


async def fill(bus, partitions):
    await bus.publish_all([Message(one.topic, FILLER, b"", partition=one.number) for one in partitions])

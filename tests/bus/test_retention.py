from tests.support.retention import FILLER, expire
from towpath.bus.interface import Message, Partition, Topic

LOG, QUIET = Partition("log"), Partition("output")


async def keys(reader):
    return [record.key async for record in reader.drain() if record.key != FILLER]


async def test_a_reader_knows_whether_retention_took_records_before_it_came_to_them(bus, settings):
    await bus.create([Topic("log", 1, {"cleanup.policy": "delete", "retention.ms": "86400000"})])
    await bus.publish_all([Message("log", "gone", b""), Message("output", "other", b"")])
    async with bus.reader({LOG: 0}) as opened_before:
        await expire(settings, bus, "log")
        await bus.publish(Message("log", "kept", b""))
        assert (await keys(opened_before), opened_before.missed) == (["kept"], {LOG})
    async with bus.reader({LOG: 0, QUIET: 0}) as behind:
        assert (sorted(await keys(behind)), behind.missed) == (["kept", "other"], {LOG})
    async with bus.reader({LOG: 1}) as in_time:
        assert (await keys(in_time), in_time.missed) == (["kept"], set())

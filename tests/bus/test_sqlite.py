import asyncio
import sqlite3
import sys
from contextlib import aclosing, closing

import pytest

from towpath.bus.connection import open_bus
from towpath.bus.interface import Message, Partition, Topic
from towpath.model.errors import PermanentError, TemporaryError
from towpath.runtime.settings.bus import BusSettings

LOG = Partition("log")
MINUTE = 60 * 10**9

PROGRAM = """
import asyncio, sys
from towpath.bus.connection import open_bus
from towpath.bus.interface import Message, Topic, partition_of
from towpath.runtime.settings.bus import BusSettings

async def main(url, prefix, role):
    async with open_bus(BusSettings(url=url, prefix=prefix, timeout="60s")) as bus:
        await bus.create([Topic("log", 1, {})])
        if role == "coordinator":
            async for partitions in bus.assignments("log"):
                print(partitions, flush=True)
        for number in range(30):
            await bus.publish(Message("log", role, str(number).encode()))
    assert "aiokafka" not in sys.modules

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture
def kind():
    return "sqlite"


@pytest.fixture
def clock(monkeypatch):
    now = [10**18]
    monkeypatch.setattr("towpath.bus.sqlite.tables.time.time_ns", lambda: now[0])
    return now


async def start(settings, role):
    arguments = ("-c", PROGRAM, settings.url, settings.prefix, role)
    return await asyncio.create_subprocess_exec(sys.executable, *arguments, stdout=asyncio.subprocess.PIPE)


async def stored(bus):
    async with bus.reader({LOG: 0}) as reader:
        return [(record.offset, record.key, record.value) async for record in reader.drain()]


async def test_several_processes_create_and_write_one_file(settings):
    processes = [await start(settings, name) for name in "abc"]
    assert [await process.wait() for process in processes] == [0, 0, 0]
    async with open_bus(settings) as bus:
        records = await stored(bus)
    assert [offset for offset, _, _ in records] == list(range(90))
    for name in "abc":
        assert [int(value) for _, key, value in records if key == name] == list(range(30))


async def test_a_second_coordinator_waits_until_the_first_is_killed(settings):
    first = await start(settings, "coordinator")
    try:
        assert await first.stdout.readline() == b"{0}\n"
        async with open_bus(settings) as bus, aclosing(bus.assignments("log")) as assignments:
            waiting = asyncio.ensure_future(anext(assignments))
            assert not (await asyncio.wait([waiting], timeout=0.25))[0]
            first.kill()
            assert await waiting == {0}
    finally:
        if first.returncode is None:
            first.kill()
        await first.wait()


async def test_compaction_keeps_the_last_of_each_key_and_tombstones_for_a_day(bus, clock):
    await bus.create([Topic("log", 1, {"cleanup.policy": "compact"})])
    for key, value in [("a", b"1"), ("b", b"1"), ("a", b"2"), ("b", None)]:
        await bus.publish(Message("log", key, value))
    assert len(await stored(bus)) == 4
    clock[0] += 2 * MINUTE
    await bus.publish(Message("log", "a", b"3"))
    assert await stored(bus) == [(2, "a", b"2"), (3, "b", None), (4, "a", b"3")]
    clock[0] += 25 * 60 * MINUTE
    await bus.publish(Message("log", "c", b"1"))
    assert await stored(bus) == [(4, "a", b"3"), (5, "c", b"1")]


@pytest.mark.parametrize(("retention", "kept"), [("3600000", [1, 2]), ("-1", [0, 1, 2])])
async def test_retention_drops_only_old_records_and_offsets_go_on(bus, clock, retention, kept):
    await bus.create([Topic("log", 1, {"cleanup.policy": "delete", "retention.ms": retention})])
    for _ in range(3):
        await bus.publish(Message("log", "key", b""))
        clock[0] += 40 * MINUTE
    assert [offset for offset, _, _ in await stored(bus)] == kept


async def test_a_compaction_needs_no_temporary_folder(bus):
    setting = await bus._store.database.write(lambda one: one.execute("PRAGMA temp_store").fetchone())
    assert setting == (2,), "that is MEMORY"


async def test_a_locked_file_stops_neither_reading_nor_the_event_loop(bus, settings, tmp_path):
    with closing(sqlite3.connect(tmp_path / "bus.db")) as holder:
        holder.execute("BEGIN IMMEDIATE")
        publishing = asyncio.create_task(bus.publish(Message("output", "key", b"")))
        assert await bus.ends([Partition("output")]) == {Partition("output"): 0}
        async with open_bus(BusSettings(url=settings.url, prefix=settings.prefix, timeout="100ms")) as hasty:
            with pytest.raises(TemporaryError, match=r"bus\.db: database is locked"):
                await hasty.publish(Message("output", "key", b""))
        assert not publishing.done()
    assert await publishing == 0


@pytest.mark.parametrize(
    ("statement", "message"),
    [("PRAGMA user_version = 99", "has format 99.*upgrade"), ("CREATE TABLE photos (id)", "another program")],
)
async def test_a_database_that_is_not_ours_to_read_is_refused_untouched(
    settings, tmp_path, statement, message
):
    with closing(sqlite3.connect(tmp_path / "bus.db")) as connection:
        connection.execute(statement)
    before = (tmp_path / "bus.db").read_bytes()
    with pytest.raises(PermanentError, match=message):
        async with open_bus(settings):
            pass
    assert (tmp_path / "bus.db").read_bytes() == before


async def test_a_file_that_is_no_database_is_named(settings, tmp_path):
    (tmp_path / "bus.db").write_text("shopping list\n" * 100)
    with pytest.raises(PermanentError, match=r"bus\.db: file is not a database"):
        async with open_bus(settings):
            pass


async def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(TemporaryError, match=r"nowhere/bus\.db: its folder does not exist"):
        async with open_bus(BusSettings(url=f"sqlite:{tmp_path}/nowhere/bus.db")):
            pass

"""What every bus promises. Each test runs on SQLite, on a real Kafka, and over HTTPS to each."""

import asyncio
from contextlib import aclosing

import pytest

from towpath.bus.interface import (
    MAX_RECORD_BYTES,
    Fenced,
    Message,
    MissingTopic,
    Partition,
    Topic,
    partition_of,
)
from towpath.bus.topics import ensure_topics, required_topics
from towpath.model.errors import PermanentError, TemporaryError

INPUT, OTHER_INPUT, OUTPUT = Partition("input", 0), Partition("input", 1), Partition("output", 0)


@pytest.fixture(params=["sqlite", "kafka", "https-sqlite", "https-kafka"])
def kind(request):
    return request.param


def output(value):
    return Message("output", "key", value.encode())


async def read(bus, starts):
    async with bus.reader(starts) as reader:
        return [record async for record in reader.drain()]


async def values(bus, partition=OUTPUT, start=0):
    return [record.value.decode() for record in await read(bus, {partition: start})]


async def test_topics_are_created_with_their_settings_and_then_left_alone(bus):
    await bus.create([Topic("kept", 3, {"cleanup.policy": "compact"})])
    await bus.create([Topic("kept", 1, {"cleanup.policy": "delete"})])
    found = await bus.describe(["kept", "absent"])
    assert list(found) == ["kept"]
    assert (found["kept"].partitions, found["kept"].config["cleanup.policy"]) == (3, "compact")
    assert await bus.partitions("kept") == [Partition("kept", number) for number in range(3)]


async def test_two_coordinators_may_create_the_topics_at_once(bus, other_bus):
    wanted = required_topics(1, ["lab"])
    await asyncio.gather(*(ensure_topics(each, wanted, create=True) for each in (bus, other_bus)))
    assert len(await bus.describe([topic.name for topic in wanted])) == len(wanted)


async def test_a_missing_topic_is_a_temporary_error_and_is_not_created(bus):
    absent = Partition("absent")
    with pytest.raises(MissingTopic):
        await bus.partitions("absent")

    async def commit():
        async with bus.writer(0) as writer:
            await writer.commit([Message("absent", "key", b"")], {})

    for attempt in (
        bus.publish(Message("absent", "key", b"")),
        bus.ends([absent]),
        read(bus, {absent: 0}),
        anext(bus.assignments("absent")),
        commit(),
    ):
        with pytest.raises(TemporaryError, match="the topic absent does not exist"):
            await attempt
    assert await bus.describe(["absent"]) == {}
    await bus.create([Topic("absent", 1, {})])
    assert await bus.publish(Message("absent", "key", b"")) == 0


async def test_a_partition_that_the_topic_lacks_is_refused(bus):
    with pytest.raises(PermanentError, match="has no partition 7"):
        await bus.publish(Message("input", "key", b"", partition=7))
    with pytest.raises(PermanentError, match="has no partition 7"):
        await bus.ends([Partition("input", 7)])


async def test_another_prefix_is_another_installation(bus, opener, settings):
    async with opener(settings.model_copy(update={"prefix": f"x{settings.prefix}"})) as stranger:
        assert await stranger.describe(["input", "output"]) == {}


async def test_records_come_back_as_they_were_written(bus, other_bus):
    messages = [
        Message("output", "häfen", b"\x00\xff", {"für": "größe", "empty": ""}),
        Message("output", "", b""),
        Message("output", "tombstone", None),
    ]
    offsets = [await bus.publish(message) for message in messages]
    assert [(r.offset, r.key, r.value, r.headers) for r in await read(other_bus, {OUTPUT: 0})] == [
        (offset, m.key, m.value, m.headers) for offset, m in zip(offsets, messages, strict=True)
    ]


async def test_a_record_goes_to_its_keys_partition_unless_one_is_named(bus):
    keys = [f"app-{number}" for number in range(8)]
    for key in keys:
        await bus.publish(Message("input", key, b""))
    await bus.publish(Message("input", "app-0", b"named", partition=1 - partition_of("app-0", 2)))
    records = await read(bus, {INPUT: 0, OTHER_INPUT: 0})
    assert len(records) == 9
    for record in records:
        assert (record.partition.number == partition_of(record.key, 2)) == (record.value != b"named")


async def test_publishing_keeps_the_order_of_the_calls(bus):
    texts = [str(number) for number in range(50)]
    assert await asyncio.gather(*(bus.publish(output(text)) for text in texts)) == list(range(50))
    assert await values(bus) == texts


async def test_a_cancelled_publish_does_not_disturb_the_next(bus):
    for steps in range(12):
        task = asyncio.create_task(bus.publish(output("perhaps")))
        for _ in range(steps):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        await bus.publish(output(str(steps)))
    assert [text for text in await values(bus) if text != "perhaps"] == [str(steps) for steps in range(12)]


async def test_the_largest_record_fits_and_one_byte_more_is_refused(bus):
    largest, too_large = (output("x" * (MAX_RECORD_BYTES - len("key") + extra)) for extra in (0, 1))
    with pytest.raises(PermanentError, match="the limit is"):
        await bus.publish(too_large)
    await bus.publish(largest)
    async with bus.writer(0) as writer:
        await writer.commit([output("small"), largest, largest], {})
        with pytest.raises(PermanentError, match="the limit is"):
            await writer.commit([output("lost"), too_large], {})
    size = len(largest.value)
    assert [len(text) for text in await values(bus)] == [size, 5, size, size]


async def test_a_reader_starts_at_any_offset(bus):
    async with bus.writer(0) as writer:
        offsets = await writer.commit([output("a"), output("b"), output("c")], {})
        await writer.commit([output("d")], {})
    assert await values(bus, start=offsets[1]) == ["b", "c", "d"]
    assert await values(bus, start=offsets[2] + 1) == ["d"]
    assert await values(bus, start=(await bus.ends([OUTPUT]))[OUTPUT]) == []
    assert await values(bus, start=10_000) == ["a", "b", "c", "d"]


async def test_a_waiting_reader_wakes_for_another_processes_record(bus, other_bus):
    async with bus.reader({INPUT: 0, OUTPUT: 0}) as reader:
        assert await reader.poll(0.05) == []
        waiting = asyncio.create_task(reader.poll(3600))
        await other_bus.publish(output("news"))
        assert [record.value for record in await waiting] == [b"news"]
        assert reader.positions == await reader.ends() == {INPUT: 0, OUTPUT: 1}


async def test_cancelled_polls_lose_nothing(bus):
    seen = []
    async with bus.reader({OUTPUT: 0}) as reader:
        for steps in range(20):
            await bus.publish(output(str(steps)))
            task = asyncio.create_task(reader.poll(3600))
            for _ in range(steps):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
            seen += [] if task.cancelled() else task.result()
        seen += [record async for record in reader.drain()]
    assert [record.offset for record in seen] == list(range(20))


async def test_a_commit_of_thousands_gives_every_offset(bus):
    messages = [Message("input", f"app-{n % 7}", f"{n:0600}".encode()) for n in range(5000)]
    async with bus.writer(0) as writer:
        offsets = await writer.commit(messages, {})
    stored = {record.value: record.offset for record in await read(bus, {INPUT: 0, OTHER_INPUT: 0})}
    assert [stored[message.value] for message in messages] == offsets


async def test_input_offsets_are_committed_with_the_output(bus, other_bus):
    async with bus.writer(0) as writer:
        assert await writer.consumed([INPUT, OTHER_INPUT]) == {INPUT: 0, OTHER_INPUT: 0}
        await writer.commit([output("a")], {INPUT: 3})
        await writer.commit([], {INPUT: 4})
        await writer.commit([], {})
        assert await writer.consumed([INPUT]) == {INPUT: 4}
    async with other_bus.writer(0) as successor:
        assert await successor.consumed([INPUT, OTHER_INPUT]) == {INPUT: 4, OTHER_INPUT: 0}


async def test_a_failed_commit_leaves_nothing(bus):
    async with bus.writer(0) as writer:
        with pytest.raises(TemporaryError):
            await writer.commit([output("lost"), Message("absent", "key", b"")], {INPUT: 9})
    async with bus.writer(0) as writer:
        assert await writer.consumed([INPUT]) == {INPUT: 0}
    assert await values(bus) == []


async def test_a_commit_is_within_the_ends_as_soon_as_it_returns(bus, other_bus):
    async with bus.writer(0) as writer:
        for number in range(25):
            [offset] = await writer.commit([output(str(number))], {INPUT: number})
            assert (await other_bus.ends([OUTPUT]))[OUTPUT] > offset


async def test_a_new_writer_sees_all_that_the_former_committed_and_nothing_else(bus, other_bus):
    """The former is cut off at ever later points of a commit."""
    for steps in range(0, 120, 15):
        async with bus.writer(0) as former:
            done = (await former.consumed([INPUT]))[INPUT]
            racing = asyncio.create_task(former.commit([output(str(done))], {INPUT: done + 1}))
            for _ in range(steps):
                await asyncio.sleep(0.0001)
            async with other_bus.writer(0) as successor:
                consumed = (await successor.consumed([INPUT]))[INPUT]
                assert await values(other_bus) == [str(number) for number in range(consumed)]
            [outcome] = await asyncio.gather(racing, return_exceptions=True)
            assert consumed == done + 1 or isinstance(outcome, TemporaryError)


@pytest.mark.parametrize("messages", [[], [output("stale")]], ids=["empty", "with output"])
async def test_a_new_writer_fences_the_former_of_its_partition_only(bus, other_bus, messages):
    async with bus.writer(0) as former, bus.writer(1) as neighbour:
        await former.commit([output("first")], {INPUT: 1})
        async with other_bus.writer(0) as successor:
            with pytest.raises(Fenced, match="partition 0"):
                await former.commit(messages, {INPUT: 2})
            assert await successor.consumed([INPUT]) == {INPUT: 1}
            await successor.commit([output("second")], {})
        await neighbour.commit([output("third")], {})
    assert await values(bus) == ["first", "second", "third"]


async def test_partitions_pass_to_the_next_coordinator_when_one_leaves(bus, other_bus):
    async def hold_all(assignments):
        while await anext(assignments) != {0, 1}:
            pass
        return True

    async with aclosing(other_bus.assignments("input")) as second:
        async with aclosing(bus.assignments("input")) as first:
            assert await anext(first) == {0, 1}
            takeover = asyncio.create_task(hold_all(second))
            async with bus.writer(0) as writer:
                await writer.commit([], {INPUT: 1})
            assert not takeover.done()
        assert await takeover

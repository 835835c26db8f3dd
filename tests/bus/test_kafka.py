"""What only Kafka has: open transactions, other clients' records, a group, and a network."""

import asyncio
import struct
import subprocess
import sys
from contextlib import aclosing, asynccontextmanager

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, RecordsToDelete

from towpath.bus.connection import open_bus
from towpath.bus.interface import Message, Partition
from towpath.bus.kafka.wire.connections import Connections
from towpath.bus.kafka.wire.errors import Unreachable
from towpath.model.errors import TemporaryError
from towpath.runtime.settings.bus import BusSettings

OUTPUT = Partition("output")


@pytest.fixture
def kind():
    return "kafka"


@pytest.fixture
def topic(settings):
    return f"{settings.prefix}output"


async def read(bus):
    async with bus.reader({OUTPUT: 0}) as reader:
        return [record async for record in reader.drain()]


@asynccontextmanager
async def transactional(kafka, name):
    async with AIOKafkaProducer(
        bootstrap_servers=kafka.address, transactional_id=name, retry_backoff_ms=5
    ) as producer:
        yield producer


async def test_aborted_records_are_never_read(bus, kafka, topic):
    async with transactional(kafka, f"{topic}-a") as first, transactional(kafka, f"{topic}-b") as second:
        for end_first, end_second in [("abort", "commit"), ("commit", "abort"), ("abort", "abort")]:
            await first.begin_transaction()
            await second.begin_transaction()
            for _ in range(2):
                await first.send_and_wait(topic, end_first.encode())
                await second.send_and_wait(topic, end_second.encode())
            await getattr(first, f"{end_first}_transaction")()
            await getattr(second, f"{end_second}_transaction")()
    records = await read(bus)
    assert [record.value for record in records] == [b"commit"] * 4
    async with bus.reader({OUTPUT: records[0].offset + 1}) as reader:
        assert [record async for record in reader.drain()] == records[1:]


async def test_draining_waits_for_a_commit_that_an_open_transaction_hides(bus, kafka, topic):
    async with transactional(kafka, topic) as slow, bus.writer(0) as writer:
        await slow.begin_transaction()
        await slow.send_and_wait(topic, b"undecided")
        await writer.commit([Message("output", "key", b"committed")], {})
        async with bus.reader({OUTPUT: 0}) as reader:
            ends = await reader.ends()
            assert await reader.poll(0.1) == []
            await slow.abort_transaction()
            assert [record.value async for record in reader.drain(ends)] == [b"committed"]


async def test_other_clients_read_what_is_committed(bus, kafka, topic):
    async with bus.writer(0) as writer:
        await writer.commit([Message("output", "key", b"value", {"name": "text"})], {})
    async with AIOKafkaConsumer(
        topic, bootstrap_servers=kafka.address, isolation_level="read_committed", auto_offset_reset="earliest"
    ) as consumer:
        record = await consumer.getone()
    assert (record.key, record.value, list(record.headers)) == (b"key", b"value", [("name", b"text")])


async def test_odd_keys_and_headers_are_read_like_any_other(bus, kafka, topic):
    async with AIOKafkaProducer(bootstrap_servers=kafka.address, compression_type="gzip") as producer:
        await producer.send_and_wait(topic, b"no key" * 50)
        await producer.send_and_wait(topic, b"", key=b"\xff", headers=[("null", None), ("bytes", b"\xfe")])
    assert [(record.key, record.value, record.headers) for record in await read(bus)] == [
        ("", b"no key" * 50, {}),
        ("\ufffd", b"", {"null": "", "bytes": "\ufffd"}),
    ]


async def test_a_header_name_that_is_not_text_does_not_stop_the_reader(bus, monkeypatch):
    from aiokafka.record.util import calc_crc32c

    from towpath.bus.kafka.wire.batches import pack

    def garbled(*arguments, **options):
        batch, count = pack(*arguments, **options)
        batch = batch.replace(b"spoil", b"\xff" * 5)
        return batch[:17] + struct.pack(">I", calc_crc32c(batch[21:])) + batch[21:], count

    monkeypatch.setattr("towpath.bus.kafka.wire.producer.pack", garbled)
    await bus.publish(Message("output", "bad", b"value", {"spoil": ""}))
    await bus.publish(Message("output", "good", b"value"))
    assert [(record.offset, record.key) for record in await read(bus)] == [(0, ""), (1, "good")]


async def test_offsets_that_retention_has_taken_mean_the_oldest(bus, kafka, topic):
    for value in (b"gone", b"gone", b"kept"):
        await bus.publish(Message("output", "key", value))
    async with bus.reader({OUTPUT: 0}) as opened_before:
        admin = AIOKafkaAdminClient(bootstrap_servers=kafka.address)
        await admin.start()
        await admin.delete_records({TopicPartition(topic, 0): RecordsToDelete(before_offset=2)})
        await admin.close()
        assert [record.value async for record in opened_before.drain()] == [b"kept"]
    assert [record.value for record in await read(bus)] == [b"kept"]


async def test_a_request_whose_answer_is_lost_takes_effect_once(bus, monkeypatch):
    send = Connections.send
    losses = set()

    async def lossy(self, address, request):
        answer = await send(self, address, request)
        if (self, type(request)) not in losses:
            losses.add((self, type(request)))
            raise Unreachable("the answer was lost")
        return answer

    async with bus.writer(0) as writer:
        monkeypatch.setattr(Connections, "send", lossy)
        offsets = [await bus.publish(Message("output", "key", b"published"))]
        offsets += await writer.commit([Message("output", "key", b"committed")], {Partition("input"): 1})
    assert [(record.offset, record.value) for record in await read(bus)] == [
        (0, b"published"),
        (1, b"committed"),
    ]
    assert offsets == [0, 1]


async def test_two_coordinators_share_the_partitions(bus, other_bus):
    async with (
        aclosing(bus.assignments("input")) as first,
        aclosing(other_bus.assignments("input")) as second,
    ):
        assert await anext(first) == {0, 1}
        shares = await asyncio.gather(anext(first), anext(second))
    assert sorted(map(sorted, shares)) == [[0], [1]]


MEMBER = """
import asyncio, sys
from towpath.bus.connection import open_bus
from towpath.bus.kafka import group
from towpath.runtime.settings.bus import BusSettings

group._SESSION_MILLISECONDS = 2000

async def main(url, prefix):
    async with open_bus(BusSettings(url=url, prefix=prefix, timeout="60s")) as bus:
        async for partitions in bus.assignments("input"):
            print(len(partitions), flush=True)

asyncio.run(main(*sys.argv[1:]))
"""


async def test_a_killed_coordinators_partitions_are_taken_over(bus, settings):
    async with aclosing(bus.assignments("input")) as survivor:
        assert await anext(survivor) == {0, 1}
        member = await asyncio.create_subprocess_exec(
            sys.executable, "-c", MEMBER, settings.url, settings.prefix, stdout=subprocess.PIPE
        )
        try:
            assert await member.stdout.readline() == b"1\n"
            assert len(await anext(survivor)) == 1
        finally:
            member.kill()
            await member.wait()
        assert await anext(survivor) == {0, 1}


@pytest.mark.parametrize(("listens", "cause"), [(False, "connection refused"), (True, "no answer in time")])
async def test_an_unreachable_broker_is_one_message_with_its_address(dead_end, listens, cause, caplog):
    if listens:
        dead_end.listen()
    address = f"127.0.0.1:{dead_end.getsockname()[1]}"

    async def enter(manager):
        async with manager:
            pass

    async with open_bus(BusSettings(url=f"kafka://{address}", timeout="200ms" if listens else "60s")) as bus:
        for attempt in (
            bus.describe(["output"]),
            bus.publish(Message("output", "key", b"")),
            bus.ends([OUTPUT]),
            enter(bus.reader({OUTPUT: 0})),
            enter(bus.writer(0)),
            anext(bus.assignments("output")),
        ):
            with pytest.raises(TemporaryError) as raised:
                await attempt
            assert str(raised.value) == f"cannot reach Kafka at {address}: {cause}"
    assert caplog.records == []


async def test_one_live_address_among_several_is_enough(bus, settings, kafka, dead_end):
    url = f"kafka://127.0.0.1:{dead_end.getsockname()[1]},{kafka.address}"
    for _ in range(5):
        async with open_bus(settings.model_copy(update={"url": url})) as other:
            assert await other.partitions("output") == [OUTPUT]

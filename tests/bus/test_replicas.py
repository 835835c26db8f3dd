"""Three real brokers. Starting them is slow, so one test goes through their life."""

import asyncio
import json

import pytest
from aiokafka.protocol.metadata import MetadataRequest

from tests.install.support import USER
from tests.support.sandbox import TOWPATH
from tests.support.waiting import eventually
from towpath.bus import topics
from towpath.bus.connection import open_bus
from towpath.bus.interface import Copies, Message
from towpath.bus.kafka.wire.brokers import open_brokers
from towpath.coordinator.process import provide_topics
from towpath.install.doctor.bus import check_bus
from towpath.model.errors import TemporaryError
from towpath.runtime.retry import retry
from towpath.runtime.settings.process import Settings
from towpath.runtime.subprocesses import run_program
from towpath.sandbox.kafka import Kafka, launch_broker
from towpath.sandbox.processes import Supervisor


class Cluster:
    def __init__(self, folder):
        self.kafka, self.supervisor = Kafka(3), Supervisor(folder)
        self._addresses = self.kafka.address.split(",")

    async def launch(self, index):
        settings = self.kafka.settings(index) | {
            "min.insync.replicas": 1,
            "unclean.leader.election.enable": "true",
            # A broker that only stalls must not drop out of sync.
            "broker.session.timeout.ms": 120_000,
        }
        await launch_broker(
            self.supervisor,
            self._addresses[index],
            settings,
            part=f"kafka-{index}",
            cluster_id="A" * 21 + "Q",
        )

    def settings(self, prefix, **bus):
        url = f"kafka://{self._addresses[0]}"
        return Settings(bus={"url": url, "prefix": prefix, "partitions": 3, "timeout": "60s", **bus})

    async def lists(self, count):
        async def does():
            async with open_brokers(self.settings("").bus) as brokers:
                return (
                    len((await retry(lambda: brokers.ask_any(MetadataRequest([])), seconds=60)).brokers)
                    == count
                )

        await eventually(does)

    async def provide(self, prefix, **bus):
        settings = self.settings(prefix, **bus)
        async with open_bus(settings.bus) as opened:
            await provide_topics(settings, opened)

    async def doctor(self, prefix, state):
        findings = [one async for one in check_bus(self.settings(prefix))]
        return [f"{one.message}; {one.remedy}" for one in findings if one.state == state]


@pytest.fixture
def three(tmp_path, monkeypatch):
    monkeypatch.setenv("_JAVA_OPTIONS", "-Xmx200m")
    cluster = Cluster(tmp_path)
    yield cluster
    cluster.supervisor.kill_all()


async def test_copies_follow_the_clusters_size_and_doctor_finds_too_few(three):
    await asyncio.gather(three.launch(0), three.launch(1))
    await three.lists(2)

    async def waits_for_the_third():
        with pytest.raises(TemporaryError) as refusal:
            await three.provide("early.", timeout="2s")
        return "start all its brokers" in str(refusal.value)

    await eventually(waits_for_the_third)

    await three.launch(2)
    await three.lists(3)
    for prefix, replicas in (("early.", None), ("one.", 1), ("two.", 2)):
        await three.provide(prefix, replicas=replicas)
    assert await three.doctor("early.", "failed") == await three.doctor("early.", "warning") == []
    [single] = await three.doctor("one.", "failed")
    assert single.startswith("one.journal: has one replica")
    assert "give each partition 3 replicas" in single
    variables = USER | {"TOWPATH_BUS_URL": f"kafka://{three.kafka.address}", "TOWPATH_BUS_PREFIX": "one."}

    async def lists_all_as_unsafe():
        """It asks any of the brokers, and that one may not have heard of the topics yet."""
        listed = await run_program([*TOWPATH, "topics", "-o", "json"], env=variables, timeout=120)
        states = [row["state"] for row in json.loads(listed.stdout or "[]")]
        # A coordinator makes the index and the shared orders later, when it needs them.
        assert (listed.code, states) == (1, ["unsafe"] * len(topics.required_topics(3)) + ["missing"] * 2)
        return True

    await eventually(lists_all_as_unsafe)
    assert await three.doctor("two.", "failed") == []
    assert "two.journal: has only 2 replicas" in (await three.doctor("two.", "warning"))[0]

    three.supervisor.process("kafka-2").terminate()
    await three.lists(2)
    await eventually(lambda: three.supervisor.process("kafka-2") is None)
    await three.provide("late.")
    async with open_bus(three.settings("late.").bus) as bus:
        found = await bus.describe(names := [topic.name for topic in topics.required_topics(3)])
        assert await bus.copies(names) == dict.fromkeys(names, Copies(assigned=3, in_sync=2, possible=3))
        assert {topic.config["min.insync.replicas"] for topic in found.values()} == {"2"}
        assert await bus.publish(Message(topics.JOURNAL, "shop", b"kept")) == 0
    assert await three.doctor("late.", "failed") == []
    assert await three.doctor("one.", "failed") == [single]
    [alone] = await three.doctor("two.", "failed")
    assert alone.startswith("two.journal: has 1 of 2 replicas in sync")

    async with open_bus(three.settings("one.", timeout="3s").bus) as bus:
        with pytest.raises(TemporaryError):
            for number in range(3):
                await bus.publish(Message(topics.STATUS, "shop", b"", partition=number))
        with pytest.raises(TemporaryError):
            await bus.require_writable()

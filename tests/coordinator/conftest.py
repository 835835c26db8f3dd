"""A real coordinator on each bus. The test plays the agents and the people."""

import asyncio
import contextlib
import itertools
import uuid
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.waiting import PATIENCE
from towpath.bus import topics
from towpath.bus.connection import open_bus
from towpath.bus.interface import Partition
from towpath.bus.keys import PrivateKey
from towpath.bus.signatures import KEY_HEADER, Signer
from towpath.client.bus_follower import follow
from towpath.client.installation import find_installation
from towpath.client.journal.reading import read_history
from towpath.client.requests import send
from towpath.coordinator.process import provide_topics, run_coordinator
from towpath.model.events.configure import ConfigureRequest
from towpath.model.events.facts import TargetReported
from towpath.model.events.promotion import Promotion
from towpath.model.events.requests import ReleaseRequest, Reply
from towpath.model.events.status import Heartbeat, Holding, Preparation, Report, Status
from towpath.runtime.settings.process import Settings


def document(kind, name, **spec):
    return {"apiVersion": "towpath/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


class CoordinatorHarness:
    def __init__(self, settings, bus, keys):
        self.settings, self.bus, self.keys = settings, bus, keys
        self.coordinators = []
        self._counter = itertools.count()

    def signer(self, who):
        return Signer(self.keys.setdefault(who, PrivateKey()), self.settings.installation, who)

    def start(self):
        async def run():
            async with open_bus(self.settings.bus) as own_bus:
                await run_coordinator(self.settings, own_bus, self.keys["coordinator"])

        self.coordinators.append(asyncio.create_task(run()))

    async def stop(self):
        task = self.coordinators.pop(0)
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task

    async def stop_for_good(self):
        """On Kafka, a commit that was cut short holds up every reader until its writer is fenced."""
        await self.stop()
        for number in range(self.installation.partitions):
            async with self.bus.writer(number):
                pass

    async def ask(self, request, who="admin"):
        return (await send(self.installation, self.signer(who).key, request, timedelta(seconds=60))).answer

    async def set_up(self, *apps, **of_dev):
        clusters = [document("Cluster", name, keys=[self.signer(name).key.public]) for name in ("lab", "us")]
        environments = [
            {"name": "dev", "targets": [{"cluster": "lab", "namespace": "dev"}], **of_dev},
            {"name": "prod", "targets": [{"cluster": "us", "namespace": "prod"}]},
        ]
        source = {"repo": "https://git.example.com/environments.git"}
        pipelines = [document("Pipeline", app, source=source, environments=environments) for app in apps]
        answer = await self.ask(ConfigureRequest(documents=[*clusters, *pipelines]))
        assert answer.accepted, answer
        for name in ("lab", "us"):
            beat = Heartbeat(cluster=name, boot=0, version="0", interval="1h")
            await self.bus.publish(self.signer(name).message(topics.HEARTBEATS, name, beat))

    def sealed(self, request, who="admin", partition=None, **attributes):
        attributes.setdefault("expirytime", datetime.now(UTC) + timedelta(minutes=5))
        signer = self.signer(who)
        return signer.seal(topics.REQUESTS, request.key, signer.event(request, **attributes), partition)

    async def release(self, version, app="shop", **fields):
        answer = await self.ask(ReleaseRequest(app=app, version=version, **fields))
        assert answer.accepted, answer
        return answer

    async def records(self, topic):
        async with self.bus.reader(dict.fromkeys(await self.bus.partitions(topic), 0)) as reader:
            return [record async for record in reader.drain()]

    async def replies(self):
        return [
            self.installation.open(record, [Reply]).data
            for record in await self.records(topics.REPLIES)
            if not record.key.startswith("_")
        ]

    async def order(self, cluster, action, version, app="shop"):
        async with (
            self.bus.reader({Partition(topics.promotions(cluster)): 0}) as reader,
            asyncio.timeout(PATIENCE),
        ):
            while True:
                for record in await reader.poll(1):
                    is_believed = record.headers.get(KEY_HEADER) in self.installation.coordinator_keys
                    order = self.installation.open(record, [Promotion]).data if is_believed else None
                    if order and (order.release.app, order.release.version, order.action) == (
                        app,
                        version,
                        action,
                    ):
                        return order

    async def answer(self, order, signed_by=None, changes=(), boot=0, healthy=True):
        """As an agent does when all goes well."""
        if order.action == "prepare":
            report = Report(
                phase="prepared", preparation=Preparation(render="r", pins={"source:default": "c" * 40})
            )
        else:
            holds = Holding(
                epoch=order.epoch, sequence=order.sequence, version=order.release.version, render="r"
            )
            report = Report(phase="succeeded", holds=holds, healthy=healthy)
        status = Status(
            app=order.release.app,
            environment=order.environment,
            cluster=order.target.cluster,
            namespace=order.target.namespace,
            promotion=order.id,
            boot=boot,
            counter=next(self._counter),
            report=report,
            changes=list(changes),
        )
        await self.bus.publish(
            self.signer(signed_by or status.cluster).message(topics.STATUS, status.app, status)
        )

    @contextlib.asynccontextmanager
    async def reporting_on(self, order):
        """Ends once the block's report is journaled. Until then, even a later request may overtake it."""
        app, kind = order.release.app, TargetReported.event_type.encode()
        async with self.bus.reader(await self.bus.ends([self.installation.journal_of(app)])) as reader:
            yield
            async with asyncio.timeout(PATIENCE):
                while not any(
                    self.installation.open(one, [TargetReported]).data.promotion == order.id
                    for one in await reader.poll(1)
                    if one.key == app and kind in one.value
                ):
                    pass

    async def carry_out(self, order):
        async with self.reporting_on(order):
            await self.answer(order)

    async def deploy(self, cluster, version, app="shop"):
        await self.answer(await self.order(cluster, "prepare", version, app))
        await self.carry_out(await self.order(cluster, "apply", version, app))

    async def state(self, app="shop"):
        async with follow(self.installation, [app]) as follower:
            return follower.app(app)

    async def journal(self, *keys):
        return [event async for event in read_history(self.installation, keys)]


@pytest.fixture(params=["sqlite", "kafka"])
def bus_url(request, tmp_path):
    if request.param == "kafka":
        return f"kafka://{request.getfixturevalue('kafka').address}"
    return f"sqlite:{tmp_path / 'bus.db'}"


@contextlib.contextmanager
def replaced(values):
    """Not with a test's own `monkeypatch`, which would then be undone only after the fixtures have ended."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in values.items():
            patch.setattr(name, value)
        yield


@pytest.fixture
async def hub(bus_url):
    with replaced({"towpath.client.requests.PATIENCE": timedelta(seconds=60)}):
        async with _running_hub(bus_url) as hub:
            yield hub


@contextlib.asynccontextmanager
async def _running_hub(bus_url):
    keys = {"admin": PrivateKey(), "coordinator": PrivateKey()}
    settings = Settings(
        bus={"url": bus_url, "prefix": f"t{uuid.uuid4().hex[:8]}.", "partitions": 2, "timeout": "30s"},
        coordinator_keys=[keys["coordinator"].public],
        coordinator={"admins": {"admin": keys["admin"].public}, "checkpointEvery": 10},
    )
    async with open_bus(settings.bus) as bus:
        await provide_topics(settings, bus)
        hub = CoordinatorHarness(settings, bus, keys)
        hub.installation = await find_installation(settings, bus)
        hub.start()
        try:
            await hub.set_up("shop", "cart")
            yield hub
        finally:
            while hub.coordinators:
                await hub.stop()

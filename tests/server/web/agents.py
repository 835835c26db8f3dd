"""Plays the agents behind a real coordinator and server."""

import itertools
from datetime import UTC, datetime, timedelta

from tests.coordinator.conftest import document
from tests.server.harness import SOURCE
from tests.support.waiting import eventually
from towpath.bus import topics
from towpath.client.roll_calls import COORDINATOR
from towpath.model.events.promotion import Promotion
from towpath.model.events.requests import ApproveRequest
from towpath.model.events.status import Change, Heartbeat, Holding, Preparation, Report, Status, StepResult

OWN = {"towpath-page": "1"}
DIFF = "--- live\n+++ new\n@@ -1,2 +1,2 @@\n data:\n-  soup: leek\n+  soup: pea"


def environment(name, *clusters, **fields):
    return {"name": name, "targets": [{"cluster": one, "namespace": name} for one in clusters], **fields}


def pipeline(app, *environments):
    return document("Pipeline", app, source=SOURCE, environments=environments)


def change(diff=DIFF, kind="ConfigMap", name="menu"):
    return Change(step="deploy", api_version="v1", kind=kind, name=name, effect="changed", diff=diff)


def steps(*lengths, outcome="succeeded"):
    """Each is a name and seconds. They end now, the last one with this outcome."""
    start, results = datetime.now(UTC) - timedelta(seconds=sum(seconds for _, seconds in lengths)), []
    for name, seconds in lengths:
        end = start + timedelta(seconds=seconds)
        results.append(StepResult(name=name, outcome="succeeded", started=start, ended=end))
        start = end
    ending = {"outcome": outcome, "expected": "every object is healthy", "actual": "one is not"}
    return [
        *results[:-1],
        results[-1].model_copy(update=ending | ({"ended": None} if outcome == "running" else {})),
    ]


class Agents:
    def __init__(self, server):
        self.server, self.hub = server, server.hub
        self._counter = itertools.count(1000)

    async def enlist(self, *clusters):
        keys = {name: self.hub.signer(name).key.public for name in clusters}
        await self.server.configure(*(document("Cluster", name, keys=[key]) for name, key in keys.items()))
        for name in clusters:
            await self.beat(name)

    async def beat(self, cluster, interval="1h"):
        beat = Heartbeat(cluster=cluster, boot=0, version="0.1.0", interval=interval)
        await self.hub.bus.publish(self.hub.signer(cluster).message(topics.HEARTBEATS, cluster, beat))

    async def silence_the_coordinator(self):
        """Its last heartbeat promises the next at once, so that nobody has to wait for it."""
        await self.hub.stop()
        beat = Heartbeat(version="0.1.0", interval="1ms")
        await self.hub.bus.publish(
            self.hub.signer("coordinator").message(topics.HEARTBEATS, COORDINATOR, beat)
        )

    async def order_after(self, earlier):
        async def later():
            records = await self.hub.records(topics.promotions(earlier.target.cluster))
            orders = (self.hub.installation.open(one, [Promotion]).data for one in records if one.value)
            return next((one for one in orders if one.sequence > earlier.sequence), None)

        return await eventually(later)

    async def prepare(self, cluster, version, app="shop", changes=None, render="r", **fields):
        order = await self.hub.order(cluster, "prepare", version, app)
        await self.prepared(order, changes, render, **fields)

    async def prepared(self, order, changes=None, render="r", **fields):
        preparation = Preparation(render=render, **{"pins": {"source:default": "c" * 40}} | fields)
        await self._report(
            order, Report(phase="prepared", preparation=preparation, whole_plan=True), changes or [change()]
        )

    async def apply(self, cluster, version, app="shop", phase="succeeded", **fields):
        order = await self.hub.order(cluster, "apply", version, app)
        holds = Holding(epoch=order.epoch, sequence=order.sequence, version=version, render="r")
        healthy = {"succeeded": True, "failed": False}.get(phase)
        report = Report(phase=phase, holds=holds, healthy=healthy, **fields)
        await self._report(order, report, [change()] if healthy else [])

    async def deploy(self, clusters, version, app="shop"):
        for work in (self.prepare, self.apply):
            for cluster in clusters:
                await work(cluster, version, app)

    async def current(self, environment, version):
        async def is_current():
            current = (await self.hub.state()).environment(environment).current
            return current and current.version == version

        await eventually(is_current)

    async def approve(self, version, environment):
        async def is_waiting():
            return (await self.hub.state()).rollout_of(version, environment).waits

        await eventually(is_waiting)
        assert (
            await self.hub.ask(ApproveRequest(app="shop", version=version, environment=environment))
        ).accepted

    async def _report(self, order, report, changes):
        app, cluster = order.release.app, order.target.cluster
        status = Status(
            app=app,
            environment=order.environment,
            cluster=cluster,
            namespace=order.target.namespace,
            promotion=order.id,
            boot=0,
            counter=next(self._counter),
            report=report,
            changes=changes,
        )
        async with self.hub.reporting_on(order):
            await self.hub.bus.publish(self.hub.signer(cluster).message(topics.STATUS, app, status))

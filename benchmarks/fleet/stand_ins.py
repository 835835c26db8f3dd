"""Agents without a cluster. They speak the real protocol, and every step of theirs succeeds at once."""

import asyncio
import itertools
import random
from datetime import UTC, datetime, timedelta

from towpath import __version__
from towpath.bus import topics
from towpath.bus.connection import open_bus
from towpath.bus.interface import Bus, Message, Partition, Record
from towpath.bus.keys import PrivateKey
from towpath.bus.signatures import Signer, open_event
from towpath.model.base import content_hash
from towpath.model.events.promotion import Promotion
from towpath.model.events.status import (
    Change,
    Heartbeat,
    Holding,
    ImageUse,
    Preparation,
    Report,
    Status,
    StepResult,
)
from towpath.runtime.retry import retry
from towpath.runtime.settings.agent import AgentSettings
from towpath.runtime.settings.bus import BusSettings
from towpath.runtime.settings.process import Settings

_HEARTBEAT = AgentSettings().heartbeat


class StandIn:
    def __init__(
        self, name: str, settings: Settings, key: PrivateKey | None = None, heartbeat: timedelta = _HEARTBEAT
    ) -> None:
        self.name, self._settings, self._heartbeat = name, settings, heartbeat
        self.signer = Signer(key or PrivateKey(), settings.installation, f"towpath/agent/{name}")
        self.topic = Partition(topics.promotions(name))
        self.applied: dict[tuple[str, str], str] = {}
        """The version last ordered and applied, by app and environment."""
        self._boot: int | None = None
        self._counter = itertools.count(1)

    async def beat(self, bus: Bus) -> None:
        beat = Heartbeat(cluster=self.name, boot=self._boot, version=__version__, interval=self._heartbeat)
        offset = await bus.publish(self.signer.message(topics.HEARTBEATS, self.name, beat))
        self._boot = offset if self._boot is None else self._boot

    def answer(self, record: Record) -> list[Message]:
        """What a real agent reports on this order: `prepared`, or `applying` and then `succeeded`."""
        if record.value is None:
            return []
        order = open_event(
            record, self._settings.installation, self._settings.coordinator_keys, [Promotion]
        ).data
        if order.withdrawn:
            return []
        app, version = order.release.app, order.release.version
        digest = content_hash(f"{app} {version}".encode())
        render = content_hash(f"{digest} {order.target.name}".encode())
        image = f"registry.example.com/{app}:{version}"
        change = Change(
            step="deploy",
            api_version="apps/v1",
            kind="Deployment",
            namespace=order.target.namespace,
            name=app,
            effect="changed",
            diff=f"@@ -20 +20 @@\n-  image: {app}@sha256:{render}\n+  image: {app}@sha256:{digest}\n",
        )
        if order.action == "prepare":
            use = ImageUse(
                name=app, reference=image, digest=f"sha256:{digest}", runs_as=f"{image}@sha256:{digest}"
            )
            pins = {"source:default": digest[:40], f"image:{image}": use.digest}
            preparation = Preparation(render=render, pins=pins, images=[use])
            return [self._status(order, Report(phase="prepared", preparation=preparation), [change])]
        self.applied[app, order.environment] = version
        holds = Holding(epoch=order.epoch, sequence=order.sequence, version=version, render=render)
        step = StepResult(name="deploy", outcome="running", started=datetime.now(UTC))
        ended = step.model_copy(update={"outcome": "succeeded", "ended": datetime.now(UTC)})
        return [
            self._status(order, Report(phase="applying", holds=holds, steps=[step]), []),
            self._status(
                order, Report(phase="succeeded", holds=holds, healthy=True, steps=[ended]), [change]
            ),
        ]

    async def serve(self, is_listening: asyncio.Event, route: BusSettings | None = None) -> None:
        """On connections of its own, as an agent in a cluster has them."""
        async with (
            open_bus(route or self._settings.bus, self.signer.key) as bus,
            bus.reader({self.topic: 0}) as reader,
        ):
            await self.beat(bus)
            is_listening.set()
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._keep_beating(bus))
                while True:
                    for record in await reader.poll(60):
                        for status in self.answer(record):
                            await bus.publish(status)

    async def _keep_beating(self, bus: Bus) -> None:
        await asyncio.sleep(random.uniform(0, self._heartbeat.total_seconds()))
        while True:
            # Side by side, or a server that answers late would lighten its own load.
            await asyncio.gather(
                retry(lambda: self.beat(bus)), asyncio.sleep(self._heartbeat.total_seconds())
            )

    def _status(self, order: Promotion, report: Report, changes: list[Change]) -> Message:
        assert self._boot is not None, "beat first"
        status = Status(
            app=order.release.app,
            environment=order.environment,
            cluster=self.name,
            namespace=order.target.namespace,
            promotion=order.id,
            boot=self._boot,
            counter=next(self._counter),
            report=report,
            changes=changes,
        )
        return self.signer.message(topics.STATUS, status.app, status)

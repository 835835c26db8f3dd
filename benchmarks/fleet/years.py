"""Writes years of releases in minutes: the real rules on a virtual clock, and the real builder of the index.

Entries are signed, chained and stored as a coordinator's are. Orders and statuses never touch the bus.
"""

import asyncio
import multiprocessing
import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from benchmarks.results import require
from towpath.bus import topics
from towpath.bus.connection import open_bus
from towpath.bus.interface import Message, partition_of
from towpath.bus.keys import PrivateKey
from towpath.bus.signatures import Signer
from towpath.client.index.building import IndexBuilder
from towpath.client.index.partition import open_index
from towpath.client.installation import find_installation
from towpath.client.journal.checkpoints import parts_of
from towpath.model.base import content_hash
from towpath.model.events.configure import ConfigureRequest
from towpath.model.events.promotion import Promotion
from towpath.model.events.requests import SYSTEM, ReleaseRequest, Request
from towpath.model.events.status import (
    Change,
    Commit,
    CommitLog,
    Heartbeat,
    Holding,
    ImageUse,
    Preparation,
    Report,
    Status,
)
from towpath.rules.auth.access import administrator
from towpath.rules.config.configuration import Configuration
from towpath.rules.engine import Engine
from towpath.rules.partition import PartitionState
from towpath.rules.world import Sighting, World
from towpath.runtime.settings.loader import load_settings

INTERVAL = timedelta(hours=6)
"""Between two releases of an app."""
_PUBLISHED_AT_ONCE = 2000


def version_of(number: int) -> str:
    return f"1.{number}"


def commit_of(app: str, number: int) -> str:
    return content_hash(f"commit {app} {number}".encode())[:40]


def digest_of(app: str, number: int) -> str:
    return "sha256:" + content_hash(f"image {app} {number}".encode())


@dataclass(frozen=True)
class Years:
    settings: Path
    """The coordinator's, which must not be running."""
    documents: Sequence[object]
    apps: Sequence[str]
    releases: int
    """Of each app, numbered from 1."""
    end: datetime

    def time_of(self, number: int) -> datetime:
        return self.end - (self.releases - number) * INTERVAL

    def entries_of_one_app(self) -> int:
        """Without storing them."""
        signer = Signer(PrivateKey(), "towpath", "towpath/coordinator")
        writer = _PartitionWriter(self, signer, has_system=False)
        for number in range(1, self.releases + 1):
            writer.release(self.apps[0], number)
        return len(writer.messages)

    async def write(self, partitions: int) -> None:
        """On every core, the partitions with the most apps first."""
        load = Counter(partition_of(key, partitions) for key in (*self.apps, SYSTEM))
        loop, spawning = asyncio.get_running_loop(), multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(min(len(load), os.cpu_count() or 1), spawning) as pool:
            await asyncio.gather(
                *(loop.run_in_executor(pool, _write, self, number) for number, _ in load.most_common())
            )


def _write(years: Years, number: int) -> None:
    asyncio.run(_write_partition(years, number))


async def _write_partition(years: Years, number: int) -> None:
    settings = load_settings(years.settings, {})
    signer = Signer(PrivateKey.load(settings.key), settings.installation, "towpath/coordinator")
    async with open_bus(settings.bus) as bus:
        installation = await find_installation(settings, bus)
        apps = [app for app in years.apps if installation.partition_of(app) == number]
        writer = _PartitionWriter(years, signer, has_system=installation.partition_of(SYSTEM) == number)
        for release in range(1, years.releases + 1):
            for app in apps:
                writer.release(app, release)
            if writer.messages and (len(writer.messages) >= _PUBLISHED_AT_ONCE or release == years.releases):
                writer.state.offset = (await bus.publish_all(writer.messages))[-1] + 1
                writer.messages = []
        writer.state.note_signer(signer.key.public, writer.state.offset)
        parts = parts_of(writer.state, number)
        await bus.publish_all([signer.message(topics.CHECKPOINTS, str(number), one, number) for one in parts])
        async with open_index(installation, number) as index:
            await IndexBuilder(index, signer, _go_on).catch_up()


async def _go_on() -> None:
    """Nothing else runs in this process."""


class _PartitionWriter:
    def __init__(self, years: Years, signer: Signer, *, has_system: bool) -> None:
        self._years, self._signer = years, signer
        self.messages: list[Message] = []
        self.state = PartitionState()
        self._engine, self._counter = Engine(self.state), 0
        self._world = World(years.time_of(0), Configuration(), admins=["admin"])
        self._ask(ConfigureRequest.model_validate({"documents": years.documents}))
        self._configuration = self.state.configuration
        if has_system:
            self._seal()
        else:
            self.state = PartitionState()
            self._engine = Engine(self.state)

    def release(self, app: str, number: int) -> None:
        now, engine = self._years.time_of(number), self._engine
        sighting = Sighting(
            Heartbeat(version="0", interval=INTERVAL), now, now, reliable_since=now - INTERVAL
        )
        self._world = World(
            now,
            self._configuration,
            dict.fromkeys(self._configuration.clusters, sighting),
            admins=["admin"],
            journal_offset=self.state.offset,
        )
        self._ask(ReleaseRequest(app=app, version=version_of(number)))
        engine.advance(app, self._world)
        while dispatches := engine.dispatches:
            engine.dispatches = []
            for *_, order in dispatches:
                for status in self._statuses(order, number) if order and not order.withdrawn else ():
                    engine.status(self._signer.event(status, app, time=now), self._world)
            engine.advance(app, self._world)
        current = {one.current and one.current.version for one in self.state.apps[app].environments.values()}
        require(current == {version_of(number)}, f"{app} {version_of(number)} has not gone everywhere")
        self._seal()

    def _ask(self, request: Request) -> None:
        now = self._world.now
        event = self._signer.event(request, request.key, time=now, expirytime=now + timedelta(minutes=5))
        answer = self._engine.request(administrator("admin"), event, event.id, self._world)
        require(answer.accepted, f"the rules refused: {answer}")

    def _statuses(self, order: Promotion, number: int) -> list[Status]:
        """`prepared`, or `applying` and then `succeeded`. Each release has a new commit and a new image."""
        app, target, now = order.release.app, order.target, self._world.now
        digest, commit = digest_of(app, number), commit_of(app, number)
        render, image = (
            content_hash(f"{digest} {target.name}".encode()),
            f"registry.example.com/{app}:{number}",
        )
        change = Change(
            step="deploy",
            api_version="apps/v1",
            kind="Deployment",
            namespace=target.namespace,
            name=app,
            effect="changed",
            diff=f"@@ -20 +20 @@\n-  image: {app}@{digest_of(app, number - 1)}\n+  image: {app}@{digest}\n",
        )
        if order.action == "prepare":
            added = [Commit(id=commit, author="ann", time=now, message=f"Make release {number}")]
            before = commit_of(app, number - 1)
            preparation = Preparation(
                render=render,
                pins={"source:default": commit, f"image:{image}": digest},
                images=[ImageUse(name=app, reference=image, digest=digest, runs_as=f"{image}@{digest}")],
                commits=[
                    CommitLog(
                        source="default", old=before, new=commit, descends=True, added=added, removed=[]
                    )
                ],
            )
            reports = [Report(phase="prepared", preparation=preparation)]
        else:
            holds = Holding(
                epoch=order.epoch, sequence=order.sequence, version=version_of(number), render=render
            )
            reports = [
                Report(phase="applying", holds=holds),
                Report(phase="succeeded", holds=holds, healthy=True),
            ]
        self._counter += len(reports)
        return [
            Status(
                app=app,
                environment=order.environment,
                cluster=target.cluster,
                namespace=target.namespace,
                promotion=order.id,
                boot=0,
                counter=counter,
                report=report,
                changes=[] if report.phase == "applying" else [change],
            )
            for counter, report in enumerate(reports, self._counter - len(reports))
        ]

    def _seal(self) -> None:
        for one in self._engine.entries:
            chain = self.state.chain(one.key)
            place = {"position": chain.position + 1, "previous": chain.head, "revision": one.revision}
            event = self._signer.event(one.fact, one.key, time=one.at, **place)
            self.messages.append(message := self._signer.seal(topics.JOURNAL, one.key, event))
            chain.position, chain.head = chain.position + 1, content_hash(message.value or b"")
        self._engine.entries = []

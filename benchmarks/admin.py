"""Asks an installation for things, and reads its journal to learn when they are done."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

from benchmarks.results import require
from towpath.bus import topics
from towpath.bus.interface import Reader
from towpath.bus.keys import PrivateKey
from towpath.bus.signatures import Signer
from towpath.client.installation import BusInstallation
from towpath.client.requests import send
from towpath.model.events.configure import ConfigureRequest
from towpath.model.events.facts import RolloutEnded, RolloutWaited
from towpath.model.events.requests import ReleaseRequest, Request
from towpath.runtime.settings.process import Settings

PATIENCE = 600


class Admin:
    def __init__(self, settings: Settings, installation: BusInstallation) -> None:
        self.settings, self.installation, self.bus = settings, installation, installation.bus
        self._signer = Signer(PrivateKey.load(settings.key), settings.installation, "towpath/bench")
        self._versions = itertools.count(1)

    def next_version(self) -> str:
        return f"1.{next(self._versions)}"

    async def ask(self, request: Request) -> str:
        reply = await send(self.installation, self._signer.key, request, timedelta(seconds=PATIENCE))
        require(reply.answer.accepted, f"the coordinator refused: {reply.answer}")
        return reply.answer.message

    async def add(self, documents: Sequence[object]) -> None:
        await self.ask(ConfigureRequest.model_validate({"documents": documents}))

    async def release(self, app: str, version: str) -> str:
        return await self.ask(ReleaseRequest(app=app, version=version))

    async def time_releases(self, requests: Sequence[ReleaseRequest], rollouts: int) -> float:
        """From sending the first until the journal has so many successes."""
        signer, expiry = self._signer, datetime.now(UTC) + timedelta(seconds=PATIENCE)
        messages = [
            signer.seal(topics.REQUESTS, one.key, signer.event(one, one.key, expirytime=expiry))
            for one in requests
        ]
        async with self.listening(topics.JOURNAL) as journal:
            started = time.perf_counter()
            for message in messages:
                await self.bus.publish(message)
            await self.successes(journal, rollouts)
            return time.perf_counter() - started

    @asynccontextmanager
    async def listening(self, *names: str) -> AsyncIterator[Reader]:
        """To these topics, from now on."""
        partitions = [partition for name in names for partition in await self.bus.partitions(name)]
        async with self.bus.reader(await self.bus.ends(partitions)) as reader:
            yield reader

    async def awaiting_approval(self, journal: Reader) -> None:
        """Returns once every target is prepared, and nothing else holds the rollout back."""
        mark = RolloutWaited.event_type.encode()
        async with asyncio.timeout(PATIENCE):
            while True:
                for record in await journal.poll(1):
                    if mark in (record.value or b""):
                        waits = self.installation.open(record, [RolloutWaited]).data.waits
                        if [wait.gate for wait in waits] == ["approval"]:
                            return

    async def successes(self, journal: Reader, count: int) -> int:
        """Returns once so many rollouts have ended, with the number of entries. It opens no others."""
        mark, entries = RolloutEnded.event_type.encode(), 0
        async with asyncio.timeout(PATIENCE):
            while count > 0:
                for record in await journal.poll(1):
                    entries += 1
                    if mark in (record.value or b""):
                        ended = self.installation.open(record, [RolloutEnded]).data
                        require(
                            ended.outcome == "succeeded", f"{record.key} {ended.outcome}: {ended.message}"
                        )
                        count -= 1
        return entries


def document(kind: str, metadata: Mapping[str, object], **spec: object) -> dict[str, object]:
    return {"apiVersion": "towpath/v1", "kind": kind, "metadata": metadata, "spec": spec}

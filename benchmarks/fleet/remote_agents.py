"""A process of stand-ins that come over HTTPS, each on its own connections.

They meet the server as an agent does: they try again after any error, and read their orders from the start
when another server process answers. It takes a command a line, and answers each with a line of JSON.
"""

import asyncio
import gc
import hashlib
import json
import os
import resource
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import ParamSpec, TypeVar
from unittest.mock import patch

import uvloop

from benchmarks.fleet.stand_ins import StandIn
from towpath.bus.connection import open_bus
from towpath.bus.https.connection import Connection
from towpath.bus.interface import Bus, Record
from towpath.bus.keys import PrivateKey
from towpath.model.errors import TemporaryError
from towpath.runtime.retry import backoff, retry
from towpath.runtime.settings.loader import load_settings
from towpath.runtime.settings.process import Settings

P = ParamSpec("P")
T = TypeVar("T")
_BEGUN_PER_TURN = 16


def key_of(cluster: str, settings: Settings) -> PrivateKey:
    return PrivateKey.from_seed(hashlib.sha256(f"{settings.coordinator_keys} {cluster}".encode()).digest())


class _RemoteAgent(StandIn):
    def __init__(self, name: str, settings: Settings) -> None:
        super().__init__(name, settings, key_of(name, settings), settings.agent.heartbeat)
        self.is_up_to_date = asyncio.Event()
        self.records_read = 0
        self._answered: dict[str, bytes | None] = {}

    async def run(self) -> None:
        async with open_bus(self._settings.bus, self.signer.key) as bus, asyncio.TaskGroup() as tasks:
            await retry(lambda: self.beat(bus))
            tasks.create_task(self._keep_beating(bus))
            for delay in backoff(longest=2):
                with suppress(TemporaryError):
                    while True:
                        async for backlog in self._backlogs(bus):
                            self.is_up_to_date.set()
                            await self._report_on(backlog, bus)
                await asyncio.sleep(delay)

    async def _backlogs(self, bus: Bus) -> AsyncIterator[list[Record]]:
        async with bus.reader({self.topic: 0}) as reader:
            records: list[Record] = []
            while True:
                records += [record async for record in reader.drain()]
                self.records_read += len(records)
                if reader.may_have_been_replaced():
                    return
                yield records
                records = await reader.poll(reader.idle_seconds)

    async def _report_on(self, backlog: list[Record], bus: Bus) -> None:
        for key, record in {one.key: one for one in backlog}.items():
            if self._answered.get(key) != record.value:
                self._answered[key] = record.value
                for status in self.answer(record):
                    await retry(partial(bus.publish, status))


def _paced(attempt: Callable[P, Awaitable[T]]) -> Callable[P, Awaitable[T]]:
    """Real agents have a processor each. Were all of these to begin a call in one turn of the loop, they
    would time out waiting for each other. It sets no limit on the calls that a server has to answer at once.
    """
    beginning = asyncio.Semaphore(_BEGUN_PER_TURN)

    async def in_turn(*arguments: P.args, **named: P.kwargs) -> T:
        async with beginning:
            await asyncio.sleep(0)
        return await attempt(*arguments, **named)

    return in_turn


async def _obey(command: str, agents: list[_RemoteAgent], tasks: asyncio.TaskGroup) -> None:
    for agent in agents:
        if command == "start":
            tasks.create_task(agent.run())
        elif command == "forget":
            agent.is_up_to_date.clear()
            agent.records_read = 0
        elif command == "catch-up":
            await agent.is_up_to_date.wait()
    told = {one.name: [one.records_read, list(one.applied.values())] for one in agents}
    sys.stdout.write(json.dumps(told) + "\n")
    sys.stdout.flush()


async def _serve(settings: Settings, names: list[str]) -> None:
    agents = [_RemoteAgent(name, settings) for name in names]
    async with asyncio.TaskGroup() as tasks:
        while command := (await asyncio.to_thread(sys.stdin.readline)).strip():
            tasks.create_task(_obey(command, agents, tasks))
        os._exit(0)  # The benchmark has ended, and thousands of connections take long to close gently.


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    gc.set_threshold(100_000)
    with patch.object(Connection, "attempt", _paced(Connection.attempt)):
        uvloop.run(_serve(load_settings(Path(sys.argv[1]), {}), sys.argv[2:]))

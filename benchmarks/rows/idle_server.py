"""What one server takes to hold 2,000 agents that wait for orders and send heartbeats, on each bus."""

import asyncio
import time

from benchmarks.bench import Bench
from benchmarks.fleet.remote import open_remote_fleet
from benchmarks.results import Result, Series, require
from towpath.bus.https.protocol import LONGEST_WAIT_SECONDS
from towpath.client.roll_calls import HEARTBEATS

_AGENTS = 2000
_BEATS_PER_SECOND = _AGENTS / 10


async def measure(context: Bench) -> list[Result]:
    context.stop()
    return [*await _on(context, "the embedded bus"), *await _on(context, "Kafka")]


async def _on(context: Bench, bus: str) -> list[Result]:
    cores, memory = [], []
    async with open_remote_fleet(
        context, _AGENTS, servers=1, heartbeat="10s", is_embedded=bus != "Kafka"
    ) as remote:
        fleet, server = remote.fleet, remote.process(*remote.servers)
        await asyncio.sleep(10)
        for _ in range(context.rounds(2)):
            began, used = time.monotonic(), sum(server.cpu_times()[:2])
            beats = (await fleet.bus.ends([HEARTBEATS]))[HEARTBEATS]
            # Every agent renews its read once in this time.
            await asyncio.sleep(LONGEST_WAIT_SECONDS)
            seconds = time.monotonic() - began
            cores.append((sum(server.cpu_times()[:2]) - used) / seconds)
            memory.append(server.memory_info().rss / 2**20)
            beats = (await fleet.bus.ends([HEARTBEATS]))[HEARTBEATS] - beats
            require(beats > 0.95 * _BEATS_PER_SECOND * seconds, f"only {beats} heartbeats arrived")
        await remote.require_present()
        await remote.time_release()
    context.stop()
    work = f"a server with 2,000 idle agents, on {bus}"
    return [
        Result.under(0.2, work, Series("CPU", cores, "cores")),
        Result.under(512, work, Series("memory", memory, "MiB")),
    ]

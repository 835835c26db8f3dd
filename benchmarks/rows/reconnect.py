"""The servers are killed, a release is made, and they start again, so that all agents come back at once.

It is timed from their start until every agent has prepared the release, and the coordinator has taken that.
"""

import asyncio
import time

from benchmarks.bench import Bench
from benchmarks.fleet.remote import APP, RemoteFleet, open_remote_fleet
from benchmarks.results import Result, Series, require
from towpath.bus import topics

LARGE, SMALL = 10_000, 1000
_MOST_READS = 3
"""Of its one order. An agent reads again from the start when it finds that the server is a new one."""


async def measure(context: Bench) -> list[Result]:
    context.stop()
    async with open_remote_fleet(context, SMALL) as remote:
        baseline = await _come_back(context, remote)
    async with open_remote_fleet(context, LARGE) as remote:
        seconds = await _come_back(context, remote)
        coordinator, server = (
            remote.peak_mebibytes(remote.coordinator),
            remote.peak_mebibytes(*remote.servers),
        )
    context.stop()
    work = f"{LARGE:,} agents come back at once"
    measured = Series(f"{LARGE:,} agents", [seconds])
    return [
        Result.at_most(12, work, measured, Series(f"{SMALL:,} agents", [baseline])),
        Result.under(1024, work, Series("the coordinator's peak", [coordinator], "MiB")),
        Result.under(1024, work, Series("the peak of each of two servers", [server], "MiB")),
    ]


async def _come_back(context: Bench, remote: RemoteFleet) -> float:
    fleet = remote.fleet
    for server in remote.servers:
        context.supervisor.kill(server)
    await remote.tell_agents("forget")
    async with fleet.listening(topics.JOURNAL) as journal:
        await fleet.release(APP, fleet.next_version())
        started = time.perf_counter()
        await asyncio.gather(*map(context.supervisor.start, remote.servers))
        await fleet.awaiting_approval(journal)
        seconds = time.perf_counter() - started
    reads = {read for read, _ in (await remote.tell_agents("catch-up")).values()}
    require(min(reads) >= 1 and max(reads) <= _MOST_READS, f"agents read {sorted(reads)} records")
    await remote.require_present()
    return seconds

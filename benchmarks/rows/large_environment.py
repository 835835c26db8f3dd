"""One release to one environment of clusters that come over HTTPS, from the request to the rollout's success.

It is approved as soon as it asks for that. The sizes run one after the other, or the idle agents of the
larger would take the smaller's time.
"""

import asyncio

from benchmarks.bench import Bench
from benchmarks.fleet.remote import open_remote_fleet
from benchmarks.results import Result, Series
from towpath.bus.https.protocol import LONGEST_WAIT_SECONDS

LARGE, SMALL = 10_000, 1000


async def measure(context: Bench) -> list[Result]:
    context.stop()
    async with open_remote_fleet(context, SMALL) as remote:
        await remote.time_release()  # The broker's code is compiled as it runs.
        baseline = [await remote.time_release() for _ in range(context.rounds(3))]
    async with open_remote_fleet(context, LARGE) as remote:
        seconds = [await remote.time_release() for _ in range(context.rounds(1))]
        coordinator, server = (
            remote.peak_mebibytes(remote.coordinator),
            remote.peak_mebibytes(*remote.servers),
        )
        partitions = await remote.partitions()
        async with remote.telling_cores("at rest"):
            await asyncio.sleep(LONGEST_WAIT_SECONDS)
    context.stop()
    work = f"one release to {LARGE:,} clusters over HTTPS, with an approval"
    measured = Series(f"{LARGE:,} clusters", seconds)
    return [
        Result.at_most(12, work, measured, Series(f"{SMALL:,} clusters", baseline)),
        Result.under(1024, work, Series("the coordinator's peak", [coordinator], "MiB")),
        Result.under(1024, work, Series("the peak of each of two servers", [server], "MiB")),
        Result.under(100, work, Series("in Kafka", [partitions], "partitions")),
    ]

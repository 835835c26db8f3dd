"""One commit changes every object of every app, and all are released at once. It needs Linux."""

from functools import partial

from benchmarks.bench import Bench
from benchmarks.clusters.contenders import floor
from benchmarks.clusters.many_apps import towpath_with_many, workloads_of
from benchmarks.clusters.testbed import open_testbed
from benchmarks.measuring import interleave, peak_memory
from benchmarks.results import Result, Series

_APPS = 1000


async def measure(context: Bench) -> list[Result]:
    # An agent that has no other row's apps.
    context.stop()
    async with open_testbed(context) as testbed:
        image = await testbed.build()
        racing = {
            "Towpath": await towpath_with_many(testbed, "many", _APPS, image),
            "floor": await floor(testbed, partial(workloads_of, "many-floor", _APPS, image)),
        }
        ours, bare = await interleave(racing, context.rounds(2), rest=3)
        agent = testbed.sandbox.supervisor.process("agent-lab")
        assert agent
        peak = peak_memory(agent.pid)
    # What it installed would weigh on the next row.
    context.stop()
    return [
        Result.at_most(3, f"{_APPS:,} apps of 4 objects, released at once", ours, bare),
        Result.under(300, "their agent", Series("peak memory", [peak], "MiB")),
    ]

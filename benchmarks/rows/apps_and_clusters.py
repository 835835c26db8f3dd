"""Fifty apps are released at once to every cluster, from the first request to the last rollout's success.

Each round has an installation of its own, with one coordinator, whose peak is that of this first release.
"""

from functools import partial

from benchmarks.bench import Bench
from benchmarks.fleet import crowd
from benchmarks.fleet.installation import open_fleet
from benchmarks.measuring import interleave
from benchmarks.results import Result, Series, require
from towpath.cli.terminal.output import tell
from towpath.model.events.requests import ReleaseRequest

_APPS = [f"app-{number}" for number in range(50)]
_SIZES = (2000, 500)
_RANCHER_FLEETS_MEBIBYTES = 12e9 / 2**20


async def measure(context: Bench) -> list[Result]:
    peaks: dict[int, list[float]] = {size: [] for size in _SIZES}
    contenders = {f"{size:,} clusters": partial(_release, context, size, peaks[size]) for size in _SIZES}
    measured, baseline = await interleave(contenders, context.rounds(1), warm_ups=0)
    context.stop()
    work = f"{len(_APPS)} apps at once to {_SIZES[0]:,} clusters"
    peak = Series("the coordinator's peak", peaks[_SIZES[0]], "MiB")
    return [
        Result.at_most(5, work, measured, baseline),
        Result.under(round(_RANCHER_FLEETS_MEBIBYTES), work, peak),
    ]


async def _release(context: Bench, size: int, peaks: list[float], _: int) -> float:
    async with open_fleet(context) as fleet:
        clusters = [f"store-{number}" for number in range(size)]
        await fleet.configure(_APPS, {"prod": clusters}, heartbeat=crowd.HEARTBEAT, via="https")
        async with crowd.answering(fleet.bus, fleet.agents):
            requests = [ReleaseRequest(app=app, version="1") for app in _APPS]
            seconds = await fleet.time_releases(requests, len(_APPS))
        peaks.append(fleet.peak_mebibytes())
        tell(f"  {size:,} clusters: {seconds:.1f} s, {peaks[-1]:.0f} MiB")
        # With no quorum, a rollout succeeds only once each target that was ordered has reported health.
        everything = {(app, "prod"): "1" for app in _APPS}
        require(all(one.applied == everything for one in fleet.agents.values()), "a cluster was left out")
    return seconds

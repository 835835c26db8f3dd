"""The everyday release: a commit that changes one image of a large app."""

from benchmarks.bench import Bench
from benchmarks.clusters import contenders
from benchmarks.clusters.yard import open_yard
from benchmarks.measuring import interleave
from benchmarks.results import Result


async def measure(bench: Bench) -> list[Result]:
    async with open_yard(bench) as yard:
        releases = contenders.Releases(yard, 200, await yard.build(), changes_all=False)
        racing = {
            "Towpath": await contenders.towpath(releases, "one"),
            "script": await contenders.script(releases, "one-script"),
            "Helm": await contenders.helm(releases, "one-helm"),
        }
        ours, script, helm = await interleave(racing, bench.rounds(7), warm_ups=2)
    work = "200 objects, one image changed"
    return [Result.as_fast(3, work, ours, script), Result.as_fast(10, work, ours, helm)]

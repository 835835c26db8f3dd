"""The everyday release: one image of a large app changes, by a commit or by `--image`."""

from benchmarks.bench import Bench
from benchmarks.clusters import contenders
from benchmarks.clusters.testbed import open_testbed
from benchmarks.measuring import interleave
from benchmarks.results import Result


async def measure(context: Bench) -> list[Result]:
    async with open_testbed(context) as testbed:
        releases = contenders.Releases(testbed, 200, await testbed.build(), changes_all=False)
        racing = {
            "Towpath": await contenders.towpath(releases, "one"),
            "with --image": await contenders.towpath_with_image_flag(releases, "one-flag"),
            "script": await contenders.script(releases, "one-script"),
            "Helm": await contenders.helm(releases, "one-helm"),
        }
        by_commit, by_flag, script, helm = await interleave(racing, context.rounds(7), warm_ups=2)
    work = "200 objects, one image changed"
    goals = (by_commit, script, 3), (by_commit, helm, 10), (by_flag, script, 5), (by_flag, helm, 12)
    return [Result.as_fast(times, work, ours, other) for ours, other, times in goals]

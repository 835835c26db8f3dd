"""A commit that changes every object, against the bare requests that this takes, which render nothing."""

from benchmarks.bench import Bench
from benchmarks.clusters import contenders
from benchmarks.clusters.testbed import Place, open_testbed
from benchmarks.clusters.workloads import Workload
from benchmarks.measuring import interleave
from benchmarks.results import Result


async def measure(context: Bench) -> list[Result]:
    async with open_testbed(context) as testbed:
        image, place = await testbed.build(), Place("lab", "all-floor")
        racing = {
            "Towpath": await contenders.towpath_less_kustomize(
                contenders.Releases(testbed, 200, image, changes_all=True), "all"
            ),
            "floor": await contenders.floor(
                testbed, lambda n: {place: [Workload("all", 200, image, image, str(n))]}
            ),
        }
        ours, floor = await interleave(racing, context.rounds(7), warm_ups=2)
    return [Result.at_most(1.5, "200 objects, all changed, less Kustomize's own time", ours, floor)]

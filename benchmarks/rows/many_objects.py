"""Ten times the objects from Kustomize, all changed. Its own time, which grows faster, is left out."""

from benchmarks.bench import Bench
from benchmarks.clusters import contenders
from benchmarks.clusters.testbed import open_testbed
from benchmarks.measuring import interleave
from benchmarks.results import Result


async def measure(context: Bench) -> list[Result]:
    async with open_testbed(context) as testbed:
        image = await testbed.build()
        racing = {
            f"{size:,} objects": await contenders.towpath_less_kustomize(
                contenders.Releases(testbed, size, image, changes_all=True), f"size-{size}"
            )
            for size in (2000, 200)
        }
        large, small = await interleave(racing, context.rounds(2))
    # What it installed would weigh on what follows.
    context.stop()
    return [Result.at_most(12, "2,000 objects against 200, less Kustomize's own time", large, small)]

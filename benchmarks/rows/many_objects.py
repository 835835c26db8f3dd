"""Ten times the objects, all of them changed."""

from benchmarks.bench import Bench
from benchmarks.clusters import contenders
from benchmarks.clusters.yard import open_yard
from benchmarks.measuring import interleave
from benchmarks.results import Result


async def measure(bench: Bench) -> list[Result]:
    async with open_yard(bench) as yard:
        image = await yard.build()
        racing = {
            f"{size:,} objects": await contenders.towpath(
                contenders.Releases(yard, size, image, changes_all=True), f"size-{size}"
            )
            for size in (2000, 200)
        }
        large, small = await interleave(racing, bench.rounds(3))
    # What it installed would weigh on the next row.
    bench.stop()
    return [Result.at_most(12, "2,000 objects against 200", large, small)]

"""A target of as many objects as it may have, against a tenth of that. Every object changes.

The manifests are plain, so no renderer's program runs. Afterwards the large one must also go back.
"""

from benchmarks.bench import Bench
from benchmarks.clusters import contenders
from benchmarks.clusters.testbed import Place, open_testbed
from benchmarks.measuring import interleave
from benchmarks.results import Result
from towpath.agent.prepare.drafts import MAX_OBJECTS
from towpath.bus import topics
from towpath.model.events.requests import RollbackRequest


async def measure(context: Bench) -> list[Result]:
    rounds = context.rounds(2)
    async with open_testbed(context) as testbed:
        image = await testbed.build()
        releases = {
            size: contenders.Releases(testbed, size, image, changes_all=True, uses_kustomize=False)
            for size in (MAX_OBJECTS, MAX_OBJECTS // 10)
        }
        racing = {
            f"{size:,} objects": await contenders.towpath(one, f"plain-{size}")
            for size, one in releases.items()
        }
        # The agent's first look at a large target must not fall on the small one.
        large, small = await interleave(racing, rounds, rest=3)
        app = f"plain-{MAX_OBJECTS}"
        async with testbed.admin.listening(topics.JOURNAL) as journal:
            await testbed.admin.ask(RollbackRequest(app=app, environment="dev"))
            await testbed.admin.successes(journal, 1)
        await testbed.check(
            Place("lab", f"{app}-dev"), [await releases[MAX_OBJECTS].workload(app, rounds - 1)]
        )
    # What it installed would weigh on the next row.
    context.stop()
    return [Result.at_most(12, f"{MAX_OBJECTS:,} objects against {MAX_OBJECTS // 10}, plain", large, small)]

"""Commands as whole processes, and a real server's pages, with ten times the targets or the apps.

Every app runs one release, and the first has another that waits for approval.
"""

import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp

from benchmarks.bench import Bench
from benchmarks.fleet import crowd
from benchmarks.fleet.commands import TOWPATH, time_process
from benchmarks.fleet.installation import Fleet, open_fleet, pipeline
from benchmarks.results import Result, Series, require
from benchmarks.server import open_page
from towpath.bus import topics
from towpath.cli.terminal.output import tell
from towpath.model.events.requests import ReleaseRequest

_APP, _RUNNING, _WAITING = "app-0", "1.1", "1.2"
# Each command or page, and something that it must show.
_OF_TARGETS = {
    f"status {_APP}": _WAITING,
    f"why {_APP} {_WAITING}": "approv",
    f"diff {_APP} {_WAITING} --env prod": "Deployment",
    f"report plan {_APP} {_WAITING} --env prod": "Deployment",
    f"report result {_APP} {_RUNNING} --env prod": "Deployment",
    "/": _APP,
    "/clusters": "store-0",
    f"/apps/{_APP}": _WAITING,
    f"/apps/{_APP}/releases/{_WAITING}/prod": "Deployment",
}
_OF_APPS = {"status": _APP, "/": _APP}


async def measure(context: Bench) -> list[Result]:
    results = []
    for questions, sizes in (
        (_OF_TARGETS, {"10,000 targets": (1, 10_000), "1,000 targets": (1, 1000)}),
        (_OF_APPS, {"1,000 apps": (1000, 1), "100 apps": (100, 1)}),
    ):
        figures = defaultdict[str, list[Series]](list)
        for label, size in sizes.items():
            async with _installed(context, *size) as fleet:
                for question, seconds in (await _ask_all(context, fleet, questions)).items():
                    figures[question].append(Series(label, seconds))
        results += [Result.at_most(12, f"`{question}`", *both) for question, both in figures.items()]
    context.stop()
    return results


@asynccontextmanager
async def _installed(context: Bench, app_count: int, cluster_count: int) -> AsyncIterator[Fleet]:
    apps = [f"app-{number}" for number in range(app_count)]
    clusters = {"prod": [f"store-{number}" for number in range(cluster_count)]}
    async with open_fleet(context) as fleet:
        await fleet.configure(apps, clusters, heartbeat=crowd.HEARTBEAT, via="https")
        async with crowd.answering(fleet.bus, fleet.agents):
            await fleet.time_releases([ReleaseRequest(app=app, version=_RUNNING) for app in apps], len(apps))
            await fleet.add([pipeline(_APP, clusters, approval={"allowSelf": True})])
            async with fleet.listening(topics.JOURNAL) as journal:
                await fleet.release(_APP, _WAITING)
                await fleet.awaiting_approval(journal)
            yield fleet


async def _ask_all(context: Bench, fleet: Fleet, questions: dict[str, str]) -> dict[str, list[float]]:
    """Each round has a new server, which has none of its pages at hand."""
    figures = defaultdict(list)
    for _ in range(context.rounds(2)):
        async with open_page(context.supervisor, fleet) as page:
            for question, expected in questions.items():
                seconds, shown = await _ask(fleet, page, question)
                require(expected in shown, f"{question} does not show {expected}:\n{shown[:2000]}")
                tell(f"  {question}: {seconds:.2f} s, {len(shown):,} characters")
                figures[question].append(seconds)
    return figures


async def _ask(fleet: Fleet, page: aiohttp.ClientSession, question: str) -> tuple[float, str]:
    if not question.startswith("/"):
        return await time_process(TOWPATH, *question.split(), "--config", fleet.admin_settings)
    started = time.perf_counter()
    async with page.get(question, raise_for_status=True) as response:
        shown = await response.text()
    return time.perf_counter() - started, shown

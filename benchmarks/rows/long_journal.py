"""The same installation after a hundred times as many releases. JOURNAL_ENTRIES sets another length."""

import asyncio
import math
import os
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import partial

import aiohttp

from benchmarks.admin import PATIENCE, document
from benchmarks.bench import Bench
from benchmarks.fleet.commands import TOWPATH, time_process, time_status
from benchmarks.fleet.installation import Fleet, open_fleet
from benchmarks.fleet.years import Years, commit_of, digest_of, version_of
from benchmarks.measuring import interleave
from benchmarks.results import Result, Series, require
from benchmarks.server import open_page
from towpath.bus import topics
from towpath.bus.keys import PrivateKey
from towpath.cli.terminal.output import tell
from towpath.client.bus_follower import follow
from towpath.client.index.partition import open_index
from towpath.rules.decide import RECENT_RELEASES

_SIZES = (int(os.environ.get("JOURNAL_ENTRIES", "1000000")), 10_000)
_APPS = [f"app-{number}" for number in range(10)]
_APP = _APPS[0]
_ENVIRONMENTS = {"dev": ["lab"], "qa": ["lab"], "prod": ["us", "eu"]}
_TARGETS = 4
_TRACE = """
import asyncio, pathlib, sys
from towpath.cli.queries.releases import read_trace
from towpath.views.why.provenance import Stamp
config, app, version, commit = sys.argv[1:]
stamp = Stamp(object="Deployment/web", through=[], app=app, environment="prod", version=version,
    commit=commit, namespaces=[f"{app}-prod"], cluster=None)
print(asyncio.run(read_trace(pathlib.Path(config), stamp)).model_dump_json())
"""
"""All that `trace` does once it has read the object's annotations from its cluster."""


@dataclass
class _Hub:
    fleet: Fleet
    years: Years
    page: aiohttp.ClientSession

    def middle(self, round_number: int) -> int:
        """Another in each round, because it matters how soon after a snapshot a release comes."""
        return self.years.releases // 2 + 3 * round_number % 7

    @property
    def archived(self) -> int:
        """The middle one of those releases."""
        return (self.years.releases - RECENT_RELEASES + 1) // 2

    def moment(self, number: int, later: timedelta = timedelta(minutes=1)) -> str:
        return f"{self.years.time_of(number) + later:%Y-%m-%dT%H:%M:%SZ}"

    async def time_command(self, *words: str, shows: str, times: int = 1) -> float:
        seconds, shown = await time_process(TOWPATH, *words, "--config", self.fleet.admin_settings)
        require(shown.count(shows) >= times, f"{words} does not show {shows} {times} times:\n{shown}")
        return seconds


async def measure(context: Bench) -> list[Result]:
    async with AsyncExitStack() as stack:
        hubs = {f"{size:,} entries": await _fill(context, stack, size) for size in _SIZES}
        results = []
        for work, ask in _QUESTIONS.items():
            tell(work)
            contenders = {label: partial(ask, hub) for label, hub in hubs.items()}
            figures = await interleave(contenders, context.rounds(4), rest=0)
            results.append(Result.at_most(1.5, f"{work} on a long journal", *figures))
        return [
            *results,
            Result.under(20, "the index's share of the journal", await _share(*next(iter(hubs.items())))),
        ]


async def _fill(context: Bench, stack: AsyncExitStack, entries: int) -> _Hub:
    fleet, began = await stack.enter_async_context(open_fleet(context)), time.perf_counter()
    await fleet.stop_coordinator()
    await fleet.bus.create([topics.index_topic(fleet.installation.partitions)])
    settings, end = fleet.admin_settings.with_name("coordinator.yaml"), datetime.now(UTC) - timedelta(hours=1)
    years = Years(settings, _documents(), _APPS, RECENT_RELEASES, end.replace(microsecond=0))
    per_release = years.entries_of_one_app() / years.releases
    years = replace(years, releases=max(RECENT_RELEASES + 3, math.ceil(entries / len(_APPS) / per_release)))
    await years.write(fleet.installation.partitions)
    async with follow(fleet.installation) as follower:
        written = sum(
            one.position for state in follower.partition_states.values() for one in state.chains.values()
        )
    require(written >= entries, "the journal is too short")
    tell(f"wrote and indexed {written:,} entries in {time.perf_counter() - began:.0f} s")
    await _start_and_let_check(fleet)
    return _Hub(fleet, years, await stack.enter_async_context(open_page(context.supervisor, fleet)))


def _documents() -> list[object]:
    clusters = {name for names in _ENVIRONMENTS.values() for name in names}
    documents: list[object] = [
        document("Cluster", {"name": one}, keys=[PrivateKey().public]) for one in sorted(clusters)
    ]
    for app in _APPS:
        environments = [
            {"name": name, "targets": [{"cluster": one, "namespace": f"{app}-{name}"} for one in names]}
            for name, names in _ENVIRONMENTS.items()
        ]
        source = {"repo": "https://git.example.com/environments.git"}
        documents.append(document("Pipeline", {"name": app}, source=source, environments=environments))
    return documents


async def _start_and_let_check(fleet: Fleet) -> None:
    """A coordinator reads a partition's whole index once, and then signs its head anew."""
    ends = await fleet.bus.ends(await fleet.bus.partitions(topics.INDEX))
    await fleet.start_coordinator()
    unchecked = {one: end for one, end in ends.items() if end > 1}
    async with fleet.bus.reader(dict(unchecked)) as reader, asyncio.timeout(PATIENCE):
        while any(reader.positions[one] == end for one, end in unchecked.items()):
            await reader.poll(1)


async def _share(label: str, hub: _Hub) -> Series:
    """Of the bytes in records, with every head that compaction has yet to drop."""
    bus, stored, indexed = hub.fleet.bus, 0, 0
    async with bus.reader(dict.fromkeys(await bus.partitions(topics.INDEX), 0)) as reader:
        async for record in reader.drain():
            stored += len(record.value or b"")
    for number in range(hub.fleet.installation.partitions):
        async with open_index(hub.fleet.installation, number) as index:
            await index.read_head()
            indexed += sum(one.size for segments in index.head.chains.values() for one in segments)
    return Series(label, [100 * stored / indexed], "%")


async def _history(hub: _Hub, number: int) -> float:
    day = (
        "--since",
        hub.moment(hub.middle(number)),
        "--until",
        hub.moment(hub.middle(number), timedelta(days=1, minutes=1)),
    )
    return await hub.time_command("history", _APP, *day, "-o", "json", shows='"released"', times=4)


async def _trace(hub: _Hub, _: int) -> float:
    release = version_of(hub.archived), commit_of(_APP, hub.archived)
    seconds, shown = await time_process(
        sys.executable, "-c", _TRACE, hub.fleet.admin_settings, _APP, *release
    )
    require(digest_of(_APP, hub.archived) in shown, f"the trace lacks the release's image:\n{shown}")
    return seconds


async def _why(hub: _Hub, _: int) -> float:
    return await hub.time_command(
        "why", _APP, version_of(hub.archived), "-o", "json", shows='"succeeded"', times=3
    )


async def _where_image(hub: _Hub, _: int) -> float:
    digest = digest_of(_APP, hub.years.releases)
    return await hub.time_command(
        "where", f"registry.example.com/{_APP}", "-o", "json", shows=digest, times=_TARGETS
    )


async def _where_commit(hub: _Hub, number: int) -> float:
    commit = commit_of(_APP, hub.middle(number))
    return await hub.time_command("where", commit[:12], "-o", "json", shows=commit, times=_TARGETS)


async def _status_at(hub: _Hub, number: int) -> float:
    shows = f'"current": "{version_of(hub.middle(number))}"'
    words = "status", "--at", hub.moment(hub.middle(number)), "-o", "json"
    return await hub.time_command(*words, shows=shows, times=len(_APPS) * len(_ENVIRONMENTS))


async def _delivery(hub: _Hub, _: int) -> float:
    words = "report", "delivery", _APP, "--since", hub.moment(hub.years.releases - 8), "-o", "json"
    return await hub.time_command(*words, shows='"deployments": 8', times=len(_ENVIRONMENTS))


async def _report(hub: _Hub, _: int) -> float:
    words = "report", "result", _APP, version_of(hub.years.releases - 1), "--env", "prod"
    return await hub.time_command(*words, shows=digest_of(_APP, hub.years.releases - 1))


async def _page(hub: _Hub, number: int) -> float:
    """Each round is about another app, so the server has none of it at hand."""
    app, middle = _APPS[number % len(_APPS)], hub.middle(number)
    day = f"{hub.years.time_of(middle):%Y-%m-%d}"
    shown = {
        f"/apps/{app}": hub.years.releases,
        f"/apps/{app}/releases/{version_of(hub.archived)}": hub.archived,
        f"/history?app={app}&since={day}&until={day}": middle,
    }
    started = time.perf_counter()
    for path, release in shown.items():
        async with hub.page.get(path) as response:
            text = await response.text()
        words = f"{app} {version_of(release)} was released"
        require(words in text and "still being read" not in text, f"{path} does not say {words}:\n{text}")
    return time.perf_counter() - started


async def _status(hub: _Hub, _: int) -> float:
    return await time_status(hub.fleet, _APPS, version_of(hub.years.releases))


async def _restart(hub: _Hub, _: int) -> float:
    """Until it has answered for every app, and has known that app's last release."""
    await hub.fleet.stop_coordinator()
    started = time.perf_counter()
    await hub.fleet.start_coordinator()
    answers = await asyncio.gather(*(hub.fleet.release(app, version_of(hub.years.releases)) for app in _APPS))
    seconds = time.perf_counter() - started
    require(all("already accepted" in answer for answer in answers), f"it has forgotten releases: {answers}")
    return seconds


_QUESTIONS: dict[str, Callable[[_Hub, int], Awaitable[float]]] = {
    "`history` of one app and day": _history,
    "`trace` of an archived release": _trace,
    "`why` of an archived release": _why,
    "`where` of an image": _where_image,
    "`where` of a commit from the middle": _where_commit,
    "`status --at` of all apps": _status_at,
    "`report delivery` of one app and two days": _delivery,
    "`report result` of a recent release": _report,
    "three pages of an app": _page,
    "`towpath status`": _status,
    "coordinator start": _restart,
}

"""One rollout's page: its gates, its timeline, and for a release or a removal the diff and the decision."""

import asyncio
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from towpath.model.state.rollout import Rollout
from towpath.rules.gates.gate import Candidate
from towpath.rules.rollout.warnings import warnings_before_preparing
from towpath.server.web.context import PageContent, PageRequest, not_found
from towpath.views.grouping import MOST_LISTED, Group, TargetFilter
from towpath.views.history.events import MILESTONES, Selection
from towpath.views.why.changes import view_changes
from towpath.views.why.diff import (
    Changes,
    EnvironmentDiff,
    Prepared,
    groups_of,
    plans_of,
    prepared_in,
    view_ballot,
    view_diff,
    view_dry_run,
)
from towpath.views.why.findings import finding_at, shortened
from towpath.views.why.gates import view_why
from towpath.views.why.plan_groups import ShownPlan, arrange_plans, effects_of_all
from towpath.views.why.progress import Stop, entries_of, stop_of
from towpath.views.why.rollouts import TargetProgress, group_progress, view_timeline

_MOST_EVENTS = 20


class _Plans(NamedTuple):
    """The diff of one moment, with the digest that an approval of it names."""

    diff: EnvironmentDiff
    prepared: list[Prepared]
    changes: Changes
    arranged: list[ShownPlan]
    unprepared: list[Group[TargetProgress]]


@dataclass
class _Gathered:
    """What is the same for every viewer."""

    stop: Stop
    now: datetime
    views: dict[str, Any]
    plans: _Plans | None = None
    targets: list[TargetProgress] = field(init=False)
    """The worst first."""

    def __post_init__(self) -> None:
        rollout = self.stop.rollout
        self.targets = [
            one for group in group_progress(rollout.targets if rollout else []) for one in group.members
        ]
        self.views |= {"stop": self.stop, "timeline": view_timeline(rollout, self.now) if rollout else None}


async def of_release(page_request: PageRequest) -> PageContent:
    app, caches, named = page_request.app, page_request.caches, page_request.request.path_params
    version, environment = named["version"], named["environment"]
    selection = Selection(MILESTONES, app, [environment], [version])

    async def candidate() -> Candidate:
        state = await caches.archive.state(app, version)
        if (entry := entries_of(state, version, caches.journal.follower.world()).get(environment)) is None:
            raise not_found(f"{app} has no environment {environment}")
        return entry

    async def gather() -> _Gathered:
        entry = await candidate()
        state, world = entry.state, entry.world
        why = view_why(state, version, world, [], [environment])
        (stop,) = why.environments
        views = {
            "release": why.release,
            "finding": shortened(stop.finding, f"`towpath why {app} {version} --all` lists them"),
            "defined": entry.environment,
            "approvals": stop.approvals,
            "changes": view_changes(entry),
            "losses": {version: warnings_before_preparing(entry)},
        }
        diff = view_diff(state, version, world, None, [environment]).environments[0]
        plans = await _plans(page_request, diff, state.rollout_of(version, environment))
        return _Gathered(stop, world.now, views, plans)

    gathered, excerpt = await asyncio.gather(
        page_request.shared([app], gather),
        caches.history.excerpt(page_request.visibility, selection, _MOST_EVENTS),
    )
    views = _for_viewer(page_request, gathered, await candidate())
    return PageContent("promotion", views | {"excerpt": excerpt}, excerpt.is_reading)


async def by_number(page_request: PageRequest) -> PageContent:
    app, follower = page_request.app, page_request.caches.journal.follower
    number = page_request.request.path_params["number"]

    def current() -> tuple[Rollout, Candidate | None]:
        """With its gates, if it is a removal that waits."""
        state = follower.app(app)
        if (rollout := state.rollouts.get(number)) is None:
            raise not_found(
                f"{app} has no rollout {number}, or a later one has taken its place; see the history"
            )
        is_waiting = (rollout.kind, rollout.phase) == ("remove", "preparing")
        return rollout, Candidate.of(state, rollout, follower.world()) if is_waiting else None

    async def gather() -> _Gathered:
        (rollout, entry), state, world = current(), follower.app(app), follower.world()
        stop = stop_of(state, rollout, world)
        finding = shortened(finding_at(app, stop), "the timeline has every target")
        if entry is None:
            return _Gathered(stop, world.now, {"finding": finding})
        views = {"finding": finding, "defined": entry.environment, "approvals": list(entry.approvals)}
        diff = view_dry_run(state, rollout, world, None).environments[0]
        return _Gathered(stop, world.now, views, await _plans(page_request, diff, rollout))

    gathered = await page_request.shared([app], gather)
    template = "removal" if gathered.plans else "rollout"
    return PageContent(template, _for_viewer(page_request, gathered, current()[1]))


async def _plans(page_request: PageRequest, diff: EnvironmentDiff, rollout: Rollout | None) -> _Plans:
    """No await may come between the making of `diff` and this call: its digest must stand for these plans."""
    prepared, changes = prepared_in(rollout) if rollout else [], {}
    if rollout:
        changes = dict(
            await page_request.caches.plans.changes(page_request.app, rollout.id, plans_of([rollout]))
        )
    arranged = arrange_plans(groups_of(prepared, changes, TargetFilter()))
    return _Plans(diff, prepared, changes, arranged, group_progress(diff.unprepared))


def _for_viewer(page_request: PageRequest, gathered: _Gathered, entry: Candidate | None) -> dict[str, Any]:
    views = {
        **gathered.views,
        "app": page_request.app,
        "is_searchable": len(gathered.targets) > MOST_LISTED,
        "listed": None,
    }
    only, state, wave = page_request.only, page_request.asked("state"), page_request.asked("wave")
    if gathered.stop.rollout and (only or state or page_request.asked("all")):
        found = (one for one in gathered.targets if state in ("", one.state) and wave in ("", str(one.wave)))
        listed = page_request.page_of([one for one in found if only.takes(one.target)])
        views |= {
            "listed": listed,
            "timeline": view_timeline(gathered.stop.rollout, gathered.now, listed.items),
        }
    if (plans := gathered.plans) is None:
        return views
    arranged, unprepared = plans.arranged, plans.unprepared
    if only:
        arranged = arrange_plans(groups_of(plans.prepared, plans.changes, only))
        unprepared = group_progress([one for one in plans.diff.unprepared if only.takes(one.target)])
    return views | {
        "diff": plans.diff,
        "arranged": arranged,
        "unprepared": unprepared,
        "prepared_targets": len(plans.prepared),
        "distinct_diffs": len(plans.arranged),
        "all_effects": effects_of_all(plans.arranged) if only else "",
        "ballot": entry and view_ballot(entry, page_request.visibility.principal, plans.diff),
    }

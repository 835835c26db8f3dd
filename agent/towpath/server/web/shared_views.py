"""Views whose cost grows with the targets. They are worked out once for all who are looking."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Hashable, Iterable
from datetime import datetime, timedelta
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from cachetools import LRUCache

from towpath.client.lookups import changes_cited, coordinator_of
from towpath.model.events.status import Change
from towpath.model.state.rollout import Order
from towpath.rules.world import World
from towpath.server.follower import SharedFollower
from towpath.views.status.groups import Summary, summary_of
from towpath.views.status.overview import AppStatus, view_app
from towpath.views.why.diff import Changes

T = TypeVar("T")

LARGE = 200
"""With fewer targets or clusters, each viewer gets a view of their own at once."""
_PER_SECOND = 3000
"""A live page of this many is updated once a second at most, which leaves most of a core to others."""
_LONGEST_PAUSE_SECONDS = 4.0
_KEEP_SECONDS = 6.0
"""Silence and the end of a freeze make no entry, so a large view is this late with them at most."""
_MOST_TARGETS_KEPT = 100_000
_GATES_KEEP = timedelta(seconds=10)
"""A window or a soak opens, and a subscription fails, with no entry in the journal."""
_MOST_PLANS_KEPT = 32
_MOST_READING = 4


class _Shared(NamedTuple):
    view: Any
    inputs: object
    began: float
    size: int


class SharedViews:
    def __init__(self, journal: SharedFollower) -> None:
        self._journal = journal
        self._kept = LRUCache[Hashable, _Shared](_MOST_TARGETS_KEPT, lambda one: one.size)
        self._working = WeakValueDictionary[Hashable, asyncio.Lock]()

    async def until_due(self, apps: Collection[str] | None) -> None:
        """Live pages of the same size wake together, so that one view serves them all."""
        if (size := self._size(apps)) >= LARGE:
            pause = min(size / _PER_SECOND, _LONGEST_PAUSE_SECONDS)
            await asyncio.sleep(pause - time.monotonic() % pause)

    async def view(
        self, key: Hashable, apps: Collection[str] | None, since: float, work: Callable[[], Awaitable[T]]
    ) -> T:
        """It reflects all that the journal had of these apps at `since`, and must not depend on who asks.

        `apps` is None for a view of all apps or clusters.
        """
        if (size := self._size(apps)) < LARGE:
            return await work()
        async with self._working.setdefault(key, asyncio.Lock()):
            kept, inputs, now = self._kept.get(key), self._inputs(apps), time.monotonic()
            is_unchanged = kept and kept.inputs == inputs and now - kept.began < _KEEP_SECONDS
            if kept is None or not (kept.began >= since or is_unchanged):
                kept = self._kept[key] = _Shared(await work(), inputs, now, min(size, _MOST_TARGETS_KEPT))
            view: T = kept.view
            return view

    def _size(self, apps: Collection[str] | None) -> int:
        follower = self._journal.follower
        sizes = (
            max(
                sum(len(there.targets) for there in state.environments.values()),
                sum(len(rollout.legs) for rollout in state.open_rollouts()),
            )
            for state in (follower.apps.values() if apps is None else map(follower.app, apps))
        )
        return max(sum(sizes), len(follower.configuration.clusters) if apps is None else 0)

    def _inputs(self, apps: Collection[str] | None) -> object:
        follower = self._journal.follower
        names = follower.apps if apps is None else apps
        positions = [follower.partition_state(app).chain(app).position for app in names]
        return positions, _around(follower.world(), coordinator_of(follower).trouble)


def _around(world: World, blindness: str) -> object:
    configuration = world.configuration
    return configuration.epoch, configuration.revision, configuration.freezes_at(world.now), blindness


class _Kept(NamedTuple):
    summary: Summary
    position: int
    expires: datetime | None
    clusters: set[str]


class Fleet(NamedTuple):
    apps: list[Summary]
    """By name, and unfiltered."""
    silent: list[str]
    """Without those that are suspended."""


class StatusCache:
    """An app is worked out again when its chain has moved, or one of its own clusters has changed."""

    def __init__(self, journal: SharedFollower) -> None:
        self._journal = journal
        self._kept: dict[str, _Kept] = {}
        self._around: object = None
        self._agents: dict[str, object] = {}
        self._fleet, self._began = Fleet([], []), float("-inf")
        self._working = asyncio.Lock()

    async def fleet(self, since: float) -> Fleet:
        async with self._working:
            if self._began < since:
                began, silent = time.monotonic(), self._forget_what_has_changed()
                self._fleet, self._began = Fleet(await self._apps(), silent), began
            return self._fleet

    def _forget_what_has_changed(self) -> list[str]:
        """Gives the silent clusters."""
        world = self._journal.follower.world()
        clusters = world.configuration.clusters
        silences = {name: world.silence(name) for name in clusters}
        agents: dict[str, object] = {
            name: (silence, sighting and (sighting.heartbeat.boot, sighting.heartbeat.holds))
            for name, silence in silences.items()
            for sighting in [world.sightings.get(name)]
        }
        changed = {name for name, one in agents.items() if self._agents.get(name) != one}
        around = _around(world, coordinator_of(self._journal.follower).trouble)
        still_true = self._kept if around == self._around else {}
        self._kept = {app: one for app, one in still_true.items() if one.clusters.isdisjoint(changed)}
        self._around, self._agents = around, agents
        return [name for name, silence in silences.items() if silence and not clusters[name].spec.suspended]

    async def _apps(self) -> list[Summary]:
        follower, summaries = self._journal.follower, []
        blindness, subscribers = coordinator_of(follower).trouble, set(follower.configuration.subscribers)
        world = follower.world()
        for app in sorted({*follower.configuration.pipelines, *follower.apps}):
            position, kept = follower.partition_state(app).chain(app).position, self._kept.get(app)
            if not kept or kept.position != position or (kept.expires and kept.expires < world.now):
                status = view_app(follower.app(app), world, (), blindness)
                is_at_gates = any(there.activity for there in status.environments)
                expires = world.now + _GATES_KEEP if is_at_gates or app in subscribers else None
                kept = self._kept[app] = _Kept(summary_of(status), position, expires, _clusters_of(status))
                # A whole fleet takes long enough to hold up other callers.
                await asyncio.sleep(0)
                world = follower.world()
            summaries.append(kept.summary)
        return [one for one in summaries if one.status.environments]


def _clusters_of(status: AppStatus) -> set[str]:
    rollouts = (stop.rollout for there in status.environments for stop in there.activity if stop.rollout)
    names = [one.target for there in status.environments for one in there.targets]
    names += [one.target for rollout in rollouts for one in rollout.targets]
    return {name.partition("/")[0] for name in names}


class PlanCache:
    """A plan's changes are only in the journal. While targets prepare, just the new ones are read."""

    def __init__(self, journal: SharedFollower) -> None:
        self._journal = journal
        self._kept = LRUCache[Hashable, dict[tuple[str, int], list[Change]]](_MOST_PLANS_KEPT)
        self._reading = asyncio.Semaphore(_MOST_READING)

    async def changes(self, app: str, rollout: Hashable, prepares: Iterable[Order]) -> Changes:
        """As these orders cite them at the moment of the call."""
        cited = {(one.id, one.changes.near): one for one in prepares if one.changes}
        known = dict(self._kept.get((app, rollout), {}))
        if missing := {place: one.model_copy() for place, one in cited.items() if place not in known}:
            async with self._reading:
                read = await changes_cited(self._journal.installation, app, missing.values())
            # Most objects change alike at every target, and are kept once.
            same: dict[Change, Change] = {}
            known |= {
                place: [same.setdefault(one, one) for one in read.get(place[0], ())] for place in missing
            }
        self._kept[app, rollout] = {place: known[place] for place in cited}
        return {place[0]: known[place] for place in cited}

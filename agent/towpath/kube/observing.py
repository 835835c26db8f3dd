"""Follows a target's health and drift between rollouts, by watches alone."""

import asyncio
import time
from collections.abc import Callable, Sequence

import structlog

from towpath.kube.applying import Applier
from towpath.kube.assessing import Assessment, Assessor
from towpath.kube.declaring import declare
from towpath.kube.delivery import Delivery, Observation, Policy
from towpath.kube.drifting import DriftGuard, Guarded
from towpath.kube.health.judging import Judge, Verdict
from towpath.kube.holds import Holds
from towpath.kube.identity import DEFINITION, JOB, ObjectKey
from towpath.kube.inventory import Inventory
from towpath.kube.ordering import wave_of
from towpath.kube.secrecy import Secrecy
from towpath.kube.sight import Sight
from towpath.kube.site import Site
from towpath.kube.waiting import problem_for
from towpath.model.errors import TowpathError
from towpath.model.status import Drift, Problem
from towpath.runtime.retry import backoff

Report = Callable[[Observation], object]

log = structlog.get_logger()


class Observer:
    def __init__(self, site: Site, holds: Holds, writing: asyncio.Lock) -> None:
        """`writing` is held by a rollout, and here for each look."""
        self._site = site
        self._holds = holds
        self._writing = writing
        self._rollouts = 0
        self._last: Observation | None = None
        self._blind_since: float | None = None
        self._wake: Callable[[], object] = lambda: None

    def start_over(self) -> None:
        self._rollouts += 1
        self._last = None
        self._wake()

    async def run(self, policy: Policy, report: Report) -> None:
        self._last = self._blind_since = None
        delays = backoff()
        while True:
            try:
                with Sight(self._site) as sight, self._holds.telling(sight.wake):
                    self._wake = sight.wake
                    await self._follow(sight, policy, report)
            except TowpathError as error:
                if self._blind_since is None:
                    self._blind_since, delays = time.monotonic(), backoff()
                    log.warning("cannot observe", cause=str(error))
                # When the whole cluster is out of sight, the heartbeat says so. Otherwise nothing else would.
                grace = self._site.settings.unhealthy_after.total_seconds()
                if self._holds.trouble:
                    self._blind_since = time.monotonic()
                elif time.monotonic() - self._blind_since >= grace:
                    problem = Problem(message=f"its health cannot be seen: {error}")
                    self._tell(report, Observation(False, [problem], []))
                await asyncio.sleep(next(delays))

    def _tell(self, report: Report, now: Observation, repaired: Sequence[Drift] = ()) -> None:
        if repaired or now != self._last:
            self._last = now
            report(Observation(now.healthy, now.problems, [*now.drift, *repaired]))

    async def _follow(self, sight: Sight, policy: Policy, report: Report) -> None:
        """Returns when there may be other things to watch."""
        async with self._writing:
            rollouts = self._rollouts
            inventory = await Inventory.load(self._site)
            deliveries = await inventory.live_deliveries()
        secrecy = Secrecy(self._site, deliveries)
        guarded, unapplied = await self._guarded(inventory, deliveries, policy)
        guard = DriftGuard(self._site, inventory, sight, secrecy, [] if policy.drift == "ignore" else guarded)
        health = _Health(self._site, inventory, sight, policy, unapplied)
        await health.follow()
        while True:
            if (error := sight.error) and not self._holds.trouble:
                raise error
            async with self._writing:
                if rollouts != self._rollouts:
                    return
                if inventory.state.promotion and sight.in_sync:
                    hold = await self._holds.on(self._site.owner.namespace)
                    repaired = await guard.check(repair=policy.drift == "repair" and hold is None)
                    problems = await health.problems()
                    now = Observation(not problems, list(map(secrecy.scrubbed, problems)), guard.standing)
                    self._blind_since = None
                    # What is progressing at a first look may have been so for long.
                    was_healthy = self._last is not None and self._last.healthy
                    if problems or repaired or was_healthy or not health.due:
                        self._tell(report, now, repaired)
                    if any(drift.subject.startswith(DEFINITION[1]) for drift in repaired):
                        return
            due = min([*guard.due, *health.due], default=None) if sight.in_sync else None
            await sight.next_change(at_most=None if due is None else max(0.05, due - time.monotonic()))

    async def _guarded(
        self, inventory: Inventory, deliveries: list[Delivery], policy: Policy
    ) -> tuple[list[Guarded], set[ObjectKey]]:
        """Each object as it was last applied, and those that a failed rollout did not get to."""
        guarded: dict[ObjectKey, Guarded] = {}
        unapplied = set()
        for delivery in deliveries:
            items = (await declare(self._site, delivery, inventory.state.promotion)).items
            applier = Applier(self._site, inventory, items, policy.ignore_fields, delivery.version)
            for item in items:
                entry = inventory.entries.get(item.key)
                if not entry or entry.dropped or not entry.observed or item.hook:
                    continue
                if entry.content != item.content:
                    if delivery is deliveries[0] and not inventory.state.succeeded:
                        unapplied.add(item.key)
                # To put a Job back would be to run it again.
                elif item.key.type != JOB and not item.generated and item.resource.watchable:
                    guarded.setdefault(item.key, Guarded(item, applier))
        return sorted(guarded.values(), key=lambda one: wave_of(one.item.key)), unapplied


class _Health:
    def __init__(
        self, site: Site, inventory: Inventory, sight: Sight, policy: Policy, unapplied: set[ObjectKey]
    ) -> None:
        self._site = site
        self._sight = sight
        self._unapplied = unapplied
        self._entries = [
            entry for entry in inventory.entries.values() if entry.observed and not entry.dropped
        ]
        self._assessor = Assessor(site, sight, Judge(policy.health_rules).judge)
        self._has_succeeded = inventory.state.succeeded
        self._grace = site.settings.unhealthy_after.total_seconds() if self._has_succeeded else 0
        self._unwell_since: dict[ObjectKey, float] = {}
        self.due: list[float] = []

    async def follow(self) -> None:
        for entry in self._entries:
            discovery = self._site.discovery
            resource = await discovery.find(entry.api_version, entry.kind)
            if resource := resource or await discovery.find_in_any_version(entry.api_version, entry.kind):
                await self._sight.follow(resource, entry.key)

    async def problems(self) -> list[Problem]:
        now = time.monotonic()
        unwell = {
            entry.key: found
            for entry in self._entries
            if (found := await self._assess(entry.key)).verdict.state != "healthy"
        }
        if not unwell:
            self._sight.forget_neighbours()
        self._unwell_since = {key: self._unwell_since.get(key, now) for key in unwell}
        self.due = [since + self._grace for since in self._unwell_since.values() if since + self._grace > now]
        return [
            problem_for(self._site, key, found)
            for key, found in unwell.items()
            if found.verdict.state == "failed" or now >= self._unwell_since[key] + self._grace
        ]

    async def _assess(self, key: ObjectKey) -> Assessment:
        if key in self._unapplied:
            return Assessment(Verdict("failed", "was not applied"))
        if live := self._sight.get(key):
            return await self._assessor.assess(key, live)
        if key.type == JOB and self._has_succeeded:
            return Assessment(Verdict("healthy", "has run"))
        return Assessment(Verdict("progressing", "is missing"))

"""Follows a target's health and drift between rollouts, by watches alone."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

import structlog

from towpath.kube.api.informer import Informer
from towpath.kube.apply.applier import Applier
from towpath.kube.context import TargetContext
from towpath.kube.delivery import Delivery, Policy
from towpath.kube.drift.repair import DriftGuard, Guarded
from towpath.kube.health.assessor import Assessment, Assessor
from towpath.kube.health.rules import HealthChecker
from towpath.kube.health.verdict import HealthVerdict
from towpath.kube.health.wait import problem_for
from towpath.kube.holds import Holds
from towpath.kube.objects import marks
from towpath.kube.objects.declaration import declare
from towpath.kube.objects.identity import DEFINITION, JOB, ObjectKey
from towpath.kube.objects.managed_fields import entries_of, fields_of
from towpath.kube.objects.masks import SecretMask
from towpath.kube.objects.sequence import batch_of
from towpath.kube.state.inventory import REBUILT, Inventory
from towpath.kube.state.secrets import StateStore
from towpath.model.base import KubeObject
from towpath.model.errors import TowpathError
from towpath.model.events.status import Drift, Problem
from towpath.model.text.wording import listing
from towpath.model.work import Observation
from towpath.runtime.retry import backoff

Report = Callable[[Observation], object]
Objection = Callable[[Inventory], Awaitable[str | None]]
"""Why the caller knows that an inventory is not that of the last rollout, if it does."""

log = structlog.get_logger()


class Observer:
    def __init__(self, context: TargetContext, holds: Holds, writing: asyncio.Lock) -> None:
        """`writing` is held by a rollout, and here for each look."""
        self._context = context
        self._holds = holds
        self._writing = writing
        self._rollouts = 0
        self._last: Observation | None = None
        self._blind_since: float | None = None
        self._wake: Callable[[], object] = lambda: None
        self._remembered: dict[str, Delivery] = {}
        """What is being followed, by seal."""
        self._is_state_touched = False

    @property
    def is_current(self) -> bool:
        """It is running, and has looked since the last rollout."""
        return self._last is not None

    def start_over(self) -> None:
        self._rollouts += 1
        self._last, self._remembered = None, {}
        self._wake()

    async def run(self, policy: Policy, report: Report, objection: Objection | None) -> None:
        self._last = self._blind_since = None
        try:
            await self._keep_following(policy, report, objection)
        finally:
            self._last, self._wake = None, lambda: None

    async def _keep_following(self, policy: Policy, report: Report, objection: Objection | None) -> None:
        delays = backoff()
        while True:
            try:
                with Informer(self._context) as informer, self._holds.telling(informer.wake):
                    self._wake = informer.wake
                    async with StateStore(self._context).watched(self._notice_state_change) as shelved:
                        await self._follow(informer, shelved, policy, report, objection)
            except TowpathError as error:
                if self._blind_since is None:
                    self._blind_since, delays = time.monotonic(), backoff()
                    log.warning("cannot observe", cause=str(error))
                # When the whole cluster is out of sight, the heartbeat says so. Otherwise nothing else would.
                grace = self._context.settings.unhealthy_after.total_seconds()
                if self._holds.trouble:
                    self._blind_since = time.monotonic()
                elif time.monotonic() - self._blind_since >= grace:
                    problem = Problem(message=f"its health cannot be seen: {error}")
                    self._tell(report, Observation(False, [problem], []))
                await asyncio.sleep(next(delays))

    def _tell(self, report: Report, now: Observation, repaired: Sequence[Drift] = ()) -> None:
        if repaired or now != self._last:
            self._last = now
            report(replace(now, drift=[*now.drift, *repaired]))

    def _notice_state_change(self) -> None:
        self._is_state_touched = True
        self._wake()

    async def _follow(
        self,
        informer: Informer,
        shelved: Callable[[], dict[str, str]],
        policy: Policy,
        report: Report,
        objection: Objection | None,
    ) -> None:
        """Returns when there may be other things to watch."""

        def is_outdated() -> bool:
            is_touched, self._is_state_touched = self._is_state_touched, False
            return rollouts != self._rollouts or (is_touched and shelved() != versions)

        async with self._writing:
            rollouts, versions = self._rollouts, shelved()
            inventory = await Inventory.load_or_empty(self._context)
            diverged = _fault_in(inventory) or (await objection(inventory) if objection else None)
            deliveries, unreadable = ([], None) if diverged else await self._deliveries(inventory, versions)
        secret_mask = SecretMask(self._context, deliveries)
        guarded, unapplied = await self._guarded(inventory, deliveries, policy)
        guard = DriftGuard(
            self._context, inventory, informer, secret_mask, [] if policy.drift == "ignore" else guarded
        )
        health = _Health(self._context, inventory, informer, policy, unapplied)
        if not diverged:
            await health.follow()
            diverged = await self._sign_of_later_rollout(inventory, informer, guarded)
        while diverged:
            if is_outdated():
                return
            self._blind_since = None
            self._tell(report, Observation(False, [], [], diverged=diverged))
            await informer.next_change(at_most=None)
        drift_unknown = None if policy.drift == "ignore" else unreadable
        while True:
            if (error := informer.error) and not self._holds.trouble:
                raise error
            async with self._writing:
                if is_outdated():
                    return
                if inventory.state.promotion and informer.in_sync:
                    hold = await self._holds.on(self._context.owner.namespace)
                    repaired = await guard.check(repair=policy.drift == "repair" and hold is None)
                    problems = await health.problems()
                    scrubbed = list(map(secret_mask.scrubbed, problems))
                    now = Observation(
                        not problems, scrubbed, guard.standing, None, drift_unknown, guard.additions
                    )
                    self._blind_since = None
                    # What is progressing at a first look may have been so for long.
                    was_healthy = self._last is not None and self._last.healthy
                    if problems or repaired or was_healthy or not health.due:
                        self._tell(report, now, repaired)
                    if any(drift.subject.startswith(DEFINITION[1]) for drift in repaired):
                        return
            due = min([*guard.due, *health.due], default=None) if informer.in_sync else None
            await informer.next_change(at_most=None if due is None else max(0.05, due - time.monotonic()))

    async def _deliveries(
        self, inventory: Inventory, shelved: dict[str, str]
    ) -> tuple[list[Delivery], str | None]:
        """The live ones, and what is wrong with those that cannot be read."""
        await inventory.restore_renders(self._remembered)
        found = {stored.seal: await inventory.delivery_of(stored) for stored in inventory.live_renders}
        lost = listing(stored.version for stored in inventory.live_renders if not found[stored.seal])
        self._remembered = {seal: delivery for seal, delivery in found.items() if delivery}
        # What this process has applied comes from its memory, whatever has become of the Secrets since.
        if any(f"{one.name}-{n}" not in shelved for one in inventory.live_renders for n in range(one.chunks)):
            await inventory.restore_renders(self._remembered)
        cause = f"the stored render of {lost} was deleted or edited, or sealed with another agent.sealKey"
        return list(self._remembered.values()), cause if lost else None

    async def _sign_of_later_rollout(
        self, inventory: Inventory, informer: Informer, guarded: list[Guarded]
    ) -> str | None:
        """An edit takes a field from its manager, so content marks that are still ours came from Towpath."""

        def other_release(key: ObjectKey, live: KubeObject | None) -> str | None:
            if not live or marks.owners_of(live) != [self._context.owner] or not inventory.current:
                return None
            written = marks.annotations(live)
            ours = fields_of(one for one in entries_of(live) if one.get("manager") == self._context.manager)
            is_other = (
                written.get(marks.CONTENT) != inventory.entries[key].content
                and written.get(marks.RELEASE) != inventory.current.version
                and f"f:{marks.CONTENT}" in ours.get("f:metadata", {}).get("f:annotations", {})
            )
            return written.get(marks.RELEASE) if is_other else None

        for item in (one.item for one in guarded if inventory.state.succeeded):
            # Another target may have written a cluster-scoped one, and a create-only one stays as it was.
            if not item.key.namespace or marks.is_on(item.body, marks.CREATE_ONLY):
                continue
            # The watch may not have come as far as the rollout that has just ended.
            if other_release(item.key, informer.get(item.key)) and (
                version := other_release(item.key, await self._context.client.get(item.path))
            ):
                subject = self._context.subject(item.key)
                return f"{subject} was last applied by {version}, in a rollout that its stored state lacks"
        return None

    async def _guarded(
        self, inventory: Inventory, deliveries: list[Delivery], policy: Policy
    ) -> tuple[list[Guarded], set[ObjectKey]]:
        """Each object as it was last applied, and those that a failed rollout did not get to."""
        guarded: dict[ObjectKey, Guarded] = {}
        unapplied = set()
        for delivery in deliveries:
            items = (await declare(self._context, delivery, inventory.state.promotion)).items
            applier = Applier(self._context, inventory, items, policy, delivery.version)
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
        return sorted(guarded.values(), key=lambda one: batch_of(one.item.key)), unapplied


def _fault_in(inventory: Inventory) -> str | None:
    if inventory.is_damaged:
        return "its inventory in the cluster is damaged"
    if inventory.state.promotion == REBUILT:
        return "its inventory in the cluster was lost or out of date, and no rollout has begun since"
    return None


class _Health:
    def __init__(
        self,
        context: TargetContext,
        inventory: Inventory,
        informer: Informer,
        policy: Policy,
        unapplied: set[ObjectKey],
    ) -> None:
        self._context = context
        self._informer = informer
        self._unapplied = unapplied
        self._entries = [
            entry for entry in inventory.entries.values() if entry.observed and not entry.dropped
        ]
        self._assessor = Assessor(context, informer, HealthChecker(policy.health_rules).judge)
        self._has_succeeded = inventory.state.succeeded
        self._grace = context.settings.unhealthy_after.total_seconds() if self._has_succeeded else 0
        self._unwell_since: dict[ObjectKey, float] = {}
        self.due: list[float] = []

    async def follow(self) -> None:
        for entry in self._entries:
            discovery = self._context.discovery
            resource = await discovery.find(entry.api_version, entry.kind)
            if resource := resource or await discovery.find_in_any_version(entry.api_version, entry.kind):
                await self._informer.follow(resource, entry.key)

    async def problems(self) -> list[Problem]:
        now = time.monotonic()
        unwell = {
            entry.key: found
            for entry in self._entries
            if (found := await self._assess(entry.key)).verdict.state != "healthy"
        }
        if not unwell:
            self._informer.forget_neighbours()
        self._unwell_since = {key: self._unwell_since.get(key, now) for key in unwell}
        self.due = [since + self._grace for since in self._unwell_since.values() if since + self._grace > now]
        return [
            problem_for(self._context, key, found)
            for key, found in unwell.items()
            if found.verdict.state == "failed" or now >= self._unwell_since[key] + self._grace
        ]

    async def _assess(self, key: ObjectKey) -> Assessment:
        if key in self._unapplied:
            return Assessment(HealthVerdict("failed", "was not applied"))
        if live := self._informer.get(key):
            return await self._assessor.assess(key, live)
        if key.type == JOB and self._has_succeeded:
            return Assessment(HealthVerdict("healthy", "has run"))
        return Assessment(HealthVerdict("progressing", "is missing"))

"""One app's changes, their waits and their outages. docs/reference/delivery.md defines each."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from pydantic import Field

from towpath.model.base import Mutable
from towpath.model.events import facts
from towpath.model.events.envelope import Event
from towpath.model.state.app import AppState, TargetState
from towpath.model.state.rollout import RolledBack
from towpath.rules.rollout.failure import was_touched

_MayEndOutage = facts.TargetReported | facts.EnvironmentBarred | facts.ModesChanged | facts.TargetsForgotten


@dataclass
class Change:
    """One start of a release on all of an environment's targets."""

    rollout: int
    version: str
    started: datetime
    waits: dict[str, timedelta]
    has_succeeded: bool = False
    lead_time: timedelta | None = None
    has_failed: bool = False
    opens_outage: bool = False
    restored: datetime | None = None


@dataclass
class Place:
    """One app in one environment."""

    changes: list[Change] = field(default_factory=list)
    outage_of: int | None = None
    """The rollout whose failure began the outage that goes on."""
    affected: set[str] = field(default_factory=set)
    """The targets where a change has failed since the last outage began, or that were to be taken back."""
    repaired: dict[str, datetime] = field(default_factory=dict)
    """When each target succeeded with something that is no change, unless it has had an order since."""
    seen_running: set[str] = field(default_factory=set)
    local_ends: dict[str, datetime] = field(default_factory=dict)
    """Both are of local rollbacks, by `target/id`."""

    @property
    def outage(self) -> Change | None:
        latest_first = reversed(self.changes) if self.outage_of is not None else ()
        return next((one for one in latest_first if one.rollout == self.outage_of), None)

    def fail(self, change: Change, targets: Collection[str]) -> None:
        # More of its targets may turn out to be affected after the first were repaired.
        goes_on = change.opens_outage and change is self.changes[-1] and set(targets) - self.affected
        if self.outage is None and (goes_on or not change.has_failed):
            self.affected = self.affected if goes_on else set()
            self.outage_of, change.opens_outage, change.restored = change.rollout, True, None
        change.has_failed = True
        if self.outage:
            self.affected.update(targets)

    def restore(self, time: datetime) -> None:
        if outage := self.outage:
            outage.restored, self.outage_of = max(time, outage.started), None

    def hear(self, there: TargetState, time: datetime) -> None:
        name, local = there.target.name, there.rolled_back_locally
        if local and (local.epoch, local.sequence) != there.order.rank:
            return  # A later order is on its way there.
        if local is None:
            is_change = bool(self.changes) and self.changes[-1].rollout == there.rollout
            if there.order.is_good and not (there.is_removed or (is_change and there.kind == "release")):
                self.repaired.setdefault(name, time)
        elif local.outcome == "succeeded":
            # It needs no bus, so word of it may come days later.
            ended = time if f"{name}/{local.id}" in self.seen_running else min(time, local.at)
            self.repaired[name] = self.local_ends.setdefault(f"{name}/{local.id}", ended)
        else:
            self.repaired.pop(name, None)
            self.seen_running.add(f"{name}/{local.id}")

    def end_if_repaired(self, targets: Mapping[str, TargetState]) -> None:
        known = ((name, targets.get(name)) for name in (self.affected if self.outage else ()))
        left = {name for name, one in known if one and not one.is_removed and one.mode != "unmanaged"}
        if left and left <= self.repaired.keys():
            self.restore(max(self.repaired[name] for name in left))


@dataclass
class Clock:
    """What one rollout has waited for so far."""

    since: datetime
    waited: dict[str, timedelta]
    gates: set[str] = field(default_factory=set)

    def turn(self, time: datetime, gates: Collection[str]) -> None:
        for gate in self.gates:
            self.waited[gate] = self.waited.get(gate, timedelta()) + (time - self.since)
        self.since, self.gates = time, set(gates)


class Deliveries(Mutable):
    places: dict[str, Place] = Field(default_factory=dict)
    """By environment."""
    clocks: dict[int, Clock] = Field(default_factory=dict)
    """By rollout."""
    unarchived: dict[str, int] = Field(default_factory=dict)
    """By version, the last rollout before it came back."""

    def before(self, state: AppState, event: Event[facts.Fact]) -> None:
        """With the state before the entry."""
        time = event.time
        match fact := event.data:
            case facts.RolloutOpened(kind="release", partial=False):
                former = state.rollout_of(fact.version, fact.environment)
                clock = self.clocks.pop(former.id, None) if former else None
                self.clocks[fact.rollout] = clock or Clock(time, _before_opening(state, fact, time))
                self.clocks[fact.rollout].turn(time, ())
            case facts.RolloutWaited() if clock := self.clocks.get(fact.rollout):
                clock.turn(time, {wait.gate for wait in fact.waits})
            case facts.RolloutStarted() if clock := self.clocks.get(fact.rollout):
                clock.turn(time, ())
                change = Change(fact.rollout, fact.version, time, clock.waited)
                self._place(fact.environment).changes.append(change)
            case facts.RolloutEnded():
                self._end(state, fact, time)
            case facts.RolloutOpened(kind="restore") if self._place(fact.environment).outage:
                self._place(fact.environment).affected.update(fact.returns)
            case facts.TargetsOrdered(action="apply", stage="target"):
                for name in fact.targets:
                    self._place(fact.environment).repaired.pop(name, None)
            case facts.EnvironmentBarred(rollback=mark) if mark:
                place, targets = (
                    self._place(fact.environment),
                    _taken_back(state, fact.environment, mark),
                )
                latest = {one.version: one for one in place.changes}
                for change in (one for one in latest.values() if one.version in mark.left):
                    if self._may_open_outage(change, state.releases):
                        place.fail(change, targets)
                    else:
                        change.has_failed = True
            case facts.TargetsTransferred(is_rename=True) if fact.former in self.places:
                # An environment may have had the new name before, and its changes still count.
                place = self.places.pop(fact.former)
                place.changes[:0] = self._place(fact.environment).changes
                self.places[fact.environment] = place
            case facts.ReleaseUnarchived():
                self.unarchived[fact.state.release.version] = state.last_rollout
            case facts.ReleaseArchived():
                self.unarchived.pop(fact.state.release.version, None)

    def after(self, state: AppState, event: Event[facts.Fact]) -> None:
        """With the state that has the entry in it."""
        fact, time = event.data, event.time
        # A rollback of the coordinator's has yet to give its orders.
        is_early = isinstance(fact, facts.EnvironmentBarred) and fact.rollback and fact.rollback.rollout
        if isinstance(fact, _MayEndOutage) and not is_early and fact.environment in self.places:
            place, known = self._place(fact.environment), state.environment(fact.environment).targets
            if isinstance(fact, facts.TargetReported) and fact.target in known:
                place.hear(known[fact.target], time)
            place.end_if_repaired(known)

    def keep_only(self, versions: Collection[str]) -> None:
        """Drops the changes that no later change's figures depend on. A report replays its own."""
        for place in self.places.values():
            place.changes = [
                one
                for one in place.changes
                if self._may_open_outage(one, versions)
                or one.rollout == place.outage_of
                or one is place.changes[-1]
            ]

    def _may_open_outage(self, change: Change, versions: Collection[str]) -> bool:
        """Once its release has been archived, it can still fail, but no outage runs from its start."""
        return change.version in versions and change.rollout > self.unarchived.get(change.version, 0)

    def _place(self, environment: str) -> Place:
        if environment not in self.places:
            self.places[environment] = Place()
        return self.places[environment]

    def _end(self, state: AppState, fact: facts.RolloutEnded, time: datetime) -> None:
        place, rollout = self._place(fact.environment), state.rollouts[fact.rollout]
        if clock := self.clocks.pop(fact.rollout, None):
            clock.turn(time, ())
            if fact.message == facts.ENVIRONMENT_HAS_LEFT and not rollout.started:
                # If that was a rename, the release goes on waiting under the new name.
                clock.turn(time, ["start"])
                self.clocks[fact.rollout] = clock
        change = place.changes[-1] if place.changes and place.changes[-1].rollout == fact.rollout else None
        if change and fact.outcome == "failed":
            touched = [name for name, leg in rollout.legs.items() if was_touched(leg)]
            place.fail(change, [name for name in touched if not rollout.legs[name].is_good] or touched)
        elif change and fact.outcome == "succeeded":
            release, change.has_succeeded = state.releases[fact.version], True
            change.lead_time = None if release.passed(fact.environment) else time - release.release.at
        is_whole = not change.has_failed if change else rollout.kind == "rollback" and not rollout.partial
        # Without an affected target, as when the steps before failed, any way back that succeeds will do.
        is_any_way_back = rollout.kind in ("rollback", "restore") and not place.affected
        if fact.outcome == "succeeded" and (is_whole or is_any_way_back):
            place.restore(time)


def _taken_back(state: AppState, environment: str, mark: RolledBack) -> list[str]:
    def is_taken(there: TargetState) -> bool:
        if mark.rollout is None:
            return (local := there.rolled_back_locally) is not None and local.left in mark.left
        return there.version in mark.left or (there.holds is not None and there.holds.version in mark.left)

    return [
        name
        for name, there in state.environment(environment).targets.items()
        if there.target.cluster in (mark.clusters or [there.target.cluster]) and is_taken(there)
    ]


def _before_opening(state: AppState, fact: facts.RolloutOpened, time: datetime) -> dict[str, timedelta]:
    """Where an environment starts by hand, no rollout is there to wait until someone promotes."""
    release = state.releases[fact.version]
    if fact.environment in release.visits:
        return {}
    passes = (one.passed.at for one in release.visits.values() if one.passed)
    return {"start": time - max([release.release.at, *passes])}

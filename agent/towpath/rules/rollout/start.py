"""Which of an environment's prepared rollouts starts, and what the others wait for."""

from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from itertools import pairwise

from towpath.model.documents.pipeline import count_of
from towpath.model.events.facts import Fact, RolloutEnded, RolloutStarted, RolloutWaited
from towpath.model.state.app import AppState, ReleaseState
from towpath.model.state.rollout import Leg, Rollout, Wait
from towpath.model.text.wording import MOST_LINES, counted, listing
from towpath.rules.gates.approval import waiver
from towpath.rules.gates.gate import Candidate
from towpath.rules.gates.table import ADMISSION, shut, shut_before_start
from towpath.rules.gates.window import rests_at_window
from towpath.rules.image_choices import awaited_choice
from towpath.rules.rollout.together import next_step
from towpath.rules.world import World


@dataclass
class Contender:
    candidate: Candidate
    rollout: Rollout
    usable: list[Leg]
    """Prepared, and there to take an order."""
    pending: list[Leg]
    """Being prepared by an agent that is alive. Even a quorum waits for them: one may know of a fault."""
    absences: list[Wait]

    @classmethod
    def of(cls, candidate: Candidate, rollout: Rollout) -> "Contender":
        world, legs = candidate.world, rollout.legs.values()
        usable, pending, absences = [], [], []
        for leg in legs:
            if absence := world.absence(leg.target):
                absences.append(absence)
            if leg.preparation is None:
                if not (absence and world.silence(leg.target.cluster)):
                    pending.append(leg)
            elif not absence:
                usable.append(leg)
        if pending and rollout.kind == "release" and shut(ADMISSION, candidate):
            pending = []
        return cls(candidate, rollout, usable, pending, absences)

    @cached_property
    def waits(self) -> list[Wait]:
        rollout, waits = self.rollout, shut_before_start(self.candidate)
        total, needed = len(rollout.legs), rollout.needed
        if total < needed:
            cause = f"{rollout.environment} has {counted(total, 'target')}, and needs {needed}"
            remedy = "configure, label or resume a Cluster"
            waits.append(Wait(gate="targets", cause=cause, remedy=remedy, needs_person=True))
        elif total - len(self.absences) < needed:
            waits += list(dict.fromkeys(self.absences))[:MOST_LINES]
        if not waits and (awaited := awaited_choice(self.candidate, rollout)):
            waits.append(awaited)
        return waits

    @property
    def rank(self) -> tuple[int, int]:
        return _rank(self.candidate.release)

    @property
    def is_ready(self) -> bool:
        return not self.pending and not self.waits

    @property
    def is_hotfix(self) -> bool:
        """It was promoted and may overtake, and it lacks nothing but a window or a product's leave."""
        rollout = self.rollout
        may_overtake = rollout.override or rollout.definition.policy.on_newer != "queue"
        lacks_only_time = all(
            wait.gate == "product" or (wait.gate == "window" and not wait.needs_person) for wait in self.waits
        )
        return rollout.requested is not None and may_overtake and lacks_only_time and not self.pending

    @property
    def ready_since(self) -> datetime:
        return max(leg.prepare.reported for leg in self.usable if leg.prepare and leg.prepare.reported)

    @property
    def is_struggling(self) -> bool:
        return any(leg.prepare and leg.prepare.report and leg.prepare.report.retrying for leg in self.pending)


def _rank(release: ReleaseState) -> tuple[int, int]:
    """The build of an older commit stands just before the first release of a later one."""
    return (release.precedence - 1, release.release.number) if release.behind else (release.precedence, 0)


def start_next(state: AppState, world: World) -> list[Fact]:
    for environment in dict.fromkeys(one.environment for one in state.open_rollouts()):
        candidates = contenders(state, environment, world)
        if candidates and (facts := _start_one(state, candidates, state.applying(environment))):
            return facts
    return []


def contenders(state: AppState, environment: str, world: World) -> list[Contender]:
    return [
        Contender.of(candidate, rollout)
        for rollout in state.open_rollouts(environment)
        if rollout.phase == "preparing"
        and rollout.moves_forward
        and (candidate := Candidate.of(state, rollout, world))
    ]


def _start_one(state: AppState, candidates: list[Contender], applying: Rollout | None) -> list[Fact]:
    releases = sorted((one for one in candidates if one.rollout.kind == "release"), key=lambda one: one.rank)
    # While all are being prepared, none can start or be told who is ahead, whatever the gates say.
    are_all_pending = all(one.pending for one in candidates)
    first = None if are_all_pending else _first_in_line([one for one in releases if not one.waits])
    if first and first.is_ready and applying is None:
        return [*_superseded_by(state, first), _started(first)]
    if first and first.is_ready and applying and _interrupts(state, first, applying):
        message = f"{first.rollout.version} interrupted it"
        return [RolloutEnded.of(applying, outcome="superseded", message=message)]
    if applying and (hotfix := _gives_way_to(state, applying, releases)):
        message = f"it was waiting for a window, and gave way to {hotfix.rollout.version}"
        return [RolloutEnded.of(applying, outcome="superseded", message=message)]
    by_rollout = {one.rollout.id: one for one in candidates}

    def decide(rollout: Rollout) -> list[Fact]:
        candidate = by_rollout[rollout.id]
        if rollout.kind == "catch-up" and candidate.is_ready and applying is None:
            return [_started(candidate)]
        waits = [] if candidate.pending else candidate.waits or [turn(applying, first)]
        return [RolloutWaited.of(rollout, waits=waits)] if waits != rollout.waits else []

    return next_step((one.rollout for one in candidates), decide)


def _first_in_line(unblocked: list[Contender]) -> Contender | None:
    """`unblocked` is oldest first."""
    if not unblocked or unblocked[0].rollout.definition.policy.on_newer == "queue":
        return next(iter(unblocked), None)
    ready = [one for one in unblocked if one.is_ready]
    if not ready:
        return None
    # A newer release that is nearly prepared is worth the wait, or an agent that starts late would deploy
    # each release in turn. One that came after something was ready is not, or nothing might ever start.
    cut_off = min(one.ready_since for one in ready)
    nearly = [one for one in unblocked if one.rollout.opened <= cut_off and not one.is_struggling]
    return max([*ready, *nearly], key=lambda one: one.rank)


def _interrupts(state: AppState, candidate: Contender, applying: Rollout) -> bool:
    return (
        candidate.rollout.definition.policy.on_newer == "interrupt"
        and applying.kind == "release"
        and _rank(state.releases[applying.version]) < candidate.rank
    )


def _gives_way_to(state: AppState, applying: Rollout, releases: list[Contender]) -> Contender | None:
    """It does so before the hotfix can start, because if it went on it would take the hotfix's window."""
    memberships = state.open_memberships(applying.environment)
    # A product gives way as a whole. Ending one member's rollout would fail it, and might roll it back.
    if not rests_at_window(applying) or any(one.rollout == applying.id for one in memberships):
        return None
    overtaken = {one.rollout for one in memberships if one.overtaken}
    return next(
        (one for one in reversed(releases) if one.is_hotfix and one.rollout.id not in overtaken), None
    )


def turn(applying: Rollout | None, first: Contender | None = None) -> Wait:
    if applying:
        what = "rollout" if applying.kind == "release" else applying.kind.replace("remove", "removal")
        return Wait(gate="turn", cause=f"the {what} of {applying.version} is running")
    return Wait(gate="turn", cause=f"{first.rollout.version if first else 'another release'} is ahead of it")


def _superseded_by(state: AppState, winner: Contender) -> list[Fact]:
    return [
        RolloutEnded.of(one, outcome="superseded", message=f"{winner.rollout.version} went in instead")
        for one in state.open_rollouts(winner.rollout.environment)
        if one.kind != "release" or _rank(state.releases[one.version]) < winner.rank
    ]


def _started(candidate: Contender) -> RolloutStarted:
    rollout, names = candidate.rollout, [leg.target.name for leg in candidate.usable]
    left_out = sorted(rollout.legs.keys() - names)
    unaided = replace(candidate.candidate, may_override=False)
    return RolloutStarted.of(
        rollout,
        epoch=candidate.candidate.world.configuration.epoch,
        waves=_waves(names, rollout.definition.policy.waves),
        overridden=[wait.gate for wait in shut_before_start(unaided)],
        waiver=waiver(candidate.candidate) if rollout.kind == "release" else None,
        notes=[f"{listing(left_out)} could not take part, and will catch up"] if left_out else [],
    )


def _waves(targets: list[str], amounts: list[str]) -> list[list[str]]:
    """An amount that would add no target makes no wave."""
    total = len(targets)
    reached = sorted({0, total, *(min(count_of(amount, total), total) for amount in amounts)})
    return [targets[begin:end] for begin, end in pairwise(reached)]

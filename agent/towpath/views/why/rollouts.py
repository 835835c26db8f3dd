"""One rollout: how far each target has come, and what the whole waits for."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Literal

from pydantic import Field

from towpath.model.base import Model
from towpath.model.events.status import Effect, Problem, StepResult
from towpath.model.state.app import AppState
from towpath.model.state.risk import Waiver
from towpath.model.state.rollout import Attribution, Kind, Leg, Order, Outcome, Rollout, Wait
from towpath.model.text.durations import moment
from towpath.rules.gates.gate import Candidate
from towpath.rules.gates.table import ADMISSION, gates_before_start
from towpath.rules.gates.window import Schedule, schedule_of
from towpath.rules.rollout.failure import problems_of
from towpath.rules.world import World
from towpath.views.grouping import MOST_LISTED, Group, Traits, alike, grouped, likeness, urgency

RolloutState = Literal["preparing", "prepared", "waiting", "running"] | Outcome
_WELL = ("succeeded", "prepared", "pending", "untouched")
_WORST_FIRST = (
    *("failed", "unhealthy", "unknown", "dropped", "void", "waiting", "withdrawn"),
    *("applying", "preparing", "ordered", *_WELL),
)
_MOST_LANES = 20


class TargetProgress(Model):
    target: str
    state: str
    """An agent's phase, or pending, ordered, withdrawn, untouched, dropped, unhealthy or unknown."""
    message: str = ""
    wave: int | None = None
    window_opens: datetime | None = None
    problems: list[Problem] = Field(default_factory=list)
    effects: dict[Effect, int] = Field(default_factory=dict)
    """How many objects would be, or were, created, changed and so on."""
    steps: list[StepResult] = Field(default_factory=list)
    remedy: str = ""
    """For one that failed, what would end its absence, if it is absent now."""


class RolloutView(Model):
    id: int
    kind: Kind
    app: str
    version: str
    environment: str
    state: RolloutState
    partial: bool
    clusters: list[str]
    requested: Attribution | None
    overridden: list[str]
    waiver: Waiver | None = None
    opened: datetime
    started: datetime | None
    ended: datetime | None
    wave: int
    """The last that was ordered, from 1."""
    waves: int
    waits: list[Wait]
    waiting_since: datetime | None
    message: str
    problems: dict[str, list[Problem]]
    notes: list[str]
    targets: list[TargetProgress]

    @property
    def is_open(self) -> bool:
        return self.ended is None


def view_rollout(
    state: AppState, rollout: Rollout, world: World, *, with_targets: bool = True
) -> RolloutView:
    waits = _standing_waits(state, rollout, world)
    batch_of = _waves_by_target(rollout)
    ordered = [batch_of[name] for name, leg in rollout.legs.items() if "target" in leg.applies]
    return RolloutView(
        id=rollout.id,
        kind=rollout.kind,
        app=state.app,
        version=rollout.version,
        environment=rollout.environment,
        state=_state_of(rollout, waits),
        partial=rollout.partial,
        clusters=rollout.clusters,
        requested=rollout.requested,
        overridden=rollout.overridden,
        waiver=rollout.waiver,
        opened=rollout.opened,
        started=rollout.started,
        ended=rollout.ended,
        wave=max(ordered, default=0),
        waves=len(rollout.waves),
        waits=waits,
        waiting_since=rollout.waiting_since if waits else None,
        message=rollout.message,
        problems=rollout.problems,
        notes=rollout.notes,
        targets=view_progress(state, rollout, world, rollout.legs) if with_targets else [],
    )


def view_progress(
    state: AppState, rollout: Rollout, world: World, targets: Iterable[str]
) -> list[TargetProgress]:
    schedule, waves = schedule_of(state.app, rollout, [rollout.environment], world), _waves_by_target(rollout)
    return [
        _with_window(_progress(rollout, rollout.legs[name], waves.get(name), world), rollout, schedule)
        for name in targets
    ]


def _waves_by_target(rollout: Rollout) -> dict[str, int]:
    return {name: number for number, wave in enumerate(rollout.waves, 1) for name in wave}


def restore_after(state: AppState, rollout: Rollout) -> Rollout | None:
    """What took the targets back when this rollout failed."""
    wanted = ("restore", rollout.version, rollout.environment, rollout.ended)
    return next(
        (
            one
            for one in state.rollouts.values()
            if (one.kind, one.version, one.environment, one.opened) == wanted
        ),
        None,
    )


def _standing_waits(state: AppState, rollout: Rollout, world: World) -> list[Wait]:
    """Without gates that have opened since the coordinator looked, or that a mere prepare need not pass."""
    entry = Candidate.of(state, rollout, world) if rollout.phase == "preparing" and rollout.waits else None
    if entry is None:
        return rollout.waits
    opened = {gate.name for gate in gates_before_start(entry) if not gate.judge(entry)}
    waits = [wait for wait in rollout.waits if wait.gate not in opened]
    if rollout.prepare_only and not _is_prepared(rollout):
        return [wait for wait in waits if wait.gate in ("targets", *(gate.name for gate in ADMISSION))]
    return waits


def _is_prepared(rollout: Rollout) -> bool:
    return sum(leg.preparation is not None for leg in rollout.legs.values()) >= rollout.needed


def _state_of(rollout: Rollout, waits: list[Wait]) -> RolloutState:
    if not waits:
        return rollout.phase
    if rollout.phase == "running":
        orders = (order for leg in rollout.legs.values() for order in leg.applies.values())
        return "running" if any(order.has_begun and not order.has_ended for order in orders) else "waiting"
    return "prepared" if rollout.prepare_only and _is_prepared(rollout) else "waiting"


def _with_window(progress: TargetProgress, rollout: Rollout, schedule: Schedule) -> TargetProgress:
    """Where clusters have windows of their own, each target that is yet to come says when."""
    if not (schedule.is_local and rollout.is_open and progress.state in ("prepared", "withdrawn")):
        return progress
    cluster = rollout.legs[progress.target].target.cluster
    if (wait := schedule.wait_for([cluster])) is None:
        return progress
    message = f"its window opens at {moment(wait.until)}" if wait.until else wait.cause
    return progress.model_copy(update={"message": message, "window_opens": wait.until})


def _progress(rollout: Rollout, leg: Leg, wave: int | None, world: World) -> TargetProgress:
    order = max(leg.orders, key=lambda one: (one.epoch, one.sequence), default=None)
    state, message = _standing(rollout, leg, order, world)
    report = order.report if order else None
    problems = rollout.problems.get(leg.target.name) or (report.problems if report else [])
    if order and state in ("failed", "unhealthy"):
        problems = problems or problems_of(order)
        message = str(problems[0])
    is_known = leg.target.cluster in world.configuration.clusters
    absence = world.absence(leg.target) if state == "failed" and is_known else None
    changing = leg.applies.get("target") or leg.prepare
    return TargetProgress(
        target=leg.target.name,
        state=state,
        message=message,
        wave=wave,
        remedy=absence.remedy if absence else "",
        problems=problems,
        effects=changing.changes.effects if changing and changing.changes else {},
        steps=[step for one in leg.applies.values() if one.report for step in one.report.steps],
    )


def _standing(rollout: Rollout, leg: Leg, order: Order | None, world: World) -> tuple[str, str]:
    if leg.dropped:
        return "dropped", leg.dropped
    if leg.target.name in rollout.problems:
        return "failed", ""
    if order is None or (order.action == "prepare" and not rollout.is_open and rollout.kind != "dry-run"):
        return ("pending" if rollout.is_open else "untouched"), ""
    if not order.has_ended and (silence := world.silence(leg.target.cluster)):
        return "unknown", silence.cause
    if order.withdrawn and not order.has_begun and not order.expired:
        return "withdrawn", ""
    if order.stage == "before" and order.is_good:
        return ("prepared" if rollout.is_open else "untouched"), "the steps before the rollout have run here"
    if order.phase == "succeeded":
        return ("succeeded" if order.is_good else "unhealthy"), ""
    if order.report is None:
        return ("preparing" if order.action == "prepare" else order.phase), ""
    message = order.report.message or next(map(str, order.report.problems), "")
    return order.phase, f"retrying: {message}" if order.report.retrying else message


def group_progress(
    targets: Sequence[TargetProgress], *, everything: bool = False, most: int = MOST_LISTED
) -> list[Group[TargetProgress]]:
    groups = grouped(targets, _traits, everything=everything, most=most)
    if len(targets) > most:
        groups.sort(key=lambda one: (one.first.wave or 0) + 1 if one.is_well else 0)
    return groups


def wave_of(group: Group[TargetProgress], rollout: RolloutView) -> str:
    """In words, if its members share one of several."""
    waves = {one.wave for one in group.members}
    return f"wave {waves.pop()}" if rollout.waves > 1 and len(waves) == 1 and None not in waves else ""


def _traits(one: TargetProgress) -> Traits:
    is_well = one.state in _WELL
    said = likeness(one.message, *one.target.split("/")) if one.message else ""
    same = (said, one.window_opens, (one.wave, frozenset(one.effects.items())) if is_well else None)
    return Traits(one.target, urgency(one.state, _WORST_FIRST), one.state, same, is_well)


class Bar(Model):
    step: StepResult
    took: timedelta | None
    start: float
    """From 0 to 1, like `end`."""
    end: float


class TimelineRow(Model):
    progress: TargetProgress
    bars: list[Bar]
    count: int = 1
    """How many targets this one stands for."""
    is_mixed: bool = False


class Wave(Model):
    number: int | None
    """None before the rollout has started, and for targets that are in no wave."""
    lanes: list[TimelineRow]
    """Those that are not well come first."""
    succeeded: int
    targets: int


class Timeline(Model):
    length: timedelta
    waves: list[Wave]


def view_timeline(
    rollout: RolloutView, now: datetime, listed: Sequence[TargetProgress] | None = None
) -> Timeline:
    """The axis spans the steps, which are dated by the agents' clocks and not by the coordinator's.

    With `listed`, just those have lanes. Otherwise the targets of a large wave are grouped.
    """
    steps = [step for target in rollout.targets for step in target.steps]
    last = rollout.ended or now

    def end_of(step: StepResult) -> datetime:
        return step.ended or max(last, step.started)

    first = min((step.started for step in steps), default=now)
    length = max(map(end_of, steps), default=now) - first
    whole = length or timedelta(seconds=1)

    def bar(step: StepResult) -> Bar:
        took = step.ended - step.started if step.ended else None
        return Bar(
            step=step, took=took, start=(step.started - first) / whole, end=(end_of(step) - first) / whole
        )

    def lane(target: TargetProgress, count: int = 1, *, is_mixed: bool = False) -> TimelineRow:
        return TimelineRow(progress=target, bars=list(map(bar, target.steps)), count=count, is_mixed=is_mixed)

    ordered = sorted(rollout.targets, key=lambda one: (one.wave is None, one.wave, one.state in _WELL))
    waves = []
    for targets in alike(ordered, lambda one: one.wave):
        number = targets[0].wave
        if listed is not None:
            lanes = [lane(one) for one in listed if one.wave == number]
        elif len(targets) <= _MOST_LANES:
            lanes = list(map(lane, targets))
        else:
            lanes = [
                lane(one.first, len(one.members), is_mixed=one.is_mixed) for one in group_progress(targets)
            ]
        succeeded = sum(one.state == "succeeded" for one in targets)
        waves.append(Wave(number=number, lanes=lanes, succeeded=succeeded, targets=len(targets)))
    return Timeline(length=length, waves=waves)

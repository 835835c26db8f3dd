"""A rollout on one axis of time: its waves, their targets, and each target's steps."""

from datetime import datetime, timedelta
from itertools import groupby

from towpath.model.base import Model
from towpath.model.status import StepResult
from towpath.views.rollouts import RolloutView, TargetProgress

_WELL = ("succeeded", "prepared", "pending", "untouched")


class Bar(Model):
    step: StepResult
    took: timedelta | None
    start: float
    """From 0 to 1, like `end`."""
    end: float


class Lane(Model):
    progress: TargetProgress
    bars: list[Bar]


class Wave(Model):
    number: int | None
    """None before the rollout has started, and for targets that are in no wave."""
    lanes: list[Lane]
    """Those that are not well come first."""
    succeeded: int


class Timeline(Model):
    length: timedelta
    waves: list[Wave]


def view_timeline(rollout: RolloutView, now: datetime) -> Timeline:
    """The axis spans the steps, which are dated by the agents' clocks and not by the coordinator's."""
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

    ordered = sorted(rollout.targets, key=lambda one: (one.wave is None, one.wave, one.state in _WELL))
    waves = []
    for number, targets in groupby(ordered, lambda one: one.wave):
        lanes = [Lane(progress=one, bars=list(map(bar, one.steps))) for one in targets]
        succeeded = sum(lane.progress.state == "succeeded" for lane in lanes)
        waves.append(Wave(number=number, lanes=lanes, succeeded=succeeded))
    return Timeline(length=length, waves=waves)

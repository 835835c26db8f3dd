"""Where one release stands in each environment of its pipeline."""

from typing import Literal

from pydantic import Field

from towpath.model.base import Model
from towpath.model.documents.pipeline import Predecessors
from towpath.model.state.app import AppState
from towpath.model.state.rollout import RolledBack, Rollout, Wait
from towpath.rules.gates.gate import Candidate
from towpath.rules.gates.table import BEFORE_PREPARE, shut
from towpath.rules.world import World
from towpath.views.why.rollouts import RolloutState, RolloutView, restore_after, view_rollout

StopState = RolloutState | Literal["upcoming", "manual", "never", "rolled-back"]
SETBACKS = ("failed", "superseded", "aborted", "rejected", "rolled-back")


class RollbackView(RolledBack):
    state: str | None = None
    """The phase of its rollout, while that is known."""


def view_rollback(state: AppState, mark: RolledBack) -> RollbackView:
    rollout = state.rollouts.get(mark.rollout or 0)
    return RollbackView(**dict(mark), state=rollout.phase if rollout else None)


class Stop(Model):
    """One release in one environment."""

    version: str
    environment: str
    state: StopState
    """`upcoming`: it has not passed the environments before. `never`: no start rule takes its ref."""
    advisory: bool = False
    after: Predecessors = Field(default_factory=Predecessors)
    waits: list[Wait] = Field(default_factory=list)
    rollout: RolloutView | None = None
    restore: RolloutView | None = None
    """What took the targets back after a failure."""
    rolled_back: RollbackView | None = None

    @property
    def is_restoring(self) -> bool:
        return self.restore is not None and self.restore.is_open


def entries_of(state: AppState, version: str, world: World) -> dict[str, Candidate]:
    entries = {}
    for name, environment in world.configuration.environments(state.app).items():
        last = state.rollout_of(version, name)
        entries[name] = Candidate(
            state, state.releases[version], environment, world, last if last and last.is_open else None
        )
    return entries


def stop_at(entry: Candidate, *, with_targets: bool = True) -> Stop:
    """The targets are most of the work, so a list of releases does without them."""
    last = entry.state.rollout_of(entry.version, entry.environment.name)
    stop = (
        stop_of(entry.state, last, entry.world, with_targets=with_targets)
        if last
        else Stop(version=entry.version, environment=entry.environment.name, state="upcoming")
    )
    changes: dict[str, object] = {
        # The rollout may be from before a rename.
        "environment": entry.environment.name,
        "advisory": entry.environment.advisory,
        "after": entry.after,
    }
    if entry.rollout or stop.state == "failed":
        return stop.model_copy(update=changes)
    # A pass is kept when a later attempt is called off, and a partial rollout is no result at all.
    outcome = entry.visit.outcome
    if outcome:
        changes["state"] = "succeeded" if entry.visit.passed and outcome != "failed" else outcome
    else:
        waits = shut(BEFORE_PREPARE, entry)
        changes |= {"state": _state_at_the_door(entry, {wait.gate for wait in waits}), "waits": waits}
    return _marked(entry.state, stop.model_copy(update=changes), entry.visit.rolled_back)


def _marked(state: AppState, stop: Stop, mark: RolledBack | None) -> Stop:
    """A failure stays one, and a release is still there if only its values went back."""
    if mark is None:
        return stop
    is_gone = mark.to != stop.version and stop.state != "failed"
    changes = {"rolled_back": view_rollback(state, mark)} | ({"state": "rolled-back"} if is_gone else {})
    return stop.model_copy(update=changes)


def stop_of(state: AppState, rollout: Rollout, world: World, *, with_targets: bool = True) -> Stop:
    """By this rollout alone, whatever earlier ones achieved."""
    view, restore = (
        view_rollout(state, rollout, world, with_targets=with_targets),
        restore_after(state, rollout),
    )
    stop = Stop(
        version=rollout.version,
        environment=rollout.environment,
        state=view.state,
        waits=view.waits,
        rollout=view,
        restore=view_rollout(state, restore, world, with_targets=with_targets) if restore else None,
    )
    release = state.releases.get(rollout.version)
    visit = release.visits.get(rollout.environment) if release else None
    mark = (
        visit.rolled_back
        if visit and rollout.kind == "release" and rollout.started and rollout.ended
        else None
    )
    is_later = mark and (mark.rollout > rollout.id if mark.rollout else mark.attribution.at >= rollout.opened)
    return _marked(state, stop, mark if is_later else None)


def _state_at_the_door(entry: Candidate, shut_gates: set[str]) -> StopState:
    if "ref" in shut_gates:
        return "never"
    if entry.rule and entry.rule.when == "manual":
        return "manual"
    if "after" in shut_gates:
        return "upcoming"
    name = entry.environment.name
    if entry.release.release.number < entry.state.environment(name).newest or name in entry.release.skipped:
        return "superseded"
    # With every gate open, the rollout is in a journal entry that has not been read yet.
    return "waiting" if shut_gates else "preparing"

"""Removals that wait for their gates, and the dry runs that plan a removal or a rollback."""

from towpath.model.events.facts import (
    ApprovalsVoided,
    EnvironmentBarred,
    Fact,
    RolloutEnded,
    RolloutWaited,
)
from towpath.model.events.status import Problem
from towpath.model.state.app import AppState, TargetState
from towpath.model.state.rollout import Attribution, Rollout
from towpath.rules.config.configuration import Configuration
from towpath.rules.config.definition import targets_of
from towpath.rules.config.renames import pending_transfers
from towpath.rules.gates.approval import revoked
from towpath.rules.gates.gate import Candidate
from towpath.rules.gates.table import shut_before_start
from towpath.rules.rollout.admission import in_one_wave
from towpath.rules.rollout.failure import failed, problems_of
from towpath.rules.rollout.orders import order_to_prepare
from towpath.rules.rollout.preflight import prepare_deadline, unanswered
from towpath.rules.rollout.preparation import has_target_changed
from towpath.rules.world import World


def start_removal(state: AppState, world: World) -> list[Fact]:
    for rollout in state.open_rollouts():
        if (rollout.kind, rollout.phase) == ("remove", "preparing") and (
            facts := _next(state, rollout, world)
        ):
            return facts
    return []


def _next(state: AppState, rollout: Rollout, world: World) -> list[Fact]:
    candidate, name = Candidate.of(state, rollout, world), rollout.environment
    assert candidate is not None and rollout.requested is not None
    if _has_changed(state, rollout, world):
        return [RolloutEnded.of(rollout, outcome="superseded", message="its targets have changed since")]
    if cause := revoked(candidate):
        return [ApprovalsVoided.of(rollout, cause=cause)]
    if waits := shut_before_start(candidate):
        asking = _order_plans(state, rollout, world) if candidate.environment.approval else []
        return asking or ([RolloutWaited.of(rollout, waits=waits)] if waits != rollout.waits else [])
    is_tidying = rollout.legs.keys() <= left_behind(state, name, world.configuration).keys()
    return [
        *make_way(state, name, f"{rollout.requested.by} removed {state.app} from {name}", rollout.requested),
        *([] if is_tidying else [EnvironmentBarred(environment=name)]),
        in_one_wave(rollout, world),
    ]


def _has_changed(state: AppState, rollout: Rollout, world: World) -> bool:
    now = installed(state, rollout.environment)
    passing = (
        one for one in pending_transfers(state, world.configuration) if one.giver == rollout.environment
    )
    return (
        (not rollout.partial and now.keys() != rollout.legs.keys())
        or any(rollout.legs.keys() & one.targets for one in passing)
        or any(
            name not in now
            or now[name].version != rollout.version_at(leg)
            or has_target_changed(state, rollout, leg)
            for name, leg in rollout.legs.items()
        )
    )


def make_way(state: AppState, environment: str, message: str, attribution: Attribution) -> list[Fact]:
    return [
        RolloutEnded.of(one, outcome="superseded", message=message, attribution=attribution)
        for one in state.open_rollouts(environment)
        if one.phase == "running" or one.kind == "catch-up"
    ]


def installed(state: AppState, environment: str) -> dict[str, TargetState]:
    return {name: one for name, one in state.environment(environment).targets.items() if not one.is_removed}


def left_behind(state: AppState, environment: str, configuration: Configuration) -> dict[str, TargetState]:
    """Targets that the pipeline no longer names, and that nobody has removed or forgotten."""
    defined = configuration.environments(state.app).get(environment)
    named = {target.name for target in targets_of(configuration, state.app, defined)} if defined else set()
    return {name: there for name, there in installed(state, environment).items() if name not in named}


def run_dry(state: AppState, world: World) -> list[Fact]:
    for rollout in state.open_dry_runs():
        if facts := _order_plans(state, rollout, world) or _end(rollout, world):
            return facts
    return []


def _order_plans(state: AppState, rollout: Rollout, world: World) -> list[Fact]:
    if not (unasked := [name for name, leg in rollout.legs.items() if leg.prepare is None]):
        return []
    return [order_to_prepare(state, rollout, unasked, world)]


def _end(rollout: Rollout, world: World) -> list[Fact]:
    """Nobody waits for a silent agent, as the rollback or removal would not."""
    problems = {}
    for name, leg in rollout.legs.items():
        if leg.preparation:
            continue
        if leg.prepare and leg.prepare.has_ended:
            problems[name] = problems_of(leg.prepare)
        elif world.has_listened and (silence := world.silence(leg.target.cluster)):
            problems[name] = [Problem(message=f"not reached: {silence.cause}")]
        elif (deadline := prepare_deadline(rollout, leg, world)) and world.is_overdue(deadline):
            problems[name] = [unanswered(rollout, leg)]
        else:
            return []
    return [failed(rollout, problems) if problems else RolloutEnded.of(rollout, outcome="succeeded")]

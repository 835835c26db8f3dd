"""Stops what is recalled, and takes it back. It is the state that asks for this, so nothing can be missed."""

from collections.abc import Collection

from towpath.model.events.facts import Fact, RolloutEnded
from towpath.model.events.requests import RollbackRequest
from towpath.model.state.app import AppState, TargetState
from towpath.model.state.recall import Recall
from towpath.model.state.rollout import Rollout
from towpath.model.text.wording import listing
from towpath.rules.auth.access import Refusal
from towpath.rules.config.configuration import Configuration
from towpath.rules.recalls.coverage import Coverage, recalls_of
from towpath.rules.requests.context import NeedsArchived, RequestContext
from towpath.rules.requests.rollback import reachable_targets, rollback
from towpath.rules.rollout.catch_up import RETRY_AFTER
from towpath.rules.rollout.lag import targets_behind
from towpath.rules.rollout.removal import installed
from towpath.rules.rollout.rollback import Destination
from towpath.rules.world import World

# A running rollout may stand at these for days. Its other waits have a deadline.
_LASTING_WAITS = ("freeze", "suspension", "window")


def enforce_recalls(state: AppState, world: World) -> list[Fact]:
    for name in state.environments if recalls_of(state, world.configuration) else ():
        coverage = Coverage(state, name, world.configuration)
        for rollout in state.open_rollouts(name):
            if recall := _stopping(rollout, coverage):
                message, attribution = recall.in_words, recall.attribution
                return [RolloutEnded.of(rollout, outcome="aborted", message=message, attribution=attribution)]
            if _delays_catch_up(state, rollout, coverage, world):
                message = "a target must first catch up, to drop what is recalled"
                return [RolloutEnded.of(rollout, outcome="superseded", message=message)]
        if (due := due_to_go_back(state, name, coverage, world)) and not is_worth_waiting(state, name, due):
            try:
                return go_back(state, name, due, world)
            except Refusal:
                continue  # The targets are listed as exposed, with this cause.
    return []


def is_worth_waiting(state: AppState, environment: str, due: Collection[str]) -> bool:
    """Whatever is being applied is free of it, and will replace it, unless it is held up on its way."""
    if (applying := state.applying(environment)) is None:
        return False
    orders = (applying.legs[name].applies.get("target") if name in applying.legs else None for name in due)
    return not _is_held_up(applying) or all(order and order.has_begun for order in orders)


def _is_held_up(applying: Rollout | None) -> bool:
    return applying is not None and any(wait.gate in _LASTING_WAITS for wait in applying.waits)


def _stopping(rollout: Rollout, coverage: Coverage) -> Recall | None:
    if rollout.kind == "remove" or (rollout.kind, rollout.phase) == ("catch-up", "preparing"):
        return None  # A catch-up would only be opened again, so it waits at the gate.
    if rollout.moves_forward:
        return coverage.of_rollout(rollout.version, rollout)
    if rollout.kind == "rollback":
        return coverage.of_pass(rollout.version, rollout.restores, rollout.legs)
    found = [
        coverage.of_render(back.version, name, back.render) if (back := leg.returns_to) else None
        for name, leg in rollout.legs.items()
    ]
    return found[0] if found and all(found) else None


def _delays_catch_up(state: AppState, rollout: Rollout, coverage: Coverage, world: World) -> bool:
    """No catch-up opens beside a rollout of the current release, which may wait at a gate for days."""
    there = state.environment(rollout.environment)
    is_held_up = (rollout.kind, rollout.phase) == ("release", "preparing") and rollout.waits
    current = there.current
    if not (is_held_up and current and current.version == rollout.version) or current.is_rolled_back:
        return False
    behind = targets_behind(state, rollout.environment, world.configuration)
    known = (
        there.targets.get(one.name) for one in behind if one.name in rollout.legs and not world.absence(one)
    )
    return any(one and _may_catch_up(one, world) and coverage.running_at(one) for one in known)


def _may_catch_up(there: TargetState, world: World) -> bool:
    """Where the release has failed, another rollout may be what repairs it.

    A rollback may only have run out of time while its agent was away, so a catch-up gets one try.
    """
    if there.order.phase != "failed":
        return True
    return there.kind in ("rollback", "restore") and world.now - there.order.at >= RETRY_AFTER


def due_to_go_back(state: AppState, environment: str, coverage: Coverage, world: World) -> dict[str, Recall]:
    """The targets that run something recalled, and that neither a rollback nor a catch-up has taken on."""
    configuration = world.configuration
    due = {
        name: running.recall
        for name, there in installed(state, environment).items()
        if (running := coverage.running_at(there)) and not _is_seen_to(state, there, coverage, world)
    }
    if not due:
        return due
    named = {one.name for one in reachable_targets(state, environment, configuration)}
    version = _last_good(state, environment)
    if environment in configuration.environments(state.app) and not (version and coverage.of_pass(version)):
        # No catch-up begins beside a running rollout, so one that is held up must make way for a rollback.
        is_blocked = _is_held_up(state.applying(environment))
        behind = targets_behind(state, environment, configuration)
        named -= {target.name for target in behind if not is_blocked or world.absence(target)}
    return {name: recall for name, recall in due.items() if name in named}


def _is_seen_to(state: AppState, there: TargetState, coverage: Coverage, world: World) -> bool:
    """Where the journal may not know the latest, or a cluster's admin has stepped in, a person decides."""
    if there.rolled_back_locally or there.doubt:
        return True
    is_way_back = there.kind in ("rollback", "restore", "catch-up")
    return is_way_back and not _leads_to_recalled(state, there, coverage) and not _may_retry(there, world)


def _leads_to_recalled(state: AppState, there: TargetState, coverage: Coverage) -> bool:
    """A rollback is judged as its request was, or one that did not help would be asked for without end."""
    if there.kind == "restore":
        render = there.good.render if there.good else None
        return bool(coverage.of_render(there.version, there.target.name, render))
    rollout = state.rollouts.get(there.rollout)
    return bool(coverage.of_pass(there.version, rollout.restores if rollout else None, [there.target.name]))


def _was_missed(there: TargetState) -> bool:
    return there.kind in ("rollback", "restore") and there.order.phase == "void" and not there.divergence


def _may_retry(there: TargetState, world: World) -> bool:
    """The way back never began there. No catch-up makes up for that if, say, the pipeline is gone."""
    if not _was_missed(there) or world.absence(there.target):
        return False
    alive = world.alive_since(there.target.cluster)
    return bool(alive and alive > there.order.at) or world.now - there.order.at >= RETRY_AFTER


def awaits_retry(state: AppState, configuration: Configuration) -> bool:
    return bool(recalls_of(state, configuration)) and any(
        _was_missed(there) and Coverage(state, name, configuration).running_at(there)
        for name, environment in state.environments.items()
        for there in environment.targets.values()
    )


def _last_good(state: AppState, environment: str) -> str | None:
    last = state.environment(environment).last_current
    return last.version if last else None


def _way_back(
    state: AppState, environment: str, due: Collection[str], coverage: Coverage
) -> tuple[Destination | None, list[TargetState]]:
    """With the targets that take it, or none if the whole environment does."""
    there, version = state.environment(environment), _last_good(state, environment)
    targets = [there.targets[name] for name in due]
    if version is None:
        return None, []
    if coverage.of_pass(version):
        # What has been removed must not be installed again.
        return _one_before(state, environment, version), [] if there.current else targets
    for one in (one for one in targets if one.kind == "rollback" and one.version != version):
        # It was taken back from the current release, so it does not return to that.
        is_recalled = _leads_to_recalled(state, one, coverage)
        destination = (
            _one_before(state, environment, one.version) if is_recalled else Destination(one.version)
        )
        return destination, [other for other in targets if other.rollout == one.rollout]
    return Destination(version), targets


def go_back(state: AppState, environment: str, due: dict[str, Recall], world: World) -> list[Fact]:
    """By one good rollout, as `rollback` would. Raises Refusal if that cannot be, or is recalled too."""
    _require_certainty(state, environment, world.configuration)
    destination, targets = _way_back(
        state, environment, due, Coverage(state, environment, world.configuration)
    )
    if destination is None:
        raise Refusal(f"no other release of {state.app} succeeded in {environment} before it")
    recall = next(iter(due.values()))
    reason = f"{recall.subject} was recalled: {recall.attribution.reason}"
    attribution = recall.attribution.model_copy(update={"at": world.now, "reason": reason})
    context = RequestContext.of_admin(state, attribution, world)
    request = RollbackRequest(
        app=state.app,
        environment=environment,
        to=destination.version,
        rollout=destination.rollout,
        clusters=sorted({one.target.cluster for one in targets}),
    )
    try:
        return rollback(context, request)[0]
    except NeedsArchived:
        command = f"towpath rollback {state.app} --env {environment} --to {destination.version}"
        raise Refusal(
            f"{destination.version}, the release before it, is archived", [f"next: {command}"]
        ) from None


def _require_certainty(state: AppState, environment: str, configuration: Configuration) -> None:
    """A target may hold a later release than the restored journal knows, and must not lose it unasked."""
    if not state.is_unsettled(environment):
        return
    known = state.environment(environment).targets
    names = (one.name for one in reachable_targets(state, environment, configuration))
    if doubted := [name for name in names if name in known and known[name].doubt]:
        raise Refusal(
            f"the journal was restored, and may not know what is on {listing(doubted)}",
            [f"next: towpath rollback {state.app} --env {environment} --to VERSION"],
        )


def _one_before(state: AppState, environment: str, version: str) -> Destination | None:
    visit = state.releases[version].visits.get(environment) if version in state.releases else None
    if visit and visit.replaced and all(one.version != version for one in state.recalls):
        return Destination(version, max(visit.replaced))
    history = state.environment(environment).history
    earlier = history[: history.index(version)] if version in history else []
    return Destination(earlier[-1]) if earlier else None

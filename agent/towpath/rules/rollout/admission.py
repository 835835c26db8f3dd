"""When a release enters an environment by itself."""

from collections.abc import Iterator
from typing import Any

from towpath.model.events.facts import Fact, ReleaseSkipped, RolloutEnded, RolloutOpened, RolloutStarted
from towpath.model.state.app import AppState, ReleaseState
from towpath.model.state.rollout import Definition, Kind, Rollout
from towpath.rules.config.definition import define
from towpath.rules.config.renames import pending_transfers
from towpath.rules.evolve.rollouts import REMEMBERED_HISTORY
from towpath.rules.gates import after, ref, start
from towpath.rules.gates.gate import Candidate
from towpath.rules.gates.table import BEFORE_PREPARE, BEFORE_PROMOTE, shut
from towpath.rules.requests.context import unarchived
from towpath.rules.world import World

MOST_WAITING = 25


def open_next(state: AppState, world: World) -> list[Fact]:
    """May raise NeedsArchived."""
    # Until it has its targets and its history, every release would seem new to it.
    taking_over = {one.taker for one in pending_transfers(state, world.configuration)}
    for name, environment in world.configuration.environments(state.app).items():
        if name in taking_over:
            continue
        newest = state.environments[name].newest if name in state.environments else 0
        for version, release in state.releases.items():
            # The gates would say so too, but this is asked at every step, and is true of nearly all.
            if name in release.visits or release.release.number < newest:
                continue
            candidate = Candidate(state, release, environment, world)
            if _may_enter(candidate):
                if skipped := _skipped(candidate):
                    return [skipped]
                return [opened(state, "release", version, name, define(world.configuration, state.app, name))]
        if len(state.index.others) <= MOST_WAITING:
            continue
        waiting = [
            one for one in state.open_rollouts(name) if one.kind == "release" and one.phase == "preparing"
        ]
        if len(waiting) > MOST_WAITING and environment.rollout.on_newer != "queue":
            message = f"{MOST_WAITING} later releases are waiting too"
            of_products = {one.rollout for one in state.open_memberships(name)}
            oldest = next(one for one in waiting if one.id not in of_products)
            return [RolloutEnded.of(oldest, outcome="superseded", message=message)]
    return []


def _may_enter(candidate: Candidate) -> bool:
    return not any(gate.judge(candidate) for gate in BEFORE_PREPARE)


def may_yet_enter(state: AppState, release: ReleaseState, world: World) -> bool:
    """By itself, as once someone has vouched for it, and so with no request that names it."""
    return any(
        not shut((ref.GATE, start.GATE, after.GATE), Candidate(state, release, environment, world))
        for name, environment in world.configuration.environments(state.app).items()
        if name not in release.visits
    )


def _skipped(candidate: Candidate) -> ReleaseSkipped | None:
    """A release that has stood at the door since an earlier revision is let in by the change since.

    It gives way to any newer one that has come as far. That it may then fail is no reason to try this one.
    """
    state, name, release = candidate.state, candidate.environment.name, candidate.release
    was_waiting = state.rollout_of(candidate.version, name) is not None
    if release.revision >= candidate.world.configuration.revision or was_waiting:
        return None
    for rival in _rivals(candidate):
        if (newer := rival.release).precedence <= release.release.number:
            continue
        has_entered = name in newer.visits and not newer.rolled_back_in and not shut(BEFORE_PROMOTE, rival)
        if has_entered or _may_enter(rival):
            return ReleaseSkipped(environment=name, version=candidate.version, newest=rival.version)
    return None


def _rivals(candidate: Candidate) -> Iterator[Candidate]:
    """Newest first, and then the archived ones of its line. May raise NeedsArchived."""
    state, own, world = candidate.state, candidate.release, candidate.world
    for other in sorted(state.releases.values(), key=lambda one: -one.release.number):
        yield Candidate(state, other, candidate.environment, world)
    archived = state.archived.items()
    newer = ((one.number, version) for version, one in archived if one.line == own.line)
    for number, version in sorted(newer, reverse=True):
        if number > own.release.number and _may_have_come_as_far(candidate, version, number):
            other = unarchived(state, version, world)
            with_it = state.model_copy(update={"releases": {version: other, **state.releases}})
            yield Candidate(with_it, other, candidate.environment, world)


def _may_have_come_as_far(candidate: Candidate, version: str, number: int) -> bool:
    """It only spares reading the archive."""

    def may_have_passed(name: str) -> bool:
        history = candidate.state.environment(name).history
        oldest = candidate.state.summary_of(history[0]) if len(history) >= REMEMBERED_HISTORY else None
        is_forgotten = oldest is not None and number < oldest.number
        return version in history or is_forgotten or candidate.environments[name].advisory

    after = candidate.after
    return all(map(may_have_passed, after.all)) and (not after.any or any(map(may_have_passed, after.any)))


def opened(
    state: AppState, kind: Kind, version: str, environment: str, definition: Definition, **fields: Any
) -> RolloutOpened:
    return RolloutOpened(
        rollout=state.last_rollout + 1,
        kind=kind,
        version=version,
        environment=environment,
        definition=definition,
        **fields,
    )


def at_once(opening: RolloutOpened, world: World) -> list[Fact]:
    """Rollbacks and restores pass every gate."""
    return [opening, in_one_wave(opening, world)]


def in_one_wave(rollout: Rollout | RolloutOpened, world: World) -> RolloutStarted:
    wave = [target.name for target in rollout.definition.targets]
    return RolloutStarted.of(rollout, epoch=world.configuration.epoch, waves=[wave])

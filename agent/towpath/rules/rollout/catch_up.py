"""A cluster that was offline, rebuilt or added later gets the current release in a rollout of its own."""

from datetime import timedelta

from towpath.model.documents.pipeline import RolloutPolicy
from towpath.model.events.facts import Fact, RolloutEnded, RolloutOpened
from towpath.model.events.promotion import Target
from towpath.model.state.app import AppState, Current
from towpath.model.state.rollout import Definition, Kind
from towpath.rules.config.renames import pending_transfers
from towpath.rules.rollout.lag import targets_behind
from towpath.rules.world import World

RETRY_AFTER = timedelta(minutes=15)


def catch_up(state: AppState, world: World) -> list[Fact]:
    for name in world.configuration.environments(state.app):
        if name in state.environments and (
            facts := _end_needless(state, name, world) or _open_needed(state, name, world)
        ):
            return facts
    return []


def _end_needless(state: AppState, environment: str, world: World) -> list[Fact]:
    waiting = [
        one for one in state.open_rollouts(environment) if one.kind == "catch-up" and one.phase == "preparing"
    ]
    if not waiting:
        return []
    behind = {target.name for target in targets_behind(state, environment, world.configuration)}
    versions = {one.version for one in waiting}
    taken = {version: _taken_by("release", state, environment, version) for version in versions}
    return [
        RolloutEnded.of(one, outcome="superseded", message="its targets have changed")
        for one in waiting
        if one.clusters[0] in taken[one.version] or not one.legs.keys() <= behind
    ]


def _open_needed(state: AppState, environment: str, world: World) -> list[Fact]:
    current = state.environment(environment).current
    if current is None or state.applying(environment):
        return []
    due = [
        target
        for target in targets_behind(state, environment, world.configuration)
        if not world.absence(target) and not _has_just_failed(state, environment, current, target, world)
    ]
    if not due:
        return []
    for transfer in pending_transfers(state, world.configuration):
        coming = set(transfer.targets if transfer.taker == environment else ())
        due = [one for one in due if one.name not in coming]
    taken = _taken_by("release", state, environment, current.version)
    taken |= _taken_by("catch-up", state, environment, current.version)
    by_cluster: dict[str, list[Target]] = {}
    for target in (one for one in due if one.cluster not in taken):
        by_cluster.setdefault(target.cluster, []).append(target)
    policy = RolloutPolicy(timeout=current.definition.policy.timeout)
    return [
        RolloutOpened(
            rollout=number,
            kind="catch-up",
            version=current.version,
            environment=environment,
            definition=Definition(recipe=current.definition.recipe, targets=targets, policy=policy),
            partial=True,
            clusters=[cluster],
        )
        for number, (cluster, targets) in enumerate(by_cluster.items(), state.last_rollout + 1)
    ]


def _taken_by(kind: Kind, state: AppState, environment: str, version: str) -> set[str]:
    """By cluster. Two rollouts of one release would share the key of their prepare orders."""
    rollouts = (one for one in state.open_rollouts(environment) if (one.kind, one.version) == (kind, version))
    return {leg.target.cluster for one in rollouts for leg in one.legs.values()}


def _has_just_failed(
    state: AppState, environment: str, current: Current, target: Target, world: World
) -> bool:
    lately = world.now - RETRY_AFTER
    there = state.environment(environment).targets.get(target.name)
    if (
        there
        and there.rollout == current.rollout
        and there.order.phase == "failed"
        and there.order.at > lately
    ):
        return True
    return any(
        (one.kind, one.environment, one.clusters) == ("catch-up", environment, [target.cluster])
        and one.id > current.rollout
        and one.phase in ("failed", "aborted")
        and one.ended is not None
        and one.ended > lately
        for one in state.index.at(target.cluster)
    )

"""A cluster that was offline, rebuilt or added later gets the current release in a rollout of its own."""

from collections import defaultdict
from datetime import timedelta

from towpath.model.facts import Fact, RolloutEnded
from towpath.model.pipeline import RolloutPolicy
from towpath.model.promotion import Target
from towpath.model.rollout import Definition
from towpath.model.state import AppState, Current, TargetState
from towpath.rules.configuration import Configuration
from towpath.rules.definition import define
from towpath.rules.opening import opened
from towpath.rules.world import World

RETRY_AFTER = timedelta(minutes=15)


def catch_up(state: AppState, world: World) -> list[Fact]:
    for name in world.configuration.environments(state.app):
        if facts := _end_needless(state, name, world) or _open_needed(state, name, world):
            return facts
    return []


def targets_behind(state: AppState, environment: str, configuration: Configuration) -> list[Target]:
    there = state.environment(environment)
    if there.current is None:
        return []
    # What was approved for a target stays as it was; only a new target takes today's values.
    approved = {target.name: target for target in there.current.definition.targets}
    return [
        approved.get(target.name, target)
        for target in define(configuration, state.app, environment).targets
        if _is_behind(there.targets.get(target.name), there.current)
    ]


def _is_behind(there: TargetState | None, current: Current) -> bool:
    if there is None:
        return True
    order, holds = there.order, there.holds
    if not order.has_ended or (
        order.action == "remove" and (order.epoch, order.sequence) >= current.first_order
    ):
        return False
    if holds is None or (holds.epoch, holds.sequence) < current.first_order:
        return True
    return there.going_back and order.phase == "void" and holds.version != current.version


def _end_needless(state: AppState, environment: str, world: World) -> list[Fact]:
    for rollout in state.open_rollouts(environment):
        if rollout.kind == "catch-up" and rollout.phase == "preparing":
            behind = {target.name for target in targets_behind(state, environment, world.configuration)}
            if not rollout.legs.keys() <= behind:
                return [RolloutEnded.of(rollout, outcome="superseded", message="its targets have changed")]
    return []


def _open_needed(state: AppState, environment: str, world: World) -> list[Fact]:
    current = state.environment(environment).current
    if current is None or state.applying(environment):
        return []
    by_cluster: dict[str, list[Target]] = defaultdict(list)
    for target in targets_behind(state, environment, world.configuration):
        if not world.absence(target):
            by_cluster[target.cluster].append(target)
    for rollout in state.rollouts.values():
        if (rollout.environment, rollout.version) != (
            environment,
            current.version,
        ) or not rollout.moves_forward:
            continue
        has_just_failed = (
            rollout.kind == "catch-up"
            and rollout.phase in ("failed", "aborted")
            and rollout.ended is not None
            and current.since <= rollout.ended > world.now - RETRY_AFTER
        )
        # Two rollouts of one release would share the key of their prepare orders.
        for leg in rollout.legs.values() if rollout.is_open or has_just_failed else ():
            by_cluster.pop(leg.target.cluster, None)
    for cluster, targets in by_cluster.items():
        policy = RolloutPolicy(timeout=current.definition.policy.timeout)
        definition = Definition(recipe=current.definition.recipe, targets=targets, policy=policy)
        return [
            opened(
                state, "catch-up", current.version, environment, definition, partial=True, clusters=[cluster]
            )
        ]
    return []

"""The promotions that a fact sends. Call it before the fact is applied."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from towpath.model.events import facts
from towpath.model.events.facts import AppResumed, Fact, ModesChanged
from towpath.model.events.promotion import (
    DRY_RUNS,
    RENAMED_ENVIRONMENTS,
    FormerName,
    Mode,
    Promotion,
    Recipe,
    Target,
    features_needed,
    promotion_key,
)
from towpath.model.state.app import AppState, EnvironmentState, TargetState
from towpath.model.state.release import Release
from towpath.model.state.rollout import Leg, Order, Rollout, has_begun
from towpath.rules.evolve.targets import order_given
from towpath.rules.evolve.transfers import former_name
from towpath.rules.world import World


class Dispatch(NamedTuple):
    cluster: str
    key: str
    promotion: Promotion | None
    """None is a tombstone."""


def dispatches(state: AppState, fact: facts.Fact) -> Iterator[Dispatch]:
    if isinstance(fact, facts.TargetReported) and has_begun(fact.report):
        yield from _spent(state, fact)
    if isinstance(fact, facts.TargetsTransferred):
        yield from (_under_new_name(state, fact, target) for target in fact.targets)
    if isinstance(fact, facts.ModesChanged):
        yield from (_amended(state, fact.environment, name, mode) for name, mode in fact.modes.items())
    if isinstance(fact, facts.TargetsForgotten):
        yield from (_amended(state, fact.environment, name, "unmanaged") for name in fact.targets)
    if not isinstance(fact, facts.RolloutFact) or isinstance(fact, facts.RolloutOpened):
        return
    rollout = state.rollouts[fact.rollout]
    legs = rollout.legs
    match fact:
        case facts.TargetsOrdered():
            for sequence, name in enumerate(fact.targets, fact.sequence):
                order = Order(
                    epoch=fact.epoch,
                    sequence=sequence,
                    action=fact.action,
                    stage=fact.stage,
                    at=rollout.opened,
                    deadline=fact.deadline,
                )
                yield _dispatch(state, rollout, legs[name], order, withdrawn=False)
        case facts.RolloutRedefined():
            staying = {target.name for target in fact.definition.targets}
            yield from _tombstones(state, rollout, [leg for name, leg in legs.items() if name not in staying])
        case facts.RolloutStarted():
            yield from _tombstones(state, rollout, legs.values())
        case facts.OrdersWithdrawn():
            for name in fact.targets:
                yield _dispatch(state, rollout, legs[name], legs[name].applies[fact.stage], withdrawn=True)
        case facts.TargetsDropped():
            yield from _withdrawals(state, rollout, [legs[name] for name in fact.causes])
        case facts.RolloutEnded() if rollout.phase == "preparing":
            yield from _tombstones(state, rollout, legs.values())
        case facts.RolloutEnded():
            yield from _withdrawals(state, rollout, legs.values())


def recipe_run_by(state: AppState, version: str, environment: str) -> Recipe | None:
    """What a release last succeeded with in an environment, or else was last tried with."""
    targets = state.environment(environment).targets.values()
    formerly = (former.environment for there in targets if there.is_newcomer for former in there.formerly)
    for name in (environment, *formerly):
        if passed := state.releases[version].passed(name):
            return passed.recipe
        if tried := state.rollout_of(version, name):
            return tried.definition.recipe
    return None


def _spent(state: AppState, fact: facts.TargetReported) -> Iterator[Dispatch]:
    """An order that has begun is withdrawn, or a rebuilt cluster could begin it again past the gates.

    It then also says that it has reached the target, so that state from an earlier backup is known as such.
    """
    there, holds = state.environment(fact.environment).targets.get(fact.target), fact.report.holds
    reached = None
    if there and there.order.id == fact.promotion and there.reached != there.order.rank:
        is_removed = (there.order.action, fact.report.phase) == ("remove", "succeeded")
        if is_removed or (holds and (holds.epoch, holds.sequence) == there.order.rank):
            reached = there.order.rank
    if given := order_given(state, fact.environment, fact.target, fact.promotion):
        rollout, leg, order = given
        is_live = rollout.ended is None and not order.withdrawn
        if order.action != "prepare" and (reached or is_live):
            yield _dispatch(state, rollout, leg, order, withdrawn=True, reached=reached)


def _under_new_name(state: AppState, fact: facts.TargetsTransferred, target: str) -> Dispatch:
    """The last order, which has ended and runs nothing. Its agent takes the target over, and watches on."""
    there = state.environments[fact.former].targets[target]
    order, formerly = _last_order(state, fact.former, there), [*there.formerly, former_name(state, fact)]
    features = _features(order.release, order.recipe, order.target, formerly)
    return _sent_again(
        order, environment=fact.environment, withdrawn=True, formerly=formerly, features=features
    )


def _amended(state: AppState, environment: str, target: str, mode: Mode) -> Dispatch:
    there = state.environments[environment].targets[target]
    return _sent_again(_last_order(state, environment, there), mode=mode, amendment=there.amendment + 1)


def _sent_again(order: Promotion, **changes: object) -> Dispatch:
    order = order.model_copy(update=changes)
    return Dispatch(order.target.cluster, order.key, order)


def _last_order(state: AppState, environment: str, there: TargetState) -> Promotion:
    for rollout in state.index.at(there.target.cluster):
        leg = rollout.legs.get(there.target.name) if rollout.environment == environment else None
        if leg and (order := leg.applies.get("target")) and order.id == there.order.id:
            return _promotion(state, rollout, leg, order, withdrawn=order.withdrawn)
    # Its rollout has ended, so it cannot begin. One that has begun goes on from what its agent has stored.
    release, recipe = state.releases[there.version], recipe_run_by(state, there.version, environment)
    assert recipe is not None, "a release that a target was ordered to stays in the state, with its rollout"
    return Promotion(
        epoch=there.order.epoch,
        sequence=there.order.sequence,
        action=there.order.action,
        environment=environment,
        target=there.target,
        release=release.as_ordered_in(environment),
        recipe=recipe,
        pins=release.pins,
        render=there.holds.render if there.holds else None,
        rollback=there.kind in ("rollback", "restore"),
        mode=there.mode,
        amendment=there.amendment,
        deadline=there.order.deadline,
        withdrawn=True,
        reached=there.reached,
        formerly=there.formerly,
        features=_features(release.release, recipe, there.target, there.formerly),
    )


def _features(release: Release, recipe: Recipe, target: Target, formerly: list[FormerName]) -> list[str]:
    return features_needed(release, recipe, target) + ([RENAMED_ENVIRONMENTS] if formerly else [])


def _tombstones(state: AppState, rollout: Rollout, legs: Iterable[Leg]) -> Iterator[Dispatch]:
    slot = rollout.dry_run.slot if rollout.dry_run else rollout.version
    for leg in (one for one in legs if rollout.moves_forward or one.prepare):
        key = promotion_key(state.app, rollout.environment, leg.target.namespace, "prepare", "target", slot)
        yield Dispatch(leg.target.cluster, key, None)


def _withdrawals(state: AppState, rollout: Rollout, legs: Iterable[Leg]) -> Iterator[Dispatch]:
    for leg in legs:
        for order in leg.applies.values():
            if not order.withdrawn:
                yield _dispatch(state, rollout, leg, order, withdrawn=True)


def _dispatch(
    state: AppState,
    rollout: Rollout,
    leg: Leg,
    order: Order,
    *,
    withdrawn: bool,
    reached: tuple[int, int] | None = None,
) -> Dispatch:
    promotion = _promotion(state, rollout, leg, order, withdrawn=withdrawn, reached=reached)
    return Dispatch(leg.target.cluster, promotion.key, promotion)


def _promotion(
    state: AppState,
    rollout: Rollout,
    leg: Leg,
    order: Order,
    *,
    withdrawn: bool,
    reached: tuple[int, int] | None = None,
) -> Promotion:
    there = state.environment(rollout.environment).targets.get(leg.target.name)
    formerly = there.formerly if there else []
    release = state.releases[version := rollout.version_at(leg)]
    recipe = rollout.definition.recipe
    if rollout.moves_forward:
        render = leg.preparation.render if leg.preparation and order.action == "apply" else None
    else:
        render = leg.returns_to.render if leg.returns_to else None
    if rollout.kind in ("restore", "remove"):
        recipe = recipe_run_by(state, version, rollout.environment) or recipe
    is_lasting = order.action != "prepare" and order.stage == "target"
    dry_run = rollout.dry_run if order.action == "prepare" else None
    return Promotion(
        epoch=order.epoch,
        sequence=order.sequence,
        action=order.action,
        stage=order.stage,
        environment=rollout.environment,
        target=leg.target,
        release=release.as_ordered_in(rollout.environment),
        recipe=recipe,
        pins=release.pins,
        render=render,
        rollback=(rollout.dry_run_of or rollout.kind) in ("rollback", "restore"),
        exact=bool(leg.returns_to and leg.returns_to.exact),
        dry_run=dry_run,
        mode=there.mode if there and is_lasting else "managed",
        amendment=there.amendment if there and is_lasting else 0,
        no_hooks=bool(leg.returns_to and leg.returns_to.no_hooks),
        deadline=order.deadline,
        withdrawn=withdrawn,
        reached=reached or (there.reached if there else None),
        formerly=formerly,
        features=_features(release.release, recipe, leg.target, formerly) + ([DRY_RUNS] if dry_run else []),
    )


def end_suspensions(state: AppState, world: World) -> list[Fact]:
    for name, environment in state.environments.items():
        for one in environment.suspensions:
            if one.until and one.until <= world.confirmed_time(world.configuration.clusters):
                return [AppResumed(environment=name, suspension=one)]
    return []


def has_timed_suspension(state: AppState) -> bool:
    return any(one.until for environment in state.environments.values() for one in environment.suspensions)


def change_modes(state: AppState, world: World) -> list[Fact]:
    for name, environment in state.environments.items():
        modes = {
            target: mode
            for target, there in environment.targets.items()
            if (mode := _mode_of(there, environment, world)) != there.mode and not there.is_removed
        }
        if modes:
            return [ModesChanged(environment=name, modes=modes)]
    return []


def order_to_prepare(state: AppState, rollout: Rollout, targets: list[str], world: World) -> Fact:
    epoch, sequence = world.configuration.epoch, state.last_sequence + 1
    return facts.TargetsOrdered.of(rollout, action="prepare", targets=targets, epoch=epoch, sequence=sequence)


def ask_again(state: AppState, world: World) -> Iterator[Fact]:
    """For when statuses were lost. Each fact must be applied before the next is taken.

    An agent reports only what changes, but it answers every amended order and every new prepare.
    """
    for name, environment in state.environments.items():
        modes: dict[str, Mode] = {
            target: there.mode
            for target, there in environment.targets.items()
            if there.mode != "unmanaged" and not there.is_removed
        }
        if modes:
            yield ModesChanged(environment=name, modes=modes)
    for rollout in [one for one in state.open_rollouts() if one.phase == "preparing"]:
        if silent := [
            name for name, leg in rollout.legs.items() if leg.prepare and not leg.prepare.has_ended
        ]:
            yield order_to_prepare(state, rollout, silent, world)


def _mode_of(there: TargetState, environment: EnvironmentState, world: World) -> Mode:
    cluster = there.target.cluster
    if cluster not in world.configuration.clusters:
        return "unmanaged"
    return "suspended" if environment.suspensions and environment.suspensions_of(cluster) else "managed"

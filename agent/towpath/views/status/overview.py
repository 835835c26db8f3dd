"""What is where, what is on its way, and what needs someone."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from typing import get_args

from pydantic import Field

from towpath.model.base import Model
from towpath.model.events.facts import Freeze
from towpath.model.events.promotion import Target
from towpath.model.state.app import AppState
from towpath.model.state.rollout import Rollout
from towpath.model.text.patterns import fits
from towpath.rules.config.configuration import Configuration
from towpath.rules.config.definition import define, targets_by_name
from towpath.rules.config.renames import pending_transfers
from towpath.rules.rollout.lag import targets_behind
from towpath.rules.rollout.removal import left_behind
from towpath.rules.rollout.rollback import has_other_objects
from towpath.rules.world import World
from towpath.views.grouping import TargetFilter
from towpath.views.status.attention import needing_attention
from towpath.views.status.clusters import ClusterView, CoordinatorView, view_cluster
from towpath.views.status.environments import EnvironmentStatus, GateOverride, Spread
from towpath.views.status.products import ProductStatus, view_products
from towpath.views.status.targets import Health, TargetStatus, view_target
from towpath.views.why.findings import Finding
from towpath.views.why.progress import Stop, entries_of, stop_at, stop_of, view_rollback
from towpath.views.why.subscriptions import findings_of_subscriptions

_HEALTH = get_args(Health)


class AppStatus(Model):
    app: str
    latest: str | None
    has_pipeline: bool
    environments: list[EnvironmentStatus]
    findings: list[Finding] = Field(default_factory=list)
    """About its subscriptions."""


class FleetStatus(Model):
    time: datetime
    coordinator: CoordinatorView | None
    """None for a past moment, since heartbeats are not kept."""
    apps: list[AppStatus]
    freezes: list[Freeze]
    clusters: list[ClusterView]
    products: list[ProductStatus] = Field(default_factory=list)


def view_status(
    states: Mapping[str, AppState],
    world: World,
    coordinator: CoordinatorView | None,
    app: str | None = None,
    environments: Collection[str] = (),
    only: TargetFilter | None = None,
) -> FleetStatus:
    """`app` may be a pattern."""
    configuration, blindness = world.configuration, coordinator.trouble if coordinator else ""
    named, pattern = (None, app) if app and "*" in app else (app, None)
    products = view_products(states, world, named, environments)
    names = (
        (products[0].apps if products else [named]) if named else sorted({*configuration.pipelines, *states})
    )
    if pattern:
        names = [one for one in names if fits(one, pattern)]
        products = [one for one in products if fits(one.product, pattern)]
    apps = []
    for state in (states.get(one) or AppState(app=one) for one in names):
        viewed = view_app(state, world, environments, blindness)
        viewed = narrowed(viewed, state, world, only) if only else viewed
        apps += [viewed] if viewed.environments or (named and not only) else []
    if only and not named:
        products = []
    used = {target.target.partition("/")[0] for one in apps for e in one.environments for target in e.targets}
    clusters = [name for name in configuration.clusters if name in used or not (app or environments or only)]
    return FleetStatus(
        time=world.now,
        coordinator=coordinator,
        apps=apps,
        products=products,
        freezes=[
            one
            for one in configuration.freezes_at(world.now)
            if _overlaps(one, names if app else None, environments)
        ],
        clusters=[view_cluster(name, world) for name in clusters] if coordinator else [],
    )


def _overlaps(freeze: Freeze, apps: list[str] | None, environments: Collection[str]) -> bool:
    is_of_app = apps is None or freeze.app in (None, *apps)
    return is_of_app and (not environments or freeze.environment in (None, *environments))


def view_app(state: AppState, world: World, only: Collection[str], blindness: str) -> AppStatus:
    configuration = world.configuration
    defined = configuration.environments(state.app)
    undefined = (name for name in state.environments if name not in defined)
    names = [*defined, *(name for name in undefined if left_behind(state, name, configuration))]
    latest = max(state.releases, key=lambda version: state.releases[version].release.number, default=None)
    return AppStatus(
        app=state.app,
        latest=latest,
        has_pipeline=state.app in configuration.pipelines,
        environments=[
            _view_environment(state, name, latest, world, blindness)
            for name in names
            if name in (only or names)
        ],
        findings=[] if isinstance(world, _Past) else findings_of_subscriptions(state, world),
    )


def narrowed(app: AppStatus, state: AppState, world: World, only: TargetFilter) -> AppStatus:
    """The environments that have such targets, each in the state of those. Its rollouts stay whole."""
    environments = []
    for there in app.environments:
        if targets := [one for one in there.targets if only.takes(one.target)]:
            held, worst = (
                {one.holds for one in targets},
                min((one.state for one in targets), key=_HEALTH.index),
            )
            changes = {"targets": targets, "state": worst, "partial": None, "holds": _in_order(state, held)}
            part = there.model_copy(update=changes)
            environments.append(part.model_copy(update={"findings": needing_attention(state, part, world)}))
    return app.model_copy(update={"environments": environments})


def _in_order(state: AppState, versions: Iterable[str | None]) -> list[str]:
    releases = state.releases
    return sorted(
        filter(None, versions), key=lambda one: releases[one].release.number if one in releases else 0
    )


def _view_environment(
    state: AppState, name: str, latest: str | None, world: World, blindness: str
) -> EnvironmentStatus:
    current, targets = state.environment(name).current, view_targets(state, name, world, blindness)
    counted = [one for one in targets if not one.left_behind and not one.suspended] or targets
    activity = list(_activity(state, name, latest, world))
    is_pending = _is_configuration_pending(state, name, world)
    held = {one.holds for one in counted if one.holds}
    there, spread = state.environment(name), _spread(state, name, counted)
    states: list[Health] = [one.state for one in counted]
    states += ["partial"] if spread else []
    status = EnvironmentStatus(
        name=name,
        state=min(states, key=_HEALTH.index, default="empty"),
        partial=spread,
        rolled_back=view_rollback(state, there.rollback) if there.rollback and held else None,
        suspensions=there.suspensions,
        current=current.version if current else None,
        since=current.since if current else None,
        holds=_in_order(state, held),
        override=_override(state, name),
        frozen=any(one.covers(state.app, name) for one in world.configuration.freezes_at(world.now)),
        configuration_pending=is_pending,
        activity=activity,
        targets=targets,
    )
    return status.model_copy(update={"findings": needing_attention(state, status, world)})


def _spread(state: AppState, name: str, targets: list[TargetStatus]) -> Spread | None:
    known = state.environment(name).targets
    holders = [known[one.target] for one in targets if one.holds]
    if not holders:
        return None
    last = max(holders, key=lambda one: one.order.rank)
    version = last.holds.version if last.holds else last.version
    reached = [one for one in holders if one.holds and one.holds.version == version]
    if len(reached) == len(targets) and has_other_objects(state, name, [one.target.name for one in reached]):
        reached = [one for one in reached if one.rollout == last.rollout]
    return (
        Spread(version=version, reached=len(reached), of=len(targets))
        if len(reached) < len(targets)
        else None
    )


def view_targets(state: AppState, name: str, world: World, blindness: str) -> list[TargetStatus]:
    configuration = world.configuration
    defined = configuration.environments(state.app).get(name)
    named = targets_by_name(configuration, state.app, name).values() if defined else ()
    behind = {one.name for one in targets_behind(state, name, configuration)} if defined else set()
    abandoned = left_behind(state, name, configuration)
    transfers = pending_transfers(state, configuration) if abandoned else []
    takers = {target: one.taker for one in transfers if one.giver == name for target in one.targets}
    known = state.environment(name).targets
    return [
        view_target(
            target,
            known.get(target.name),
            world,
            behind=target.name in behind,
            left_behind=target.name in abandoned and target.name not in takers,
            passes_to=takers.get(target.name),
            blindness=blindness,
        )
        for target in (*named, *(there.target for there in abandoned.values()))
    ]


def _activity(state: AppState, name: str, latest: str | None, world: World) -> Iterator[Stop]:
    rollouts = [one for one in state.rollouts.values() if one.environment == name]
    rollouts = [one for one in rollouts if one.kind not in ("restore", "dry-run")]
    # Being superseded or turned down changes nothing there, so it must not hide an earlier failure.
    results = [one for one in rollouts if one.ended and (one.started or one.phase == "failed")]
    last = max(results, key=lambda one: (one.ended or one.opened, one.id), default=None)
    if last and _is_worth_showing(last):
        yield stop_of(state, last, world)
    yield from (stop_of(state, one, world) for one in rollouts if one.is_open)
    entry = entries_of(state, latest, world).get(name) if latest else None
    if entry and name not in entry.release.visits:
        stop = stop_at(entry)
        if stop.state in ("manual", "waiting") and all(wait.gate != "after" for wait in stop.waits):
            yield stop


def _is_worth_showing(ended: Rollout) -> bool:
    is_partial = ended.partial and ended.kind in ("release", "rollback")
    return ended.phase in ("failed", "aborted") or (ended.phase == "succeeded" and is_partial)


def _override(state: AppState, name: str) -> GateOverride | None:
    current = state.environment(name).current
    rollout = state.rollout_of(current.version, name) if current else None
    if rollout and rollout.overridden and rollout.requested:
        return GateOverride(gates=rollout.overridden, attribution=rollout.requested)
    return None


def _is_configuration_pending(state: AppState, name: str, world: World) -> bool:
    current = state.environment(name).current
    if current is None or name not in world.configuration.environments(state.app) or state.applying(name):
        return False
    wanted = define(world.configuration, state.app, name)
    given = {one.name: (one.values, one.customization) for one in current.definition.targets}
    # The timeout says how a rollout runs, and nothing about what it leaves behind.
    recipe = wanted.recipe.model_copy(update={"timeout": current.definition.recipe.timeout})
    return recipe != current.definition.recipe or any(
        given[one.name] != (one.values, one.customization) for one in wanted.targets if one.name in given
    )


class _Past(World):
    """Heartbeats are not kept, so each target is taken at its last word."""

    def silence(self, cluster: str) -> None:
        return None

    def absence(self, target: Target) -> None:
        return None


def world_at(states: Mapping[str, AppState], configuration: Configuration, time: datetime) -> World:
    versions = {
        app: {name: one.current.version for name, one in state.environments.items() if one.current}
        for app, state in states.items()
    }
    return _Past(time, configuration, versions=versions)

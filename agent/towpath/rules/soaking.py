"""Soak is earned where a release runs, whether or not anything waits for it yet, and is then kept."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from towpath.model.facts import Fact, SoakEarned
from towpath.model.pipeline import Environment, count_of
from towpath.model.state import AppState, Current, TargetState
from towpath.rules.configuration import Configuration
from towpath.rules.definition import define
from towpath.rules.lagging import targets_behind
from towpath.rules.world import World


def earn_soak(state: AppState, world: World) -> list[Fact]:
    for environment, current, duration in soaks_under_way(state, world.configuration):
        if world.now - current.since < duration:
            continue
        held, needed = _holders(state, environment, current, world.configuration)
        if sum(world.has_stayed_healthy(there, duration) for there in held) >= needed:
            return [SoakEarned(version=current.version, environment=environment, duration=duration)]
    return []


def soaking_since(state: AppState, environment: str, version: str, world: World) -> datetime | None:
    """None unless it is current there, and a quorum is known to be healthy."""
    current = state.environment(environment).current
    if current is None or current.version != version:
        return None
    held, needed = _holders(state, environment, current, world.configuration)
    times = sorted(_healthy_since(held, world).values())
    return max(current.since, times[needed - 1]) if len(times) >= needed else None


def not_soaking(state: AppState, environment: str, version: str, world: World) -> list[str]:
    """Where it is current, the targets that lack it or are not known to be healthy."""
    current = state.environment(environment).current
    if current is None or current.version != version:
        return []
    healthy = _healthy_since(_holders(state, environment, current, world.configuration)[0], world)
    defined = define(world.configuration, state.app, environment).targets
    return [target.name for target in defined if target.name not in healthy]


def _healthy_since(held: list[TargetState], world: World) -> dict[str, datetime]:
    return {
        one.target.name: one.healthy_since
        for one in held
        if one.healthy_since and not world.silence(one.target.cluster)
    }


def was_replaced(state: AppState, environment: str, version: str, configuration: Configuration) -> bool:
    """Also by a rollout that failed or was narrowed, where that left too few targets for a quorum."""
    current = state.environment(environment).current
    if current is None or current.version != version:
        return True
    if state.applying(environment):
        return False
    held, needed = _holders(state, environment, current, configuration)
    coming = {target.name for target in targets_behind(state, environment, configuration)}
    return len(coming | {there.target.name for there in held}) < needed


def _holders(
    state: AppState, environment: str, current: Current, configuration: Configuration
) -> tuple[list[TargetState], int]:
    """The environment's targets that hold its current release, and how many make a quorum."""
    defined, known = (
        define(configuration, state.app, environment).targets,
        state.environment(environment).targets,
    )
    held = [
        there
        for target in defined
        if (there := known.get(target.name)) and there.holds and there.holds.version == current.version
    ]
    return held, max(1, count_of(current.definition.policy.quorum, len(defined)))


def soaks_under_way(
    state: AppState, configuration: Configuration
) -> Iterator[tuple[str, Current, timedelta]]:
    environments = configuration.environments(state.app)
    for later in environments.values():
        for name in _soaked_in(later, environments) if later.soak else ():
            current = state.environment(name).current
            passed = state.releases[current.version].passed(name) if current else None
            if current and passed and later.soak and passed.soaked < later.soak:
                yield name, current, later.soak


def _soaked_in(later: Environment, environments: dict[str, Environment]) -> list[str]:
    """Those before it on any route, and those before them where they are advisory."""
    found = _before(later)
    for name in found:
        if environments[name].advisory:
            found += [one for one in _before(environments[name]) if one not in found]
    return found


def _before(environment: Environment) -> list[str]:
    routes = (environment.after, *(rule.after for rule in environment.start))
    return list(dict.fromkeys(name for after in routes if after for name in after.names))

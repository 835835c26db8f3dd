"""Soak is earned where a release runs, whether or not anything waits for it yet, and is then kept."""

from collections.abc import Iterator
from datetime import timedelta

from towpath.model.facts import Fact, SoakEarned
from towpath.model.pipeline import count_of
from towpath.model.state import AppState, Current
from towpath.rules.configuration import Configuration
from towpath.rules.definition import define
from towpath.rules.world import World


def earn_soak(state: AppState, world: World) -> list[Fact]:
    for environment, current, duration in soaks_under_way(state, world.configuration):
        if world.now - current.since < duration:
            continue
        defined = define(world.configuration, state.app, environment).targets
        held = state.environment(environment).targets
        soaked = [
            there
            for target in defined
            if (there := held.get(target.name))
            and there.holds
            and there.holds.version == current.version
            and world.has_stayed_healthy(there, duration)
        ]
        if len(soaked) >= max(1, count_of(current.definition.policy.quorum, len(defined))):
            return [SoakEarned(version=current.version, environment=environment, duration=duration)]
    return []


def soaks_under_way(
    state: AppState, configuration: Configuration
) -> Iterator[tuple[str, Current, timedelta]]:
    for later in configuration.environments(state.app).values():
        if not later.soak:
            continue
        routes = (later.after, *(rule.after for rule in later.start))
        for name in dict.fromkeys(name for after in routes if after for name in after.names):
            current = state.environment(name).current
            passed = state.releases[current.version].passed(name) if current else None
            if current and passed and passed.soaked < later.soak:
                yield name, current, later.soak

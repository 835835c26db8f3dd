"""Catch-ups are decided in one step, because thousands of clusters may come back at once.

After each step all rules are asked again, and look at every target. Each catch-up has a cluster to itself,
so what is decided for one changes nothing for another, but for the next sequence number.
"""

from collections.abc import Callable, Iterable

from towpath.model.events.facts import Fact, TargetsOrdered
from towpath.model.state.rollout import Rollout


def next_step(rollouts: Iterable[Rollout], decide: Callable[[Rollout], list[Fact]]) -> list[Fact]:
    """Of the first rollout that has one. If that is a catch-up, also of the catch-ups that follow it."""
    step: list[Fact] = []
    ordered = 0
    for rollout in rollouts:
        if rollout.kind != "catch-up":
            if not step and (facts := decide(rollout)):
                return facts
            continue
        before = ordered
        for fact in decide(rollout):
            if isinstance(fact, TargetsOrdered):
                ordered += len(fact.targets)
                step.append(fact.model_copy(update={"sequence": fact.sequence + before}))
            else:
                step.append(fact)
    return step

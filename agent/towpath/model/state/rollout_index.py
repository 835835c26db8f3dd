"""Finds an app's rollouts without walking them all, since each of its clusters may have a catch-up."""

from heapq import merge
from typing import NamedTuple

from towpath.model.events.status import Preparation
from towpath.model.state.rollout import Rollout


class Rendered(NamedTuple):
    """What targets have rendered of one release."""

    digests: dict[str, set[str]]
    """By environment."""
    preparations: dict[tuple[str, str], Preparation]
    """By target and render."""


class RolloutIndex:
    """All that an AppState remembers to save time. It is not stored, and is made anew from `rollouts`."""

    def __init__(self, rollouts: dict[int, Rollout]) -> None:
        self._rollouts, self._size = rollouts, len(rollouts)
        self._unended: list[Rollout] = []
        self._catch_ups: dict[str, list[Rollout]] = {}
        self.others: list[Rollout] = []
        """Those that are no catch-ups, oldest first."""
        self.digests: dict[str, set[str]] = {}
        """By version, for `AppState.digests_reported`."""
        self.rendered: dict[str, Rendered] = {}
        """By version, for `AppState.rendered`, until the next fact."""
        self.told_commits: dict[int, list[str]] = {}
        """By rollout, for `targets_with_commits`."""
        for rollout in rollouts.values():
            self._note(rollout)

    def is_of(self, rollouts: dict[int, Rollout]) -> bool:
        return rollouts is self._rollouts and len(rollouts) == self._size

    def add(self, rollout: Rollout) -> None:
        """It takes the place of those that have ended of the same kind, release, environment and clusters."""
        alike = self._list_for(rollout)
        for one in [one for one in alike if not one.is_open and _purpose(one) == _purpose(rollout)]:
            alike[:] = [other for other in alike if other is not one]
            del self._rollouts[one.id]
            self.told_commits.pop(one.id, None)
        self._rollouts[rollout.id] = rollout
        self._size = len(self._rollouts)
        self._note(rollout)

    def unended(self) -> list[Rollout]:
        self._unended = [one for one in self._unended if one.ended is None]
        return self._unended

    def at(self, cluster: str) -> list[Rollout]:
        """Oldest first, all that may have a target in this cluster."""
        own = self._catch_ups.get(cluster)
        return list(merge(self.others, own, key=lambda one: one.id)) if own else self.others

    def targets_with_commits(self, rollout: Rollout) -> list[str]:
        """At least those whose preparation lists commits."""
        if rollout.id not in self.told_commits:
            made = ((name, leg.preparation) for name, leg in rollout.legs.items())
            self.told_commits[rollout.id] = [name for name, one in made if one and one.commits]
        return self.told_commits[rollout.id]

    def _note(self, rollout: Rollout) -> None:
        self._list_for(rollout).append(rollout)
        if rollout.ended is None:
            self._unended.append(rollout)

    def _list_for(self, rollout: Rollout) -> list[Rollout]:
        if rollout.kind != "catch-up":
            return self.others
        return self._catch_ups.setdefault(rollout.clusters[0], [])


def _purpose(rollout: Rollout) -> tuple[object, ...]:
    return rollout.kind, rollout.version, rollout.environment, rollout.clusters

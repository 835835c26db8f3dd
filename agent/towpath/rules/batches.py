"""Where a running rollout stands: its batches in order, and which targets it has won or lost."""

from collections.abc import Iterator
from dataclasses import dataclass

from towpath.model.promotion import Stage
from towpath.model.rollout import Leg, Order, Rollout
from towpath.model.status import Problem
from towpath.rules.failures import problems_of
from towpath.rules.world import World


@dataclass(frozen=True)
class Batch:
    """Targets that are ordered together: a wave, or the one that runs the steps before or after."""

    stage: Stage
    legs: list[Leg]

    @property
    def orders(self) -> list[tuple[Leg, Order]]:
        return [(leg, leg.applies[self.stage]) for leg in self.legs if self.stage in leg.applies]

    @property
    def unfinished(self) -> list[tuple[Leg, Order]]:
        return [(leg, order) for leg, order in self.orders if not order.has_ended or is_paused(order)]


def is_paused(order: Order) -> bool:
    """A freeze stopped it, or its cluster was rebuilt. That is no failure: it is given again."""
    return order.withdrawn and not order.has_begun and not order.expired


def _is_lost(order: Order) -> bool:
    return order.has_ended and not order.is_good and not is_paused(order)


def _remaining_waves(rollout: Rollout) -> Iterator[list[Leg]]:
    """Where a whole wave has left, the next targets take its place: losing the canary must not skip it."""
    vacant = 0
    for wave in rollout.waves:
        legs = [leg for name in wave if not (leg := rollout.legs[name]).dropped]
        if not legs:
            vacant = vacant or len(wave)
            continue
        if 0 < vacant < len(legs) and not any("target" in leg.applies for leg in legs[vacant:]):
            yield legs[:vacant]
            legs = legs[vacant:]
        vacant = 0
        yield legs


class Standing:
    def __init__(self, rollout: Rollout, world: World) -> None:
        self._rollout, self._world = rollout, world
        self.waves = [Batch("target", legs) for legs in _remaining_waves(rollout)]
        self.legs = [leg for wave in self.waves for leg in wave.legs]
        self.batches = [*self._once("before"), *self.waves, *self._once("after")]
        self.lost = {
            leg.target.name: problems_of(order)
            for wave in self.waves
            for leg, order in wave.orders
            if _is_lost(order)
        }
        self.healthy = sum(leg.is_good for leg in self.legs)
        self.spare = len(self.legs) - len(self.lost) - rollout.needed
        """How many more targets may be lost."""

    @property
    def latest(self) -> Batch | None:
        """The last batch that has been ordered."""
        return next((batch for batch in reversed(self.batches) if batch.orders), None)

    @property
    def following(self) -> Batch | None:
        latest = self.latest
        return next(iter(self.batches[self.batches.index(latest) + 1 if latest else 0 :]), None)

    def fatal_problems(self) -> dict[str, list[Problem]]:
        """By target, why the rollout can no longer succeed. Empty while it can."""
        for batch in self.batches:
            for leg, order in batch.orders if batch.stage != "target" else ():
                if leg.dropped and not order.is_good:
                    return {leg.target.name: [Problem(message=leg.dropped)]}
                if _is_lost(order):
                    return {leg.target.name: problems_of(order)}
        # A canary that dies is a warning, even where the quorum could do without it.
        has_dead_wave = any(
            all(leg.target.name in self.lost for leg in wave.legs) for wave in self.waves[:-1]
        )
        if self.spare >= 0 and not has_dead_wave:
            return {}
        legs = self._rollout.legs
        return self.lost or {
            name: [Problem(message=leg.dropped)] for name, leg in legs.items() if leg.dropped
        }

    def is_done(self, batch: Batch) -> bool:
        """Whether the rollout may go on from it. Absent targets are left behind if the quorum allows."""
        has_quorum = self.healthy >= self._rollout.needed
        if batch.stage != "target":
            return not batch.unfinished and (batch.stage == "before" or has_quorum)
        present = [order for leg, order in batch.unfinished if not self._world.absence(leg.target)]
        has_proof = any(leg.is_good for leg in batch.legs)
        if batch is not self.waves[-1]:
            return has_proof and not present and len(batch.unfinished) <= self.spare
        # The end withdraws what has not begun, so those who are there get their start first.
        return has_quorum and all(order.has_begun for order in present) and (has_proof or not present)

    def _once(self, stage: Stage) -> list[Batch]:
        recipe = self._rollout.definition.recipe
        if self._rollout.kind != "release" or not (recipe.before if stage == "before" else recipe.after):
            return []
        ordered = [leg for leg in self._rollout.legs.values() if stage in leg.applies]
        fit = [leg for leg in self.legs if leg.is_good or stage == "before"]
        clusters = self._world.configuration.clusters
        suspended = {name for name, cluster in clusters.items() if cluster.spec.suspended}
        active = [leg for leg in fit if leg.target.cluster not in suspended]
        present = [leg for leg in active if not self._world.absence(leg.target)]
        return [Batch(stage, (ordered or present or active or fit)[:1])]

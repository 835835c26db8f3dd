"""A rollout that has started: the steps before, the waves, the steps after, and its end."""

from dataclasses import dataclass

from towpath.model.durations import format_duration
from towpath.model.facts import (
    Fact,
    OrdersExpired,
    OrdersWithdrawn,
    RolloutEnded,
    RolloutWaited,
    TargetsDropped,
    TargetsOrdered,
)
from towpath.model.promotion import Stage
from towpath.model.rollout import Leg, Order, Rollout, Wait
from towpath.model.state import AppState
from towpath.model.status import Problem
from towpath.rules.failures import problems_of
from towpath.rules.gates.freeze import frozen
from towpath.rules.undoing import end_of_undoing, fail_and_restore
from towpath.rules.wording import counted, listing
from towpath.rules.world import World


@dataclass(frozen=True)
class Batch:
    """Targets that are ordered together: a wave, or the one that runs the steps before or after."""

    stage: Stage
    legs: list[Leg]

    @property
    def orders(self) -> list[tuple[Leg, Order]]:
        return [(leg, leg.applies[self.stage]) for leg in self.legs if self.stage in leg.applies]


def run_on(state: AppState, world: World) -> list[Fact]:
    for rollout in state.open_rollouts():
        if rollout.phase == "running" and (facts := _Run(state, rollout, world).next_facts()):
            return facts
    return []


def _is_paused(order: Order) -> bool:
    """A freeze withdrew it. That is no failure: it is given again afterwards."""
    return order.withdrawn and not order.has_begun


def _is_lost(order: Order) -> bool:
    return order.has_ended and not order.is_good and not _is_paused(order)


class _Run:
    def __init__(self, state: AppState, rollout: Rollout, world: World) -> None:
        self.state, self.rollout, self.world = state, rollout, world
        waves = ([rollout.legs[name] for name in wave] for wave in rollout.waves)
        self.waves = [
            Batch("target", kept) for legs in waves if (kept := [leg for leg in legs if not leg.dropped])
        ]
        self.legs = [leg for wave in self.waves for leg in wave.legs]
        self.lost = {
            leg.target.name: problems_of(order)
            for wave in self.waves
            for leg, order in wave.orders
            if _is_lost(order)
        }
        self.spare = len(self.legs) - len(self.lost) - rollout.needed
        """How many more targets may be lost."""
        self.batches = [*self._once("before"), *self.waves, *self._once("after")]
        overridden_at = rollout.requested.at if rollout.requested and rollout.override else None
        self.freeze = (
            frozen(world, state.app, rollout.environment, overridden_at) if rollout.moves_forward else None
        )

    def next_facts(self) -> list[Fact]:
        if facts := self._drop_revoked() or self._expire():
            return facts
        if not self.rollout.moves_forward:
            is_new = self.waves and not self.waves[0].orders
            return self._order("target", self.legs) if is_new else end_of_undoing(self.rollout, self.world)
        return self._fail() or self._obey_freeze() or self._proceed()

    def _once(self, stage: Stage) -> list[Batch]:
        recipe = self.rollout.definition.recipe
        if self.rollout.kind != "release" or not (recipe.before if stage == "before" else recipe.after):
            return []
        ordered = [leg for leg in self.rollout.legs.values() if stage in leg.applies]
        fit = [leg for leg in self.legs if leg.is_good or stage == "before"]
        present = [leg for leg in fit if not self.world.absence(leg.target)]
        return [Batch(stage, (ordered or present or fit)[:1])]

    def _drop_revoked(self) -> list[Fact]:
        causes = {}
        for name, leg in self.rollout.legs.items():
            cluster = self.world.configuration.clusters.get(leg.target.cluster)
            if not leg.dropped and (cluster is None or (cluster.spec.suspended and not leg.is_good)):
                causes[name] = f"its cluster was {'suspended' if cluster else 'deleted'}"
        return [TargetsDropped.of(self.rollout, causes=causes)] if causes else []

    def _expire(self) -> list[Fact]:
        for batch in self.batches:
            overdue = [
                leg.target.name
                for leg, order in batch.orders
                if not order.has_ended and not _is_paused(order) and self._is_overdue(order)
            ]
            if overdue:
                return [OrdersExpired.of(self.rollout, stage=batch.stage, targets=overdue)]
        return []

    def _is_overdue(self, order: Order) -> bool:
        return order.deadline is not None and self.world.is_overdue(order.deadline)

    def _fail(self) -> list[Fact]:
        for batch in self.batches:
            for leg, order in batch.orders if batch.stage != "target" else ():
                if _is_lost(order) or (leg.dropped and not order.is_good):
                    return self._failure(
                        {
                            leg.target.name: [Problem(message=leg.dropped)]
                            if leg.dropped
                            else problems_of(order)
                        }
                    )
        # A canary that dies is a warning, even where the quorum could do without it.
        dead_wave = any(all(leg.target.name in self.lost for leg in wave.legs) for wave in self.waves[:-1])
        if self.spare >= 0 and not dead_wave:
            return []
        dropped = {
            name: [Problem(message=leg.dropped)] for name, leg in self.rollout.legs.items() if leg.dropped
        }
        return self._failure(self.lost or dropped)

    def _failure(self, problems: dict[str, list[Problem]]) -> list[Fact]:
        return fail_and_restore(self.state, self.rollout, self.world, problems)

    def _obey_freeze(self) -> list[Fact]:
        for batch in self.batches:
            unbegun = [
                (leg, order) for leg, order in batch.orders if not order.has_begun and not order.expired
            ]
            if self.freeze:
                if names := [
                    leg.target.name for leg, order in unbegun if not order.withdrawn and not order.has_ended
                ]:
                    return [OrdersWithdrawn.of(self.rollout, stage=batch.stage, targets=names)]
            # Until its agent says that it is void, a withdrawn order may have begun after all.
            elif again := [
                leg
                for leg, order in unbegun
                if order.withdrawn and (order.has_ended or self._is_overdue(order))
            ]:
                return self._order(batch.stage, again)
        return []

    def _proceed(self) -> list[Fact]:
        begun = [index for index, batch in enumerate(self.batches) if batch.orders]
        following = self.batches[begun[-1] + 1 if begun else 0 :]
        last = self.batches[begun[-1]] if begun else None
        if last and not self._is_done(last):
            return self._wait([self.freeze] if self.freeze else self._absences(last))
        if not following:
            return [self._success()]
        if (
            last
            and last.stage == following[0].stage == "target"
            and (pausing := self._pause(last)) is not None
        ):
            return pausing
        if self.freeze:
            return self._wait([self.freeze])
        return self._wait([]) or self._order(following[0].stage, following[0].legs)

    def _is_done(self, batch: Batch) -> bool:
        if batch.stage != "target":
            return all(order.is_good for _, order in batch.orders) and self._has_quorum(batch)
        unfinished = [(leg, order) for leg, order in batch.orders if not order.has_ended or _is_paused(order)]
        present = [order for leg, order in unfinished if not self.world.absence(leg.target)]
        has_proof = any(leg.is_good for leg in batch.legs)
        if batch is not self.waves[-1]:
            return has_proof and not present and len(unfinished) <= self.spare
        # The end withdraws what has not begun, so those who are there get their start first.
        return (
            self._has_quorum(batch)
            and all(order.has_begun for order in present)
            and (has_proof or not present)
        )

    def _has_quorum(self, batch: Batch) -> bool:
        return batch.stage == "before" or sum(leg.is_good for leg in self.legs) >= self.rollout.needed

    def _pause(self, wave: Batch) -> list[Fact] | None:
        """None once it is over."""
        if not (pause := self.rollout.definition.policy.pause):
            return None
        targets = self.state.environment(self.rollout.environment).targets
        good = [targets[leg.target.name] for leg in wave.legs if leg.is_good]
        unproven = [one for one in good if not self.world.has_stayed_healthy(one, pause)]
        silences = [silence for one in unproven if (silence := self.world.silence(one.target.cluster))]
        if len(silences) == len(unproven) <= min(self.spare, len(good) - 1):
            return None
        until = max(one.healthy_since or self.world.now for one in good) + pause
        if self.world.is_overdue(until + self.rollout.definition.policy.timeout):
            unwatched = [Problem(message="its health could not be watched through the pause")]
            return self._failure({one.target.name: unwatched for one in unproven})
        cause = (
            f"wave {self.waves.index(wave) + 1} of {len(self.waves)} is watched for {format_duration(pause)}"
        )
        return self._wait([Wait(gate="pause", cause=cause, until=until), *dict.fromkeys(silences)])

    def _absences(self, batch: Batch) -> list[Wait]:
        absences = (self.world.absence(leg.target) for leg, order in batch.orders if not order.has_ended)
        # The deadline ends this wait, so nobody has to.
        return [one.model_copy(update={"needs_person": False}) for one in dict.fromkeys(absences) if one][:10]

    def _wait(self, waits: list[Wait]) -> list[Fact]:
        return [RolloutWaited.of(self.rollout, waits=waits)] if waits != self.rollout.waits else []

    def _order(self, stage: Stage, legs: list[Leg]) -> list[Fact]:
        return [
            TargetsOrdered.of(
                self.rollout,
                action="remove" if self.rollout.kind == "remove" else "apply",
                stage=stage,
                targets=[leg.target.name for leg in legs],
                epoch=self.world.configuration.epoch,
                sequence=self.state.last_sequence + 1,
                deadline=self.world.now + self.rollout.definition.policy.timeout,
            )
        ]

    def _success(self) -> RolloutEnded:
        good = sum(leg.is_good for leg in self.legs)
        total = len(self.rollout.legs)
        dropped = [name for name, leg in self.rollout.legs.items() if leg.dropped]
        notes = [f"it failed on {name}: {problems[0]}" for name, problems in list(self.lost.items())[:10]]
        notes += [f"{listing(dropped)} left the rollout"] if dropped else []
        message = f"on {f'{good} of ' if good < total else ''}{counted(total, 'target')}"
        return RolloutEnded.of(self.rollout, outcome="succeeded", message=message, notes=notes)

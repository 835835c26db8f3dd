"""A rollout that has started: the steps before, the waves, the steps after, and its end."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from towpath.model.events.facts import (
    Fact,
    OrdersExpired,
    OrdersWithdrawn,
    RolloutEnded,
    RolloutWaited,
    TargetsDropped,
    TargetsOrdered,
)
from towpath.model.events.promotion import Stage
from towpath.model.events.status import Problem
from towpath.model.state.app import AppState, TargetState
from towpath.model.state.rollout import Leg, Order, Rollout, Wait
from towpath.model.text.durations import format_duration
from towpath.model.text.wording import MOST_LINES, counted, listing
from towpath.rules.config.renames import pending_transfers
from towpath.rules.gates.freeze import frozen
from towpath.rules.gates.suspension import suspended
from towpath.rules.gates.window import schedule_of
from towpath.rules.recalls.coverage import leaves_recalled
from towpath.rules.rollout.failure import end_of_undoing, fail_and_restore, problems_of
from towpath.rules.rollout.together import next_step
from towpath.rules.world import World


@dataclass
class Batch:
    """A wave, or the one target that runs the steps before or after. Each is ordered inside its window."""

    stage: Stage
    legs: list[Leg]
    orders: list[tuple[Leg, Order]] = field(init=False, compare=False)

    def __post_init__(self) -> None:
        self.orders = [(leg, order) for leg in self.legs if (order := leg.applies.get(self.stage))]

    @property
    def unordered(self) -> list[Leg]:
        return [leg for leg in self.legs if self.stage not in leg.applies]

    @property
    def unfinished(self) -> list[tuple[Leg, Order]]:
        return [(leg, order) for leg, order in self.orders if not order.has_ended or _is_paused(order)]


def _is_paused(order: Order) -> bool:
    """A freeze or a window stopped it, or its cluster was rebuilt. That is no failure: it is given again."""
    return order.withdrawn and not order.has_begun and not order.expired


def _is_lost(order: Order) -> bool:
    return order.has_ended and not order.is_good and not _is_paused(order)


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


class WaveProgress:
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
        if ordered := [leg for leg in self._rollout.legs.values() if stage in leg.applies]:
            return [Batch(stage, ordered[:1])]
        fit = [leg for leg in self.legs if leg.is_good or stage == "before"]
        clusters = self._world.configuration.clusters
        active = [
            leg for leg in fit if not ((one := clusters.get(leg.target.cluster)) and one.spec.suspended)
        ]
        present = [leg for leg in active if not self._world.absence(leg.target)]
        return [Batch(stage, (present or active or fit)[:1])]


def run_on(state: AppState, world: World) -> list[Fact]:
    running = (one for one in state.open_rollouts() if one.phase == "running")
    return next_step(running, lambda rollout: _Run(state, rollout, world).next_facts())


class _Run:
    def __init__(self, state: AppState, rollout: Rollout, world: World) -> None:
        self._state, self._rollout, self._world = state, rollout, world
        self._standing = WaveProgress(rollout, world)
        self._names = self._environment_names()
        can_be_stopped = rollout.moves_forward and not leaves_recalled(state, rollout, world.configuration)
        self._freeze = self._stop() if can_be_stopped else None
        names = self._names if can_be_stopped else []
        self._schedule = schedule_of(state.app, rollout, names, world)

    def _environment_names(self) -> list[str]:
        """Its own, or after a rename those that take over its targets. Empty if it has left the pipeline."""
        name, configuration = self._rollout.environment, self._world.configuration
        if name in configuration.environments(self._state.app):
            return [name]
        takers = [one.taker for one in pending_transfers(self._state, configuration) if one.giver == name]
        return [*takers, name] if takers else []

    def _stop(self) -> Wait | None:
        """A suspension stops it as a freeze does."""
        state, rollout = self._state, self._rollout
        for name in self._names:
            clusters = (leg.target.cluster for leg in rollout.legs.values() if not leg.dropped)
            if stop := suspended(state, name, clusters) or frozen(self._world, state.app, name, rollout):
                return stop
        return None

    def next_facts(self) -> list[Fact]:
        if self._rollout.moves_forward and not self._names:
            is_deleted = self._state.app not in self._world.configuration.pipelines
            message = (
                "its pipeline was deleted" if is_deleted else "its environment was taken out of the pipeline"
            )
            return [RolloutEnded.of(self._rollout, outcome="aborted", message=message)]
        if facts := self._drop_revoked() or self._expire():
            return facts
        if not self._rollout.moves_forward:
            wave = self._standing.following
            return self._order(wave.stage, wave.legs) if wave else end_of_undoing(self._rollout, self._world)
        if problems := self._standing.fatal_problems():
            return self._fail(problems)
        return self._withdraw_unbegun() or self._order_again() or self._proceed()

    def _drop_revoked(self) -> list[Fact]:
        causes = {}
        for name, leg in self._rollout.legs.items():
            cluster = self._world.configuration.clusters.get(leg.target.cluster)
            if leg.dropped or (cluster and not cluster.spec.suspended):
                continue
            has_done_its_part = leg.is_good and all(order.is_good for order in leg.applies.values())
            if cluster is None or not has_done_its_part:
                causes[name] = f"its cluster was {'suspended' if cluster else 'deleted'}"
        return [TargetsDropped.of(self._rollout, causes=causes)] if causes else []

    def _expire(self) -> list[Fact]:
        for batch in self._standing.batches:
            if overdue := [leg.target.name for leg, order in batch.orders if self._has_run_out(leg, order)]:
                return [OrdersExpired.of(self._rollout, stage=batch.stage, targets=overdue)]
        return []

    def _has_run_out(self, leg: Leg, order: Order) -> bool:
        if order.has_ended or not self._is_overdue(order):
            return False
        # With no word of them, the steps before or after may have run, and they must not run twice.
        return not _is_paused(order) or (order.stage != "target" and not self._is_stopped(leg, order.stage))

    def _is_overdue(self, order: Order) -> bool:
        return order.deadline is not None and self._world.is_overdue(order.deadline)

    def _is_stopped(self, leg: Leg, stage: Stage) -> bool:
        return self._freeze is not None or not self._is_in_window(leg, stage)

    def _is_in_window(self, leg: Leg, stage: Stage) -> bool:
        """The steps after only finish what has been applied, and so wait for no window."""
        return stage == "after" or self._schedule.is_open(leg.target.cluster)

    def _due(self, stage: Stage, legs: list[Leg]) -> list[Leg]:
        """Those of them that may be ordered now."""
        if stage != "after" and self._clock_doubts():
            return []
        return [leg for leg in legs if not self._is_stopped(leg, stage)]

    def _clock_doubts(self) -> list[Wait]:
        """A window opens only by a clock that an agent confirms, so that a jump of ours opens none."""
        if not self._schedule.windows:
            return []
        clusters = dict.fromkeys(leg.target.cluster for leg in self._standing.legs)
        if any(map(self._world.confirms_time, clusters)):
            return []
        return list(filter(None, map(self._world.silence, clusters)))[:MOST_LINES]

    def _window_waits(self, stage: Stage, legs: list[Leg]) -> list[Wait]:
        """Why none of them is due."""
        if stage == "after" or not legs or not self._schedule.windows:
            return []
        shut = self._schedule.wait_for(leg.target.cluster for leg in legs)
        return [shut] if shut else self._clock_doubts()

    def _withdraw_unbegun(self) -> list[Fact]:
        if not (self._freeze or self._schedule.windows):
            return []
        for batch in self._standing.batches:
            unbegun = [
                leg.target.name
                for leg, order in batch.unfinished
                if not (order.has_begun or order.withdrawn) and self._is_stopped(leg, batch.stage)
            ]
            if unbegun:
                return [OrdersWithdrawn.of(self._rollout, stage=batch.stage, targets=unbegun)]
        return []

    def _order_again(self) -> list[Fact]:
        for batch in self._standing.batches:
            # Until its agent says that it is void, a withdrawn order may have begun after all.
            again = [
                leg
                for leg, order in batch.orders
                if _is_paused(order) and (order.has_ended or self._is_overdue(order))
            ]
            if again and (due := self._due(batch.stage, again)):
                return self._order(batch.stage, due)
        return []

    def _proceed(self) -> list[Fact]:
        latest, following = self._standing.latest, self._standing.following
        if latest and latest.unordered:
            return self._begin(latest)
        if latest and not self._standing.is_done(latest):
            return self._wait([self._freeze] if self._freeze else self._hold_ups(latest))
        if following is None:
            return [self._success()]
        # The pause can run out of time, so it is not judged while a freeze or a window holds the wave.
        is_due = not all(self._is_stopped(leg, following.stage) for leg in following.legs)
        if is_due and latest and latest.stage == following.stage and (unproven := self._unproven(latest)):
            return self._pause(latest, unproven)
        return self._begin(following)

    def _begin(self, batch: Batch) -> list[Fact]:
        if self._freeze:
            return self._wait([self._freeze])
        due = self._due(batch.stage, batch.unordered)
        if not due and (waits := self._window_waits(batch.stage, batch.unordered)):
            return self._wait(waits)
        return self._wait([]) or self._order(batch.stage, due)

    def _hold_ups(self, latest: Batch) -> list[Wait]:
        batches = self._standing.batches if self._schedule.windows else []
        paused = [
            leg for one in batches if one.stage != "after" for leg, order in one.orders if _is_paused(order)
        ]
        return list(dict.fromkeys([*self._window_waits("target", paused), *self._absences(latest)]))

    def _unproven(self, wave: Batch) -> list[TargetState]:
        """Those not yet seen healthy for the whole pause, unless they are silent and can be spared."""
        if not (pause := self._rollout.definition.policy.pause):
            return []
        targets = self._state.environment(self._rollout.environment).targets
        good = [targets[leg.target.name] for leg in wave.legs if leg.is_good]
        unproven = [one for one in good if not self._world.has_stayed_healthy(one, pause)]
        can_be_spared = len(unproven) <= min(self._standing.spare, len(good) - 1)
        are_silent = all(self._world.silence(one.target.cluster) for one in unproven)
        return [] if can_be_spared and are_silent else unproven

    def _pause(self, wave: Batch, unproven: list[TargetState]) -> list[Fact]:
        policy, waves = self._rollout.definition.policy, self._standing.waves
        until = max(one.healthy_since or one.order.at for one in unproven) + policy.pause
        if self._world.is_overdue(max(until, self._window_opened or until) + policy.timeout):
            unwatched = [Problem(message="its health could not be watched through the pause")]
            return self._fail({one.target.name: unwatched for one in unproven})
        cause = f"wave {waves.index(wave) + 1} of {len(waves)} is watched for {format_duration(policy.pause)}"
        silences = dict.fromkeys(filter(None, (self._world.silence(one.target.cluster) for one in unproven)))
        return self._wait([Wait(gate="pause", cause=cause, until=until), *silences][:MOST_LINES])

    @property
    def _window_opened(self) -> datetime | None:
        is_opening = any(wait.gate == "window" for wait in self._rollout.waits)
        return self._world.now if is_opening else self._rollout.window_opened

    def _absences(self, batch: Batch) -> list[Wait]:
        absences = dict.fromkeys(
            filter(None, (self._world.absence(leg.target) for leg, _ in batch.unfinished))
        )
        # The deadline ends this wait, so nobody has to.
        return [one.model_copy(update={"needs_person": False}) for one in absences][:MOST_LINES]

    def _wait(self, waits: list[Wait]) -> list[Fact]:
        return [RolloutWaited.of(self._rollout, waits=waits)] if waits != self._rollout.waits else []

    def _order(self, stage: Stage, legs: list[Leg]) -> list[Fact]:
        ordered = TargetsOrdered.of(
            self._rollout,
            action="remove" if self._rollout.kind == "remove" else "apply",
            stage=stage,
            targets=[leg.target.name for leg in legs],
            epoch=self._world.configuration.epoch,
            sequence=self._state.last_sequence + 1,
            deadline=self._world.now + self._rollout.definition.policy.timeout,
            outside_window=self._newly_overridden(stage, legs) or None,
        )
        return [ordered]

    def _newly_overridden(self, stage: Stage, legs: list[Leg]) -> list[str]:
        rollout = self._rollout
        if not rollout.override or "window" in rollout.overridden or stage == "after":
            return []
        unaided = schedule_of(self._state.app, rollout, self._names, self._world, may_override=False)
        return [leg.target.name for leg in legs if not unaided.is_open(leg.target.cluster)]

    def _fail(self, problems: dict[str, list[Problem]]) -> list[Fact]:
        return fail_and_restore(self._state, self._rollout, problems, self._world)

    def _success(self) -> RolloutEnded:
        healthy, legs = self._standing.healthy, self._rollout.legs
        notes = [f"it failed on {name}: {found[0]}" for name, found in self._standing.lost.items()][
            :MOST_LINES
        ]
        if dropped := [name for name, leg in legs.items() if leg.dropped]:
            notes.append(f"{listing(dropped)} left the rollout")
        share = f"{healthy} of " if healthy < len(legs) else ""
        message = f"on {share}{counted(len(legs), 'target')}"
        revision = self._world.configuration.revision
        return RolloutEnded.of(
            self._rollout, outcome="succeeded", message=message, notes=notes, revision=revision
        )

"""Orders, and what agents say of them.

An order is recorded in its rollout. The last apply or remove is also recorded at its target, which outlives
the rollout and goes on hearing of health.
"""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from towpath.model.events import facts
from towpath.model.events.promotion import Stage
from towpath.model.events.status import Report, rollback_behind
from towpath.model.state.app import AppState, Doubt, EnvironmentState, TargetState
from towpath.model.state.rollout import Leg, Order, Return, Rollout


def give_orders(state: AppState, rollout: Rollout, fact: facts.TargetsOrdered, at: datetime) -> None:
    environment = state.environments[rollout.environment]
    if fact.outside_window:
        rollout.overridden = [*rollout.overridden, "window"]
    for sequence, name in enumerate(fact.targets, fact.sequence):
        state.last_sequence = sequence
        leg, there = rollout.legs[name], environment.targets.get(name)
        order = Order(
            epoch=fact.epoch,
            sequence=sequence,
            action=fact.action,
            stage=fact.stage,
            at=at,
            deadline=fact.deadline,
            pins_given=len(state.releases[rollout.version].lock),
            render_there=there.holds.render if there and there.holds else None,
        )
        if fact.action == "prepare":
            leg.prepare = order
        else:
            leg.applies[fact.stage] = order
            if fact.stage == "target":
                _record_at_target(environment, rollout, leg, order.model_copy())


def _record_at_target(environment: EnvironmentState, rollout: Rollout, leg: Leg, order: Order) -> None:
    version = rollout.version_at(leg)
    if (there := environment.targets.get(leg.target.name)) is None:
        there = TargetState(target=leg.target, order=order, version=version)
        environment.targets[leg.target.name] = there
    there.target, there.order, there.version, there.is_newcomer = leg.target, order, version, False
    there.rollout, there.kind, current = rollout.id, rollout.kind, environment.current
    if rollout.kind in ("catch-up", "restore") and current and current.version == version:
        there.rollout = current.rollout
    if rollout.kind == "rollback":
        there.left = there.left or there.good
    if rollout.kind in ("rollback", "restore"):
        # Even if this order never arrives, no later restore may return to what it was meant to undo.
        there.going_back, there.good = True, leg.returns_to
    if rollout.kind == "rollback" and there.good:
        there.good = there.good.model_copy(update={"order": order.rank})


def change_modes(state: AppState, fact: facts.ModesChanged) -> None:
    for name, mode in fact.modes.items():
        there = state.environments[fact.environment].targets[name]
        there.mode, there.amendment = mode, there.amendment + 1


def withdraw(state: AppState, rollout: Rollout, target: str, stages: Iterable[Stage]) -> None:
    there = state.environments[rollout.environment].targets.get(target)
    for stage in stages:
        order = rollout.legs[target].applies[stage]
        order.withdrawn = True
        if there and there.order.id == order.id:
            there.order.withdrawn = True


class Given(NamedTuple):
    rollout: Rollout
    leg: Leg
    order: Order


def order_given(state: AppState, environment: str, target: str, promotion: str) -> Given | None:
    """In the rollout that gave it, which is mostly one of the latest."""
    for rollout in reversed(state.index.at(target.partition("/")[0])):
        if rollout.environment == environment and (leg := rollout.legs.get(target)):
            for order in reversed(leg.orders):
                if order.id == promotion:
                    return Given(rollout, leg, order)
    return None


def note_move(state: AppState, fact: facts.JournalMoved) -> None:
    legs = (leg for rollout in state.rollouts.values() for leg in rollout.legs.values())
    targets = (there for one in state.environments.values() for there in one.targets.values())
    orders = [(leg.target, order) for leg in legs for order in leg.orders]
    for target, order in (*orders, *((there.target, there.order) for there in targets)):
        order.moved_after = fact.last_reports.get(target.name, datetime.min.replace(tzinfo=UTC))


def take_report(state: AppState, fact: facts.TargetReported, at: datetime) -> None:
    report = fact.report
    if given := order_given(state, fact.environment, fact.target, fact.promotion):
        _note_on_order(given.order, fact, at)
        if report.preparation and report.preparation.commits and given.order.action == "prepare":
            state.index.targets_with_commits(given.rollout).append(fact.target)
    there = state.environment(fact.environment).targets.get(fact.target)
    if there and there.order.id == fact.promotion:
        _note_on_order(there.order, fact, at)
        _note_on_target(there, fact, at)
    if report.preparation and (release := state.releases.get(fact.version)):
        matched = {use.choice for use in report.preparation.images if use.choice}
        release.matched_images = sorted({*release.matched_images, *matched})
        if (digests := state.index.digests.get(fact.version)) is not None:
            digests.update(use.digest for use in report.preparation.images)


def _note_on_order(order: Order, fact: facts.TargetReported, at: datetime) -> None:
    if order.report is None or order.report.phase != fact.report.phase:
        order.reported = at
    if order.moved_after:
        order.moved_after = fact.time_there if fact.mark > order.mark else None
    order.mark, order.report, order.changes = fact.mark, fact.report, fact.changes or order.changes
    order.withdrawn |= order.action != "prepare" and order.has_begun


def doubt_after(there: TargetState, report: Report) -> Doubt | None:
    """For a report on the target's last order. A target stays diverged until an order takes effect."""
    holds = report.holds
    is_held = holds is not None and (holds.epoch, holds.sequence) == there.order.rank
    # An order that took effect is void only because a later one, which the journal has lost, got there.
    is_overtaken = is_held and report.phase == "void"
    if report.phase == "succeeded" or (is_held and not is_overtaken):
        return None
    if there.doubt == "unconfirmed" and (holds or report.phase in ("failed", "void")):
        return None if holds == there.holds and not is_overtaken else "diverged"
    return there.doubt


def _note_on_target(there: TargetState, fact: facts.TargetReported, at: datetime) -> None:
    report, holds = fact.report, fact.report.holds
    there.doubt = doubt_after(there, report)
    if report.diverged and holds and there.reached and (holds.epoch, holds.sequence) <= there.reached:
        # That is what a backup says, and not what runs.
        holds = there.holds
    there.local_rollbacks = report.local_rollbacks or there.local_rollbacks
    if holds and (there.doubt == "diverged" or rollback_behind(holds, there.local_rollbacks)):
        # A failure must not send it back to the release that the journal last knew of.
        there.good = Return(version=holds.version, render=holds.render, order=(holds.epoch, holds.sequence))
    there.additions = report.additions
    if not report.healthy:
        there.healthy_since = there.healthy_since_there = None
    elif there.healthy_since is None or there.holds != holds:
        there.healthy_since, there.healthy_since_there = at, fact.time_there
    if holds:
        there.holds = holds
        if report.phase == "succeeded":
            chosen = there.good.order if there.kind == "restore" and there.good else there.order.rank
            there.good = Return(version=holds.version, render=holds.render, order=chosen)
        if there.has_succeeded:
            there.left = None
        has_moved = (holds.epoch, holds.sequence) == there.order.rank
        if has_moved or (there.good and there.good.version == holds.version):
            there.going_back = False
    elif there.order.has_ended:
        # Not before the end: an agent that cannot read its cluster yet says nothing of what is there.
        there.emptied = there.order.rank if there.is_removed else there.reached
        there.holds, there.good, there.left, there.going_back = None, None, None, False

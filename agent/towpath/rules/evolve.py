"""How each fact changes an app's state. It reads nothing else, so a replay always gives the same state."""

from datetime import datetime

from towpath.model import facts
from towpath.model.release import LockEntry
from towpath.model.rollout import Leg, Order, Return, Rollout
from towpath.model.state import (
    AppState,
    Archived,
    Current,
    EnvironmentState,
    Pass,
    ReleaseState,
    TargetState,
    Visit,
)

REMEMBERED_HISTORY = 100
REMEMBERED_TRUSTS = 500


def evolve(state: AppState, fact: facts.Fact, at: datetime) -> None:
    match fact:
        case facts.ReleaseAccepted():
            state.last_release = fact.release.number
            state.releases[fact.release.version] = ReleaseState(
                release=fact.release,
                request=fact.request,
                line=fact.line,
                carried_from=fact.carried_from,
                lock=dict(fact.lock),
            )
        case facts.LockExtended():
            lock = state.releases[fact.version].lock
            lock |= {
                key: LockEntry(value=value, by=fact.by) for key, value in fact.pins.items() if key not in lock
            }
        case facts.ReleaseArchived():
            gone = state.releases.pop(version := fact.state.release.version)
            state.archived[version] = Archived(
                number=gone.release.number, request=gone.request, line=gone.line, near=fact.near
            )
            state.rollouts = {number: one for number, one in state.rollouts.items() if one.version != version}
        case facts.ReleaseRecalled():
            del state.archived[fact.state.release.version]
            state.releases[fact.state.release.version] = fact.state.model_copy(deep=True)
        case facts.CommitTrusted():
            state.trusted[fact.commit] = [*state.trusted.pop(fact.commit, []), fact.signature.by]
            state.trusted = dict(list(state.trusted.items())[-REMEMBERED_TRUSTS:])
        case facts.SoakEarned():
            if passed := state.releases[fact.version].passed(fact.environment):
                passed.soaked = fact.duration
        case facts.EnvironmentBarred():
            _bar(state, fact)
        case facts.TargetsForgotten():
            environment = state.environments[fact.environment]
            environment.targets = {
                name: one for name, one in environment.targets.items() if name not in fact.targets
            }
            _note_if_empty(environment)
        case facts.TargetReported():
            _take_report(state, fact, at)
        case facts.RolloutOpened():
            _open(state, fact, at)
        case facts.RolloutFact():
            _evolve_rollout(state, state.rollouts[fact.rollout], fact, at)


def orders_cited(state: AppState, environment: str, target: str, promotion: str) -> list[Order]:
    """A promotion is recorded in its rollout, and at its target for as long as it is the last one there."""
    legs = (one.legs.get(target) for one in state.rollouts.values() if one.environment == environment)
    orders = [order for leg in legs if leg for order in leg.orders]
    if there := state.environment(environment).targets.get(target):
        orders.append(there.order)
    return [order for order in orders if order.id == promotion]


def _bar(state: AppState, fact: facts.EnvironmentBarred) -> None:
    state.environments[fact.environment].barrier = state.last_release
    for version in fact.rolled_back:
        state.releases[version].rolled_back_in = fact.environment
    for rollout in state.open_rollouts():
        is_barred = rollout.environment == fact.environment or rollout.version in fact.rolled_back
        if is_barred and rollout.phase == "preparing":
            rollout.requested, rollout.override = None, False


def _take_report(state: AppState, fact: facts.TargetReported, at: datetime) -> None:
    report = fact.report
    for order in orders_cited(state, fact.environment, fact.target, fact.promotion):
        if order.report is None or order.report.phase != report.phase:
            order.reported = at
        order.mark, order.report, order.changes = fact.mark, report, fact.changes or order.changes
    if report.preparation and (release := state.releases.get(fact.version)):
        matched = {use.choice for use in report.preparation.images if use.choice}
        release.matched_images = sorted({*release.matched_images, *matched})
    there = state.environment(fact.environment).targets.get(fact.target)
    if there is None or there.order.id != fact.promotion:
        return
    if not report.healthy:
        there.healthy_since = there.healthy_since_there = None
    elif there.healthy_since is None or there.holds != report.holds:
        there.healthy_since, there.healthy_since_there = at, fact.time_there
    there.holds = report.holds
    if report.holds is None:
        there.good = None
    elif report.phase == "succeeded":
        there.good = Return(version=report.holds.version, render=report.holds.render)


def _open(state: AppState, fact: facts.RolloutOpened, at: datetime) -> None:
    same = (fact.kind, fact.version, fact.environment, fact.clusters)
    state.rollouts = {
        number: one
        for number, one in state.rollouts.items()
        if one.is_open or (one.kind, one.version, one.environment, one.clusters) != same
    }
    state.last_rollout = fact.rollout
    state.environments.setdefault(fact.environment, EnvironmentState())
    if fact.kind == "release":
        state.releases[fact.version].visits.setdefault(fact.environment, Visit())
    state.rollouts[fact.rollout] = Rollout(
        id=fact.rollout,
        kind=fact.kind,
        version=fact.version,
        environment=fact.environment,
        definition=fact.definition,
        legs={
            one.name: Leg(target=one, returns_to=fact.returns.get(one.name))
            for one in fact.definition.targets
        },
        partial=fact.partial,
        clusters=fact.clusters,
        requested=fact.requested,
        prepare_only=fact.prepare_only,
        opened=at,
        notes=fact.notes,
    )


def _evolve_rollout(state: AppState, rollout: Rollout, fact: facts.RolloutFact, at: datetime) -> None:
    visit = state.releases[rollout.version].visits.get(rollout.environment, Visit())
    match fact:
        case facts.RolloutPromoted():
            rollout.requested, rollout.override, rollout.prepare_only = fact.signature, fact.override, False
            visit.annotations |= fact.annotations
        case facts.RolloutRedefined():
            prepared = rollout.legs if fact.definition.recipe == rollout.definition.recipe else {}
            rollout.definition = fact.definition
            rollout.legs = {
                one.name: leg if (leg := prepared.get(one.name)) and leg.target == one else Leg(target=one)
                for one in fact.definition.targets
            }
        case facts.RolloutWaited():
            rollout.waiting_since = (rollout.waiting_since or at) if fact.waits else None
            rollout.waits = fact.waits
        case facts.RolloutApproved():
            visit.approvals.append(fact.signature)
            visit.approved = {
                name: render or visit.approved.get(name) for name, render in fact.renders.items()
            }
        case facts.ApprovalsVoided():
            visit.approvals, visit.approved = [], {}
        case facts.RolloutStarted():
            _start(state, rollout, fact, at)
        case facts.TargetsOrdered():
            _order(state, rollout, fact, at)
        case facts.OrdersWithdrawn():
            for name in fact.targets:
                _withdraw(state, rollout, name, rollout.legs[name].applies[fact.stage])
        case facts.OrdersExpired():
            for name in fact.targets:
                rollout.legs[name].applies[fact.stage].expired = True
        case facts.TargetsDropped():
            for name, cause in fact.causes.items():
                rollout.legs[name].dropped = cause
                for order in rollout.legs[name].applies.values():
                    _withdraw(state, rollout, name, order)
        case facts.RolloutEnded():
            _end(state, rollout, visit, fact, at)


def _start(state: AppState, rollout: Rollout, fact: facts.RolloutStarted, at: datetime) -> None:
    rollout.phase, rollout.started, rollout.waits, rollout.waiting_since = "running", at, [], None
    rollout.waves, rollout.overridden, rollout.notes = (
        fact.waves,
        fact.overridden,
        [*rollout.notes, *fact.notes],
    )
    rollout.first_order = (fact.epoch, state.last_sequence + 1)
    if rollout.kind != "release":
        return
    environment = state.environments[rollout.environment]
    if (number := state.releases[rollout.version].release.number) > environment.newest:
        environment.newest, environment.newest_version = number, rollout.version
    for name, leg in rollout.legs.items():
        leg.returns_to = environment.targets[name].good if name in environment.targets else None


def _order(state: AppState, rollout: Rollout, fact: facts.TargetsOrdered, at: datetime) -> None:
    targets = state.environments[rollout.environment].targets
    for sequence, name in enumerate(fact.targets, fact.sequence):
        state.last_sequence = sequence
        leg, there = rollout.legs[name], targets.get(name)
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
            continue
        leg.applies[fact.stage] = order
        if fact.stage == "target":
            ordered = {
                "target": leg.target,
                "order": order.model_copy(),
                "version": rollout.version_at(leg),
                "going_back": rollout.kind in ("rollback", "restore"),
            }
            targets[name] = there.model_copy(update=ordered) if there else TargetState.model_validate(ordered)


def _withdraw(state: AppState, rollout: Rollout, target: str, order: Order) -> None:
    order.withdrawn = True
    there = state.environments[rollout.environment].targets.get(target)
    if there and there.order.id == order.id:
        there.order.withdrawn = True


def _end(state: AppState, rollout: Rollout, visit: Visit, fact: facts.RolloutEnded, at: datetime) -> None:
    rollout.phase, rollout.ended, rollout.waits, rollout.waiting_since = fact.outcome, at, [], None
    rollout.message, rollout.problems, rollout.notes = (
        fact.message,
        fact.problems,
        [*rollout.notes, *fact.notes],
    )
    for name, leg in rollout.legs.items():
        for order in leg.applies.values():
            _withdraw(state, rollout, name, order)
    release, environment = state.releases[rollout.version], state.environments[rollout.environment]
    release.bad_images = sorted({*release.bad_images, *fact.bad_images})
    if rollout.kind == "remove":
        _note_if_empty(environment)
    if rollout.kind == "release" and fact.outcome in ("succeeded", "rejected"):
        visit.approvals, visit.approved = [], {}
    if rollout.partial:
        return
    history = environment.history
    if rollout.kind == "release":
        visit.outcome = fact.outcome
        if fact.outcome != "succeeded":
            return
        visit.passed = _pass_of(rollout, visit.passed, at)
    elif rollout.kind == "rollback" and fact.outcome in ("succeeded", "failed"):
        # Also when some targets were not reached: they must catch up to this, not to what was undone.
        history = history[: history.index(rollout.version)] if rollout.version in history else history
    else:
        return
    if release.rolled_back_in == rollout.environment:
        release.rolled_back_in = None
    environment.history = [*(one for one in history if one != rollout.version), rollout.version][
        -REMEMBERED_HISTORY:
    ]
    environment.current = Current(
        version=rollout.version, since=at, definition=rollout.definition, first_order=rollout.first_order
    )


def _pass_of(rollout: Rollout, earlier: Pass | None, at: datetime) -> Pass:
    passed = Pass(at=at, recipe=rollout.definition.recipe, renders={}, images={})
    if earlier:
        passed.soaked = earlier.soaked
    for name, leg in rollout.legs.items():
        if leg.preparation:
            passed.renders[name] = leg.preparation.render
        # Only what ran healthy is vouched for.
        for use in leg.preparation.images if leg.preparation and leg.is_good else ():
            passed.images[use.name] = sorted({*passed.images.get(use.name, ()), use.digest})
    return passed


def _note_if_empty(environment: EnvironmentState) -> None:
    if all(there.is_removed for there in environment.targets.values()):
        environment.current = None

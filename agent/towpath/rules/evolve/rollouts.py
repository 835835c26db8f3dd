"""A rollout from its opening to its end, and what it leaves in its release and its environment."""

from datetime import datetime

from towpath.model.events import facts
from towpath.model.state.app import (
    AppState,
    Current,
    EnvironmentState,
    Pass,
    Restoration,
    UnwantedImage,
    Visit,
)
from towpath.model.state.rollout import Leg, Rollout, Wait
from towpath.rules.evolve.targets import withdraw

REMEMBERED_PASSES = 5
REMEMBERED_HISTORY = 100
REMEMBERED_IMAGES = 200


def open_rollout(state: AppState, fact: facts.RolloutOpened, at: datetime) -> None:
    state.last_rollout = fact.rollout
    state.environments.setdefault(fact.environment, EnvironmentState())
    if fact.kind == "release":
        state.releases[fact.version].visits.setdefault(fact.environment, Visit())
    targets = fact.definition.targets
    rollout = Rollout(
        id=fact.rollout,
        kind=fact.kind,
        version=fact.version,
        environment=fact.environment,
        definition=fact.definition,
        legs={one.name: Leg(target=one, returns_to=fact.returns.get(one.name)) for one in targets},
        partial=fact.partial,
        clusters=fact.clusters,
        requested=fact.requested,
        dry_run_of=fact.dry_run_of,
        restores=fact.restores,
        passed_freezes=fact.passed_freezes,
        prepare_only=fact.prepare_only,
        opened=at,
        notes=fact.notes,
    )
    state.index.add(rollout)


def promote(state: AppState, rollout: Rollout, fact: facts.RolloutPromoted) -> None:
    rollout.requested, rollout.prepare_only = fact.attribution, False
    rollout.override, rollout.passed_freezes = fact.override, fact.passed_freezes
    _visit(state, rollout).annotations |= fact.annotations


def redefine(rollout: Rollout, fact: facts.RolloutRedefined) -> None:
    """A target stays prepared only if nothing that it was given has changed."""
    kept = {name: rollout.legs[name] for name in fact.definition.shared_with(rollout.definition)}
    rollout.definition = fact.definition
    rollout.legs = {one.name: kept.get(one.name) or Leg(target=one) for one in fact.definition.targets}


def wait(rollout: Rollout, waits: list[Wait], at: datetime) -> None:
    if rollout.phase == "running" and any(one.gate == "window" for one in rollout.waits):
        rollout.window_opened = at
    rollout.waiting_since = (rollout.waiting_since or at) if waits else None
    rollout.waits = waits


def approve(state: AppState, rollout: Rollout, fact: facts.RolloutApproved) -> None:
    if rollout.kind == "remove":
        rollout.approvals = [*(rollout.approvals or ()), fact.attribution]
        return
    visit = _visit(state, rollout)
    visit.approvals.append(fact.attribution)
    visit.shown, visit.approved_in = fact.shown, rollout.id if fact.shown else None
    visit.approved = {name: render or visit.approved.get(name) for name, render in fact.renders.items()}
    visit.approved_under = rollout.definition


def clear_approvals(state: AppState, rollout: Rollout) -> None:
    if rollout.kind == "remove":
        rollout.approvals = None
        return
    visit = _visit(state, rollout)
    visit.approvals, visit.approved, visit.approved_under = [], {}, None
    visit.shown, visit.approved_in = {}, None


def start(state: AppState, rollout: Rollout, fact: facts.RolloutStarted, at: datetime) -> None:
    wait(rollout, [], at)
    rollout.phase, rollout.started = "running", at
    rollout.waves, rollout.overridden, rollout.waiver = fact.waves, fact.overridden, fact.waiver
    rollout.notes = [*rollout.notes, *fact.notes]
    rollout.first_order = (fact.epoch, state.last_sequence + 1)
    if rollout.kind != "release":
        return
    environment = state.environments[rollout.environment]
    environment.rollback = None
    if (number := state.releases[rollout.version].precedence) > environment.newest:
        environment.newest, environment.newest_version = number, rollout.version
    for name, leg in rollout.legs.items():
        leg.returns_to = environment.targets[name].good if name in environment.targets else None


def end(state: AppState, rollout: Rollout, fact: facts.RolloutEnded, at: datetime) -> None:
    wait(rollout, [], at)
    rollout.phase, rollout.ended = fact.outcome, at
    rollout.message, rollout.problems, rollout.would_recur = fact.message, fact.problems, fact.would_recur
    rollout.notes = [*rollout.notes, *fact.notes]
    for name, leg in rollout.legs.items():
        withdraw(state, rollout, name, leg.applies)
    release = state.releases[rollout.version]
    release.bad_images = sorted({*release.bad_images, *fact.bad_images})
    _note_unwanted(state, fact.images)

    if rollout.kind == "release":
        _end_visit(state, rollout, fact, at)
    elif rollout.kind == "rollback" and rollout.has_taken_effect:
        _make_current(state, rollout, at)
    elif rollout.kind == "remove" and rollout.has_taken_effect:
        _vacate(state.environments[rollout.environment])
    if rollout.kind in ("release", "catch-up", "rollback") and (
        passed := release.passed(rollout.environment)
    ):
        _note_other_images(passed, rollout)


def _note_other_images(passed: Pass, rollout: Rollout) -> None:
    """A target with no render in the pass goes back to the one that it has stored of that release."""
    for name, leg in rollout.legs.items():
        if name not in passed.renders and (order := leg.applies.get("target")):
            made = leg.preparation or (order.report and order.report.preparation)
            if made:
                stored = set() if leg.is_good else passed.digests_at(name)
                _set_other_images(passed, name, stored | {use.digest for use in made.images})


def _set_other_images(passed: Pass, target: str, digests: set[str]) -> None:
    others = passed.other_images or {}
    if lacking := sorted(digests - passed.digests):
        others[target] = lacking
    else:
        others.pop(target, None)
    passed.other_images = others or None


def _end_visit(state: AppState, rollout: Rollout, fact: facts.RolloutEnded, at: datetime) -> None:
    visit, outcome = _visit(state, rollout), fact.outcome
    if outcome in ("succeeded", "rejected"):
        clear_approvals(state, rollout)
    # A failure stands until a retry has a result, or it would stop blocking `after: {any: …}` by chance.
    if rollout.partial or (visit.outcome, outcome) == ("failed", "superseded"):
        return
    visit.outcome = outcome
    if outcome in ("succeeded", "rejected"):
        _spend_checks(state, rollout)
    if outcome == "succeeded":
        passed = _pass_of(rollout, visit.passed, at)
        # Entries from before this field must add up to what the checkpoints of their time hold.
        if fact.revision:
            state.releases[rollout.version].revision = fact.revision
            passed.values = {one.name: one.values for one in rollout.definition.targets if one.values}
            passed.customizations = {
                one.name: one.customization for one in rollout.definition.targets if one.customization
            } or None
            visit.replaced = _replaced_by(passed, visit, state, rollout)
        visit.passed = passed
        _make_current(state, rollout, at)


def _spend_checks(state: AppState, rollout: Rollout) -> None:
    """A pass covers one installation. A failure stands until someone passes the check."""
    checks = state.releases[rollout.version].checks
    if failed := {name: one for name, one in checks.pop(rollout.environment, {}).items() if not one.passed}:
        checks[rollout.environment] = failed


def _replaced_by(passed: Pass, visit: Visit, state: AppState, rollout: Rollout) -> dict[int, Pass]:
    current, earlier = state.environments[rollout.environment].last_current, visit.passed
    if earlier is None or current is None or current.version != rollout.version:
        return {}
    shared = passed.renders.keys() & earlier.renders.keys()
    # Where all the targets are new, only the recipe can tell.
    is_same = all(passed.renders[name] == earlier.renders[name] for name in shared)
    if is_same and (shared or passed.recipe == earlier.recipe):
        return visit.replaced
    return dict([*visit.replaced.items(), (current.rollout, earlier)][-REMEMBERED_PASSES:])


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
    for name, leg in rollout.legs.items():
        if leg.preparation and not leg.is_good:
            _set_other_images(passed, name, {use.digest for use in leg.preparation.images})
    if earlier:
        for name in sorted({*earlier.renders, *(earlier.other_images or ())} - passed.renders.keys()):
            _set_other_images(passed, name, earlier.digests_at(name))
    return passed


def _visit(state: AppState, rollout: Rollout) -> Visit:
    return state.releases[rollout.version].visits[rollout.environment]


def bar(state: AppState, fact: facts.EnvironmentBarred) -> None:
    environment = state.environments[fact.environment]
    environment.barrier = state.last_release
    if environment.current and environment.current.version in fact.rolled_back:
        environment.current = environment.current.model_copy(update={"is_rolled_back": True})
    for version in fact.rolled_back:
        state.releases[version].rolled_back_in = fact.environment
    if mark := fact.rollback:
        environment.rollback = mark if mark.rollout else environment.rollback
        for version in mark.left:
            if visit := state.releases[version].visits.get(fact.environment):
                visit.rolled_back = mark
    _note_unwanted(state, fact.images)
    for rollout in state.open_rollouts():
        is_barred = rollout.environment == fact.environment or rollout.version in fact.rolled_back
        if is_barred and rollout.phase == "preparing" and rollout.moves_forward:
            rollout.requested, rollout.override, rollout.passed_freezes = None, False, []


def _note_unwanted(state: AppState, images: list[UnwantedImage]) -> None:
    known = [one for one in state.unwanted_images if one not in images]
    state.unwanted_images = [*known, *images][-REMEMBERED_IMAGES:]


def suspend(state: AppState, fact: facts.AppSuspended) -> None:
    state.last_suspension = fact.suspension.id
    state.environments.setdefault(fact.environment, EnvironmentState()).suspensions.append(fact.suspension)


def forget(state: AppState, fact: facts.TargetsForgotten) -> None:
    environment = state.environments[fact.environment]
    for name in fact.targets:
        del environment.targets[name]
    if fact.vacates:
        _vacate(environment)


def _vacate(environment: EnvironmentState) -> None:
    environment.current, environment.removed = None, environment.last_current


def doubt_all(state: AppState, fact: facts.JournalRestored) -> None:
    state.restoration = Restoration(epoch=fact.epoch, last_release=state.last_release)
    for environment in state.environments.values():
        for there in environment.targets.values():
            there.doubt = "diverged" if there.doubt == "diverged" else "unconfirmed"
            there.healthy_since = there.healthy_since_there = None
            # Agents number their starts by offsets, which begin anew on another bus.
            there.order.mark = (-1, -1)


def _make_current(state: AppState, rollout: Rollout, at: datetime) -> None:
    environment, version = state.environments[rollout.environment], rollout.version
    history = environment.history
    if rollout.kind == "rollback" and version in history:
        history = history[: history.index(version)]
    environment.history = [*(one for one in history if one != version), version][-REMEMBERED_HISTORY:]
    environment.removed = None
    environment.current = Current.made_by(rollout, at)
    release = state.releases[version]
    if release.rolled_back_in == rollout.environment:
        release.rolled_back_in = None
    state.unwanted_images = [
        one
        for one in state.unwanted_images
        if one.environment != rollout.environment or one.choice not in release.release.images
    ]
    if visit := release.visits.get(rollout.environment):
        if visit.rolled_back and visit.rolled_back.rollout != rollout.id:
            visit.rolled_back = None
        _restore_pass(visit, rollout.restores)


def _restore_pass(visit: Visit, rollout: int | None) -> None:
    # The pass that stood at that rollout. A migrated checkpoint may know it by a later number than its own.
    stood = max((number for number in visit.replaced if rollout and number <= rollout), default=None)
    if stood is not None and visit.passed:
        visit.passed = visit.replaced[stood].model_copy(update={"soaked": visit.passed.soaked})
        visit.replaced = {number: one for number, one in visit.replaced.items() if number < stood}

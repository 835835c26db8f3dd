"""A rollout that has not started: it follows the configuration and keeps its targets prepared."""

from towpath.model.events.facts import (
    ENVIRONMENT_HAS_LEFT,
    ApprovalsVoided,
    Fact,
    RolloutEnded,
    RolloutRedefined,
)
from towpath.model.state.app import AppState, ReleaseState
from towpath.model.state.rollout import Leg, Rollout
from towpath.model.text.wording import listing
from towpath.rules.config.definition import define
from towpath.rules.gates.approval import revoked
from towpath.rules.gates.checks import revoked_check
from towpath.rules.gates.gate import Candidate
from towpath.rules.gates.table import ADMISSION, shut
from towpath.rules.gates.window import rests_at_window
from towpath.rules.image_choices import drop_next
from towpath.rules.rollout.orders import order_to_prepare
from towpath.rules.rollout.preflight import failure_in_preparing
from towpath.rules.rollout.together import next_step
from towpath.rules.world import World


def keep_prepared(state: AppState, world: World) -> list[Fact]:
    preparing = (one for one in state.open_rollouts() if one.phase == "preparing" and one.moves_forward)
    return next_step(preparing, lambda rollout: _prepare(state, rollout, world))


def _prepare(state: AppState, rollout: Rollout, world: World) -> list[Fact]:
    candidate = Candidate.of(state, rollout, world)
    if candidate is None:
        return [RolloutEnded.of(rollout, outcome="aborted", message=ENVIRONMENT_HAS_LEFT)]
    if rollout.kind == "release":
        definition = define(world.configuration, state.app, rollout.environment, rollout.clusters)
        if definition is not rollout.definition and definition != rollout.definition:
            return [RolloutRedefined.of(rollout, definition=definition)]
        if cause := _change_since_approval(candidate, rollout):
            return [ApprovalsVoided.of(rollout, cause=cause)]
        if voided := revoked_check(candidate):
            return [voided]
        if shut(ADMISSION, candidate):
            return []
        if dropped := drop_next(candidate, rollout):
            return [dropped]
    applying = state.applying(rollout.environment)
    is_idle = applying is None or rests_at_window(applying)
    stale = [
        name
        for name, leg in rollout.legs.items()
        if _is_outdated(candidate.release, leg) or (is_idle and has_target_changed(state, rollout, leg))
    ]
    if stale:
        return [order_to_prepare(state, rollout, stale, world)]
    return [ended] if (ended := failure_in_preparing(candidate, rollout)) else []


def _is_outdated(release: ReleaseState, leg: Leg) -> bool:
    """It was never ordered, or it resolved for itself what has since been locked otherwise."""
    if leg.prepare is None:
        return True
    if len(release.lock) <= leg.prepare.pins_given:
        return False
    locked_since = list(release.lock.items())[leg.prepare.pins_given :]
    if leg.preparation is None:
        # A failure may be about another commit or image than the one that was locked.
        return leg.prepare.has_ended
    return any(
        leg.preparation.pins.get(key, candidate.value) != candidate.value for key, candidate in locked_since
    )


def has_target_changed(state: AppState, rollout: Rollout, leg: Leg) -> bool:
    if (prepare := leg.prepare) is None or not prepare.has_ended:
        return False
    there = state.environment(rollout.environment).targets.get(leg.target.name)
    return prepare.render_there != (there.holds.render if there and there.holds else None)


def _change_since_approval(candidate: Candidate, rollout: Rollout) -> str | None:
    if not candidate.visit.approvals:
        return None
    approved = candidate.visit.approved
    if cause := revoked(candidate):
        return cause
    if approved.keys() != rollout.legs.keys():
        return f"the targets changed: {listing(sorted(approved.keys() ^ rollout.legs.keys()))}"
    changed = [
        name
        for name, leg in rollout.legs.items()
        if leg.preparation and approved[name] not in (None, leg.preparation.render)
    ]
    if changed:
        return f"what would be applied changed on {listing(changed)}"
    if grown := [
        name for name, leg in rollout.legs.items() if _changes_something_else(candidate, rollout, leg)
    ]:
        return f"what is on {listing(grown)} has changed, and with it what the release would change there"
    unseen = _changed_unseen(candidate, rollout)
    return (
        f"the configuration changed, and {listing(unseen)} cannot show with what effect" if unseen else None
    )


def _changes_something_else(candidate: Candidate, rollout: Rollout, leg: Leg) -> bool:
    """A retry finds what its first attempt left, which was approved."""
    visit, now = candidate.visit, leg.shown
    if leg.prepare is None or (seen := visit.shown.get(leg.target.name)) is None:
        return False
    is_retry = visit.approved_in != rollout.id and visit.outcome in ("failed", "aborted")
    if now.render_there != seen.render_there:
        return now.render_there is None or now.render_there != visit.approved[leg.target.name]
    return not is_retry and None not in (now.changes, seen.changes) and now.changes != seen.changes


def _changed_unseen(candidate: Candidate, rollout: Rollout) -> list[str]:
    """A quorum can start without these targets, which would then catch up to what nobody approved."""
    visit = candidate.visit
    unseen = [
        name
        for name, leg in rollout.legs.items()
        if visit.approved[name] is None
        or (not leg.preparation and candidate.world.silence(leg.target.cluster))
    ]
    unchanged = (
        rollout.definition.shared_with(visit.approved_under) if unseen and visit.approved_under else set()
    )
    return [name for name in unseen if name not in unchanged]

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from towpath.model.documents.steps import ConditionError
from towpath.model.events.status import Effect, Preparation
from towpath.model.state.actor import Actor
from towpath.model.state.app import TargetState
from towpath.model.state.release import crossed
from towpath.model.state.risk import PlanSummary, Waiver, is_risky
from towpath.model.state.rollout import Leg, Rollout, Wait
from towpath.model.text.wording import counted, listing
from towpath.rules.gates.gate import Candidate, Gate, Terms
from towpath.rules.rollout.warnings import warnings_before_preparing
from towpath.rules.world import World


def approval(candidate: Candidate) -> Wait | None:
    """Enough different people, who still qualify, have approved what is prepared, or it has no risk."""
    if (rule := candidate.environment.approval) is None:
        return None
    if (count := len(approvers(candidate))) >= rule.count:
        return None
    if isinstance(need := assess(candidate), Waiver):
        return None
    groups = f" from {listing(rule.by, 'or')}" if rule.by else ""
    return Wait(
        gate="approval",
        cause=f"it has {count} of {counted(rule.count, 'approval')}{groups}"
        + (f", and {need.cause}" if need else ""),
        remedy=candidate.decision_command("diff" if is_replanned(candidate) else "approve"),
        needs_person=need is None or need.is_final,
    )


def waiver(candidate: Candidate) -> Waiver | None:
    """Why the gate is open although too few have approved."""
    rule = candidate.environment.approval
    if rule is None or rule.when is None or len(approvers(candidate)) >= rule.count:
        return None
    return found if isinstance(found := assess(candidate), Waiver) else None


def approvers(candidate: Candidate) -> list[Actor]:
    """Those who qualify and are certainly different. An Identity yields to the persons who match it."""
    different: list[Actor] = []
    for given in sorted(candidate.approvals, key=lambda one: one.person is None):
        if not disqualification(candidate, given) and not any(map(given.may_be, different)):
            different.append(given)
    return different


def has_approved(candidate: Candidate, actor: Actor) -> bool:
    return any(actor.is_same(one) and not disqualification(candidate, one) for one in candidate.approvals)


def disqualification(candidate: Candidate, actor: Actor) -> str | None:
    rule = candidate.environment.approval
    if rule is None:
        return f"{candidate.environment.name} asks for no approval"
    if rule.by and not candidate.world.configuration.is_among(actor, rule.by):
        return f"{actor.by} is not in {listing(rule.by, 'or')}"
    if rule.allow_self:
        return None
    maker, deed = candidate.release.maker, "made this release"
    if candidate.is_removal and candidate.rollout and (asked := candidate.rollout.requested):
        maker, deed = asked, "asked for this removal"
    if actor.is_same(maker):
        return f"{actor.by} {deed}, so someone else must approve it"
    if actor.may_be(maker):
        return f"{maker.by} {deed} and may be the same person as {actor.by}, so someone else must approve it"
    return None


def is_replanned(candidate: Candidate) -> bool:
    """A rollback has come since it was first shown, so whoever approves must say which plan they read."""
    mark = candidate.state.environment(candidate.environment.name).rollback
    return candidate.rollout is not None and mark is not None and (mark.rollout or 0) > candidate.rollout.id


def revoked(candidate: Candidate) -> str | None:
    return deleted_approvers(candidate.approvals, candidate.world)


def deleted_approvers(approvals: Iterable[Actor], world: World) -> str | None:
    known = {*world.admins, *world.configuration.identities}
    gone = [given.by for given in approvals if known.isdisjoint(given.identities)]
    return f"the identity of {listing(gone)} was deleted" if gone else None


class Need(NamedTuple):
    """Why an approval is needed although there is a `when`."""

    cause: str
    is_final: bool = True
    """Or else a fresh plan will come, and may need none."""


def assess(candidate: Candidate) -> Waiver | Need | None:
    """Whatever is in doubt needs the approval. None without a `when`, and for a removal."""
    rule, rollout = candidate.environment.approval, candidate.rollout
    if rule is None or rule.when is None or candidate.is_removal:
        return None
    if rollout is None or not rollout.legs:
        return Need("there is no plan yet")
    legs, targets = rollout.legs, candidate.state.environment(rollout.environment).targets
    if lacking := [name for name, leg in legs.items() if not _has_whole_plan(leg)]:
        return Need(f"the plan of {listing(lacking)} is missing or cut")
    if stale := [name for name, leg in legs.items() if _is_stale(leg, targets.get(name))]:
        return Need(f"another rollout has outdated the plan of {listing(stale)}", is_final=False)
    when, plan = " ".join(rule.when.split()), _summary(candidate, rollout)
    try:
        return Need(str(plan)) if is_risky(rule.when, plan) else Waiver(when=when, plan=plan)
    except ConditionError as error:
        return Need(f"`{when}` failed: {error}")


def _has_whole_plan(leg: Leg) -> bool:
    changes = leg.prepare.changes if leg.prepare and leg.preparation else None
    return changes is not None and changes.kinds is not None


def _is_stale(leg: Leg, there: TargetState | None) -> bool:
    if there and not there.order.has_ended:
        return True
    return leg.shown.render_there != (there.holds.render if there and there.holds else None)


def _summary(candidate: Candidate, rollout: Rollout) -> PlanSummary:
    effects, kinds, changes_images = Counter[Effect](), set[str](), False
    warnings = set(warnings_before_preparing(candidate))
    targets = candidate.state.environment(rollout.environment).targets
    for name, leg in rollout.legs.items():
        assert leg.prepare and leg.prepare.changes and leg.preparation
        effects.update(leg.prepare.changes.effects)
        kinds.update(leg.prepare.changes.kinds or ())
        warnings.update(leg.preparation.warnings)
        changes_images |= _changes_images(leg.preparation, targets.get(name))
    return PlanSummary(
        creates=effects["created"],
        updates=effects["changed"] + effects["adopted"],
        deletes=effects["pruned"] + effects["recreated"],
        runs=effects["run"],
        kinds=sorted(kinds),
        changes_images=changes_images,
        irreversible=any(_crosses_irreversible(candidate, targets.get(name)) for name in rollout.legs),
        warnings=len(warnings),
    )


def _crosses_irreversible(candidate: Candidate, there: TargetState | None) -> bool:
    """In either direction, and also if the release only follows one that this target has yet to have."""
    held = candidate.state.releases.get(there.holds.version) if there and there.holds else None
    coming, had = candidate.release.release.irreversible, held.release.irreversible if held else None
    return bool(crossed(coming, had) or crossed(had, coming))


def _changes_images(planned: Preparation, there: TargetState | None) -> bool:
    """Against what last succeeded there. What a failed rollout left behind does not count as running."""
    report = there.order.report if there and there.order.phase == "succeeded" else None
    running = report.preparation if report and not report.diverged else None
    return running is None or _digests(running) != _digests(planned)


def _digests(preparation: Preparation) -> set[tuple[str, str]]:
    return {(use.name, use.digest) for use in preparation.images}


def _terms(candidate: Candidate) -> Terms | None:
    if (rule := candidate.environment.approval) is None:
        return None
    groups = f" from {' or '.join(rule.by)}" if rule.by else ""
    names = ", ".join(
        dict.fromkeys(one.by for one in candidate.approvals if not disqualification(candidate, one))
    )
    condition = f", if `{' '.join(rule.when.split())}`" if rule.when and not candidate.is_removal else ""
    waived = waiver(candidate)
    met = f"none is needed, because {waived}" if waived else f"approved by {names}"
    return Terms(counted(rule.count, "approval") + groups + condition, met)


GATE = Gate("approval", approval, _terms)

"""An app's side of a product's rollout: it joins, follows each step, and leaves.

Whatever the product was asked for goes through the app's own request handlers, in the asker's name. So their
refusals and the app's gates apply as if it had been asked alone. The product has checked the roles.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from towpath.model.events.facts import (
    ApprovalsVoided,
    EnvironmentBarred,
    Fact,
    ReleaseUnarchived,
    RolloutEnded,
    RolloutPromoted,
)
from towpath.model.events.products import MembershipChanged
from towpath.model.events.requests import ApproveRequest, PromoteRequest, Request, RollbackRequest
from towpath.model.state.app import AppState
from towpath.model.state.product import MemberResult, Membership, ProductRollout
from towpath.model.state.release import crossed
from towpath.model.state.rollout import Attribution
from towpath.model.text.wording import MOST_LINES
from towpath.rules.auth.access import Refusal, administrator
from towpath.rules.gates.suspension import suspended
from towpath.rules.gates.window import rests_at_window
from towpath.rules.products.bulletins import is_settled_on, rollout_joined
from towpath.rules.requests.approve import approve
from towpath.rules.requests.context import Decision, RequestContext
from towpath.rules.requests.promote import promote
from towpath.rules.requests.rollback import rollback
from towpath.rules.rollout.start import turn
from towpath.rules.world import World

R = TypeVar("R", bound=Request)
_UNCHANGED = MemberResult(outcome="unchanged")


def follow_products(state: AppState, world: World) -> list[Fact]:
    """May raise NeedsArchived."""
    for membership in state.open_memberships():
        if facts := _void_unused_approvals(state, membership) or _follow(state, membership, world):
            return facts
    for name, bulletin in world.products.items():
        for rollout in (one for one in bulletin.rollouts if state.app in one.members):
            known = state.memberships.get(f"{name}/{rollout.environment}")
            if known is None or known.product_rollout < rollout.id:
                return _join(state, name, rollout, known, world)
    return []


def _join(
    state: AppState, product: str, rollout: ProductRollout, earlier: Membership | None, world: World
) -> list[Fact]:
    name, version = rollout.environment, rollout.members[state.app]
    membership = Membership(
        product=product,
        product_version=rollout.version,
        product_rollout=rollout.id,
        kind=rollout.kind,
        environment=name,
        version=version,
        is_bound=rollout.is_binding,
        overtaken=earlier.overtaken if earlier and rollout.kind == "restore" else "",
    )
    is_there = is_settled_on(state, name, version, world)
    try:
        if rollout.kind == "release":
            if is_there:
                return [MembershipChanged.to(membership, result=_UNCHANGED)]
            for other in state.open_memberships(name):
                raise Refusal(f"it is part of {other.title}, which has not ended")
            # One that waits for a window will give way, unless it is the very rollout that is asked for.
            if (own := state.applying(name)) and (own.version == version or not rests_at_window(own)):
                raise Refusal(turn(own).cause)
            return _promote(state, membership, rollout, world)
        if rollout.kind == "rollback" and not is_there:
            # Only to hear a refusal now, while no member has gone back.
            _go_back(state, membership, rollout, world)
    except Refusal as refusal:
        return [_refused(membership, refusal)]
    return [MembershipChanged.to(membership)]


def _follow(state: AppState, membership: Membership, world: World) -> list[Fact]:
    if (rollout := rollout_joined(membership, world)) is None:
        bulletin = world.products.get(membership.product)
        has_ended = bulletin is not None and bulletin.last_rollout >= membership.product_rollout
        return _leave(state, membership) if has_ended else []
    # After a coordinator has taken over, it may not yet have read what its predecessor acted on.
    if rollout.serial < membership.serial:
        return []
    own = state.rollouts.get(membership.rollout or 0)
    try:
        if own and own.is_open and own.kind == "release" and not (membership.overtaken or membership.result):
            if rollout.request.number > membership.request:
                return _promote(state, membership, rollout, world)
            if not own.started and (facts := _take_approvals(state, membership, rollout, world)):
                return facts
        if rollout.serial > membership.serial:
            has_turn = state.app in rollout.turns
            step = {"serial": rollout.serial, "is_bound": rollout.is_binding, "has_turn": has_turn}
            return [MembershipChanged.to(membership, **step)]
        if (
            membership.has_turn
            and rollout.kind != "release"
            and not (membership.rollout or membership.result)
        ):
            return _take_turn_back(state, membership, rollout, world)
    except Refusal as refusal:
        return [_refused(membership, refusal)]
    return []


def _promote(state: AppState, membership: Membership, rollout: ProductRollout, world: World) -> list[Fact]:
    asked = rollout.request
    request = PromoteRequest(
        app=state.app,
        version=membership.version,
        environment=membership.environment,
        prepare_only=asked.prepare_only,
        override=asked.override,
        annotations={} if asked.prepare_only else asked.annotations,
    )
    facts, answer = _ask(promote, request, state, asked.attribution, world)
    facts = [
        one.model_copy(update={"passed_freezes": [at for at in one.passed_freezes if at <= asked.revision]})
        if isinstance(one, RolloutPromoted)
        else one
        for one in facts
    ]
    warnings = [one.removeprefix("warning: ") for one in answer.details if one.startswith("warning: ")]
    joined = {"rollout": answer.rollout, "request": asked.number}
    return [
        *facts,
        MembershipChanged.to(membership, **joined, warnings=warnings[:MOST_LINES] or membership.warnings),
    ]


def _take_approvals(
    state: AppState, membership: Membership, rollout: ProductRollout, world: World
) -> list[Fact]:
    if not set(membership.approvals) <= {one.number for one in rollout.approvals}:
        return _void(state, membership, f"the approval of {membership.title} is void")
    for given in rollout.approvals:
        if state.app in given.apps and given.number not in membership.approvals:
            request = ApproveRequest(
                app=state.app,
                version=membership.version,
                environment=membership.environment,
                plan=given.plans[state.app],
            )
            try:
                facts, _ = _ask(approve, request, state, given.attribution, world)
            except Refusal:
                # The gate stays shut, and says what it lacks.
                facts = []
            return [*facts, MembershipChanged.to(membership, approvals=[*membership.approvals, given.number])]
    return []


def _void_unused_approvals(state: AppState, membership: Membership) -> list[Fact]:
    """An app's approvals outlast its rollout. One that was given for the whole must not serve it alone."""
    if membership.approvals and membership.result:
        return _void(state, membership, f"they were given for {membership.title}")
    return []


def _void(state: AppState, membership: Membership, cause: str) -> list[Fact]:
    own = state.rollout_of(membership.version, membership.environment)
    visit = state.releases[own.version].visits.get(own.environment) if own else None
    voided = [ApprovalsVoided.of(own, cause=cause)] if own and visit and visit.approvals else []
    return [*voided, MembershipChanged.to(membership, approvals=[])]


def _leave(state: AppState, membership: Membership) -> list[Fact]:
    own = state.rollouts.get(membership.rollout or 0)
    # A way back is never called off.
    if own and own.is_open and own.kind == "release":
        return [
            RolloutEnded.of(own, outcome="aborted", message=f"the rollout of {membership.title} has ended")
        ]
    return [MembershipChanged.to(membership, has_left=True)]


def _take_turn_back(
    state: AppState, membership: Membership, rollout: ProductRollout, world: World
) -> list[Fact]:
    name = membership.environment
    if (applying := state.applying(name)) and applying.kind == "restore":
        return []
    if is_settled_on(state, name, membership.version, world):
        return [MembershipChanged.to(membership, result=_UNCHANGED)]
    return _go_back(state, membership, rollout, world)


def _go_back(state: AppState, membership: Membership, rollout: ProductRollout, world: World) -> list[Fact]:
    asked, name, is_restore = rollout.request, membership.environment, rollout.kind == "restore"
    if is_restore and membership.overtaken:
        raise Refusal(f"it is left as it is: {membership.overtaken}")
    if is_restore and (stop := suspended(state, name, None)):
        raise Refusal(stop.cause)
    request = RollbackRequest(app=state.app, environment=name, to=membership.version, override=asked.override)
    facts, answer = _ask(rollback, request, state, asked.attribution, world)
    # A rollout that has just been aborted may have begun where no word of that has come yet.
    reached = (state.releases.get(membership.version) or world.unarchived[membership.version]).release
    for there in () if asked.override else state.environment(name).targets.values():
        ordered = state.releases.get(there.version)
        if ordered and (mark := crossed(ordered.release.irreversible, reached.irreversible)):
            raise Refusal(f"{mark.version} is marked as not reversible")
    # Another member's failure says nothing against this one's images.
    facts = [
        one.model_copy(update={"images": []}) if is_restore and isinstance(one, EnvironmentBarred) else one
        for one in facts
    ]
    return [*facts, MembershipChanged.to(membership, rollout=answer.rollout)]


def _ask(
    handler: Callable[[RequestContext, R], Decision],
    request: R,
    state: AppState,
    attribution: Attribution,
    world: World,
) -> Decision:
    principal = replace(administrator(attribution.by), person=attribution.person)
    context = RequestContext(state, principal, attribution, attribution.at, world)
    facts, answer = handler(context, request)
    return [*(ReleaseUnarchived(state=one) for one in context.revived.values()), *facts], answer


def _refused(membership: Membership, refusal: Refusal) -> MembershipChanged:
    result = MemberResult(outcome="failed", message=str(refusal), rollout=membership.rollout)
    return MembershipChanged.to(membership, result=result)

"""A product's chain, and what an app's own entries mean for its part in a product."""

from datetime import datetime
from typing import Any

from towpath.model.events import facts, products
from towpath.model.state.app import AppState
from towpath.model.state.product import (
    MemberResult,
    Membership,
    ProductEnvironment,
    ProductRollout,
    ProductState,
    WayBack,
)
from towpath.model.state.rollout import Wait

REMEMBERED_HISTORY = 100


def evolve_product(
    state: AppState, fact: products.ProductReleased | products.ProductRolloutFact, at: datetime
) -> None:
    state.product = product = state.product or ProductState()
    if isinstance(fact, products.ProductReleased):
        product.releases[fact.release.version] = fact.release
        return
    if isinstance(fact, products.ProductOpened):
        _open(product, fact, at)
        return
    rollout = product.rollouts[fact.rollout]
    match fact:
        case products.ProductPromoted():
            rollout.request = fact.request
            _step(rollout, at)
        case products.ProductApproved():
            rollout.approvals.append(fact.approval)
            _step(rollout, at)
        case products.ProductApprovalsVoided():
            rollout.approvals = []
            _step(rollout, at)
        case products.ProductWaited():
            if rollout.called:
                _step(rollout, at)
            _wait(rollout, fact.waits, at)
        case products.ProductCalled():
            _step(rollout, at)
            rollout.called = at
        case products.ProductAdvanced():
            _advance(product, rollout, fact, at)
        case products.MembersReported():
            rollout.results |= fact.results
        case products.ProductEnded():
            _end(product, rollout, fact, at)


def _open(product: ProductState, fact: products.ProductOpened, at: datetime) -> None:
    product.environments = product.with_renames(fact.renames or {}).environments
    same = (fact.kind, fact.version, fact.environment)
    product.rollouts = {
        number: one
        for number, one in product.rollouts.items()
        if (one.kind, one.version, one.environment) != same
    }
    product.last_rollout = fact.rollout
    product.environments.setdefault(fact.environment, ProductEnvironment())
    product.rollouts[fact.rollout] = ProductRollout(
        id=fact.rollout,
        kind=fact.kind,
        version=fact.version,
        environment=fact.environment,
        members=fact.members,
        to=fact.to,
        request=fact.request,
        notes=fact.notes,
        opened=at,
    )


def _step(rollout: ProductRollout, at: datetime) -> None:
    """What the members have said so far no longer counts."""
    rollout.serial, rollout.called = rollout.serial + 1, None
    _wait(rollout, [], at)


def _wait(rollout: ProductRollout, waits: list[Wait], at: datetime) -> None:
    rollout.waits, rollout.waiting_since = waits, (rollout.waiting_since or at) if waits else None


def _advance(
    product: ProductState, rollout: ProductRollout, fact: products.ProductAdvanced, at: datetime
) -> None:
    _step(rollout, at)
    rollout.phase, rollout.started = "running", rollout.started or at
    rollout.turns |= fact.turns
    if rollout.kind == "release":
        there, members = product.environments[rollout.environment], _still_to_undo(product, rollout)
        if there.way_back and there.way_back.is_complete:
            there.first_way_back = there.way_back
        there.way_back = WayBack(version=rollout.version, to=there.current, members=members)


def _still_to_undo(product: ProductState, rollout: ProductRollout) -> dict[str, str | None]:
    """With what earlier attempts have changed, unless the member has gone its own way since."""
    way, members = product.environments[rollout.environment].way_back, dict(rollout.turns)
    if way is None or way.is_complete:
        return members
    attempts = [
        one
        for one in product.rollouts_in(rollout.environment)
        if one.kind == "release" and one.phase != "succeeded" and one.id != rollout.id
    ]
    for app in (one for one in way.members if one in rollout.members):
        given = {one.members[app] for one in attempts if app in one.members}
        given |= {rollout.members[app]} if way.version == rollout.version else set()
        is_unchanged = app in rollout.results and app not in rollout.turns
        found = rollout.members[app] if is_unchanged else rollout.turns.get(app, way.members[app])
        if found in (way.members[app], *given):
            members[app] = way.members[app]
    return members


def _end(product: ProductState, rollout: ProductRollout, fact: products.ProductEnded, at: datetime) -> None:
    _wait(rollout, [], at)
    rollout.phase, rollout.ended, rollout.called = fact.outcome, at, None
    rollout.message, rollout.notes = fact.message, [*rollout.notes, *fact.notes]
    there = product.environments[rollout.environment]
    way, version = there.way_back, rollout.version
    if (rollout.kind, fact.outcome) == ("rollback", "failed") and rollout.started:
        # As with an app, what it missed catches up. The way back stays for another try.
        if there.current != rollout.to:
            there.current, there.since = rollout.to, at if rollout.to else None
        there.way_back = way if way and way.to == rollout.to else None
    if fact.outcome != "succeeded":
        return
    if rollout.kind == "release":
        there.way_back, there.first_way_back = _way_back_from(product, rollout), None
        there.current, there.since = version, at
        there.history = [*(one for one in there.history if one != version), version][-REMEMBERED_HISTORY:]
    elif rollout.kind == "rollback":
        there.current, there.since, there.way_back = rollout.to, at if rollout.to else None, None
    elif way:
        way.members = {app: one for app, one in way.members.items() if one != rollout.members.get(app)}
        there.way_back = way if way.members else None


def _way_back_from(product: ProductState, succeeded: ProductRollout) -> WayBack | None:
    there, version = product.environments[succeeded.environment], succeeded.version
    members, way = _still_to_undo(product, succeeded), there.way_back
    if version != there.current:
        return (
            WayBack(version=version, to=there.current, members=members, is_complete=True) if members else None
        )
    # Promoted again, it still leads back to the release before it.
    first = way if way and way.is_complete else there.first_way_back
    if first and first.version == version:
        return first.model_copy(update={"members": members | first.members})
    return None


def note_for_memberships(state: AppState, fact: facts.Fact) -> None:
    """Call it with each of the app's facts."""
    if not isinstance(fact, facts.RolloutStarted | facts.RolloutEnded | facts.EnvironmentBarred):
        return
    for one in state.open_memberships(fact.environment):
        if changes := _changes(one, fact):
            state.memberships[one.key] = one.model_copy(update=changes)


def _changes(
    membership: Membership, fact: facts.RolloutStarted | facts.RolloutEnded | facts.EnvironmentBarred
) -> dict[str, Any]:
    if isinstance(fact, facts.EnvironmentBarred):
        mark = fact.rollback
        return {
            "overtaken": f"it was rolled back to {mark.to} {mark.attribution.in_words}"
            if mark
            else "it was removed"
        }
    if fact.rollout != membership.rollout:
        is_other = isinstance(fact, facts.RolloutStarted) and fact.kind == "release"
        return {"overtaken": f"{fact.version} went in alone"} if is_other else {}
    if isinstance(fact, facts.RolloutStarted) or membership.result:
        return {}
    if fact.outcome == "succeeded":
        return {
            "result": MemberResult(outcome="succeeded", rollout=fact.rollout, warnings=membership.warnings)
        }
    what = fact.version if fact.kind == "release" else f"the rollback to {fact.version}"
    verb = "failed" if fact.outcome == "failed" else f"was {fact.outcome}"
    joint = " " if fact.message.startswith(("on ", "by ")) else ": "
    message = f"{what} {verb}{joint}{fact.message}"
    return {"result": MemberResult(outcome="failed", message=message, rollout=fact.rollout)}


def forget_products(state: AppState) -> None:
    """After an import, the chains of a product and of its members may end at different moments."""
    for one in state.open_memberships():
        release = state.releases.get(one.version)
        if one.approvals and release and (visit := release.visits.get(one.environment)):
            visit.approvals, visit.approved, visit.approved_under = [], {}, None
    state.memberships = {}

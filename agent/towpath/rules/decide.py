"""The rules' front door: from an input to facts. Nothing here changes state, reads a clock or does I/O."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from towpath.model.events import requests
from towpath.model.events.configure import ConfigureRequest
from towpath.model.events.envelope import Event
from towpath.model.events.facts import Fact, ReleaseArchived, ReleaseUnarchived
from towpath.model.events.requests import Answer, Request
from towpath.model.state.app import AppState
from towpath.model.state.rollout import Attribution
from towpath.rules.auth.access import Principal, Refusal
from towpath.rules.config.configuration import Configuration
from towpath.rules.config.renames import pending_transfers, transfer_targets
from towpath.rules.discovery.verdicts import latest_release
from towpath.rules.gates.soak import earn_soak, soaks_under_way
from towpath.rules.products.member import follow_products
from towpath.rules.products.order import is_product
from towpath.rules.products.requests import decide_for_product
from towpath.rules.products.rollout import run_product
from towpath.rules.recalls.enforcement import awaits_retry, enforce_recalls
from towpath.rules.requests import (
    approve,
    check,
    invitations,
    promote,
    recall,
    release,
    remove,
    rollback,
    suspend,
    system,
)
from towpath.rules.requests.context import Decision, RequestContext, unarchived
from towpath.rules.requests.discover import discover
from towpath.rules.requests.plan import plan
from towpath.rules.rollout.admission import may_yet_enter, open_next
from towpath.rules.rollout.catch_up import catch_up
from towpath.rules.rollout.lag import targets_behind
from towpath.rules.rollout.orders import Dispatch, change_modes, end_suspensions, has_timed_suspension
from towpath.rules.rollout.preparation import keep_prepared
from towpath.rules.rollout.progress import run_on
from towpath.rules.rollout.removal import run_dry, start_removal
from towpath.rules.rollout.start import start_next
from towpath.rules.world import World

RECENT_RELEASES = 20
RECENT_TARGETS = 2000
"""Fewer releases are kept where their rollouts have more targets than this between them."""
_HANDLERS: dict[type[Request], Callable[[RequestContext, Any], Decision]] = {
    requests.ReleaseRequest: release.release,
    requests.DiscoveryRequest: discover,
    requests.PromoteRequest: promote.promote,
    requests.AbortRequest: promote.abort,
    requests.ApproveRequest: approve.approve,
    requests.RejectRequest: approve.reject,
    requests.CheckRequest: check.check,
    requests.TrustRequest: approve.trust,
    requests.RollbackRequest: rollback.rollback,
    requests.RollbackDryRunRequest: rollback.rollback,
    requests.RemoveRequest: remove.remove,
    requests.RemoveDryRunRequest: remove.remove,
    requests.RecallRequest: recall.recall_release,
    requests.ImageRecallRequest: recall.recall_image,
    requests.SuspendRequest: suspend.suspend,
    requests.ResumeRequest: suspend.resume,
    ConfigureRequest: system.configure,
    requests.InviteRequest: invitations.invite,
    requests.JoinRequest: invitations.join,
    requests.FreezeRequest: system.freeze,
    requests.UnfreezeRequest: system.unfreeze,
    requests.SignOutRequest: system.sign_out,
}


def _archive(state: AppState, world: World) -> list[Fact]:
    old = _old(state, world)
    if not (old or state.archived):
        return []
    in_use = _in_use(state)
    # After a rollback, the next way back or what a target now holds may be one that was archived.
    if needed := sorted(in_use & state.archived.keys()):
        return [ReleaseUnarchived(state=unarchived(state, needed[0], world))]
    return [
        ReleaseArchived(state=state.releases[version], near=world.journal_offset)
        for version in old
        if version not in in_use
    ]


def _old(state: AppState, world: World) -> list[str]:
    targets = Counter[str]()
    for rollout in state.index.others:
        targets[rollout.version] += len(rollout.legs)
    old, newer = [], 0
    for age, version in enumerate(reversed(state.releases)):
        # One that has been nowhere yet takes no room.
        is_in_excess = age > 1 and newer >= RECENT_TARGETS and targets[version]
        if age >= RECENT_RELEASES or (is_in_excess and not _still_counts(state, version, world)):
            old.append(version)
        newer += targets[version]
    # However many of other branches have come since, or discovery would build on an older commit.
    latest = latest_release(state) if old else None
    return [version for version in reversed(old) if state.releases[version] is not latest]


def _still_counts(state: AppState, version: str, world: World) -> bool:
    """The latest of a line is what tells a build that comes late."""
    release = state.releases[version]
    is_latest = not release.behind and not any(
        one.line == release.line and not one.behind and one.release.number > release.release.number
        for one in state.releases.values()
    )
    return (release.line is not None and is_latest) or may_yet_enter(state, release, world)


def _in_use(state: AppState) -> set[str]:
    versions = {one.version for one in state.open_memberships()}
    for rollout in (*state.open_rollouts(), *state.open_dry_runs()):
        versions.add(rollout.version)
        versions |= {back.version for leg in rollout.legs.values() if (back := leg.returns_to)}
    for environment in state.environments.values():
        versions.update(environment.history[-2:])
        targets = environment.targets.values()
        known = (one for there in targets for one in (there, there.holds, there.good, there.left))
        versions |= {one.version for one in known if one}
    return versions


# The first rule with something to say is heard, and then all are asked again. So each may assume that those
# above it are content: `start_next`, for one, that every preparation is up to date and has been inspected.
_RULES = (
    end_suspensions,
    change_modes,
    enforce_recalls,
    run_on,
    start_removal,
    transfer_targets,
    earn_soak,
    open_next,
    catch_up,
    keep_prepared,
    follow_products,
    start_next,
    run_product,
    run_dry,
    _archive,
)


def decide_request(state: AppState, principal: Principal, event: Event[Request], world: World) -> Decision:
    """May raise NeedsArchived."""
    request, context = event.data, _context(state, principal, event, world)
    handler = decide_for_product if is_product(state, world.configuration) else _HANDLERS[type(request)]
    try:
        facts, answer = handler(context, request)
    except Refusal as refusal:
        return [], Answer(accepted=False, message=str(refusal), details=refusal.details)
    return [*(ReleaseUnarchived(state=revived) for revived in context.revived.values()), *facts], answer


def decide_plan(
    state: AppState, principal: Principal, event: Event[Request], world: World
) -> tuple[list[Dispatch], Answer]:
    """It gives orders in place of facts. May raise NeedsRecall."""
    assert isinstance(event.data, requests.PlanRequest)
    try:
        return plan(_context(state, principal, event, world), event.data, event.id)
    except Refusal as refusal:
        return [], Answer(accepted=False, message=str(refusal), details=refusal.details)


def _context(state: AppState, principal: Principal, event: Event[Request], world: World) -> RequestContext:
    reason = event.data.reason
    attribution = Attribution(by=principal.name, person=principal.person, at=world.now, reason=reason)
    return RequestContext(state, principal, attribution, event.time, world, event.traceparent)


def decide_next(state: AppState, world: World) -> list[Fact]:
    """One step of what follows from the state and the world as they are. Repeat until it gives nothing.

    May raise NeedsArchived.
    """
    for rule in _RULES:
        if facts := rule(state, world):
            return facts
    return []


def is_restless(state: AppState, configuration: Configuration) -> bool:
    """Whether time, a heartbeat or another app's version could give `decide_next` something to do."""
    return (
        bool(state.open_rollouts() or state.open_dry_runs())
        or bool(state.open_memberships() or (state.product and state.product.open_rollouts()))
        or has_timed_suspension(state)
        or awaits_retry(state, configuration)
        or bool(pending_transfers(state, configuration))
        or any(soaks_under_way(state, configuration))
        or any(targets_behind(state, name, configuration) for name in configuration.environments(state.app))
    )

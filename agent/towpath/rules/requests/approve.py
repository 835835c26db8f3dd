from towpath.model.facts import CommitTrusted, RolloutApproved, RolloutEnded
from towpath.model.requests import ApproveRequest, RejectRequest, RolloutRequest, TrustRequest
from towpath.model.rollout import Rollout
from towpath.model.wording import listing
from towpath.rules.access import Refusal
from towpath.rules.gates.approval import disqualification
from towpath.rules.gates.entry import Entry
from towpath.rules.gates.table import BEFORE_PREPARE, shut
from towpath.rules.inspection import plan_digest, warnings_for
from towpath.rules.requests.case import Case, Decision, accept
from towpath.rules.starting import Candidate


def approve(case: Case, request: ApproveRequest) -> Decision:
    entry, rollout = _waiting(case, request)
    title, name = f"{request.app} {request.version} in {request.environment}", case.principal.name
    if cause := disqualification(entry, name):
        raise Refusal(cause)
    if request.plan not in (None, plan_digest(entry, rollout)):
        raise Refusal("nothing was approved: the plan has changed since it was shown")
    renders = {
        target: leg.preparation.render if leg.preparation else None for target, leg in rollout.legs.items()
    }
    unprepared = [target for target, render in renders.items() if render is None]
    if Candidate.of(entry, rollout).pending or len(renders) - len(unprepared) < rollout.needed:
        raise Refusal(
            f"{title} has nothing to approve yet: {listing(unprepared) or 'no target'} is not prepared"
        )
    warnings = warnings_for(entry, rollout)
    details = [f"warning: {warning}" for warning in warnings]
    if any(given.by == name for given in entry.visit.approvals):
        return accept([], f"{name} has already approved {title}", details=details, rollout=rollout.id)
    approved = RolloutApproved.of(rollout, attribution=case.attribution, renders=renders, warnings=warnings)
    return accept([approved], f"{name} approved {title}", details=details, rollout=rollout.id)


def reject(case: Case, request: RejectRequest) -> Decision:
    entry, rollout = _waiting(case, request)
    rule, name = entry.environment.approval, case.principal.name
    if rule and rule.by and not case.world.configuration.is_member(name, rule.by):
        raise Refusal(f"{name} is not in {listing(rule.by, 'or')}")
    ended = RolloutEnded.of(
        rollout, outcome="rejected", message=case.attribution.in_words, attribution=case.attribution
    )
    return accept([ended], f"{name} rejected {request.app} {request.version} in {request.environment}")


def trust(case: Case, request: TrustRequest) -> Decision:
    if not case.principal.knows_of(request.app):
        case.principal.require("approve", request.app)
    environments = case.world.configuration.environments(case.pipeline.name).values()
    asking = [one for one in environments if any(rule.trust for rule in one.start)]
    groups = sorted({group for one in asking for rule in one.start for group in rule.trust})
    name, commit = case.principal.name, request.commit.lower()
    if not groups:
        raise Refusal(f"no start rule of {request.app} asks for trust")
    for environment in asking:
        case.principal.require("approve", request.app, environment.name)
    if not case.world.configuration.is_member(name, groups):
        raise Refusal(f"{name} is not in {listing(groups, 'or')}")
    if name in case.state.trusted.get(commit, ()):
        return accept([], f"{name} has already vouched for {commit}")
    return accept(
        [CommitTrusted(commit=commit, attribution=case.attribution)], f"{name} vouched for {commit}"
    )


def _waiting(case: Case, request: RolloutRequest) -> tuple[Entry, Rollout]:
    case.principal.require("approve", request.app, request.environment)
    entry = case.entry(request.version, request.environment)
    title = f"{request.app} {request.version} is not waiting in {request.environment}"
    if entry.rollout is None:
        last, waits = case.state.rollout_of(request.version, request.environment), shut(BEFORE_PREPARE, entry)
        if last and last.phase == "succeeded":
            raise Refusal(f"{title}: it has succeeded there")
        cause = f"its rollout ended as {last.phase}" if last else "; ".join(wait.cause for wait in waits)
        raise Refusal(f"{title}: {cause}", [f"next: {wait.remedy}" for wait in waits if wait.remedy])
    if entry.rollout.phase == "running":
        raise Refusal(f"{title}: it has started")
    return entry, entry.rollout

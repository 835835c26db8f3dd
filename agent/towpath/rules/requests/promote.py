from towpath.model.facts import Fact, RolloutEnded, RolloutFact, RolloutPromoted
from towpath.model.requests import AbortRequest, PromoteRequest
from towpath.model.rollout import Rollout
from towpath.rules.access import Refusal
from towpath.rules.definition import define
from towpath.rules.gates.after import after
from towpath.rules.gates.table import ADMISSION, shut
from towpath.rules.opening import opened
from towpath.rules.requests.case import Case, Decision, accept
from towpath.rules.wording import listing


def promote(case: Case, request: PromoteRequest) -> Decision:
    app, name, configuration = request.app, request.environment, case.world.configuration
    case.principal.require("operate", app, name)
    if request.override:
        case.principal.require("override", app, name)
        if not request.reason.strip():
            raise Refusal("--override needs a --reason")
    if request.prepare_only and (request.override or request.annotations):
        raise Refusal(
            "--prepare-only starts nothing, so give --override and --annotation with the real promote"
        )
    entry, title = case.entry(request.version, name), f"{app} {request.version}"
    if waits := shut(ADMISSION if request.prepare_only else (*ADMISSION, after), entry):
        remedies = [f"next: {wait.remedy}" for wait in waits if wait.remedy]
        raise Refusal(f"{title} cannot enter {name}: {'; '.join(wait.cause for wait in waits)}", remedies)
    available = {target.cluster for target in define(configuration, app, name).targets}
    case.require_clusters(request.clusters, available, name)
    clusters = sorted(set(request.clusters))

    facts: list[Fact] = []
    rollout: Rollout | RolloutFact | None = entry.rollout
    if entry.rollout and entry.rollout.clusters != clusters and entry.rollout.phase == "running":
        raise Refusal(
            f"{title} is rolling out in {name} on other clusters", [f"next: {entry.command('abort')}"]
        )
    if rollout is None or (entry.rollout and entry.rollout.clusters != clusters):
        facts += [
            RolloutEnded.of(
                one, outcome="superseded", message="it was promoted anew", signature=case.signature
            )
            for one in case.state.open_rollouts(name)
            if one.version == request.version and one.moves_forward
        ]
        rollout = opened(
            case.state,
            "release",
            request.version,
            name,
            define(configuration, app, name, clusters),
            partial=bool(clusters),
            clusters=clusters,
            prepare_only=request.prepare_only,
        )
        facts.append(rollout)
    number = rollout.id if isinstance(rollout, Rollout) else rollout.rollout
    where = name + (f" on {listing(clusters)}" if clusters else "")
    if request.prepare_only:
        is_new = bool(facts) or (entry.rollout is not None and entry.rollout.prepare_only)
        how = "and will wait for `promote`" if is_new else "already, and will start when its gates open"
        return accept(facts, f"{title} is being prepared for {where} {how}", rollout=number)
    facts.append(
        RolloutPromoted.of(
            rollout, signature=case.signature, override=request.override, annotations=request.annotations
        )
    )
    return accept(facts, f"{title} was promoted to {where}", rollout=number)


def abort(case: Case, request: AbortRequest) -> Decision:
    case.principal.require("operate", request.app, request.environment)
    rollouts = [
        one for one in case.state.open_rollouts(request.environment) if one.version == request.version
    ]
    title = f"{request.app} {request.version}"
    if not rollouts:
        case.entry(request.version, request.environment)
        raise Refusal(f"{title} has no open rollout in {request.environment}")
    facts: list[Fact] = [
        RolloutEnded.of(one, outcome="aborted", message=case.signature.attribution, signature=case.signature)
        for one in rollouts
    ]
    has_begun = any(one.phase == "running" for one in rollouts)
    details = [
        f"what has begun goes on; to undo it: towpath rollback {request.app} --env {request.environment}"
    ]
    return accept(
        facts, f"{title} was aborted in {request.environment}", details=details if has_begun else []
    )

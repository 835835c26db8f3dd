"""Requests that name a product. Each needs its role for the product and for the members that it concerns."""

from collections.abc import Collection, Iterable

from towpath.model.base import canonical_json, content_hash
from towpath.model.documents.kinds import Role
from towpath.model.documents.validation import suggestion
from towpath.model.events import requests
from towpath.model.events.facts import Fact
from towpath.model.events.products import (
    ProductApproved,
    ProductEnded,
    ProductOpened,
    ProductPromoted,
    ProductReleased,
)
from towpath.model.state.product import (
    ProductApproval,
    ProductRelease,
    ProductRequest,
    ProductRollout,
    ProductState,
    Standing,
)
from towpath.model.state.rollout import Outcome
from towpath.model.text.wording import MOST_LINES, counted, listing
from towpath.rules.auth.access import Principal, Refusal
from towpath.rules.config.configuration import Configuration
from towpath.rules.gates.depends_on import satisfies
from towpath.rules.products.bulletins import plans_in, product_plan, standings_in, waits_for_window
from towpath.rules.products.order import dependencies
from towpath.rules.products.renames import followed, pending_renames
from towpath.rules.products.rollout import given_way
from towpath.rules.requests.context import Decision, RequestContext, accept

MOST_MEMBERS = 100


def decide_for_product(context: RequestContext, request: requests.Request) -> Decision:
    product, world = context.state.product or ProductState(), context.world
    told = (world.members.get(app) for app in followed(context.state, world.configuration))
    renames = pending_renames(product, (one.former_names or {} for one in told if one))
    facts, answer = _decide(context, product.with_renames(renames), request)
    noted = {"renames": renames or None}
    return [one.model_copy(update=noted) if isinstance(one, ProductOpened) else one for one in facts], answer


def _decide(context: RequestContext, product: ProductState, request: requests.Request) -> Decision:
    match request:
        case requests.ReleaseRequest():
            return _release(context, product, request)
        case requests.PromoteRequest():
            return _promote(context, product, request)
        case requests.ApproveRequest():
            return _approve(context, product, request)
        case requests.RejectRequest():
            return _reject(context, product, request)
        case requests.AbortRequest():
            return _abort(context, product, request)
        case requests.RollbackRequest() if not isinstance(request, requests.RollbackDryRunRequest):
            return _rollback(context, product, request)
    raise context.no_pipeline(context.state.app)


def _release(context: RequestContext, product: ProductState, request: requests.ReleaseRequest) -> Decision:
    context.principal.require("release", request.app)
    apps, name, title = _require_configured(context), request.based_on, f"{request.app} {request.version}"
    _require(context, "release", apps)
    _refuse_flags(
        {
            "--commit": request.commit,
            "--source": request.sources,
            "--image": request.images,
            "--irreversible": request.irreversible,
            "--origin-ref": request.origin.ref,
            "--origin-commit": request.origin.commit,
            "--despite-recall": request.despite_recall,
        }
    )
    if name is None:
        raise Refusal(f"a release of the product {request.app} needs --from ENVIRONMENT")
    if not 0 < len(apps) <= MOST_MEMBERS:
        raise Refusal(f"{request.app} has {counted(len(apps), 'app')}, and may have 1 to {MOST_MEMBERS}")
    _require_environment(context, apps, name)
    members, obstacles = {}, []
    for app in apps:
        told = context.world.members.get(app)
        if told and name in told.unsettled:
            obstacles.append(f"{app}: {told.unsettled[name]}")
        elif told and name in told.current:
            members[app] = told.current[name]
        else:
            obstacles.append(f"{app}: no release is current there")
    if obstacles:
        raise Refusal(f"{title} cannot be taken from {name}", obstacles[: 2 * MOST_LINES])
    details = [f"{app} {version}" for app, version in members.items()]
    if earlier := product.releases.get(request.version):
        if (earlier.members, earlier.annotations) == (members, request.annotations):
            return accept([], f"{title} was already accepted", details=details)
        raise Refusal(f"{title} exists and is something else; a release never changes, so use a new version")
    release = ProductRelease(
        version=request.version,
        members=members,
        taken_from=name,
        annotations=request.annotations,
        attribution=context.attribution,
    )
    return accept(
        [ProductReleased(release=release)], f"{title} was accepted, as it is in {name}", details=details
    )


def _promote(context: RequestContext, product: ProductState, request: requests.PromoteRequest) -> Decision:
    name, title = request.environment, f"{request.app} {request.version}"
    context.principal.require("promote", request.app, name)
    release = _release_named(context, product, request.version)
    _require(context, "promote", release.members, name, override=request.override)
    _refuse_flags({"--cluster": request.clusters, "--despite-recall": request.despite_recall})
    if request.prepare_only and (request.override or request.annotations):
        raise Refusal(
            "--prepare-only starts nothing, so give --override and --annotation with the real promote"
        )
    _require_configured(context)
    _require_environment(context, release.members, name)
    _require_fitting(context.world.configuration, release, name, title)
    asked = ProductRequest(
        attribution=context.attribution,
        prepare_only=request.prepare_only,
        override=request.override,
        revision=context.world.configuration.revision,
        annotations=release.annotations | request.annotations,
    )
    message = f"{title} was promoted to {name}"
    if request.prepare_only:
        message = f"{title} is being prepared for {name} and will wait for `promote`"
    if (other := product.open_in(name)) and (other.kind, other.version) == ("release", request.version):
        if request.prepare_only:
            return accept([], f"{title} is being prepared for {name} already", rollout=other.id)
        again = asked.model_copy(update={"number": other.request.number + 1})
        return accept([ProductPromoted.of(other, request=again)], message, rollout=other.id)
    if other and (other.started or other.kind != "release") and not _gives_way(context, other, request):
        what = "rollout" if other.kind == "release" else other.kind
        raise Refusal(
            f"the {what} of {request.app} {other.version} is running in {name}; promote once it has ended"
        )
    if other:
        _require(context, "promote", other.members, name)
    opening = ProductOpened(
        rollout=product.last_rollout + 1,
        kind="release",
        version=request.version,
        environment=name,
        members=release.members,
        request=asked,
    )
    if other and other.started:
        ended = given_way(other, request.version).model_copy(update={"attribution": context.attribution})
        details = [f"{other.version} was waiting for a window, and goes no further"]
        return accept([ended, opening], message, details=details, rollout=opening.rollout)
    replaced = (
        [_end(context, other, "superseded", f"{request.version} was promoted instead")] if other else []
    )
    return accept([*replaced, opening], message, rollout=opening.rollout)


def _gives_way(context: RequestContext, running: ProductRollout, request: requests.PromoteRequest) -> bool:
    """At once, and not when the other is ready, since a member cannot prepare for both."""
    defined = (
        context.world.configuration.environments(app).get(request.environment) for app in running.members
    )
    may_overtake = request.override or not any(one and one.rollout.on_newer == "queue" for one in defined)
    standings = standings_in(request.app, running, context.world)
    return may_overtake and not request.prepare_only and waits_for_window(running, standings)


def _approve(context: RequestContext, product: ProductState, request: requests.ApproveRequest) -> Decision:
    rollout, title = _open(context, product, request, "approve"), _title(request)
    _refuse_flags({"--removal": request.removal})
    standings, name = standings_in(request.app, rollout, context.world), context.principal.name
    if unready := unprepared(rollout, standings):
        raise Refusal(f"{title} has nothing to approve yet: {listing(unready)} is not prepared")
    plan, plans = product_plan(rollout, standings), plans_in(standings)
    if request.plan not in (None, plan):
        look = f"next: towpath diff {request.app} {request.version} --env {request.environment}"
        raise Refusal("nothing was approved: the plan has changed since it was shown", [look])
    release, configuration = product.releases[request.version], context.world.configuration
    if not (causes := obstacles_to_approving(context.principal, release, rollout, standings, configuration)):
        raise Refusal(f"no member that has yet to start asks for approval in {request.environment}")
    details = [f"it does not count for {app}: {cause}" for app, cause in causes.items() if cause]
    if not (apps := [app for app, cause in causes.items() if not cause]):
        raise Refusal(f"{name} cannot approve {title}", details[: 2 * MOST_LINES])
    approval = ProductApproval(
        number=rollout.serial + 1, attribution=context.attribution, plan=plan, plans=plans, apps=apps
    )
    facts: list[Fact] = [ProductApproved.of(rollout, approval=approval)]
    return accept(facts, f"{name} approved {title}", details=details[: 2 * MOST_LINES], rollout=rollout.id)


def unprepared(rollout: ProductRollout, standings: dict[str, Standing]) -> list[str]:
    return [
        app
        for app in rollout.members
        if (one := standings.get(app)) is None or not (one.plan or one.state in ("running", "ended"))
    ]


def obstacles_to_approving(
    principal: Principal,
    release: ProductRelease,
    rollout: ProductRollout,
    standings: dict[str, Standing],
    configuration: Configuration,
) -> dict[str, str]:
    """For each member that asks for approval, why this one would not count. It is empty where it would."""
    causes, actor, name = {}, principal.actor, rollout.environment
    for app, standing in standings.items():
        defined = configuration.environments(app).get(name)
        if not (standing.plan and defined and (rule := defined.approval)):
            continue
        makers = [] if rule.allow_self else [release.attribution, *filter(None, [standing.maker])]
        if not principal.may("approve", app, name):
            causes[app] = f"{actor.by} lacks the role approve for {app} in {name}"
        elif rule.by and not configuration.is_among(actor, rule.by):
            causes[app] = f"{actor.by} is not in {listing(rule.by, 'or')}"
        elif maker := next(filter(actor.may_be, makers), None):
            causes[app] = f"{maker.by} made the release, so someone else must approve it"
        else:
            causes[app] = ""
    return causes


def _reject(context: RequestContext, product: ProductState, request: requests.RejectRequest) -> Decision:
    """Whoever may turn down one member can stop the whole that way, so that is enough here too."""
    rollout, name = _open(context, product, request, "approve"), request.environment
    _refuse_flags({"--removal": request.removal})
    if rollout.started:
        raise Refusal(f"{_title(request)} is not waiting: it has started")
    principal, configuration = context.principal, context.world.configuration

    def may_reject(app: str) -> bool:
        defined = configuration.environments(app).get(name)
        groups = defined.approval.by if defined and defined.approval else []
        return principal.may("approve", app, name) and (
            not groups or configuration.is_among(principal.actor, groups)
        )

    if not any(may_reject(app) for app in rollout.members if app not in rollout.results):
        raise Refusal(f"{principal.name} may reject no member that {_title(request)} would change")
    ended = _end(context, rollout, "rejected", context.attribution.in_words)
    return accept([ended], f"{principal.name} rejected {_title(request)}")


def _abort(context: RequestContext, product: ProductState, request: requests.AbortRequest) -> Decision:
    rollout = _open(context, product, request, "abort", any_kind=True)
    _require(context, "abort", rollout.members, request.environment)
    undo = f"what has begun goes on; to undo it: towpath rollback {request.app} --env {request.environment}"
    return accept(
        [_end(context, rollout, "aborted", context.attribution.in_words)],
        f"{request.app} {request.version} was aborted in {request.environment}",
        details=[undo] if rollout.started else [],
    )


def _rollback(context: RequestContext, product: ProductState, request: requests.RollbackRequest) -> Decision:
    name, there, other = (
        request.environment,
        product.environment(request.environment),
        product.open_in(request.environment),
    )
    context.principal.require("rollback", request.app, name)
    _refuse_flags(
        {
            "--cluster": request.clusters,
            "--rollout": request.rollout,
            "--despite-recall": request.despite_recall,
        }
    )
    if request.expect not in (None, situation(product, name)):
        raise Refusal(f"nothing was rolled back: {name} has changed since it was shown")
    if other and other.kind == "rollback" and request.to in (None, other.to) and not request.override:
        return accept([], f"{request.app} is already being rolled back in {name}", rollout=other.id)
    way, to, notes = there.way_back, request.to, []
    if request.to:
        if request.to not in there.history:
            succeeded = listing(reversed(there.history)) or "none"
            raise Refusal(f"{request.app} {request.to} never succeeded in {name}; these did: {succeeded}")
        members = product.releases[request.to].members
    elif way:
        to, members = way.to, {app: version for app, version in way.members.items() if version}
        if new := [app for app in way.members if app not in members]:
            notes.append(f"not rolled back, since nothing had succeeded there before: {listing(new)}")
        fixed = product.releases[to].members if to else {}
        if others := [f"{app} {one}" for app, one in members.items() if fixed.get(app, one) != one]:
            notes.append(f"it will be mixed, since this ran before and is not of {to}: {listing(others)}")
    else:
        before = _before_current(product, name)
        further = [f"next: towpath rollback {request.app} --env {name} --to {before}"] if before else []
        raise Refusal(f"{request.app} has no change in {name} that is still to be undone", further)
    if not members:
        raise Refusal(f"no member of {request.app} had a release in {name} before")
    _require(
        context, "rollback", {*members, *(other.turns if other else ())}, name, override=request.override
    )
    opening = ProductOpened(
        rollout=product.last_rollout + 1,
        kind="rollback",
        version=way.version if way else there.current or to or "",
        environment=name,
        members=members,
        to=to,
        request=ProductRequest(attribution=context.attribution, override=request.override),
        notes=notes,
    )
    ended = (
        [_end(context, other, "superseded", f"{context.principal.name} rolled {name} back")] if other else []
    )
    message = f"{request.app} is being rolled back {f'to {to} ' if to else ''}in {name}"
    details = [*(f"{app} {version}" for app, version in members.items()), *notes]
    return accept([*ended, opening], message, details=details, rollout=opening.rollout)


def _before_current(product: ProductState, name: str) -> str | None:
    """Without those that a rollback has undone or gone past."""
    there = product.environment(name)
    earlier = there.history[: there.history.index(there.current)] if there.current else []
    rollbacks = [one for one in product.rollouts_in(name) if one.kind == "rollback" and one.started]
    while earlier:
        version = earlier.pop()
        own = product.rollouts_of(version, name)
        about_it = [one for one in rollbacks if one in own or one.to == version]
        if not about_it or (to := about_it[-1].to) == version:
            return version
        if to and to in earlier:
            del earlier[earlier.index(to) + 1 :]
    return None


def situation(product: ProductState, environment: str) -> str:
    """A digest that changes whenever a rollback would undo something else."""
    there = product.environment(environment)
    way = there.way_back
    return content_hash(canonical_json([there.current, way and (way.version, way.to, way.members)]))[:16]


def _require(
    context: RequestContext,
    role: Role,
    apps: Iterable[str],
    environment: str | None = None,
    *,
    override: bool = False,
) -> None:
    if override and environment:
        context.require_override(environment)
    for app in sorted(apps):
        context.principal.require(role, app, environment)
        if override:
            context.principal.require("override", app, environment)


def _require_configured(context: RequestContext) -> list[str]:
    if (apps := context.world.configuration.members.get(context.state.app)) is None:
        raise Refusal(f"the Product {context.state.app} was deleted")
    return apps


def _require_environment(context: RequestContext, apps: Collection[str], name: str) -> None:
    configuration = context.world.configuration
    if lacking := [app for app in apps if name not in configuration.environments(app)]:
        known = configuration.environments(lacking[0])
        raise Refusal(f"there is no environment {name} for {listing(lacking)}{suggestion(name, known)}")


def _require_fitting(configuration: Configuration, release: ProductRelease, name: str, title: str) -> None:
    for app in release.members:
        for needed in dependencies(configuration, app, name):
            if (version := release.members.get(needed.app)) and not satisfies(version, needed.version):
                raise Refusal(
                    f"in {name}, {app} needs {needed.app} {needed.version}, and {title} has {version}"
                )


def _refuse_flags(flags: dict[str, object]) -> None:
    if given := [flag for flag, value in flags.items() if value]:
        raise Refusal(f"a product takes no {listing(given, 'or')}; that is for one of its apps")


def _release_named(context: RequestContext, product: ProductState, version: str) -> ProductRelease:
    if version not in product.releases:
        raise Refusal(f"{context.state.app} has no release {version}{suggestion(version, product.releases)}")
    return product.releases[version]


def _open(
    context: RequestContext,
    product: ProductState,
    request: requests.RolloutRequest,
    role: Role,
    *,
    any_kind: bool = False,
) -> ProductRollout:
    context.principal.require(role, request.app, request.environment)
    _release_named(context, product, request.version)
    rollout = product.open_in(request.environment)
    if rollout is None or rollout.version != request.version or not (any_kind or rollout.kind == "release"):
        promote = f"next: towpath promote {request.app} {request.version} --env {request.environment}"
        raise Refusal(
            f"{request.app} {request.version} has no open rollout in {request.environment}",
            [promote] if role == "approve" else [],
        )
    return rollout


def _end(context: RequestContext, rollout: ProductRollout, outcome: Outcome, message: str) -> ProductEnded:
    return ProductEnded.of(rollout, outcome=outcome, message=message, attribution=context.attribution)


def _title(request: requests.RolloutRequest) -> str:
    return f"{request.app} {request.version} in {request.environment}"

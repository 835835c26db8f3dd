from towpath.model.documents.pipeline import RolloutPolicy
from towpath.model.events.facts import EnvironmentBarred, RolloutOpened
from towpath.model.events.promotion import Target
from towpath.model.events.requests import RollbackDryRunRequest, RollbackRequest
from towpath.model.state.app import AppState, Pass, ReleaseState
from towpath.model.state.release import crossed
from towpath.model.state.rollout import Attribution, Definition, Return, RolledBack
from towpath.model.text.wording import listing
from towpath.rules.auth.access import Refusal
from towpath.rules.config.configuration import Configuration
from towpath.rules.config.definition import define
from towpath.rules.config.renames import pending_transfers
from towpath.rules.image_choices import images_lost
from towpath.rules.requests.context import Decision, NeedsArchived, RequestContext, accept
from towpath.rules.rollout.admission import at_once, opened
from towpath.rules.rollout.removal import installed, make_way
from towpath.rules.rollout.rollback import (
    Destination,
    default_destination,
    has_arrived,
    has_other_objects,
    situation,
    versions_there,
)
from towpath.rules.world import World


def rollback(context: RequestContext, request: RollbackRequest) -> Decision:
    state, app, name = context.state, request.app, request.environment
    context.principal.require("rollback", app, name)
    if request.override:
        context.require_override(name)
    targets, clusters = _targets(context, request), sorted(set(request.clusters))
    names, is_dry = [one.name for one in targets], isinstance(request, RollbackDryRunRequest)
    if request.expect not in (None, situation(state, name)):
        now = listing(versions_there(state, name, names)) or "nothing"
        raise Refusal(f"nothing was rolled back: {name} has changed since it was shown, and now has {now}")
    applying = state.applying(name)
    if applying and applying.kind == "rollback" and request.to in (None, applying.version) and not is_dry:
        # Two people reaching for the same switch must not go back two releases.
        if applying.clusters == clusters and request.rollout in (None, applying.restores):
            return accept(
                [], f"{app} is already being rolled back to {applying.version} in {name}", rollout=applying.id
            )
        if request.to is None:
            raise Refusal(
                f"{app} is being rolled back to {applying.version} in {name}; wait for that, or give --to"
            )

    destination = _destination(context, request, names)
    version, release = destination.version, context.revive(destination.version)
    passed = _pass_of(context, request, release, destination)
    known, where = state.environment(name).targets, name + (f" on {listing(clusters)}" if clusters else "")
    is_there = all(has_arrived(known.get(one), version, passed) for one in names)
    if is_there and destination.is_repeat and request.to is None:
        raise Refusal(
            f"nothing was changed: {app} has already gone back to {version} in {where}",
            [f"next: {command}" for command in _further_back(context, request, release, destination)],
        )
    undone = [one for one in versions_there(state, name, names) if one != version and one in state.releases]
    obstacles = _irreversible(context, request, release, undone)
    coverage, overrides = context.coverage(release, name), []
    if request.despite_recall:
        # With no suspect, it is meant for an image that only an agent has come across.
        recalls = coverage.suspects(version) or [one for one in coverage.in_force(version) if one.digest]
        overrides = context.override_recalls(version, name, recalls)
    elif recall := coverage.of_pass(version, destination.rollout, names) or coverage.carried_into(version):
        obstacles.insert(0, f"{version} may not come back: {recall.in_words}")
        if not is_dry:
            despite = f"{_command(request, version, destination.rollout)} --despite-recall --reason TEXT"
            ways = [*_further_back(context, request, release, destination), despite]
            raise Refusal(obstacles[0], [f"next: {one}" for one in ways])
    if obstacles and not is_dry:
        override = f"{_command(request, version, destination.rollout)} --override --reason TEXT"
        raise Refusal(obstacles[0], [f"next: {override}"])

    opening = _opening(context, request, targets, destination, passed)
    title = version + (f", as of its rollout {destination.rollout}," if destination.rollout else "")
    if is_dry:
        message = f"the rollback of {app} to {title} in {where} is being planned"
        details = [f"it would be refused: {one}" for one in obstacles]
        return accept([opening], message, details=details, rollout=opening.rollout)
    current = state.environment(name).last_current
    undoes_values = (
        current is not None
        and current.version == version
        and (destination.rollout is not None or has_other_objects(state, name, names))
    )
    running = filter(None, (coverage.running_at(known[one]) for one in names if one in known))
    recalled = [one.version for one in running if one.version != version and one.version in state.releases]
    left = list(dict.fromkeys([*undone, *recalled, *([version] if undoes_values else [])]))
    earlier = state.environment(name).rollback if destination.is_repeat else None
    mark = RolledBack(
        rollout=opening.rollout,
        to=version,
        left=left or [one for one in (earlier.left if earlier else ()) if one in state.releases],
        clusters=clusters,
        attribution=context.attribution,
    )
    images = images_lost(state, undone, release, name, "rolled back")
    facts = [
        *overrides,
        *make_way(
            state, name, f"{context.principal.name} rolled {name} back to {version}", context.attribution
        ),
        EnvironmentBarred(environment=name, rolled_back=undone, rollback=mark, images=images),
        *at_once(opening, context.world),
    ]
    details = [f"{listing(undone)} will go no further without `promote`"] if undone else []
    if undoes_values:
        details.append("the configuration stays as it is, so correct it before the next rollout")
    elif is_there:
        details.append(f"it holds {version} already, so the same objects are applied again")
        details += [
            f"to go further back: {one}" for one in _further_back(context, request, release, destination)
        ]
    for absence in dict.fromkeys(filter(None, map(context.world.absence, targets))):
        details += [f"warning: {absence.cause}", f"next: {absence.remedy}"]
    message = f"{app} is being rolled back to {title} in {where}"
    return accept(facts, message, details=details[:20], rollout=opening.rollout)


def would_accept(state: AppState, environment: str, version: str, world: World) -> bool:
    """Whether an admin could go back to it now, with no override."""
    context = RequestContext.of_admin(state, Attribution(by="anyone", at=world.now), world)
    try:
        rollback(context, RollbackRequest(app=state.app, environment=environment, to=version))
    except NeedsArchived:
        return True
    except Refusal:
        return False
    return True


def reachable_targets(state: AppState, environment: str, configuration: Configuration) -> list[Target]:
    """Where the environment or the whole pipeline is gone, those that still have the app."""
    if environment in configuration.environments(state.app):
        return define(configuration, state.app, environment).targets
    active = {one.name for one in configuration.clusters.values() if not one.spec.suspended}
    return [one.target for one in installed(state, environment).values() if one.target.cluster in active]


def _targets(context: RequestContext, request: RollbackRequest) -> list[Target]:
    state, name, configuration = context.state, request.environment, context.world.configuration
    if name in configuration.environments(state.app) or not installed(state, name):
        context.require_environment(name)
    elif takers := [one.taker for one in pending_transfers(state, configuration) if one.giver == name]:
        raise Refusal(f"{name} is passing its targets to {listing(takers)}; roll that back afterwards")
    targets = reachable_targets(state, name, configuration)
    context.require_clusters(request.clusters, {target.cluster for target in targets}, name)
    if not targets:
        raise Refusal(f"{name} has no active target")
    return [one for one in targets if one.cluster in (request.clusters or [one.cluster])]


def _destination(context: RequestContext, request: RollbackRequest, targets: list[str]) -> Destination:
    state, name = context.state, request.environment
    if request.rollout is not None:
        if request.to is None:
            raise Refusal("--rollout needs the --to that it belongs to")
        return Destination(request.to, request.rollout)
    default = default_destination(state, name, targets)
    if default and request.to in (None, default.version):
        return default
    if request.to:
        return Destination(request.to)
    there = versions_there(state, name, targets)
    raise Refusal(
        f"no release of {state.app} succeeded in {name}" + (f" before {there[0]}" if there else ""),
        [f"to uninstall: towpath remove {state.app} --env {name}"] if there else [],
    )


def _pass_of(
    context: RequestContext, request: RollbackRequest, release: ReleaseState, destination: Destination
) -> Pass:
    name, title = request.environment, f"{request.app} {destination.version}"
    if (passed := release.passed(name)) is None:
        succeeded = listing(reversed(context.state.environment(name).history)) or "none"
        raise Refusal(f"{title} never succeeded in {name}; these did: {succeeded}")
    replaced = release.visits[name].replaced
    if destination.rollout is not None and destination.rollout not in replaced:
        known = listing(map(str, replaced)) or "none"
        raise Refusal(f"{title} has no earlier rollout {destination.rollout} in {name}; it has: {known}")
    return passed if destination.rollout is None else replaced[destination.rollout]


def _irreversible(
    context: RequestContext, request: RollbackRequest, release: ReleaseState, undone: list[str]
) -> list[str]:
    marks = (
        crossed(context.release(one).release.irreversible, release.release.irreversible) for one in undone
    )
    return [
        f"{mark.version} is marked as not reversible, so {release.release.version} may not run after it"
        for mark in marks
        if mark and not request.override
    ]


def _opening(
    context: RequestContext,
    request: RollbackRequest,
    targets: list[Target],
    destination: Destination,
    passed: Pass,
) -> RolloutOpened:
    state, name, configuration = context.state, request.environment, context.world.configuration
    defined = configuration.environments(state.app).get(name)
    if (values := passed.values) is not None:
        own = passed.customizations or {}
        targets = [
            one.model_copy(update={"values": values.get(one.name, {}), "customization": own.get(one.name)})
            if one.name in passed.renders
            else one
            for one in targets
        ]
    policy = defined.rollout if defined else RolloutPolicy(timeout=passed.recipe.timeout)
    version, is_dry = destination.version, isinstance(request, RollbackDryRunRequest)
    exact = destination.rollout is not None or has_other_objects(state, name, [one.name for one in targets])
    return opened(
        state,
        "dry-run" if is_dry else "rollback",
        version,
        name,
        Definition(recipe=passed.recipe, targets=targets, policy=policy),
        partial=bool(request.clusters),
        clusters=sorted(set(request.clusters)),
        requested=context.attribution,
        returns={
            one.name: Return(version=version, render=passed.renders.get(one.name), exact=exact)
            for one in targets
        },
        restores=destination.rollout,
        dry_run_of="rollback" if is_dry else None,
    )


def _further_back(
    context: RequestContext, request: RollbackRequest, release: ReleaseState, reached: Destination
) -> list[str]:
    history, replaced = (
        context.state.environment(request.environment).history,
        release.visits[request.environment].replaced,
    )
    if before := [number for number in replaced if reached.rollout is None or number < reached.rollout]:
        return [_command(request, reached.version, max(before))]
    earlier = history[: history.index(reached.version)] if reached.version in history else []
    return [_command(request, version, None) for version in earlier[-1:]]


def _command(request: RollbackRequest, version: str, rollout: int | None) -> str:
    flags = [f"--to {version}", *([f"--rollout {rollout}"] if rollout else [])]
    flags += [f"--cluster {name}" for name in request.clusters]
    return f"towpath rollback {request.app} --env {request.environment} {' '.join(flags)}"

from towpath.model.facts import EnvironmentBarred, Fact, RolloutEnded
from towpath.model.promotion import Target
from towpath.model.requests import RollbackRequest
from towpath.model.rollout import Return, Rollout
from towpath.model.state import AppState
from towpath.model.wording import listing
from towpath.rules.access import Refusal
from towpath.rules.definition import define
from towpath.rules.opening import at_once, opened
from towpath.rules.requests.case import Case, Decision, accept


def rollback(case: Case, request: RollbackRequest) -> Decision:
    state, app, name = case.state, request.app, request.environment
    case.principal.require("operate", app, name)
    case.require_environment(name)
    whole = define(case.world.configuration, app, name)
    case.require_clusters(request.clusters, {target.cluster for target in whole.targets}, name)
    clusters = sorted(set(request.clusters))
    definition = define(case.world.configuration, app, name, clusters)
    if not definition.targets:
        raise Refusal(f"{name} has no active target")

    applying = state.applying(name)
    if applying and applying.kind == "rollback" and request.to in (None, applying.version):
        # Two people reaching for the same switch must not go back two releases.
        if applying.clusters == clusters:
            return accept(
                [], f"{app} is already being rolled back to {applying.version} in {name}", rollout=applying.id
            )
        raise Refusal(
            f"{app} is being rolled back to {applying.version} in {name}; wait for that, or give --to"
        )
    there = _versions_there(state, name, definition.targets, applying)
    version = request.to or _one_before(state, name, there)
    passed = case.revive(version).passed(name)
    if passed is None:
        succeeded = listing(reversed(state.environment(name).history)) or "none"
        raise Refusal(f"{app} {version} never succeeded in {name}; these did: {succeeded}")

    undone = [one for one in there if one != version and one in state.releases]
    opening = opened(
        state,
        "rollback",
        version,
        name,
        definition.model_copy(update={"recipe": passed.recipe}),
        partial=bool(clusters),
        clusters=clusters,
        requested=case.attribution,
        returns={
            one.name: Return(version=version, render=passed.renders.get(one.name))
            for one in definition.targets
        },
    )
    facts = [
        *make_way(case, name, f"{case.principal.name} rolled {name} back to {version}"),
        EnvironmentBarred(environment=name, rolled_back=undone),
        *at_once(opening, case.world),
    ]
    where = name + (f" on {listing(clusters)}" if clusters else "")
    details = [f"{listing(undone)} will go no further without `promote`"] if undone else []
    return accept(
        facts, f"{app} is being rolled back to {version} in {where}", details=details, rollout=opening.rollout
    )


def make_way(case: Case, environment: str, message: str) -> list[Fact]:
    return [
        RolloutEnded.of(one, outcome="superseded", message=message, attribution=case.attribution)
        for one in case.state.open_rollouts(environment)
        if one.phase == "running" or one.kind == "catch-up"
    ]


def _versions_there(
    state: AppState, environment: str, targets: list[Target], applying: Rollout | None
) -> list[str]:
    """The one that went in last comes first."""
    held = state.environment(environment).targets
    holdings = [holds for target in targets if target.name in held and (holds := held[target.name].holds)]
    holdings.sort(key=lambda holds: (holds.epoch, holds.sequence), reverse=True)
    going_in = [applying.version] if applying and applying.kind in ("release", "restore") else []
    return list(dict.fromkeys([*going_in, *(holds.version for holds in holdings)]))


def _one_before(state: AppState, environment: str, there: list[str]) -> str:
    history = state.environment(environment).history
    earlier = history[: history.index(there[0])] if there and there[0] in history else history
    if not earlier:
        before = f" before {there[0]}" if there else ""
        raise Refusal(
            f"no release of {state.app} succeeded in {environment}{before}",
            [f"to uninstall: towpath remove {state.app} --env {environment}"],
        )
    return earlier[-1]

"""What a product asks of its members, and what they tell it. Both follow from the state."""

from collections.abc import Mapping
from dataclasses import replace

from towpath.model.base import canonical_json, content_hash
from towpath.model.state.app import AppState
from towpath.model.state.product import Bulletin, MemberResult, Membership, ProductRollout, Standing
from towpath.model.text.wording import MOST_LINES, listing
from towpath.rules.config.configuration import Configuration
from towpath.rules.config.definition import define
from towpath.rules.gates import product, recall
from towpath.rules.gates.gate import Candidate
from towpath.rules.gates.window import rests_at_window, windows_at_start
from towpath.rules.products.order import install_order
from towpath.rules.products.renames import former_names
from towpath.rules.recalls.coverage import Coverage
from towpath.rules.rollout.preflight import plan_digest
from towpath.rules.rollout.start import Contender, contenders, turn
from towpath.rules.world import World


def has_bulletin(state: AppState, configuration: Configuration) -> bool:
    return bool(state.product or state.memberships) or state.app in configuration.apps_in_products


def bulletin_of(state: AppState, world: World) -> Bulletin:
    """Post it in the transaction that commits this state."""
    standings = [
        standing_of(state, one, rollout, world)
        for one in state.open_memberships()
        if (rollout := rollout_joined(one, world))
    ]
    return Bulletin(
        app=state.app,
        rollouts=[
            one.model_copy(deep=True, update={"waits": [], "waiting_since": None, "results": {}})
            for one in (state.product.open_rollouts() if state.product else ())
        ],
        last_rollout=state.product.last_rollout if state.product else 0,
        current={name: one.current.version for name, one in state.environments.items() if one.current},
        former_names=former_names(state, world.configuration) or None,
        unsettled={name: cause for name in state.environments if (cause := _unfit(state, name, world))},
        standings=standings,
        revision=world.configuration.revision if standings else 0,
    )


def rollout_joined(membership: Membership, world: World) -> ProductRollout | None:
    bulletin = world.products.get(membership.product)
    rollouts = bulletin.rollouts if bulletin else ()
    return next((one for one in rollouts if one.id == membership.product_rollout), None)


def unsettled(state: AppState, environment: str, world: World) -> str | None:
    """Why the current release is not all that runs there. A target that only has to catch up is no cause."""
    there = state.environment(environment)
    if applying := state.applying(environment):
        return turn(applying).cause
    if (current := there.current) is None:
        return None
    if (made := state.rollouts.get(current.rollout)) and made.phase == "failed":
        return f"the rollback to {current.version} failed"
    defined = world.configuration.environments(state.app).get(environment)
    named = define(world.configuration, state.app, environment).targets if defined else []
    others = [
        target.name
        for target in named
        if (one := there.targets.get(target.name)) and one.order.rank >= current.first_order
        if (one.version, one.order.action) != (current.version, "apply")
        or one.going_back
        or one.rolled_back_locally
        or (one.order.phase == "failed" and one.rollout != current.rollout)
    ]
    return f"{listing(others)} may hold something else than {current.version}" if others else None


def _unfit(state: AppState, environment: str, world: World) -> str | None:
    """Why no release of a product can be taken from there."""
    current = state.environment(environment).current
    recalled = current and Coverage(state, environment, world.configuration).of_pass(current.version)
    return unsettled(state, environment, world) or (recalled.in_words if recalled else None)


def is_settled_on(state: AppState, environment: str, version: str, world: World) -> bool:
    current = state.environment(environment).current
    return current is not None and current.version == version and not unsettled(state, environment, world)


def standing_of(state: AppState, membership: Membership, joined: ProductRollout, world: World) -> Standing:
    current = state.environment(membership.environment).current
    standing = Standing(
        product=membership.product,
        product_rollout=membership.product_rollout,
        serial=membership.serial,
        state="ready",
        before=current.version if current else None,
        hotfix=_hotfix(state, membership, world),
    )
    if membership.overtaken and membership.kind == "release":
        result = MemberResult(outcome="failed", message=membership.overtaken, rollout=membership.rollout)
        return standing.model_copy(update={"state": "ended", "result": result, "is_overtaken": True})
    if membership.result:
        result = _recalled(state, membership, world) or membership.result
        return standing.model_copy(update={"state": "ended", "result": result})
    if (rollout := state.rollouts.get(membership.rollout or 0)) is None:
        return standing
    if rollout.started:
        return standing.model_copy(
            update={"state": "running", "waits": rollout.waits, "rests_at_window": rests_at_window(rollout)}
        )
    if (candidate := Candidate.of(state, rollout, _at_its_turn(state.app, joined, world))) is None:
        return standing.model_copy(update={"state": "preparing"})
    contender = Contender.of(candidate, rollout)
    waits = [one for one in contender.waits if one.gate != product.GATE.name][:MOST_LINES]
    if applying := state.applying(rollout.environment):
        waits.append(turn(applying))
    prepared = sum(leg.preparation is not None for leg in rollout.legs.values())
    return standing.model_copy(
        update={
            "state": "preparing" if contender.pending else "waiting" if waits else "ready",
            "waits": [] if contender.pending else waits,
            "windows": windows_at_start(state.app, rollout, world),
            "rests_at_window": any(one.gate == "window" for one in waits),
            "plan": None
            if contender.pending or prepared < rollout.needed
            else plan_digest(candidate, rollout),
            "maker": candidate.release.maker,
        }
    )


def _hotfix(state: AppState, membership: Membership, world: World) -> str | None:
    if membership.kind != "release" or not membership.is_bound:
        return None
    others = (one.rollout for one in contenders(state, membership.environment, world) if one.is_hotfix)
    return next(
        (one.version for one in others if one.kind == "release" and one.id != membership.rollout), None
    )


def _recalled(state: AppState, membership: Membership, world: World) -> MemberResult | None:
    """A recalled release that cannot go back stays where it is, and must not count as being in order."""
    defined = world.configuration.environments(state.app).get(membership.environment)
    if membership.kind != "release" or defined is None or membership.version not in state.releases:
        return None
    is_in = membership.result is not None and membership.result.outcome != "failed"
    wait = is_in and recall.recall(Candidate(state, state.releases[membership.version], defined, world))
    return MemberResult(outcome="failed", message=wait.cause, rollout=membership.rollout) if wait else None


def _at_its_turn(app: str, rollout: ProductRollout, world: World) -> World:
    """`dependsOn` is asked as if the members that go earlier had gone."""
    versions = dict(world.versions)
    for apps in install_order(world.configuration, rollout.members, rollout.environment):
        if app in apps:
            break
        versions |= {one: {rollout.environment: rollout.members[one]} for one in apps}
    return replace(world, versions=versions)


def standings_in(product: str, rollout: ProductRollout, world: World) -> dict[str, Standing]:
    """Of the members that have been heard."""
    return {
        app: one
        for app in rollout.members
        for one in (world.members[app].standings if app in world.members else ())
        if (one.product, one.product_rollout) == (product, rollout.id)
    }


def waits_for_window(rollout: ProductRollout, standings: Mapping[str, Standing]) -> bool:
    """It has started, no member applies anything now, and it needs a window to go on."""
    left = [app for app in rollout.members if app not in rollout.results]
    if rollout.kind != "release" or not rollout.started:
        return False
    if not all(app in standings and standings[app].serial == rollout.serial for app in left):
        return False
    if going := [app for app in left if app in rollout.turns]:
        return all(standings[app].rests_at_window for app in going)
    return any(standings[app].rests_at_window for app in left)


def plans_in(standings: Mapping[str, Standing]) -> dict[str, str]:
    return {app: one.plan for app, one in standings.items() if one.plan}


def product_plan(rollout: ProductRollout, standings: Mapping[str, Standing]) -> str:
    """It changes whenever an approval of the whole would mean something else."""
    return content_hash(canonical_json([rollout.id, rollout.members, plans_in(standings)]))[:16]

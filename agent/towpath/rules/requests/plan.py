"""A plan goes to the agents and its results come back, and no app's state knows of it.

So it can delay no rollout and leaves nothing in the journal. Its orders are committed with its request, and
each result with the tombstone of its order, so a coordinator that dies loses neither.
"""

from collections.abc import Iterator
from datetime import timedelta

from towpath.model.base import canonical_json, content_hash
from towpath.model.documents.source import DEFAULT_SOURCE
from towpath.model.events.plan_answer import PlannedTarget, PlanOrdered
from towpath.model.events.plans import (
    MOST_PLANS,
    MOST_TARGETS,
    PLAN_EPOCH,
    PlanReported,
    plan_of,
    plan_sequence,
    plan_version,
)
from towpath.model.events.promotion import PLANS, PlanTerms, Promotion, features_needed, promotion_key
from towpath.model.events.requests import Answer, PlanRequest, ReleaseRequest
from towpath.model.events.status import Status
from towpath.model.state.app import ReleaseState
from towpath.model.state.release import Release
from towpath.model.text.durations import format_duration
from towpath.model.text.wording import counted, listing
from towpath.rules.auth.access import Refusal
from towpath.rules.config.definition import define, targets_of, with_neighbours
from towpath.rules.gates.gate import Candidate
from towpath.rules.image_choices import known_change
from towpath.rules.requests.carried_images import base_of, carried_over, line_of
from towpath.rules.requests.context import LARGEST_ANSWER, RequestContext, size_of
from towpath.rules.requests.release import first_lock, named_images, named_revisions
from towpath.rules.rollout.orders import Dispatch
from towpath.rules.world import CLOCK_TOLERANCE

LONGEST_TIMEOUT = timedelta(minutes=30)


def plan(context: RequestContext, request: PlanRequest, request_id: str) -> tuple[list[Dispatch], Answer]:
    context.principal.require("plan", request.app)
    if not timedelta(seconds=1) <= request.timeout <= LONGEST_TIMEOUT:
        raise Refusal(f"a plan's timeout should be between 1s and {format_duration(LONGEST_TIMEOUT)}")
    for name in request.environments:
        context.require_environment(name)
    world, environments = context.world, context.world.configuration.environments(context.pipeline.name)
    names = [name for name in environments if name in (request.environments or environments)]
    # A copy of the request orders the same plan, which an agent that is at it does not begin again.
    asked = [context.principal.name, request_id, request.to_json()]
    number = int(content_hash(canonical_json(asked)), 16) % MOST_PLANS
    state, notes = _as_release(context, request, number)
    candidates = [Candidate(context.state, state, environments[name], world) for name in names]

    orders, targets = [], []
    for position, order in enumerate(one for each in candidates for one in _orders(each, request)):
        silence = world.silence(order.target.cluster) if world.has_listened else None
        place = {"environment": order.environment, "target": order.target.name}
        targets.append(PlannedTarget(**place, silence=silence.cause if silence else ""))
        if not silence:
            order = order.model_copy(update={"sequence": plan_sequence(number, position)})
            orders.append(
                Dispatch(order.target.cluster, order.key, with_neighbours(order, world.configuration))
            )
    if not 0 < len(targets) <= MOST_TARGETS:
        few = f"{request.app} has no active target in {listing(names, 'or')}"
        raise Refusal(f"a plan may have {MOST_TARGETS} targets; give --env" if targets else few)

    clusters = {
        one.cluster
        for name in names
        for one in targets_of(world.configuration, request.app, environments[name])
    }
    if suspended := sorted(one for one in clusters if world.configuration.clusters[one].spec.suspended):
        notes.append(f"left out, as a rollout would leave out what is suspended: {listing(suspended)}")
    varying = [name for name, rule in context.pipeline.spec.images.items() if rule.per_environment]
    own = [one.name for one in state.release.images if one.chosen_in == state.release.version]
    ordered = PlanOrdered(
        id=number,
        targets=targets,
        timeout=request.timeout,
        choices=[name for name in own if name not in varying],
        earlier={each.environment.name: each.earlier() for each in candidates},
        per_environment=varying,
        recalled=[one.digest for one in world.configuration.recalls if one.digest],
    )
    message = f"{request.app} is being planned on {counted(len(targets), 'target')}"
    answer = Answer(accepted=True, message=message, details=notes, plan=ordered)
    if size_of(answer) > LARGEST_ANSWER:
        raise Refusal(
            f"a plan's list of targets may have {LARGEST_ANSWER // 1000} kB, "
            f"and that of these {len(targets)} has {size_of(answer) // 1000}; give --env"
        )
    return orders, answer


def _as_release(context: RequestContext, request: PlanRequest, number: int) -> tuple[ReleaseState, list[str]]:
    """What `release` would make of the commit once it is merged, with the images that it would carry over."""
    asked = ReleaseRequest(
        app=request.app,
        version=plan_version(number),
        commit=request.commit,
        sources=request.sources,
        images=request.images,
    )
    revisions, chosen = named_revisions(context, asked), named_images(asked)
    base = base_of(context, None, line_of(context, None))
    carried, notes = [], []
    for one in carried_over(context, base.state, chosen) if base else ():
        if lost := context.state.unwanted(one.choice):
            notes.append(f"planned without {one.choice.as_flag}, which was {lost.in_words}")
        else:
            carried.append(one)
            notes.append(
                f"carried over from {one.choice.chosen_in}: {one.choice.as_flag}, "
                "unless Git has changed its tag since"
            )
    release = Release(
        app=request.app,
        version=asked.version,
        number=context.state.last_release + 1,
        sources=context.pipeline.spec.all_sources,
        revisions=revisions,
        images=[*chosen, *(one.choice for one in carried)],
        by=context.principal.name,
        reason=request.reason,
        at=context.world.now,
        traceparent=context.traceparent,
    )
    lock = first_lock(context, {}, carried, chosen, revisions)
    choices = {one.choice.name: one.known for one in carried}
    return ReleaseState(release=release, request="", lock=lock, choices=choices), notes


def _orders(candidate: Candidate, request: PlanRequest) -> Iterator[Promotion]:
    state, world, name = candidate.release, candidate.world, candidate.environment.name
    images = [
        one
        for one in state.release.images
        if one.name not in state.choices or not known_change(candidate, one, state.choices[one.name])
    ]
    release, definition = (
        state.release.model_copy(update={"images": images}),
        define(world.configuration, request.app, name),
    )
    known = {one.name: state.choices[one.name].before for one in images if one.name in state.choices}
    terms = PlanTerms(
        sources=sorted(release.revisions, key=lambda one: one != DEFAULT_SOURCE) or [DEFAULT_SOURCE],
        replaced={choice: before[name] for choice, before in known.items() if before.get(name)},
    )
    recipe = definition.recipe.model_copy(update={"timeout": request.timeout})
    for target in definition.targets:
        yield Promotion(
            epoch=PLAN_EPOCH,
            sequence=0,
            action="prepare",
            environment=name,
            target=target,
            release=release,
            recipe=recipe,
            pins=state.pins,
            plan=terms,
            deadline=world.now + request.timeout + CLOCK_TOLERANCE,
            features=[*features_needed(release, recipe, target), PLANS],
        )


def take_plan_status(status: Status) -> tuple[PlanReported, list[Dispatch]] | None:
    """None unless it is about a plan. The caller has checked that `status.cluster` signed it."""
    if (number := plan_of(status.promotion)) is None:
        return None
    reported = PlanReported(
        app=status.app,
        plan=number,
        environment=status.environment,
        target=f"{status.cluster}/{status.namespace}",
        report=status.report,
        changes=status.changes,
    )
    return reported, _tombstones(status, number) if reported.is_final else []


def _tombstones(status: Status, plan: int) -> list[Dispatch]:
    place = status.app, status.environment, status.namespace
    return [Dispatch(status.cluster, promotion_key(*place, "prepare", "target", plan_version(plan)), None)]

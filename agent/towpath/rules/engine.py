"""Feeds inputs through the rules, and keeps a state in step with what they decide.

The caller owes two things. It takes `entries`, `dispatches` and `plan_reports` and commits them together with
the offsets of the inputs, before anyone hears an answer. If that commit fails, it throws the engine and its
state away."""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from towpath.model.documents.literal_secrets import secrets_in_request
from towpath.model.events.envelope import Event, Payload
from towpath.model.events.facts import (
    Fact,
    HoldsChanged,
    JournalMoved,
    JournalRestored,
    ReleaseAccepted,
    ReleaseArchived,
    ReleaseUnarchived,
    RequestAnswered,
    RolloutEnded,
)
from towpath.model.events.plans import PlanReported
from towpath.model.events.products import ProductEnded
from towpath.model.events.promotion import Promotion
from towpath.model.events.request_catalog import Withdrawal
from towpath.model.events.requests import SYSTEM, WITHDRAWN, Answer, DiscoveryRequest, PlanRequest, Request
from towpath.model.events.status import Hold, Status
from towpath.model.state.app import AppState
from towpath.model.state.release import Release
from towpath.model.text.durations import moment
from towpath.rules.auth.access import Principal
from towpath.rules.config.configuration import Configuration
from towpath.rules.config.definition import targets_by_cluster, with_neighbours
from towpath.rules.decide import decide_next, decide_plan, decide_request
from towpath.rules.partition import PartitionState
from towpath.rules.recalls.coverage import with_recalled_images
from towpath.rules.requests.context import shortened
from towpath.rules.requests.plan import take_plan_status
from towpath.rules.rollout.orders import Dispatch, ask_again, dispatches
from towpath.rules.rollout.statuses import take_status
from towpath.rules.rollout.transitions import check_transition
from towpath.rules.world import LISTENING_GRACE, World

LONGEST_VALIDITY = timedelta(days=1)
_MOST_STEPS = 100_000
_MOST_DETAILS = 20
_MOST_AT_ONCE = 100


class Decided(NamedTuple):
    key: str
    fact: Fact
    at: datetime
    revision: int
    traceparent: str | None
    request: Request | None
    """The one that it answers."""


class Engine:
    def __init__(self, partition_state: PartitionState) -> None:
        self.partition_state = partition_state
        self.entries: list[Decided] = []
        self.dispatches: list[Dispatch] = []
        self.plan_reports: list[PlanReported] = []
        self._holds_noted: datetime | None = None

    def request(
        self,
        principal: Principal,
        event: Event[Request],
        digest: str,
        world: World,
        may_journal_idle: Callable[[], bool] = lambda: True,
        *,
        is_withdrawn: bool = False,
    ) -> Answer:
        """May raise NeedsArchived. `may_journal_idle` is asked about a request that changes nothing."""
        key, expires = event.data.key, event.expirytime
        chain = self.partition_state.chain(key)
        if first := chain.first_answer(principal.name, event.id):
            return first.answer
        # These are not journaled: anyone who has seen an old request could replay it without end.
        if expires is None or expires > world.now + LONGEST_VALIDITY:
            return Answer(
                accepted=False, message="a request needs an expirytime within a day; check the clock"
            )
        if expires <= max(world.now, chain.forgotten_until):
            return Answer(
                accepted=False, message=f"the request expired at {moment(expires)}; check the clock"
            )
        # Nor is this, because even a refusal's entry has the reason.
        if secrets := secrets_in_request(event.data):
            details = [f"{one!s:.500}" for one in secrets[:_MOST_DETAILS]]
            return Answer(accepted=False, message="the request seems to hold a secret", details=details)
        # An approval, say, must meet the state that the statuses before it have led to.
        self.advance(key, world)
        facts: list[Fact] = []
        answer = WITHDRAWN
        if not is_withdrawn and isinstance(event.data, PlanRequest):
            orders, answer = decide_plan(self.partition_state.app(key), principal, event, world)
            self.dispatches += orders
            if answer.accepted:
                return answer
        elif not is_withdrawn:
            facts, answer = decide_request(self.partition_state.app(key), principal, event, world)
        answer = shortened(answer)
        # Discovery asks again and again, and reports its own trouble.
        if not facts and (isinstance(event.data, DiscoveryRequest) or not may_journal_idle()):
            return answer
        answered = RequestAnswered(
            by=principal.name,
            via=principal.via,
            person=principal.person,
            id=event.id,
            type=event.data.type if isinstance(event.data, Withdrawal) else event.type,
            request=digest,
            reason=event.data.reason,
            version=getattr(event.data, "version", None),
            environment=getattr(event.data, "environment", None),
            expires=expires,
            answer=answer,
        )
        self._record(key, [answered, *facts], world, event)
        return answer

    def status(self, event: Event[Status], world: World) -> None:
        if planned := take_plan_status(event.data):
            self.plan_reports.append(planned[0])
            self.dispatches += planned[1]
            return
        app = event.data.app
        self._record(app, take_status(self.partition_state.app(app), event.data, event.time, world), world)

    def note_holds(self, world: World) -> None:
        """For the owner of `_system`, as time passes."""
        since, self._holds_noted = self._holds_noted or world.now, world.now
        self._record(SYSTEM, _holds_changed(self.partition_state.holds, since, world), world)

    def resume(self, restored: JournalRestored, world: World) -> None:
        """Goes on from a journal that was imported. What was under way may have ended otherwise since."""
        message = "the journal was restored from an export"
        for key in list(self.partition_state.chains):
            rollouts = [one for one in self.partition_state.app(key).rollouts.values() if one.is_open]
            ended = [
                RolloutEnded.of(one, outcome="aborted", message=message, attribution=restored.attribution)
                for one in rollouts
            ]
            product = self.partition_state.app(key).product
            of_product = [
                ProductEnded.of(one, outcome="aborted", message=message, attribution=restored.attribution)
                for one in (product.open_rollouts() if product else ())
            ]
            self._record(key, [*ended, *of_product, restored], world)

    def note_move(self, app: str, moved: JournalMoved, world: World) -> None:
        """Goes on from a chain that has come whole from another bus."""
        self._record(app, [moved], world)

    def note_lost_statuses(self, app: str, world: World) -> None:
        """Some have expired unread, so what was last heard of any target may no longer be true."""
        for fact in ask_again(self.partition_state.apps[app], world):
            self._record(app, [fact], world)

    def advance(self, app: str, world: World) -> None:
        """Decides all that follows. Call it after inputs, and as time passes for an app that is restless."""
        for _ in range(_MOST_STEPS):
            if app not in self.partition_state.apps or not (
                facts := decide_next(self.partition_state.apps[app], world)
            ):
                return
            self._record(app, facts, world)
        raise RuntimeError(f"the rules do not come to rest for {app}")

    def _record(
        self, key: str, facts: list[Fact], world: World, request: Event[Request] | None = None
    ) -> None:
        for fact in facts:
            state = self.partition_state.app(key)
            check_transition(state, fact)
            if request and isinstance(fact, RequestAnswered):
                trace, answered = request.traceparent or _trace_of(state, request.data), request.data
            else:
                trace, answered = _trace_of(state, fact), None
            self.dispatches += [
                Dispatch(cluster, place, order and _completed(order, state, world.configuration))
                for cluster, place, order in dispatches(state, fact)
            ]
            self.partition_state.apply(key, fact, world.now)
            self.entries.append(Decided(key, fact, world.now, world.configuration.revision, trace, answered))


def _completed(order: Promotion, state: AppState, configuration: Configuration) -> Promotion:
    return with_recalled_images(with_neighbours(order, configuration), state, configuration)


def release_in(state: AppState, about: Payload) -> Release | None:
    """The release that a fact or a request names."""
    if isinstance(about, ReleaseAccepted):
        return about.release
    if isinstance(about, ReleaseArchived | ReleaseUnarchived):
        return about.state.release
    known = state.releases.get(getattr(about, "version", None) or "")
    return known.release if known else None


def _trace_of(state: AppState, about: Payload) -> str | None:
    return release.traceparent if (release := release_in(state, about)) else None


def _holds_changed(known: Mapping[str, list[Hold]], since: datetime, world: World) -> list[Fact]:
    facts: list[Fact] = []
    for cluster, sighting in world.sightings.items():
        if not (sighting.heartbeat.holds or sighting.lifted_holds or cluster in known):
            continue
        before, now = known.get(cluster, []), sighting.heartbeat.holds
        # One that came and went between two looks may still have stopped a rollout.
        brief = [one for one, gone in sighting.lifted_holds if gone > since and one not in now]
        if cluster not in world.configuration.clusters or not (alive := world.alive_since(cluster)):
            continue
        placed = [one for one in dict.fromkeys([*now, *brief]) if one not in before][:_MOST_AT_ONCE]
        # An agent that has just started has yet to look into each namespace.
        has_looked = world.now - alive >= LISTENING_GRACE
        lifted = [one for one in before if one not in now and has_looked][:_MOST_AT_ONCE]
        if placed or lifted:
            affected = _affected(world.configuration, cluster, {one.namespace for one in placed + lifted})
            facts.append(HoldsChanged(cluster=cluster, placed=placed, lifted=lifted, affected=affected))
    return facts


def _affected(
    configuration: Configuration, cluster: str, namespaces: set[str | None]
) -> dict[str, dict[str, list[str]]]:
    affected: dict[str, dict[str, list[str]]] = {}
    for app in configuration.pipelines:
        for name in configuration.environments(app):
            for target in targets_by_cluster(configuration, app, name).get(cluster, ()):
                if namespaces & {None, target.namespace}:
                    affected.setdefault(app, {}).setdefault(name, []).append(target.namespace)
    return affected

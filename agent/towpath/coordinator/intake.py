"""From a record to the engine: who sent it, whether it belongs here, and what to answer."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import structlog

from towpath.bus import topics
from towpath.bus.interface import Bus, Message, Record
from towpath.bus.signatures import KEY_HEADER, Refusals, Signer, Unacceptable, open_event
from towpath.client.installation import BusInstallation
from towpath.client.journal.reading import find_entry
from towpath.client.requests import VALIDITY
from towpath.coordinator.pacing import Pacing
from towpath.coordinator.routes import topics_asked_for
from towpath.coordinator.shared_state import SharedState
from towpath.coordinator.transaction import Transaction
from towpath.model.base import content_hash
from towpath.model.documents.kinds import AnyDocument
from towpath.model.errors import InputError, PermanentError
from towpath.model.events.configure import ConfigureRequest
from towpath.model.events.envelope import Event
from towpath.model.events.facts import Fact, ReleaseArchived
from towpath.model.events.plans import MOST_REPORT_BYTES, plan_of
from towpath.model.events.request_catalog import REQUEST_EVENTS, Withdrawal
from towpath.model.events.requests import (
    SYSTEM,
    Answer,
    InviteRequest,
    JoinRequest,
    Reply,
    Request,
    RequestTaken,
)
from towpath.model.events.status import Report, Status
from towpath.rules.auth.access import Principal, Refusal, administrator, invited, principal_of, represented
from towpath.rules.engine import Engine
from towpath.rules.requests.context import NeedsArchived
from towpath.rules.world import World
from towpath.runtime.rate_limit import RateLimit

# Every promotion repeats its release, so a request that made one must leave room.
_LARGEST_APP_REQUEST = 100_000
# For one identity in one partition. The burst has room for the backlog of an outage.
REQUEST_BURST = 10_000
_REQUESTS_PER_MINUTE = 1200
_REFUSALS_ANSWERED_PER_SECOND = 10
# Requests that change nothing are journaled for auditors, but a build in a loop must not fill the journal.
IDLE_REQUESTS_JOURNALED = 50
_IDLE_REQUESTS_JOURNALED_PER_MINUTE = 1
_MOST_REMEMBERED = 10_000
_PLAN_KILOBYTES_PER_MINUTE = 5000
_TYPE = Withdrawal.event_type.encode()
Opener = Callable[[Record, World], tuple[Principal, Event[Request]]]


@dataclass(frozen=True)
class CoordinatorContext:
    """What a coordinator is, whichever partition it is working on."""

    installation: BusInstallation
    signer: Signer
    admins: Mapping[str, str]
    refusals: Refusals
    create_topics: bool
    checkpoint_every: int
    first_documents: Sequence[AnyDocument]
    is_open: asyncio.Event
    """Set once every topic is known to keep what is written to it."""
    pacing: Pacing = field(default_factory=Pacing)


class Intake:
    def __init__(
        self, context: CoordinatorContext, engine: Engine, transaction: Transaction, shared_state: SharedState
    ) -> None:
        self._context, self._engine, self._transaction = context, engine, transaction
        self._shared_state = shared_state
        self._answers: list[tuple[str, str, Reply]] = []
        self._refusals_answered = RateLimit(_REFUSALS_ANSWERED_PER_SECOND, 60 * _REFUSALS_ANSWERED_PER_SECOND)
        self._requests = RateLimit(REQUEST_BURST, _REQUESTS_PER_MINUTE)
        self._idle_journaled = RateLimit(IDLE_REQUESTS_JOURNALED, _IDLE_REQUESTS_JOURNALED_PER_MINUTE)
        self._plan_kilobytes = RateLimit(10 * _PLAN_KILOBYTES_PER_MINUTE, _PLAN_KILOBYTES_PER_MINUTE)
        self._withdrawals = Withdrawals(context.installation.bus, context.signer, self._open_request)

    async def take(self, record: Record, world: World, is_verified: bool) -> str | None:
        """Gives the app that it concerned, if it reached the rules."""
        try:
            if record.partition.topic == topics.STATUS:
                return self._take_status(record, world, is_verified)
            return await self._take_request(record, world)
        except Unacceptable as refusal:
            self.refuse(record, refusal)
            return None

    async def advance(self, app: str, world: World) -> None:
        """A product may ask an app for a release that it has archived."""
        while True:
            try:
                return self._engine.advance(app, world)
            except NeedsArchived as needed:
                world = await self._with_archived(app, needed, world)

    async def configure_first(self, world: World) -> None:
        """For the owner of `_system`, while that chain has no configuration."""
        principal = administrator("coordinator.firstDocuments")
        request = ConfigureRequest(documents=list(self._context.first_documents))
        event = self._context.signer.event(request, SYSTEM, expirytime=world.now + VALIDITY)
        await self._provide_topics(principal, request, world)
        answer = self._engine.request(principal, event, content_hash(event.model_dump_json().encode()), world)
        if not answer.accepted:
            causes = [answer.message, *answer.details, *map(str, answer.mistakes)]
            raise InputError("\n  ".join([f"{principal.name}:", *causes]))
        self._transaction.collect()

    def refuse(self, record: Record, refusal: Unacceptable) -> None:
        """Counted and sampled, never journaled: a flood must not fill the journal, nor the replies."""
        self._context.refusals.note(record, refusal)
        if record.partition.topic != topics.REQUESTS or record.value is None:
            return
        if self._refusals_answered.take(refusal.kind):
            digest, answer = content_hash(record.value), Answer(accepted=False, message=f"refused: {refusal}")
            self._transaction.post(topics.REPLIES, digest, Reply(request=digest, answer=answer))

    def reply(self) -> None:
        """Call it last in a batch, so that each reply points past all that followed from its request."""
        partition_state = self._engine.partition_state
        for key, request_id, reply in self._answers:
            # An app that only unjournaled requests have named must not stay in memory and in checkpoints.
            if not (position := partition_state.chain(key).position):
                del partition_state.chains[key]
            self._transaction.post(
                topics.REPLIES, request_id, reply.model_copy(update={"position": position})
            )
        self._answers = []

    def _take_status(self, record: Record, world: World, is_verified: bool) -> str | None:
        clusters = world.configuration.cluster_by_key
        event = open_event(
            record, self._context.installation.name, clusters, [Status], is_verified=is_verified
        )
        if (signer := clusters[record.headers[KEY_HEADER]]) != event.data.cluster:
            raise Unacceptable("other-cluster", f"{signer} reported on {event.data.cluster}")
        if self._forward(record, event.data.app):
            return None
        if plan_of(event.data.promotion) is None:
            self._engine.status(event, world)
            return event.data.app
        # No state says which plans are under way, so only these bound what a cluster adds to the replies.
        size = len(record.value or b"")
        if size > 2 * MOST_REPORT_BYTES or not self._plan_kilobytes.take(signer, 1 + size // 1000):
            report = Report(phase="void", message="its agent's reports on plans are too large or too many")
            event = event.model_copy(
                update={"data": event.data.model_copy(update={"report": report, "changes": []})}
            )
        self._engine.status(event, world)
        return None

    async def _take_request(self, record: Record, world: World) -> str | None:
        principal, event = self._open_request(record, world)
        request, digest = event.data, content_hash(record.value or b"")
        if self._forward(record, request.key):
            return None
        withdrawal = request if isinstance(request, Withdrawal) else None
        if withdrawal:
            if withdrawal.request:
                return None  # That copy has had its answer.
            self._withdrawals.remember(principal.name, event.id, withdrawal)
        repeated = (
            self._engine.partition_state.chain(request.key).first_answer(principal.name, event.id) is not None
        )
        if not repeated and not self._requests.take(principal.name):
            cause = (
                f"{principal.name} makes more than {_REQUESTS_PER_MINUTE} requests a minute; try again later"
            )
            raise Unacceptable("too-many", cause)
        try:
            await self._provide_topics(principal, request, world)
        except Unacceptable as refusal:
            if principal.invitation:
                # A server shows it only the replies under its own ids.
                answer = Answer(accepted=False, message=f"refused: {refusal}")
                self._answers.append((request.key, event.id, Reply(request=digest, answer=answer)))
            raise
        if request.key in world.configuration.products:
            await self._shared_state.heard_all()
            heard = self._shared_state.world()
            world = replace(world, products=heard.products, members=heard.members)
        if request.can_be_withdrawn and not repeated:
            withdrawal = await self._withdrawals.take(record, principal.name, event.id, digest, world)

        def may_journal_idle() -> bool:
            # A journaled answer would also be that of the next copy.
            return not (withdrawal and withdrawal.request) and self._may_journal_idle(principal, record)

        while True:
            try:
                answer = self._engine.request(
                    principal, event, digest, world, may_journal_idle, is_withdrawn=withdrawal is not None
                )
            except NeedsArchived as needed:
                world = await self._with_archived(request.key, needed, world)
            else:
                if answer.plan:
                    _log_plan(principal, request, answer)
                self._answers.append(
                    (request.key, event.id, Reply(request=digest, answer=answer, repeated=repeated))
                )
                return request.key

    def _open_request(self, record: Record, world: World) -> tuple[Principal, Event[Request]]:
        signed_with = record.headers.get(KEY_HEADER, "")
        signer = principal_of(signed_with, self._context.admins, world.configuration)
        signer = signer or invited(signed_with, world.configuration)
        expected = (JoinRequest,) if signer and signer.invitation else REQUEST_EVENTS
        event = open_event(record, self._context.installation.name, [signed_with] if signer else [], expected)
        assert signer is not None and record.value is not None
        if len(event.id) > 200 or (
            len(record.value) > _LARGEST_APP_REQUEST and not isinstance(event.data, ConfigureRequest)
        ):
            raise Unacceptable(
                "too-large", f"a request may have {_LARGEST_APP_REQUEST} bytes, and its id 200"
            )
        return self._asker(signer, event, world), event

    def _asker(self, signer: Principal, event: Event[Request], world: World) -> Principal:
        if event.onbehalfof is None:
            return signer
        try:
            return represented(signer.name, event, self._context.admins, world.configuration)
        except Refusal as refusal:
            raise Unacceptable("not-delegated", str(refusal)) from None

    def _may_journal_idle(self, principal: Principal, record: Record) -> bool:
        if self._idle_journaled.take(principal.name):
            return True
        cause = f"{principal.name} sends many requests that change nothing; they are answered, not journaled"
        self._context.refusals.note(record, Unacceptable("idle", cause))
        return False

    def _forward(self, record: Record, key: str) -> bool:
        """Clients hash keys differently. A record is only ever decided by its app's owner."""
        rightful = self._context.installation.partition_of(key)
        if rightful != record.partition.number:
            self._transaction.add(
                Message(record.partition.topic, key, record.value, record.headers, rightful)
            )
        return rightful != record.partition.number

    async def _provide_topics(self, principal: Principal, request: Request, world: World) -> None:
        """A cluster is only configured, invited or let in once there is a safe place for its orders."""
        if not isinstance(request, ConfigureRequest | InviteRequest | JoinRequest):
            return
        if not (principal.invitation or principal.may("identities")):
            return
        try:
            if wanted := topics_asked_for(request, world.configuration):
                await topics.ensure_topics(
                    self._context.installation.bus, wanted, create=self._context.create_topics
                )
        except PermanentError as error:
            raise Unacceptable("no-topic", str(error)) from None

    async def _with_archived(self, app: str, needed: NeedsArchived, world: World) -> World:
        def is_wanted(fact: Fact) -> bool:
            cited = (needed.version, needed.near)
            return isinstance(fact, ReleaseArchived) and (fact.state.release.version, fact.near) == cited

        # It may have been archived in this very batch, and so not be in the journal yet.
        found = next(filter(is_wanted, reversed(self._transaction.uncommitted(app))), None)
        found = found or await find_entry(self._context.installation, app, needed.near, is_wanted)
        assert isinstance(found, ReleaseArchived)
        return replace(world, unarchived={**world.unarchived, needed.version: found.state})


def _log_plan(principal: Principal, request: Request, answer: Answer) -> None:
    """The journal has no word of it."""
    asked = request.model_dump(include={"app", "commit", "sources", "environments"}, exclude_defaults=True)
    structlog.get_logger().info(
        "plan ordered", by=principal.name, via=principal.via, answer=answer.message, **asked
    )


class Withdrawals:
    """Finds out whether a request was withdrawn, by reading ahead in its partition.

    A sender that gives up stores a withdrawal, and then looks for a RequestTaken. A coordinator stores a
    RequestTaken, and then looks for a withdrawal. At least one sees the other's, whatever their clocks say.
    So a sender that finds none knows that no coordinator will ever carry out the request.
    """

    def __init__(self, bus: Bus, signer: Signer, open_request: Opener) -> None:
        self._bus, self._signer, self._open_request = bus, signer, open_request
        self._ahead: dict[tuple[str, str, str | None], Withdrawal] = {}
        self._read_until, self._revision = 0, 0
        self._behind: dict[tuple[str, str], Withdrawal] = {}

    def remember(self, sender: str, request_id: str, withdrawal: Withdrawal) -> None:
        """It may have overtaken its request, and the journal takes only so many from one sender."""
        self._behind[sender, request_id] = withdrawal
        if len(self._behind) > _MOST_REMEMBERED:
            del self._behind[next(iter(self._behind))]

    async def take(
        self, record: Record, sender: str, request_id: str, digest: str, world: World
    ) -> Withdrawal | None:
        """After None, it is too late to withdraw the request in this record."""
        taken = RequestTaken(id=request_id)
        await self._bus.publish(self._signer.message(topics.REPLIES, taken.key, taken))
        await self._read_ahead(record, world)
        return (
            self._behind.get((sender, request_id))
            or self._ahead.get((sender, request_id, None))
            or self._ahead.get((sender, request_id, digest))
        )

    async def _read_ahead(self, record: Record, world: World) -> None:
        # Another revision may know other senders.
        if self._read_until <= record.offset or self._revision != world.configuration.revision:
            self._ahead, self._read_until = {}, record.offset + 1
            self._revision = world.configuration.revision
        ends = await self._bus.ends([record.partition])
        if ends[record.partition] <= self._read_until:
            return
        async with self._bus.reader({record.partition: self._read_until}) as reader:
            async for later in reader.drain(ends):
                if _TYPE in (later.value or b""):
                    self._note(later, world)
            self._read_until = reader.positions[record.partition]

    def _note(self, record: Record, world: World) -> None:
        with suppress(Unacceptable):
            sender, event = self._open_request(record, world)
            if isinstance(event.data, Withdrawal):
                self._ahead[sender.name, event.id, event.data.request] = event.data

"""From a record to the engine: who sent it, whether it belongs here, and what to answer."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

from towpath.bus import topics
from towpath.bus.interface import Message, Record
from towpath.bus.signing import KEY_HEADER, Refusals, Signer, Unacceptable, open_event
from towpath.client.installation import Installation
from towpath.client.journal import find_entry
from towpath.coordinator.outbox import Outbox
from towpath.model.base import content_hash
from towpath.model.documents import Cluster
from towpath.model.errors import PermanentError
from towpath.model.facts import Fact, ReleaseArchived
from towpath.model.requests import REQUESTS, Answer, ConfigureRequest, Reply, Request
from towpath.model.state import ReleaseState
from towpath.model.status import Status
from towpath.rules.access import Principal, principal_of
from towpath.rules.engine import Engine
from towpath.rules.requests.case import NeedsRecall
from towpath.rules.world import World

# Every promotion repeats its release, so a request that made one must leave room.
_LARGEST_APP_REQUEST = 100_000
_REFUSALS_ANSWERED_PER_SECOND = 10


@dataclass(frozen=True)
class Office:
    """What a coordinator is, whichever partition it is working on."""

    installation: Installation
    signer: Signer
    admins: Mapping[str, str]
    refusals: Refusals
    create_topics: bool
    checkpoint_every: int


class Intake:
    def __init__(self, office: Office, engine: Engine, outbox: Outbox) -> None:
        self._office, self._engine, self._outbox = office, engine, outbox
        self._answers: list[tuple[str, str, str, Answer]] = []
        self._refusals_answered = (0, 0)

    async def take(self, record: Record, world: World) -> str | None:
        """Gives the app that it concerned, if it reached the rules."""
        try:
            if record.partition.topic == topics.STATUS:
                return self._take_status(record, world)
            return await self._take_request(record, world)
        except Unacceptable as refusal:
            self.refuse(record, refusal)
            return None

    def refuse(self, record: Record, refusal: Unacceptable) -> None:
        """Counted and sampled, never journaled: a flood must not fill the journal, nor the replies."""
        self._office.refusals.note(record, refusal)
        if record.partition.topic != topics.REQUESTS or record.value is None:
            return
        second = int(time.monotonic())
        count = self._refusals_answered[1] + 1 if self._refusals_answered[0] == second else 1
        self._refusals_answered = (second, count)
        if count <= _REFUSALS_ANSWERED_PER_SECOND:
            digest, answer = content_hash(record.value), Answer(accepted=False, message=f"refused: {refusal}")
            self._outbox.post(topics.REPLIES, digest, Reply(request=digest, answer=answer))

    def reply(self) -> None:
        """Call it last in a batch, so that each reply points past all that followed from its request."""
        for key, request_id, digest, answer in self._answers:
            position = self._engine.ledger.chain(key).position
            self._outbox.post(
                topics.REPLIES, request_id, Reply(request=digest, answer=answer, position=position)
            )
        self._answers = []

    def _take_status(self, record: Record, world: World) -> str | None:
        clusters = world.configuration.cluster_by_key
        event = open_event(record, self._office.installation.name, clusters, [Status])
        if (signer := clusters[record.headers[KEY_HEADER]]) != event.data.cluster:
            raise Unacceptable("other-cluster", f"{signer} reported on {event.data.cluster}")
        if self._forward(record, event.data.app):
            return None
        self._engine.status(event, world)
        return event.data.app

    async def _take_request(self, record: Record, world: World) -> str | None:
        signed_with = record.headers.get(KEY_HEADER, "")
        principal = principal_of(signed_with, self._office.admins, world.configuration)
        event = open_event(
            record, self._office.installation.name, [signed_with] if principal else [], REQUESTS
        )
        assert principal is not None and record.value is not None
        request = event.data
        if len(event.id) > 200 or (
            len(record.value) > _LARGEST_APP_REQUEST and not isinstance(request, ConfigureRequest)
        ):
            raise Unacceptable(
                "too-large", f"a request may have {_LARGEST_APP_REQUEST} bytes, and its id 200"
            )
        if self._forward(record, request.key):
            return None
        await self._provide_topics(principal, request, world)
        digest = content_hash(record.value)
        while True:
            try:
                answer = self._engine.request(principal, event, digest, world)
            except NeedsRecall as needed:
                recalled = await self._recall(request.key, needed)
                world = replace(world, recalled={**world.recalled, needed.version: recalled})
            else:
                self._answers.append((request.key, event.id, digest, answer))
                return request.key

    def _forward(self, record: Record, key: str) -> bool:
        """Clients hash keys differently. A record is only ever decided by its app's owner."""
        rightful = self._office.installation.partition_of(key)
        if rightful != record.partition.number:
            self._outbox.add(Message(record.partition.topic, key, record.value, record.headers, rightful))
        return rightful != record.partition.number

    async def _provide_topics(self, principal: Principal, request: Request, world: World) -> None:
        """A cluster is only configured once there is somewhere safe to put its orders."""
        if not isinstance(request, ConfigureRequest) or not principal.may("identities"):
            return
        new = {
            one.name for one in request.documents if isinstance(one, Cluster)
        } - world.configuration.clusters.keys()
        try:
            if new:
                wanted = [topics.promotions_topic(name) for name in sorted(new)]
                await topics.ensure_topics(
                    self._office.installation.bus, wanted, create=self._office.create_topics
                )
        except PermanentError as error:
            raise Unacceptable("no-topic", str(error)) from None

    async def _recall(self, app: str, needed: NeedsRecall) -> ReleaseState:
        def is_wanted(fact: Fact) -> bool:
            cited = (needed.version, needed.near)
            return isinstance(fact, ReleaseArchived) and (fact.state.release.version, fact.near) == cited

        # It may have been archived in this very batch, and so not be in the journal yet.
        found = next(filter(is_wanted, reversed(self._outbox.uncommitted(app))), None)
        found = found or await find_entry(self._office.installation, app, needed.near, is_wanted)
        assert isinstance(found, ReleaseArchived)
        return found.state

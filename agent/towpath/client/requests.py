"""Sends a request and waits for the coordinator's answer."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Self, TypeVar

from towpath.bus import topics
from towpath.bus.interface import Partition, Reader, Record
from towpath.bus.keys import PrivateKey
from towpath.bus.signatures import Signer, Unacceptable, event_of
from towpath.client.installation import BusInstallation, Installation, ServedInstallation
from towpath.model.base import content_hash
from towpath.model.errors import PermanentError, TemporaryError, TowpathError
from towpath.model.events.envelope import Event
from towpath.model.events.requests import (
    SYSTEM,
    WITHDRAWN,
    Reply,
    Request,
    RequestTaken,
    RevisionAdopted,
)
from towpath.model.text.durations import moment
from towpath.runtime.settings.client import ClientSettings

VALIDITY = timedelta(minutes=10)
ANSWER_TIMEOUT = timedelta(seconds=30)
_REPLIES = Partition(topics.REPLIES)
T = TypeVar("T")
PATIENCE = timedelta(seconds=10)
"""For a withdrawal."""
_REPLY_IS_KEPT = timedelta(minutes=30)
"""Half the retention of the replies."""


def signing_key(settings: ClientSettings) -> PrivateKey | None:
    """None where a server signs."""
    return None if settings.server.url else PrivateKey.load(settings.key)


async def send(
    installation: Installation,
    key: PrivateKey | None,
    request: Request,
    timeout: timedelta = ANSWER_TIMEOUT,
    traceparent: str | None = None,
) -> Reply:
    """Returns once it is accepted or refused, and a new revision is in force in every partition."""
    expires = datetime.now(UTC) + VALIDITY
    if isinstance(installation, ServedInstallation):
        return await installation.server.send(request, expires, timeout, traceparent)
    assert key is not None, "see signing_key"
    signer = Signer(key, installation.name, "towpath/client")
    event = signer.event(request, request.key, expirytime=expires, traceparent=traceparent)
    return await send_event(installation, signer, event, timeout)


async def send_event(
    installation: BusInstallation,
    signer: Signer,
    event: "Event[Request]",
    timeout: timedelta,
    *,
    may_be_repeated: bool = False,
) -> Reply:
    """Withdraws what is not answered. If the sender may repeat the id, that is only this copy."""
    assert event.expirytime is not None
    message = signer.seal(topics.REQUESTS, event.data.key, event)
    bus, digest = installation.bus, content_hash(message.value or b"")
    start = await bus.ends([_REPLIES])

    async def ask(reader: Reader) -> Reply:
        await bus.publish(message)
        event_of(Reply).model_rebuild()  # While the coordinator decides, and not after.
        async with _Listener(installation, event.id, [digest]).within(timeout) as listener:
            return await listener.wait(reader)

    async def take_back() -> Reply:
        from towpath.model.events.request_catalog import Withdrawal  # It loads the model of every document.

        withdrawal = signer.event(
            Withdrawal.of(event.data, digest if may_be_repeated else None),
            event.subject,
            id=event.id,
            expirytime=event.expirytime,
            onbehalfof=event.onbehalfof,
            account=event.account,
            identities=event.identities,
        )
        kept_until = event.time + _REPLY_IS_KEPT
        return await withdraw(installation, signer, withdrawal, start[_REPLIES], [digest], kept_until)

    async with bus.reader(dict(start)) as reader:
        noun = "this attempt" if may_be_repeated else "the request"
        reply = await answer_or_withdraw(event.data, event.expirytime, ask(reader), take_back, noun)
    if reply.answer.plan is None:
        return reply
    plan = reply.answer.plan.model_copy(update={"since": start[_REPLIES]})
    return reply.model_copy(update={"answer": reply.answer.model_copy(update={"plan": plan})})


async def withdraw(
    installation: BusInstallation,
    signer: Signer,
    event: "Event[Request]",
    since: int = 0,
    copies: Sequence[str] = (),
    kept_until: datetime | None = None,
) -> Reply:
    """Gives the request's answer. It needs no coordinator: coordinator/intake.py says why.

    `since` is an offset in the replies from before the request was first sent. After `kept_until`, by default
    the request's expiry, finding no answer proves nothing: the sender's laptop may have slept through it.
    """
    assert event.expirytime is not None
    message = signer.seal(topics.REQUESTS, event.data.key, event)
    bus, digest = installation.bus, content_hash(message.value or b"")
    async with _Listener(installation, event.id, [digest, *copies]).within(PATIENCE) as listener:
        await bus.publish(message)
        async with bus.reader({_REPLIES: since}) as reader:
            async for record in reader.drain():
                await listener.hear(record)
            if listener.reply is None and not listener.is_taken:
                if datetime.now(UTC) > (kept_until or event.expirytime):
                    raise Settled("any answer has expired, so it may have taken effect; see: towpath history")
                return Reply(request=digest, answer=WITHDRAWN)
            reply = await listener.wait(reader)
    if reply.request == digest and not (reply.repeated or reply.answer.withdrawn):
        # The withdrawal itself was refused, which says nothing about the request.
        raise TemporaryError(reply.answer.message)
    return reply


class _Listener:
    def __init__(self, installation: BusInstallation, request_id: str, digests: Sequence[str]) -> None:
        self._installation, self._request_id, self._digests = installation, request_id, digests
        self._taken_key = RequestTaken(id=request_id).key
        self._adopted: dict[int, int] = {}
        self.reply: Reply | None = None
        self.is_taken = False

    @asynccontextmanager
    async def within(self, timeout: timedelta) -> AsyncIterator[Self]:
        try:
            async with asyncio.timeout(timeout.total_seconds()):
                yield self
        except TimeoutError:
            if self.reply:
                cause = f"{self.reply.answer.message}, but not every coordinator has confirmed it yet"
                raise Settled(cause) from None
            raise TemporaryError(
                "a coordinator began to decide it, and fell silent"
                if self.is_taken
                else "no coordinator answered"
            ) from None

    async def wait(self, reader: Reader) -> Reply:
        while self.reply is None or not self._is_in_force(self.reply):
            for record in await reader.poll(1):
                await self.hear(record)
        return self.reply

    async def hear(self, record: Record) -> None:
        # Unchecked, because a false one only makes the sender less sure.
        self.is_taken |= record.key == self._taken_key
        # A request that does not authenticate is answered under its hash, since its id is not read.
        if record.key not in (self._request_id, *self._digests, SYSTEM):
            return
        try:
            data = self._installation.open(record, (Reply, RevisionAdopted)).data
        except Unacceptable as refusal:
            if record.key != SYSTEM and refusal.kind in ("unknown-key", "other-installation"):
                raise PermanentError(f"cannot believe the answer, so check the settings: {refusal}") from None
            return
        if isinstance(data, RevisionAdopted):
            self._adopted[data.partition] = max(data.revision, self._adopted.get(data.partition, 0))
        elif isinstance(data, Reply) and data.request in self._digests and self.reply is None:
            self.reply = data
            if data.repeated and data.answer.revision:
                await self._read_adoptions(data.answer.revision)

    async def _read_adoptions(self, revision: int) -> None:
        """They came before we began to listen. Where the topic keeps none any more, that was long ago."""
        kept: dict[int, int] = {}
        async with self._installation.bus.reader({_REPLIES: 0}) as reader:
            async for record in reader.drain():
                with suppress(Unacceptable):
                    if record.key == SYSTEM:
                        adopted = self._installation.open(record, [RevisionAdopted]).data
                        kept[adopted.partition] = max(adopted.revision, kept.get(adopted.partition, 0))
        self._adopted = dict.fromkeys(range(self._installation.partitions), revision) | kept

    def _is_in_force(self, reply: Reply) -> bool:
        revision = reply.answer.revision or 0
        return all(
            self._adopted.get(number, 0) >= revision for number in range(self._installation.partitions)
        )


class Settled(TemporaryError):
    """There is nothing to withdraw: the request was never sent, or is known to have been decided."""


async def answer_or_withdraw(
    request: Request,
    expires: datetime,
    asking: Awaitable[Reply],
    withdraw: Callable[[], Awaitable[Reply]],
    noun: str = "the request",
) -> Reply:
    """`withdraw` gives the request's answer, and raises unless that is certain."""

    async def give_up() -> Reply | str:
        if not request.can_be_withdrawn:
            kind = request.event_type.split(".")[1]
            return f"the {kind} may stand: a coordinator may still take it until {moment(expires)}"
        try:
            reply = await withdraw()
        except Settled as error:
            return str(error)
        except TowpathError as error:
            return (
                f"{noun} may have taken effect, or may until {moment(expires)}, because it could not be "
                f"taken back: {error}; see: towpath history"
            )
        return f"{noun} was withdrawn, and will not take effect" if reply.answer.withdrawn else reply

    return await unless_given_up(
        asking, give_up, lambda reply: f"it had been decided already: {reply.answer.message}"
    )


async def unless_given_up(
    asking: Awaitable[T],
    give_up: Callable[[], Coroutine[None, None, T | str]],
    describe: Callable[[T], str] = str,
) -> T:
    """After a temporary error or a cancellation, `give_up` gives the answer, or says what became of it.

    Its words are added to the error's message, or as a note to the cancellation.
    """
    giving_up = None
    try:
        try:
            return await asking
        except Settled:
            raise
        except TemporaryError as error:
            giving_up = asyncio.create_task(give_up())
            if not isinstance(outcome := await asyncio.shield(giving_up), str):
                return outcome
            raise TemporaryError(f"{error}; {outcome}") from None
    except asyncio.CancelledError as cancellation:
        # In a task of its own, where a timeout is not taken for the cancellation under way.
        outcome = await (giving_up or asyncio.create_task(give_up()))
        cancellation.add_note(outcome if isinstance(outcome, str) else describe(outcome))
        raise

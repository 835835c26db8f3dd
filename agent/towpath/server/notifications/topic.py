"""The `notifications` topic, as every server reads it: who sends, how far it has read, and what is unsent."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager
from datetime import datetime
from typing import NamedTuple

from towpath.bus import topics
from towpath.bus.interface import Bus, Message, Partition, Reader, Record
from towpath.bus.signatures import Refusals, Signer, Unacceptable, open_event
from towpath.model.documents.notification import Bookmark, Notice, SenderClaim
from towpath.model.events.envelope import Event

_TOPIC = Partition(topics.NOTIFICATIONS)


class QueuedNotice(NamedTuple):
    """A notice that one Notification's receiver has yet to take."""

    notification: str
    id: str
    """The same for every attempt, by any server."""
    time: datetime
    notice: Notice
    traceparent: str | None

    @property
    def key(self) -> str:
        return f"{self.notification}/{self.id}"

    def as_event(self, signer: Signer) -> Event[Notice]:
        return signer.event(
            self.notice, self.notification, id=self.id, time=self.time, traceparent=self.traceparent
        )


class NotificationTopic:
    """It changes only by what is read back, so all servers see the same, in the same order."""

    def __init__(
        self, bus: Bus, signer: Signer, installation: str, server_keys: Callable[[], Collection[str]]
    ) -> None:
        self._bus, self._signer, self._installation = bus, signer, installation
        self._server_keys = server_keys
        self._refusals = Refusals()
        self._changed = asyncio.Condition()
        self._position = 0
        self._unconfirmed: dict[str, QueuedNotice] = {}
        self.claim: SenderClaim | None = None
        self.claimed_at = time.monotonic()
        self.bookmark: Bookmark | None = None
        self.notices: dict[str, dict[str, QueuedNotice]] = defaultdict(dict)
        """By notification and key, oldest first."""

    @asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        async with self._bus.reader({_TOPIC: 0}) as reader, asyncio.TaskGroup() as tasks:
            async for record in reader.drain():
                self._take(record)
            following = tasks.create_task(self._follow(reader))
            yield
            following.cancel()

    async def until(self, condition: Callable[[], object]) -> None:
        async with self._changed:
            await self._changed.wait_for(condition)

    async def seen(self, offset: int) -> None:
        await self.until(lambda: self._position > offset)

    async def post(self, data: SenderClaim | Bookmark) -> int:
        """Gives its offset."""
        key = topics.BOOKMARK_KEY if isinstance(data, Bookmark) else topics.SENDER_KEY
        return await self._bus.publish(self._signer.message(topics.NOTIFICATIONS, key, data))

    async def add(self, queued: QueuedNotice) -> None:
        await self._bus.publish(
            self._signer.seal(topics.NOTIFICATIONS, queued.key, queued.as_event(self._signer))
        )

    async def remove(self, queued: QueuedNotice) -> int:
        return await self._bus.publish(Message(topics.NOTIFICATIONS, queued.key, None))

    async def _follow(self, reader: Reader) -> None:
        while True:
            for record in await reader.poll(5):
                self._take(record)
            self._position = reader.positions[_TOPIC]
            async with self._changed:
                self._changed.notify_all()

    def _take(self, record: Record) -> None:
        if record.value is None:
            self._unconfirmed.pop(record.key, None)
            self.notices.get(record.key.partition("/")[0], {}).pop(record.key, None)
            return
        try:
            event = open_event(
                record, self._installation, self._server_keys(), (SenderClaim, Bookmark, Notice)
            )
        except Unacceptable as refusal:
            self._refusals.note(record, refusal)
            return
        match data := event.data:
            case SenderClaim():
                self._take_claim(data)
            case Notice():
                queued = QueuedNotice(event.subject or "", event.id, event.time, data, event.traceparent)
                if queued.key == record.key:
                    self._unconfirmed[queued.key] = queued
            case Bookmark():
                # Sent any earlier, a notice could be written and sent again after a crash.
                for key, queued in self._unconfirmed.items():
                    self.notices[queued.notification][key] = queued
                self.bookmark, self._unconfirmed = data, {}

    def _take_claim(self, claim: SenderClaim) -> None:
        known = self.claim
        if (
            known is None
            or claim.term > known.term
            # A claim whose sending was cancelled can still arrive, after its release.
            or ((claim.term, claim.holder) == (known.term, known.holder) and not known.released)
        ):
            self.claim = claim
        # Also a loser's is a sign of life: after compaction, we may have taken the winner for one.
        if known is None or claim.term >= known.term:
            self.claimed_at = time.monotonic()

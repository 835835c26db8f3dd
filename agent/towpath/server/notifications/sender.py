"""Sends notifications for as long as any is configured and it is this server's turn."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import structlog

from towpath.bus.signatures import Signer
from towpath.model.documents.kinds import Notification
from towpath.model.documents.notification import NotificationSpec, SenderClaim
from towpath.model.errors import TemporaryError, TowpathError
from towpath.runtime.lifetime import first_cause
from towpath.runtime.metrics import MetricDefinition, exporting
from towpath.runtime.retry import backoff
from towpath.runtime.settings.serve import NotificationSettings
from towpath.server.follower import Place, SharedFollower
from towpath.server.notifications.producer import NoticeProducer
from towpath.server.notifications.queues import NoticeQueues
from towpath.server.notifications.receivers import call_webhook, tell_service
from towpath.server.notifications.topic import NotificationTopic, QueuedNotice

_CONFIGURED = MetricDefinition("towpath_notifications_configured", "Notification documents.")
_SENDER = MetricDefinition("towpath_notification_sender", "1 on the server whose turn it is to send.")
RENEW_SECONDS = 3.0
HOLD_SECONDS = 10.0
TAKEOVER_SECONDS = 15.0
_RELEASE_SECONDS = 1.0


class Notifier:
    def __init__(self, journal: SharedFollower, signer: Signer, settings: NotificationSettings) -> None:
        self._journal, self._signer, self._settings = journal, signer, settings
        self._joined: Place = {}
        """Where the journal stood when this server began."""
        self._unasked: Place = {}
        """Where it stood when it was last seen with no Notification."""

    async def run(self) -> None:
        """Whatever goes wrong here, the server goes on answering."""
        log, pauses = structlog.get_logger(), backoff(longest=10)
        while True:
            try:
                await self._work()
            except Exception as error:
                if self._journal.is_stopping:
                    return
                if isinstance(cause := first_cause(error), TowpathError):
                    log.warning("not sending notifications", cause=str(cause))
                else:
                    log.exception("not sending notifications")
                await asyncio.sleep(next(pauses))

    async def _work(self) -> None:
        await self._journal.caught_up()
        self._joined = self._joined or self._journal.place()
        while not self._documents():
            self._unasked = self._journal.place()
            await self._journal.moved_from(self._unasked, 60)
        with exporting(lambda: [_CONFIGURED.of(len(self._documents()))]):
            if self._signer.key.public not in self._server_keys():
                raise TemporaryError("no Identity with `speaksFor` has this server's key")
            installation = self._journal.installation
            topic = NotificationTopic(installation.bus, self._signer, installation.name, self._server_keys)
            async with topic.following(), hold_lease(topic):
                await self._send(topic)

    async def _send(self, topic: NotificationTopic) -> None:
        structlog.get_logger().info("sending notifications")
        await self._journal.caught_up()
        producer = NoticeProducer(self._journal, topic, self._start(topic), self._settings.silent_after)
        notice_queues = NoticeQueues(topic, self._documents, self._deliver)
        with exporting(lambda: [_SENDER.of(1)]):
            async with asyncio.TaskGroup() as tasks:
                working = [tasks.create_task(producer.run()), tasks.create_task(notice_queues.run())]
                await topic.until(lambda: not self._documents() and not any(topic.notices.values()))
                for task in working:
                    task.cancel()

    def _start(self, topic: NotificationTopic) -> Place:
        """Without a bookmark that fits this journal, as after a restore, its past is not told again."""
        marked, ends = topic.bookmark.offsets if topic.bookmark else {}, self._journal.place()
        fits = marked.keys() == ends.keys() and all(marked[number] <= ends[number] for number in ends)
        start = marked if fits else self._joined
        return {number: max(at, self._unasked.get(number, 0)) for number, at in start.items()}

    def _documents(self) -> dict[str, Notification]:
        return self._journal.follower.configuration.notifications

    def _server_keys(self) -> set[str]:
        return self._journal.follower.configuration.server_keys

    async def _deliver(self, spec: NotificationSpec, queued: QueuedNotice) -> None:
        if spec.webhook:
            await call_webhook(spec.webhook, queued, self._signer, self._settings)
        elif spec.apprise:
            await tell_service(spec.apprise, queued.notice, self._settings)


# Lets one server at a time send.
# No two clocks are compared. A sender stops `HOLD_SECONDS` after it last set out to renew its claim, and
# another claims the next term only after it has seen no renewal for the longer `TAKEOVER_SECONDS`.


@asynccontextmanager
async def hold_lease(topic: NotificationTopic) -> AsyncIterator[None]:
    """Waits for our turn. Its body is ended with a TemporaryError once the turn may be another's."""
    holder, claim = secrets.token_hex(8), None
    try:
        while True:
            await _until_free(topic)
            claim = SenderClaim(term=topic.claim.term + 1 if topic.claim else 1, holder=holder)
            began = time.monotonic()
            await topic.seen(await topic.post(claim))
            if topic.claim != claim:
                claim = None
            elif time.monotonic() < began + HOLD_SECONDS:
                break
        async with asyncio.TaskGroup() as tasks:
            keeping = tasks.create_task(_keep(topic, claim, began))
            yield
            keeping.cancel()
    finally:
        # Also a claim that we have not seen come back may have won.
        if claim:
            with suppress(TowpathError, TimeoutError):
                async with asyncio.timeout(_RELEASE_SECONDS):
                    await topic.post(claim.model_copy(update={"released": True}))


async def _until_free(topic: NotificationTopic) -> None:
    def is_free() -> bool:
        is_stale = time.monotonic() - topic.claimed_at >= TAKEOVER_SECONDS
        return topic.claim is None or topic.claim.released or is_stale

    while not is_free():
        with suppress(TimeoutError):
            async with asyncio.timeout(RENEW_SECONDS / 3):
                await topic.until(is_free)


async def _keep(topic: NotificationTopic, claim: SenderClaim, renewed: float) -> None:
    while topic.claim == claim:
        try:
            async with asyncio.timeout(renewed + HOLD_SECONDS - time.monotonic()):
                await asyncio.sleep(RENEW_SECONDS)
                renewed = time.monotonic()
                await topic.seen(await topic.post(claim))
        except TimeoutError:
            raise TemporaryError("the bus did not confirm in time that this server is the sender") from None
    raise TemporaryError("another server has become the sender")

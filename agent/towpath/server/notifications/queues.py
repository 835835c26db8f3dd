"""One task for each Notification takes its notices to its receiver, in order. None waits for another."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from datetime import UTC, datetime
from typing import Any, TypeVar

import structlog
from prometheus_client import Counter

from towpath.model.documents.kinds import Notification
from towpath.model.documents.notification import NotificationSpec
from towpath.model.errors import TowpathError
from towpath.runtime.metrics import MetricDefinition, Sample, exporting
from towpath.runtime.retry import backoff
from towpath.server.notifications.floods import as_one, is_local, sent_together
from towpath.server.notifications.producer import STALE_AFTER
from towpath.server.notifications.receivers import MessageRefused
from towpath.server.notifications.topic import NotificationTopic, QueuedNotice

T = TypeVar("T")
Deliver = Callable[[NotificationSpec, QueuedNotice], Awaitable[None]]

MOST_WAITING = 1000
"""Those about single targets and clusters do not count, so that they crowd out no failure or approval."""
MOST_IN_ALL = 50_000
_REMOVED_AT_ONCE = 100
FIRST_PAUSE_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 120.0
FAREWELL_SECONDS = 2.0

_ATTEMPTS = Counter("towpath_notifications", "What came of attempts to notify.", ["notification", "outcome"])
_WAITING = MetricDefinition("towpath_notifications_waiting", "Those not delivered yet.", ("notification",))
_OLDEST = MetricDefinition("towpath_notification_age_seconds", "Of the oldest that waits.", ("notification",))


class NoticeQueues:
    def __init__(
        self, topic: NotificationTopic, documents: Callable[[], dict[str, Notification]], deliver: Deliver
    ) -> None:
        self._topic, self._documents, self._deliver = topic, documents, deliver
        self._busy: set[str] = set()

    async def run(self) -> None:
        with exporting(self._samples):
            async with asyncio.TaskGroup() as tasks:
                while True:
                    await self._topic.until(self._unattended)
                    for name in self._unattended():
                        self._busy.add(name)
                        tasks.create_task(self._empty(name))

    def _unattended(self) -> list[str]:
        return [name for name, notices in self._topic.notices.items() if notices and name not in self._busy]

    async def _empty(self, name: str) -> None:
        notices, pauses = self._topic.notices[name], _pauses()
        while notices:
            removal = await _seen_through(self._attempt(self._next(name)))
            if removal is None:
                await asyncio.sleep(next(pauses))
            else:
                await self._topic.seen(removal)
                pauses = _pauses()
        self._busy.remove(name)

    def _next(self, name: str) -> list[QueuedNotice]:
        """A program gets each notice by itself, for as long as it can keep up."""
        waiting, document = self._topic.notices[name].values(), self._documents().get(name)
        is_overwhelmed = len(waiting) > MOST_WAITING
        if is_overwhelmed or (document and document.spec.apprise):
            return sent_together(waiting, by_event_alone=is_overwhelmed)
        return [next(iter(waiting))]

    async def _attempt(self, together: list[QueuedNotice]) -> int | None:
        """Gives the offset of the last removal, unless they are to be tried again."""
        queued = as_one(together)
        outcome, cause = await self._outcome(queued)
        _ATTEMPTS.labels(queued.notification, outcome).inc()
        notice, log = queued.notice, structlog.get_logger()
        fields = notice.model_dump(include={"app", "version", "environment", "target", "cluster", "others"})
        fields |= {"traceparent": queued.traceparent, "about": notice.event, "id": queued.id, "cause": cause}
        write = log.info if outcome == "delivered" else log.warning
        write(f"notification {outcome}", notification=queued.notification, **fields)
        if outcome == "failed":
            return None
        offsets: list[int] = []
        for first in range(0, len(together), _REMOVED_AT_ONCE):
            offsets += await asyncio.gather(
                *map(self._topic.remove, together[first : first + _REMOVED_AT_ONCE])
            )
        return max(offsets)

    async def _outcome(self, queued: QueuedNotice) -> tuple[str, str | None]:
        # Looked up each time, so that a corrected document serves the notices that already wait.
        if (document := self._documents().get(queued.notification)) is None:
            return "dropped", "its Notification was deleted"
        if datetime.now(UTC) - queued.time >= STALE_AFTER:
            return "dropped", "it is a day old"
        if crowd := self._crowding_out(queued):
            return "dropped", f"{crowd} newer ones are waiting"
        try:
            await self._deliver(document.spec, queued)
        except MessageRefused as error:
            return "dropped", str(error)
        except TowpathError as error:
            return "failed", str(error)
        except Exception as error:
            # It must not stop the other queues, and its text may quote a secret.
            return "failed", f"an unexpected {type(error).__name__}"
        return "delivered", None

    def _crowding_out(self, queued: QueuedNotice) -> int:
        waiting = self._topic.notices[queued.notification].values()
        if len(waiting) > MOST_IN_ALL:
            return MOST_IN_ALL
        if len(waiting) <= MOST_WAITING or is_local(queued.notice):
            return 0
        return MOST_WAITING if sum(not is_local(one.notice) for one in waiting) > MOST_WAITING else 0

    def _samples(self) -> Iterator[Sample]:
        now = datetime.now(UTC)
        for name in self._documents():
            notices = self._topic.notices.get(name, {}).values()
            yield _WAITING.of(len(notices), name)
            yield _OLDEST.of((now - min((one.time for one in notices), default=now)).total_seconds(), name)


def _pauses() -> Iterator[float]:
    return backoff(FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)


async def _seen_through(work: Coroutine[Any, Any, T]) -> T:
    """A server that stops between a delivery and its record would have its successor deliver it again."""
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    finally:
        try:
            await asyncio.wait([task], timeout=FAREWELL_SECONDS)
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

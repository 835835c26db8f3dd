"""One task for each Notification takes its notices to its receiver, in order. None waits for another."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterator
from datetime import UTC, datetime
from itertools import takewhile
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
            removal = await _seen_through(self._attempt(name))
            if removal is None:
                await asyncio.sleep(next(pauses))
            else:
                await self._topic.seen(removal)
                pauses = _pauses()
        self._busy.remove(name)

    async def _attempt(self, name: str) -> int | None:
        """Gives the offset of the last removal, unless what is next is to be tried again."""
        # Looked up each time, so that a corrected document serves the notices that already wait.
        waiting, document = self._topic.notices[name].values(), self._documents().get(name)
        if document is None:
            return await self._drop(list(waiting), "its Notification was deleted")
        # Before any are joined, so that none is dropped for the age or the place of another.
        if stale := list(takewhile(lambda one: datetime.now(UTC) - one.time >= STALE_AFTER, waiting)):
            return await self._drop(stale, "it is a day old")
        if crowded_out := _crowded_out(waiting):
            return await self._drop(*crowded_out)
        together = _next(waiting, document.spec)
        queued = as_one(together)
        outcome, cause = await self._outcome(document.spec, queued)
        _record(queued, outcome, cause)
        return None if outcome == "failed" else await self._remove(together)

    async def _drop(self, notices: list[QueuedNotice], cause: str) -> int:
        some = notices[:_REMOVED_AT_ONCE]
        for one in some:
            _record(one, "dropped", cause)
        return await self._remove(some)

    async def _remove(self, notices: list[QueuedNotice]) -> int:
        offsets: list[int] = []
        for first in range(0, len(notices), _REMOVED_AT_ONCE):
            offsets += await asyncio.gather(
                *map(self._topic.remove, notices[first : first + _REMOVED_AT_ONCE])
            )
        return max(offsets)

    async def _outcome(self, spec: NotificationSpec, queued: QueuedNotice) -> tuple[str, str | None]:
        try:
            await self._deliver(spec, queued)
        except MessageRefused as error:
            return "dropped", str(error)
        except TowpathError as error:
            return "failed", str(error)
        except Exception as error:
            # It must not stop the other queues, and its text may quote a secret.
            return "failed", f"an unexpected {type(error).__name__}"
        return "delivered", None

    def _samples(self) -> Iterator[Sample]:
        now = datetime.now(UTC)
        for name in self._documents():
            notices = self._topic.notices.get(name, {}).values()
            yield _WAITING.of(len(notices), name)
            yield _OLDEST.of((now - min((one.time for one in notices), default=now)).total_seconds(), name)


def _next(waiting: Collection[QueuedNotice], spec: NotificationSpec) -> list[QueuedNotice]:
    """A program gets each notice by itself, for as long as it can keep up."""
    is_overwhelmed = len(waiting) > MOST_WAITING
    if is_overwhelmed or spec.apprise:
        return sent_together(waiting, by_event_alone=is_overwhelmed)
    return [next(iter(waiting))]


def _crowded_out(waiting: Collection[QueuedNotice]) -> tuple[list[QueuedNotice], str] | None:
    """The oldest beyond a limit, and why."""
    if len(waiting) <= MOST_WAITING:
        return None
    if excess := [one for one in waiting if not is_local(one.notice)][:-MOST_WAITING]:
        return excess, f"{MOST_WAITING} newer ones are waiting"
    if len(waiting) > MOST_IN_ALL:
        local = [one for one in waiting if is_local(one.notice)]
        return local[: len(waiting) - MOST_IN_ALL], f"{MOST_IN_ALL} others are waiting"
    return None


def _record(queued: QueuedNotice, outcome: str, cause: str | None) -> None:
    _ATTEMPTS.labels(queued.notification, outcome).inc()
    notice, log = queued.notice, structlog.get_logger()
    fields = notice.model_dump(include={"app", "version", "environment", "target", "cluster", "others"})
    fields |= {"traceparent": queued.traceparent, "about": notice.event, "id": queued.id, "cause": cause}
    write = log.info if outcome == "delivered" else log.warning
    write(f"notification {outcome}", notification=queued.notification, **fields)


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

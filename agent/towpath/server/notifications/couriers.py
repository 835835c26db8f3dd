"""One task for each Notification takes its letters to its receiver, in order. None waits for another."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from datetime import UTC, datetime
from typing import Any, TypeVar

import structlog
from prometheus_client import Counter

from towpath.model.documents import Notification
from towpath.model.errors import TowpathError
from towpath.model.notification import NotificationSpec
from towpath.runtime.metrics import Reading, Sample, exporting
from towpath.runtime.retry import backoff
from towpath.server.notifications.board import Board, Letter
from towpath.server.notifications.scribe import STALE_AFTER
from towpath.server.notifications.webhooks import Unwanted

T = TypeVar("T")
Deliver = Callable[[NotificationSpec, Letter], Awaitable[None]]

MOST_WAITING = 1000
FIRST_PAUSE_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 120.0
FAREWELL_SECONDS = 2.0

_ATTEMPTS = Counter("towpath_notifications", "What came of attempts to notify.", ["notification", "outcome"])
_WAITING = Reading("towpath_notifications_waiting", "Those not delivered yet.", ("notification",))
_OLDEST = Reading("towpath_notification_age_seconds", "Of the oldest that waits.", ("notification",))


class Couriers:
    def __init__(
        self, board: Board, documents: Callable[[], dict[str, Notification]], deliver: Deliver
    ) -> None:
        self._board, self._documents, self._deliver = board, documents, deliver
        self._busy: set[str] = set()

    async def run(self) -> None:
        with exporting(self._samples):
            async with asyncio.TaskGroup() as tasks:
                while True:
                    await self._board.until(self._unattended)
                    for name in self._unattended():
                        self._busy.add(name)
                        tasks.create_task(self._empty(name))

    def _unattended(self) -> list[str]:
        return [name for name, letters in self._board.letters.items() if letters and name not in self._busy]

    async def _empty(self, name: str) -> None:
        letters, pauses = self._board.letters[name], _pauses()
        while letters:
            removal = await _seen_through(self._attempt(next(iter(letters.values()))))
            if removal is None:
                await asyncio.sleep(next(pauses))
            else:
                await self._board.seen(removal)
                pauses = _pauses()
        self._busy.remove(name)

    async def _attempt(self, letter: Letter) -> int | None:
        """Gives the offset of the letter's removal, unless it is to be tried again."""
        outcome, cause = await self._outcome(letter)
        _ATTEMPTS.labels(letter.notification, outcome).inc()
        notice, log = letter.notice, structlog.get_logger()
        fields = notice.model_dump(include={"app", "version", "environment", "target", "cluster"})
        fields |= {"traceparent": letter.traceparent, "about": notice.event, "id": letter.id, "cause": cause}
        write = log.info if outcome == "delivered" else log.warning
        write(f"notification {outcome}", notification=letter.notification, **fields)
        return None if outcome == "failed" else await self._board.remove(letter)

    async def _outcome(self, letter: Letter) -> tuple[str, str | None]:
        # Looked up each time, so that a corrected document serves the letters that already wait.
        if (document := self._documents().get(letter.notification)) is None:
            return "dropped", "its Notification was deleted"
        if datetime.now(UTC) - letter.time >= STALE_AFTER:
            return "dropped", "it is a day old"
        if len(self._board.letters[letter.notification]) > MOST_WAITING:
            return "dropped", f"{MOST_WAITING} newer ones are waiting"
        try:
            await self._deliver(document.spec, letter)
        except Unwanted as error:
            return "dropped", str(error)
        except TowpathError as error:
            return "failed", str(error)
        except Exception as error:
            # It must not stop the other couriers, and its text may quote a secret.
            return "failed", f"an unexpected {type(error).__name__}"
        return "delivered", None

    def _samples(self) -> Iterator[Sample]:
        now = datetime.now(UTC)
        for name in self._documents():
            letters = self._board.letters.get(name, {}).values()
            yield _WAITING.of(len(letters), name)
            yield _OLDEST.of((now - min((one.time for one in letters), default=now)).total_seconds(), name)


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

"""Statuses on their way to the bus. Putting one in never waits, so work goes on while the bus is down."""

import asyncio
import contextlib
import itertools
import math
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

import structlog

from towpath.model.errors import TowpathError
from towpath.model.events.plans import MOST_REPORT_BYTES
from towpath.model.events.promotion import Promotion
from towpath.model.events.status import Change, Report, Status
from towpath.runtime.retry import backoff

MAX_STATUS_BYTES = 850_000
"""Leaves room for the envelope under 900 kB."""

_MOST_REPAIRS = 200
# So many statuses in so many seconds are a rush. The coordinator takes those that come together in one
# transaction, so then they go out at intervals.
_RUSH, _RUSH_SECONDS, _RUSH_INTERVAL = 30, 3.0, 0.25


@dataclass(frozen=True)
class _Snapshot:
    order: Promotion
    report: Report
    changes: list[Change]
    due: float

    def replacing(self, unsent: "_Snapshot") -> "_Snapshot":
        """Changes and repairs are told only once, so they must outlive the snapshot that held them."""
        repairs = [d for d in unsent.report.drift if d.repaired and d not in self.report.drift]
        report = self.report.model_copy(update={"drift": repairs[-_MOST_REPAIRS:] + self.report.drift})
        return replace(
            self, report=report, changes=self.changes or unsent.changes, due=min(self.due, unsent.due)
        )


class StatusOutbox:
    """Holds the latest snapshot of each promotion until the bus has taken it."""

    def __init__(self, publish: Callable[[Status, str | None], Awaitable[object]]) -> None:
        """`publish` is also given the release's traceparent."""
        self._publish = publish
        self._unsent: dict[tuple[str, str], _Snapshot] = {}
        self._counter = itertools.count(1)
        self._filled = asyncio.Event()
        self._cause = ""
        self._sent_at = deque([-math.inf] * _RUSH, maxlen=_RUSH)

    @property
    def unsent(self) -> int:
        return len(self._unsent)

    def put(self, order: Promotion, report: Report, changes: list[Change], *, patience: float) -> None:
        """For `patience` seconds it waits for a successor that makes it needless."""
        due = asyncio.get_running_loop().time() + patience
        key, snapshot = (order.release.app, order.id), _Snapshot(order, report, changes, due)
        self._unsent[key] = snapshot.replacing(self._unsent[key]) if key in self._unsent else snapshot
        self._filled.set()

    async def deliver(self, boot: int) -> None:
        delays, loop = backoff(longest=3), asyncio.get_running_loop()
        while True:
            first = min((unsent.due for unsent in self._unsent.values()), default=math.inf)
            self._filled.clear()
            if first > loop.time():
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout_at(first if self._unsent else None):
                        await self._filled.wait()
                        continue
            if await self.flush(boot, due_by=max(first, loop.time())):
                delays = backoff(longest=3)
                if loop.time() - self._sent_at[0] < _RUSH_SECONDS:
                    await asyncio.sleep(_RUSH_INTERVAL)
            else:
                await asyncio.sleep(next(delays))

    async def flush(self, boot: int, due_by: float = math.inf) -> bool:
        """One attempt at each snapshot that is due. Says whether all were taken."""
        async with asyncio.TaskGroup() as group:
            sends = [
                group.create_task(self._send(key, unsent, boot))
                for key, unsent in self._unsent.items()
                if unsent.due <= due_by
            ]
        errors = [error for send in sends if (error := send.result())]
        told, self._cause = self._cause, str(errors[0]) if errors else ""
        if errors and self._cause != told:
            structlog.get_logger().warning("cannot report yet", statuses=len(errors), cause=self._cause)
        return not errors

    async def _send(self, key: tuple[str, str], snapshot: _Snapshot, boot: int) -> TowpathError | None:
        order = snapshot.order
        status = Status(
            app=order.release.app,
            environment=order.environment,
            cluster=order.target.cluster,
            namespace=order.target.namespace,
            promotion=order.id,
            boot=boot,
            counter=next(self._counter),
            report=snapshot.report,
            changes=snapshot.changes,
        )
        most_bytes = MOST_REPORT_BYTES if order.plan else MAX_STATUS_BYTES
        try:
            await self._publish(cut_to_fit(status, most_bytes), order.release.traceparent)
        except TowpathError as error:
            return error
        self._sent_at.append(asyncio.get_running_loop().time())
        if self._unsent[key] is snapshot:
            del self._unsent[key]
        return None


def cut_to_fit(status: Status, most_bytes: int = MAX_STATUS_BYTES) -> Status:
    """Gives up the longest diffs first, then the end of the list of changes, then the ends of other lists."""
    if (excess := _size(status) - most_bytes) <= 0:
        return status
    status = status.model_copy(update={"report": status.report.model_copy(update={"whole_plan": None})})
    changes = list(status.changes)
    for index in sorted(range(len(changes)), key=lambda index: -len(changes[index].diff)):
        whole = changes[index]
        if excess <= 0 or not whole.diff:
            break
        note = f"the diff of {len(whole.diff.splitlines())} lines is too long to report"
        changes[index] = whole.model_copy(
            update={"diff": "", "note": f"{whole.note}; {note}" if whole.note else note}
        )
        excess -= _size(whole) - _size(changes[index])
    shortened = status.model_copy(update={"changes": changes})
    changes = sorted(changes, key=lambda change: change.effect == "unchanged")
    most = max(
        len(changes), len(status.report.problems), len(status.report.drift), len(status.report.unchecked)
    )
    while most > 1 and _size(shortened) > most_bytes:
        most //= 2
        shortened = status.model_copy(update={"changes": changes[:most], "report": _cut(status.report, most)})
    return shortened


def _cut(report: Report, most: int) -> Report:
    notice = f"lists in this report are cut to {most} entries"
    return report.model_copy(
        update={
            "message": f"{report.message} ({notice})" if report.message else notice,
            "problems": report.problems[:most],
            "drift": report.drift[:most],
            "unchecked": report.unchecked[:most],
        }
    )


def _size(part: Status | Change) -> int:
    return len(part.model_dump_json(exclude_none=True).encode())

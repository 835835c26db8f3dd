"""Which order counts for each key, and the task that serves it. Keys never wait for each other."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

import structlog

from towpath.agent.aftermath import Aftermath
from towpath.agent.answering import answer_prepare
from towpath.agent.execution import Clock, Execution
from towpath.agent.outbox import Outbox
from towpath.agent.records import rank
from towpath.agent.reporting import Reporter, log_fields
from towpath.agent.site import Address, Site
from towpath.model.promotion import Promotion


@dataclass
class _Lane:
    order: Promotion
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    """An interrupted order has wholly unwound before its successor starts."""
    task: asyncio.Task[None] | None = None
    execution: Execution | None = None


class Dispatcher:
    """`note` and `note_tombstone` only take notes, so that a backlog is read whole before `act`."""

    def __init__(
        self,
        tasks: asyncio.TaskGroup,
        site_at: Callable[[Address], Site],
        outbox: Outbox,
        now: Clock,
    ) -> None:
        self._tasks = tasks
        self._site_at = site_at
        self._outbox = outbox
        self._now = now
        self._lanes: dict[str, _Lane] = {}
        self._noted: dict[str, Promotion | None] = {}

    def note(self, order: Promotion) -> None:
        lane = self._lanes.get(order.key)
        known = self._noted.get(order.key, lane.order if lane else None)
        if known is None or rank(order) > rank(known):
            self._noted[order.key] = order
        elif rank(order) == rank(known) and order.withdrawn and not known.withdrawn:
            self._noted[order.key] = known.model_copy(update={"withdrawn": True})

    def note_tombstone(self, key: str) -> bool:
        """A tombstone cannot be signed, so it may end a prepare and nothing else. Says whether it counts."""
        if is_prepare := key.split("/")[3:4] == ["prepare"]:
            self._noted[key] = None
        return is_prepare

    def act(self) -> None:
        noted, self._noted = self._noted, {}
        for key, order in noted.items():
            lane = self._lanes.get(key)
            if lane and order == lane.order:
                continue
            if order and lane and lane.execution and rank(order) == rank(lane.order):
                lane.order = order
                lane.execution.withdraw()
                continue
            if lane and lane.task:
                lane.task.cancel()
            if order is None:
                self._lanes.pop(key, None)
            else:
                lane = self._lanes[key] = _Lane(order, lane.turn) if lane else _Lane(order)
                lane.task = self._tasks.create_task(self._serve(lane), name=key)

    async def _serve(self, lane: _Lane) -> None:
        async with lane.turn:
            order = lane.order
            structlog.contextvars.bind_contextvars(**log_fields(order))
            site = self._site_at(Address.of(order))
            reporter = Reporter(order, self._outbox, site.redactor)
            if order.action == "prepare":
                await answer_prepare(order, site, reporter)
                return
            lane.execution = Execution(order, site, reporter, self._now)
            end, unreported = await lane.execution.run()
            if end.holds and lane.execution.record:
                await Aftermath(end, unreported, lane.execution.record, site, reporter).follow()
            else:
                reporter.report(end, unreported)

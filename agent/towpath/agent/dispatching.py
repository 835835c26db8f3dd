"""Which order counts for each key, and the task that serves it. Keys never wait for each other."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from weakref import WeakValueDictionary

import structlog

from towpath.agent.aftermath import Aftermath
from towpath.agent.answering import answer_prepare
from towpath.agent.execution import Clock, Execution
from towpath.agent.local_requests import LocalRequest
from towpath.agent.outbox import Outbox
from towpath.agent.records import TargetRecord, rank
from towpath.agent.reporting import Reporter, log_fields
from towpath.agent.reverting import Reversion
from towpath.agent.site import Address, Site
from towpath.model.promotion import Promotion, promotion_key
from towpath.model.status import Report

_BREATHER_SECONDS = 0.2


@dataclass
class _Lane:
    order: Promotion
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
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._reversions: dict[Address, tuple[int, asyncio.Task[None]]] = {}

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
            self._replace(key, order)

    def roll_back_locally(self, requests: Mapping[Address, LocalRequest]) -> None:
        """Takes all that stand. One that has begun goes on if it is withdrawn, but not if it is replaced."""
        for address, request in requests.items():
            known, task = self._reversions.get(address, (None, None))
            if known == request.id:
                continue
            if task:
                task.cancel()
            self._reversions[address] = request.id, self._tasks.create_task(self._revert(address, request))

    def _replace(self, key: str, order: Promotion | None) -> None:
        if (lane := self._lanes.pop(key, None)) and lane.task:
            lane.task.cancel()
        if order:
            lane = self._lanes[key] = _Lane(order)
            lane.task = self._tasks.create_task(self._serve(lane), name=key)

    def _turn(self, key: str) -> asyncio.Lock:
        """Interrupted work has wholly unwound before its successor starts."""
        return self._turns.setdefault(key, asyncio.Lock())

    async def _revert(self, address: Address, request: LocalRequest) -> None:
        key = promotion_key(address.app, address.environment, address.namespace, "apply", "target", "")
        structlog.contextvars.bind_contextvars(
            app=address.app, environment=address.environment, namespace=address.namespace
        )
        if lane := self._lanes.get(key):
            # It is served anew once this has had its turn, and then reports what the record says.
            self._replace(key, lane.order)
        async with self._turn(key):
            site = self._site_at(address)
            await Reversion(address, request, site, self._now).run(partial(self._tell_undone, key, site))

    def _tell_undone(self, key: str, site: Site, record: TargetRecord) -> None:
        """At once, because the last report may say that what is being undone is healthy."""
        lane, attempt = self._lanes.get(key), record.attempt
        if lane and attempt and rank(attempt) == rank(lane.order):
            report = Report(
                phase="failed",
                problems=attempt.problems,
                steps=attempt.steps,
                holds=record.holds,
                local_rollbacks=record.local_rollbacks,
            )
            Reporter(lane.order, self._outbox, site.redactor).report(report)

    async def _serve(self, lane: _Lane) -> None:
        async with self._turn(lane.order.key):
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
                # The first look takes some work, which must not hold up the report of the end.
                await asyncio.sleep(_BREATHER_SECONDS if reporter.has_reported(end.phase) else 0)
                await Aftermath(end, unreported, lane.execution.record, site, reporter).follow()
            else:
                reporter.report(end, unreported)

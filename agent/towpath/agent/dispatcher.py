"""Which order counts for each key, and the task that serves it. A key that is stuck holds up no other."""

import asyncio
import traceback
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from weakref import WeakValueDictionary

import structlog

from towpath.agent.apply.execution import Clock, Execution
from towpath.agent.apply.local_requests import LocalRequest
from towpath.agent.apply.local_rollback import LocalRollbackRun, unfinished_request
from towpath.agent.apply.records import Rank, TargetRecord, rank
from towpath.agent.driver import Address, TargetDriver
from towpath.agent.prepare.answer import answer_plan, answer_prepare
from towpath.agent.slots import Slots
from towpath.agent.status.observation import StatusWatch
from towpath.agent.status.outbox import StatusOutbox
from towpath.agent.status.reporter import Reporter, log_fields
from towpath.model.events.promotion import Promotion, is_prepare_key, promotion_key
from towpath.model.events.status import Report

_BREATHER_SECONDS = 0.2

_Place = tuple[str, str, str]
"""An app, an environment and a namespace."""


@dataclass
class _Lane:
    order: Promotion
    task: asyncio.Task[None] | None = None
    execution: Execution | None = None
    has_ended: bool = False


class Dispatcher:
    """`note` and `note_tombstone` only take notes, so that a backlog is read whole before `act`."""

    def __init__(
        self,
        tasks: asyncio.TaskGroup,
        driver_at: Callable[[Address], TargetDriver],
        outbox: StatusOutbox,
        now: Clock,
        applies_at_once: int = 16,
    ) -> None:
        self._tasks = tasks
        self._driver_at = driver_at
        self._outbox = outbox
        self._now = now
        self._slots = Slots(applies_at_once)
        self._lanes: dict[str, _Lane] = {}
        self._noted: dict[str, Promotion | None] = {}
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._reversions: dict[Address, tuple[int, asyncio.Task[None]]] = {}
        self._given_up: dict[_Place, tuple[Rank, int]] = {}
        """For a former name, the precedence of the last order that it can have had."""
        self._unwinding: defaultdict[_Place, set[asyncio.Task[None]]] = defaultdict(set)

    def note(self, order: Promotion) -> None:
        lane = self._lanes.get(order.key)
        known = self._noted.get(order.key, lane.order if lane else None)
        if known is None or _precedence(order) > _precedence(known):
            self._noted[order.key] = order
        elif _precedence(order) == _precedence(known):
            self._noted[order.key] = _amended(known, order)
        for renames, former in enumerate(order.formerly):
            place, last = _place(order, former.environment), (former.until, renames)
            self._given_up[place] = max(self._given_up.get(place, last), last)

    def note_tombstone(self, key: str) -> bool:
        """A tombstone cannot be signed, so it may end a prepare and nothing else. Says whether it counts."""
        if is_prepare := is_prepare_key(key):
            self._noted[key] = None
        return is_prepare

    def forget_notes(self) -> None:
        """Of a backlog that was read in part: what withdrew an order may be in the rest."""
        self._noted = {key: None for key, order in self._noted.items() if order is None}

    def act(self) -> None:
        noted, self._noted = self._noted, {}
        if any(order and order.formerly for order in noted.values()):
            self._stop_given_up()
        for key, order in noted.items():
            lane = self._lanes.get(key)
            if lane and order == lane.order:
                continue
            is_same = order and lane and _precedence(order) == _precedence(lane.order)
            if not (is_same and order and lane and lane.execution):
                self._replace(key, order)
            elif lane.has_ended and order.amendment != lane.order.amendment:
                # Served anew, it finds that it has ended, and watches in the new mode.
                self._replace(key, order)
            else:
                lane.order = order
                if order.withdrawn:
                    lane.execution.withdraw()

    def roll_back_locally(self, requests: Mapping[Address, LocalRequest]) -> None:
        """One that has begun goes on if it is withdrawn, but not if it is replaced."""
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
            if order.mode != "unmanaged" and not self._is_given_up(order):
                lane.task = self._tasks.create_task(self._serve(lane), name=key)

    def _is_given_up(self, order: Promotion) -> bool:
        """Its target has passed to another environment."""
        last = self._given_up.get(_place(order))
        return last is not None and order.plan is None and _precedence(order) <= last

    def _stop_given_up(self) -> None:
        for lane in self._lanes.values():
            if lane.task and self._is_given_up(lane.order):
                lane.task.cancel()
                self._unwinding[_place(lane.order)].add(lane.task)
                lane.task = lane.execution = None

    async def _wait_for_former_names(self, order: Promotion) -> None:
        """Nothing may still write under a name whose state is about to move."""
        for former in order.formerly:
            place = _place(order, former.environment)
            _, local_run = self._reversions.get(Address(*place, "target"), (None, None))
            if tasks := {*self._unwinding.get(place, ()), *([local_run] if local_run else [])}:
                await asyncio.wait(tasks)
                self._unwinding[place] -= tasks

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
            driver = self._driver_at(address)
            await LocalRollbackRun(request, driver, self._now).run(partial(self._tell_undone, key, driver))

    def _tell_undone(self, key: str, driver: TargetDriver, record: TargetRecord) -> None:
        """At once, because the last report may say that what is being undone is healthy."""
        lane, attempt = self._lanes.get(key), record.attempt
        if lane and lane.task and attempt and rank(attempt) == rank(lane.order):
            report = Report(
                phase="failed",
                problems=attempt.problems,
                steps=attempt.steps,
                holds=record.holds,
                local_rollbacks=record.local_rollbacks,
            )
            Reporter(lane.order, self._outbox, driver.redactor).report(report)

    async def _serve(self, lane: _Lane) -> None:
        try:
            await self._carry_out(lane)
        except asyncio.CancelledError as cancellation:
            # A task group leaves these frames in a cycle, and with them every object of the release.
            traceback.clear_frames(cancellation.__traceback__)
            del lane
            raise

    async def _carry_out(self, lane: _Lane) -> None:
        await self._wait_for_former_names(lane.order)
        async with self._turn(lane.order.key):
            order = lane.order
            structlog.contextvars.bind_contextvars(**log_fields(order))
            driver = self._driver_at(Address.of(order))
            reporter = Reporter(order, self._outbox, driver.redactor)
            if order.plan:
                await answer_plan(order, driver, reporter, self._now())
                return
            if order.action == "prepare":
                await answer_prepare(order, driver, reporter)
                return
            lane.execution = Execution(order, driver, reporter, self._now, self._slots)
            end, unreported = await lane.execution.run()
            if request := unfinished_request(order, lane.execution.record):
                local_run = LocalRollbackRun(request, driver, self._now)
                await local_run.run(partial(self._tell_undone, order.key, driver))
                lane.execution = Execution(lane.order, driver, reporter, self._now, self._slots)
                end, unreported = await lane.execution.run()
            lane.has_ended, mode = True, lane.order.mode
            end = end.model_copy(update={"amendment": lane.order.amendment or None})
            if end.holds and (record := lane.execution.record) and mode != "unmanaged":
                # The first look takes some work, which must not hold up the report of the end.
                await asyncio.sleep(_BREATHER_SECONDS if reporter.has_reported(end.phase) else 0)
                await StatusWatch(end, unreported, record.in_mode(mode), driver, reporter).follow()
            else:
                reporter.report(end, unreported)


def _amended(known: Promotion, again: Promotion) -> Promotion:
    """A replay can take back neither a withdrawal nor a change of mode."""
    latest = again if again.amendment > known.amendment else known
    changes: dict[str, object] = {"mode": latest.mode, "amendment": latest.amendment}
    if again.withdrawn:
        reached = max(filter(None, (known.reached, again.reached)), default=None)
        changes |= {"withdrawn": True, "reached": reached}
    return known.model_copy(update=changes)


def _precedence(order: Promotion) -> tuple[Rank, int]:
    """When a target passes to another environment, its last order is sent again with one more former name."""
    return rank(order), len(order.formerly)


def _place(order: Promotion, environment: str | None = None) -> _Place:
    return order.release.app, environment or order.environment, order.target.namespace

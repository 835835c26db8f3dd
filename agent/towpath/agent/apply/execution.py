"""One apply or remove order, from its arrival to its end. `transitions` has the theory.

The record in the cluster is written before the status that tells of it, so that a restarted agent never
contradicts what it said before.
"""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Any, TypeVar

from towpath.agent.apply.records import Attempt, TargetRecord, describe_old_state, rank
from towpath.agent.apply.transitions import Transition, describe_hold, next_transition
from towpath.agent.driver import TargetDriver, Task, Work
from towpath.agent.features import check_features
from towpath.agent.slots import Slots
from towpath.agent.status.reporter import Reporter
from towpath.model.errors import PermanentError, TemporaryError
from towpath.model.events.promotion import Promotion
from towpath.model.events.status import Change, Holding, Phase, Report, StepResult
from towpath.model.text.durations import roughly
from towpath.model.work import Failure, Progress, Tally, TallyStore
from towpath.runtime.retry import retry

T = TypeVar("T")
Clock = Callable[[], datetime]

_MOST_RECORDED = 500
_QUIET_QUEUE_SECONDS = 5.0
# Of the time left. The deadline runs meanwhile, and other apps must not make a good release fail.
_LONGEST_QUEUE_SHARE = 0.25


class Execution:
    def __init__(
        self, order: Promotion, driver: TargetDriver, reporter: Reporter, now: Clock, slots: Slots
    ) -> None:
        self.order = order
        self.record: TargetRecord | None = None
        self._driver = driver
        self._reporter = reporter
        self._now = now
        self._slots = slots
        self._give_back_slot: Callable[[], None] | None = None
        self._attempt = Attempt(epoch=order.epoch, sequence=order.sequence)
        self._work: Work | None = None
        self._has_begun = False
        self._latest = Progress("")
        self._before_beginning: asyncio.Timeout | None = None

    def withdraw(self) -> None:
        self.order = self.order.model_copy(update={"withdrawn": True})
        if self._before_beginning and not self._before_beginning.expired():
            self._before_beginning.reschedule(0)

    async def run(self) -> tuple[Report, list[Change]]:
        """Gives the end. It has been reported if it was reached just now, and not if it was found."""
        with self._driver.reading_once():
            return await self._run()

    async def _run(self) -> tuple[Report, list[Change]]:
        try:
            transition, reason = await retry(self._get_going, on_error=self._report_retry)
            if transition is Transition.VOID:
                last_obstacle = f" ({self._latest.message})" if self._latest.message else ""
                return self._snapshot("void", message=reason + last_obstacle), []
            if transition is Transition.NOTHING:
                return self._snapshot("succeeded", message=reason), []
            if transition is Transition.REPEAT:
                return self._snapshot(self._attempt.phase), self._attempt.changes
            await self._finish_in_time()
        except Exception as error:
            await self._fail(self._reporter.explain(error))
        finally:
            self._step_aside()
            self._work = None  # It holds every object, and this lives for as long as the target is watched.
        end = self._snapshot(self._attempt.phase)
        is_healthy = end.phase == "succeeded" and self.order.action == "apply"
        self._reporter.report(end.model_copy(update={"healthy": is_healthy or None}), self._attempt.changes)
        self._update(changes=[])
        return end, []

    async def _get_going(self) -> tuple[Transition, str]:
        """Looks at the record anew after every wait and every error: a write that failed may have landed."""
        await self._driver.recover(self.order)
        while True:
            self.record = await self._driver.read_record()
            may_begin = next_transition(self.order, self.record, None, self._now())[0] is Transition.BEGIN
            hold = await self._driver.hold() if may_begin else None
            transition, reason = next_transition(self.order, self.record, hold, self._now())
            if transition is Transition.WAIT:
                self._progress(Progress(reason))
                await self._while_it_may_begin(self._driver.hold_released)
            elif transition is Transition.BEGIN and not (self._give_back_slot or self.order.rollback):
                self._give_back_slot = await self._while_it_may_begin(self._queue)
            elif transition is Transition.BEGIN and self._work is None:
                self._work = await self._while_it_may_begin(self._load)
            elif transition is Transition.BEGIN and self._work:
                begun = self._with_beginning(self.record or TargetRecord(), self._work)
                await self._driver.remember(begun)
                self.record, self._has_begun = begun, True
                return transition, reason
            else:
                if transition in (Transition.RESUME, Transition.REPEAT) and self.record:
                    self._attempt = self.record.attempt or self._attempt
                    self._has_begun = transition is Transition.RESUME
                return transition, reason

    async def _while_it_may_begin(self, wait: Callable[[], Awaitable[T]]) -> T | None:
        try:
            async with asyncio.timeout(self._seconds_left()) as self._before_beginning:
                return await wait()
        except TimeoutError:
            if self._before_beginning and self._before_beginning.expired():
                return None
            raise
        finally:
            self._before_beginning = None

    async def _queue(self) -> Callable[[], None]:
        waiting = Progress("the agent is applying other releases first")
        telling = asyncio.get_running_loop().call_later(_QUIET_QUEUE_SECONDS, self._progress, waiting)
        left = self._seconds_left()
        try:
            give_back = await self._slots.acquire(within=left and left * _LONGEST_QUEUE_SHARE)
        finally:
            telling.cancel()
        if self._latest is waiting:
            self._progress(Progress("loading the release", is_busy=True))
        return give_back

    def _step_aside(self) -> None:
        """A wait for anything but the agent's own work takes no slot, and there is no second turn."""
        if self._give_back_slot:
            self._give_back_slot()

    async def _load(self) -> Work:
        check_features(self.order)
        patience = self.order.recipe.timeout
        try:
            work = await retry(
                lambda: self._driver.load(self.order),
                seconds=patience.total_seconds(),
                on_error=self._report_retry,
            )
        except TemporaryError as error:
            raise PermanentError(f"gave up after {roughly(patience)}: {error}") from None
        uses = work.installed.preparation.images if work.installed and not self._has_begun else ()
        if use := next((one for one in uses if one.digest in (self.order.recalled or ())), None):
            raise PermanentError(f"nothing was applied: {use.reference} is {use.digest}, which is recalled")
        return work

    def _with_beginning(self, record: TargetRecord, work: Work) -> TargetRecord:
        update: dict[str, Any] = {
            "attempt": self._attempt,
            "complete": False,
            "generated": record.generated | work.generated,
            # Older ones went out with the reports on the order before this.
            "local_rollbacks": [
                one
                for one in record.with_rollbacks_ended().local_rollbacks
                if record.holds and rank(one) == rank(record.holds)
            ],
        }
        if installed := work.installed:
            marks = {version: one for version, one in record.irreversible.items() if version in record.good}
            own = self.order.release.irreversible
            update["irreversible"] = marks | ({installed.version: own} if own else {})
            update["installed"] = self._reporter.scrub(installed)
            update["holds"] = Holding(
                epoch=self.order.epoch,
                sequence=self.order.sequence,
                version=installed.version,
                render=installed.preparation.render,
            )
        return record.model_copy(update=update)

    async def _finish_in_time(self) -> None:
        left = self._seconds_left()
        if left is not None and left <= 0:
            raise PermanentError(
                "its deadline passed while the agent was stopped or cut off from the cluster"
            )
        try:
            async with asyncio.timeout(left) as deadline:
                await self._finish()
        except TimeoutError:
            if not deadline.expired():
                raise
            raise self._latest.overdue() from None

    async def _finish(self) -> None:
        self._progress(Progress("starting", is_busy=True))
        work = self._work or await self._load()
        done = {result.name for result in self._attempt.steps if result.outcome == "succeeded"}
        for task in work.tasks:
            if task.name not in done:
                await self._run_task(task, is_last=task is work.tasks[-1])
        tidied = await self._insist(work.tidy)
        self._update(phase="succeeded", changes=self._attempt.changes + tidied)
        if self.order.action == "remove":
            await self._insist(self._driver.forget)
            self.record = None
        else:
            await self._save()

    async def _run_task(self, task: Task, *, is_last: bool) -> None:
        while hold := await self._insist(self._driver.hold):
            self._progress(Progress(describe_hold(hold)))
            await self._insist(self._driver.hold_released)
        if all(one.name != task.name for one in self._attempt.steps):
            result = StepResult(
                name=task.name, outcome="running", expected=task.expected, started=self._now()
            )
            self._update(steps=[*self._attempt.steps, result], tally=None)
        self._progress(Progress(f"running {task.name}", is_busy=True))
        outcome = await self._insist(
            lambda: task.run(self._progress, TallyStore(self._attempt.tally or Tally(), self._save_tally))
        )
        self._update(
            tally=None,
            steps=self._steps_ending_with("succeeded", outcome.actual),
            changes=self._attempt.changes + outcome.changes,
            unchecked=self._attempt.unchecked + outcome.unchecked,
        )
        if not is_last:
            await self._save()

    async def _save_tally(self, tally: Tally) -> None:
        self._update(tally=tally)
        await self._save()

    async def _fail(self, failure: Failure) -> None:
        self._update(
            phase="failed",
            problems=failure.problems,
            bad_image=failure.bad_image,
            steps=self._steps_ending_with("failed", str(failure)),
            changes=self._attempt.changes + failure.changes,
        )
        # Without a record nothing was ever begun here, and making one could mean making its namespace.
        if self.record is None:
            return
        try:
            await self._save()
        except Exception as error:
            unrecorded = self._reporter.explain(error).problems
            self._update(problems=failure.problems + [p for p in unrecorded if p not in failure.problems])

    def _steps_ending_with(self, outcome: str, actual: str) -> list[StepResult]:
        ending = {"outcome": outcome, "actual": actual, "ended": self._now()}
        return [
            result.model_copy(update=ending) if result.outcome == "running" else result
            for result in self._attempt.steps
        ]

    async def _save(self) -> None:
        abridged = {
            "problems": self._attempt.problems[:_MOST_RECORDED],
            "changes": [change.model_copy(update={"diff": ""}) for change in self._attempt.changes],
        }
        attempt = self._reporter.scrub(self._attempt.model_copy(update=abridged))
        record = (self.record or TargetRecord()).model_copy(update={"attempt": attempt})
        if self._has_begun and attempt.phase == "succeeded":
            record = record.completed(is_rollback=self.order.rollback)
        await self._insist(lambda: self._driver.remember(record))
        self.record = record

    async def _insist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        return await retry(attempt, on_error=self._report_retry)

    def _update(self, **fields: object) -> None:
        self._attempt = self._attempt.model_copy(update=fields)

    def _seconds_left(self) -> float | None:
        return (self.order.deadline - self._now()).total_seconds() if self.order.deadline else None

    def _report_retry(self, error: TemporaryError) -> None:
        self._progress(Progress(str(error), self._latest.problems, retrying=True))

    def _progress(self, progress: Progress) -> None:
        self._latest = progress
        if not progress.is_busy:
            self._step_aside()
        phase: Phase = "applying" if self._has_begun else "waiting"
        self._reporter.report(self._snapshot(phase, message=progress.message, retrying=progress.retrying))

    def _snapshot(self, phase: Phase, *, message: str = "", retrying: bool = False) -> Report:
        record = self.record or TargetRecord()
        is_held = phase != "applying" and record.holds and rank(record.holds) == rank(self.order)
        is_held = is_held and not record.rolled_back_locally
        return Report(
            phase=phase,
            message=message,
            retrying=retrying,
            problems=self._attempt.problems or (self._latest.problems if phase == "applying" else []),
            bad_image=self._attempt.bad_image,
            preparation=record.installed.preparation if is_held and record.installed else None,
            steps=self._attempt.steps,
            unchecked=self._attempt.unchecked,
            holds=record.holds,
            local_rollbacks=record.local_rollbacks or None,
            diverged=describe_old_state(record) if record.is_older_than(self.order) else None,
        )

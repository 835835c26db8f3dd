"""After an order's end: reports under its id when the health or drift of what the target holds changes."""

import asyncio

from towpath.agent.records import TargetRecord
from towpath.agent.reporting import Reporter
from towpath.agent.site import Observation, Site
from towpath.model.status import Change, Report
from towpath.runtime.lifetime import first_cause
from towpath.runtime.retry import backoff, retry

FIRST_LOOK_SECONDS = 10.0


class Aftermath:
    def __init__(self, end: Report, unreported: list[Change], site: Site, reporter: Reporter) -> None:
        self._end = end
        self._unreported = unreported
        self._site = site
        self._reporter = reporter

    async def follow(self, record: TargetRecord) -> None:
        for delay in backoff(first=1, longest=60):
            seen: asyncio.Queue[Observation] = asyncio.Queue()
            try:
                async with asyncio.TaskGroup() as group:
                    observing = group.create_task(self._site.observe(record, seen.put_nowait))
                    await self._relay(seen)
                    observing.cancel()
            except ExceptionGroup as errors:
                problems = self._reporter.explain(first_cause(errors)).problems
                self._report(Observation(healthy=False, problems=problems))
                await asyncio.sleep(delay)
            else:
                self._reporter.report(Report(phase="void", message="its record is gone from the cluster"))
                return

    async def _relay(self, seen: asyncio.Queue[Observation]) -> None:
        """Returns if the record has vanished, as it does with its namespace or its whole cluster."""
        patience: float | None = FIRST_LOOK_SECONDS
        while True:
            try:
                observation = await asyncio.wait_for(seen.get(), patience)
            except TimeoutError:
                observation = None
            patience = None
            is_well = observation and observation.healthy and not observation.drift
            if not is_well and await retry(self._site.recall) is None:
                return
            if observation:
                self._report(observation)
            elif not self._reporter.has_reported(self._end.phase):
                # An apply that was cut short may have stored nothing to look at. Its end must still be told.
                self._reporter.report(self._end, self._unreported)

    def _report(self, seen: Observation) -> None:
        explained = {problem.subject for problem in self._end.problems}
        problems = self._end.problems + [found for found in seen.problems if found.subject not in explained]
        update = {"healthy": seen.healthy, "problems": problems, "drift": seen.drift}
        self._reporter.report(self._end.model_copy(update=update), self._unreported)
        self._unreported = []

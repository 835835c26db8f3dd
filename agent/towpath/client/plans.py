"""Asks for a plan, and gathers what its targets report."""

import asyncio
from contextlib import suppress

from towpath.bus import topics
from towpath.bus.interface import Partition, Record
from towpath.bus.keys import PrivateKey
from towpath.bus.signatures import Unacceptable
from towpath.client.installation import BusInstallation, Installation, ServedInstallation
from towpath.client.requests import send
from towpath.model.errors import PermanentError, TemporaryError
from towpath.model.events.plan_answer import PlanOrdered
from towpath.model.events.plans import PlanReported, PlanReports, plan_key
from towpath.model.events.requests import PlanRequest
from towpath.runtime.retry import backoff
from towpath.views.plans.result import PlanResult, Reports, view_plan

_REPLIES = Partition(topics.REPLIES)
_WAIT_SECONDS = 20
# An agent gives up at the plan's timeout, and says why. This lets that arrive.
_GRACE_SECONDS = 3


class PlanRefused(PermanentError):
    """The coordinator asked no target."""


async def plan(installation: Installation, key: PrivateKey | None, request: PlanRequest) -> PlanResult:
    """Returns once every target has answered, or the request's timeout is up.

    Raises PlanRefused, or a TemporaryError if no coordinator answers or the results cannot be read.
    """
    answer = (await send(installation, key, request)).answer
    if answer.plan is None:
        raise PlanRefused("\n  ".join([answer.message, *answer.details]))
    reports = Reports(answer.plan)
    await _gather(installation, request.app, answer.plan, reports)
    return view_plan(request, answer, reports)


async def _gather(installation: Installation, app: str, ordered: PlanOrdered, reports: Reports) -> None:
    since, outage, delays = ordered.since, None, backoff(longest=2)
    with suppress(TimeoutError):
        async with asyncio.timeout(ordered.timeout.total_seconds() + _GRACE_SECONDS):
            while not reports.are_complete:
                try:
                    news = await next_reports(installation, app, ordered.id, since, _WAIT_SECONDS)
                except TemporaryError as error:
                    outage = error
                    await asyncio.sleep(next(delays))
                else:
                    since, outage = news.since, None
                    reports.take(news.reports)
    if outage:
        raise TemporaryError(f"cannot read the results of the plan: {outage}")


async def next_reports(
    installation: Installation, app: str, plan: int, since: int, wait: float
) -> PlanReports:
    """Waits until there is one, or the time is up."""
    if isinstance(installation, ServedInstallation):
        return await installation.server.plan_reports(app, plan, since, wait)
    give_up, key = asyncio.get_running_loop().time() + wait, plan_key(app, plan)
    async with installation.bus.reader({_REPLIES: since}) as reader:
        records = [one async for one in reader.drain() if one.key == key]
        while not records and (left := give_up - asyncio.get_running_loop().time()) > 0:
            records = [one for one in await reader.poll(left) if one.key == key]
        reports = filter(None, (_opened(installation, one) for one in records))
        return PlanReports(reports=list(reports), since=reader.positions[_REPLIES])


def _opened(installation: BusInstallation, record: Record) -> PlanReported | None:
    try:
        reported = installation.open(record, [PlanReported]).data
    except Unacceptable:
        return None
    return reported if reported.key == record.key else None

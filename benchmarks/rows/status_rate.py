"""How fast one coordinator works off a backlog of the statuses that rollouts cause.

Each round releases every app. The `prepared` of all targets arrive at once, and later all their `applying`
and `succeeded`. The bare loop gets the same bytes in the same two lots.
"""

import asyncio
import time
from dataclasses import replace

from benchmarks.admin import PATIENCE
from benchmarks.bench import Bench
from benchmarks.fleet import relay
from benchmarks.fleet.installation import Fleet, open_fleet
from benchmarks.measuring import interleave
from benchmarks.results import Result, require
from towpath.bus import topics
from towpath.bus.interface import Message, Reader, Writer
from towpath.model.events.facts import TargetReported

_APPS = [f"app-{number}" for number in range(50)]
_CLUSTERS = [f"site-{number}" for number in range(20)]
_TARGETS = len(_APPS) * len(_CLUSTERS)
_SPARE_WRITER = 2001


async def measure(context: Bench) -> list[Result]:
    async with (
        open_fleet(context) as fleet,
        relay.relaying(context, fleet, verifies=True),
        fleet.bus.writer(_SPARE_WRITER) as writer,
    ):
        await fleet.configure(_APPS, {"prod": _CLUSTERS})
        lots: list[list[Message]] = []

        async def towpath(_: int) -> float:
            await asyncio.gather(*(agent.beat(fleet.bus) for agent in fleet.agents.values()))
            seconds, version = 0.0, fleet.next_version()
            lots.clear()
            async with fleet.listening(*map(topics.promotions, _CLUSTERS)) as orders:
                for app in _APPS:
                    await fleet.release(app, version)
                for statuses_per_target in (1, 2):
                    lots.append(await _answers(fleet, orders, statuses_per_target * _TARGETS))
                    seconds += await _work_off(
                        fleet, writer, lots[-1], topics.JOURNAL, TargetReported.event_type
                    )
            await fleet.require_everywhere(_APPS, version)
            return sum(map(len, lots)) / seconds

        async def bare(_: int) -> float:
            seconds = 0.0
            for lot in lots:
                inputs = [replace(status, topic=relay.INPUT) for status in lot]
                seconds += await _work_off(fleet, writer, inputs, relay.OUTPUT, "towpath.status.reported")
            return sum(map(len, lots)) / seconds

        contenders = {"Towpath": towpath, "bare loop": bare}
        measured, baseline = await interleave(contenders, context.rounds(7), warm_ups=2, unit="/s")
    return [Result.at_least(0.4, "statuses handled by one coordinator", measured, baseline)]


async def _answers(fleet: Fleet, orders: Reader, count: int) -> list[Message]:
    by_topic = {agent.topic: agent for agent in fleet.agents.values()}
    statuses: list[Message] = []
    async with asyncio.timeout(PATIENCE):
        while len(statuses) < count:
            statuses += [
                one for order in await orders.poll(1) for one in by_topic[order.partition].answer(order)
            ]
    return statuses


async def _work_off(fleet: Fleet, writer: Writer, lot: list[Message], output: str, event_type: str) -> float:
    """From the moment that the lot can be read until an event for each of its statuses is committed."""
    mark, seen = event_type.encode(), 0
    async with fleet.listening(output) as reader, asyncio.timeout(PATIENCE):
        await writer.commit(lot, {})
        started = time.perf_counter()
        while seen < len(lot):
            seen += sum(mark in (record.value or b"") for record in await reader.poll(1))
        seconds = time.perf_counter() - started
    require(seen == len(lot), f"{len(lot)} statuses led to {seen} records in {output}")
    return seconds

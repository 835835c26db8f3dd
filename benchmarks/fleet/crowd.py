"""Stand-ins that share one connection to the bus, so that the machine's time goes to the coordinator.

Their orders come by the topic of the clusters that use HTTPS, but no server stands between.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from datetime import timedelta

from benchmarks.fleet.stand_ins import StandIn
from towpath.bus import topics
from towpath.bus.interface import Bus, Partition

HEARTBEAT = timedelta(seconds=60)


@asynccontextmanager
async def answering(bus: Bus, agents: Mapping[str, StandIn]) -> AsyncIterator[None]:
    async def beat() -> None:
        for agent in agents.values():
            await agent.beat(bus)

    async def keep_beating() -> None:
        while True:
            await asyncio.sleep(HEARTBEAT.total_seconds())
            await beat()

    async def answer() -> None:
        async with bus.reader({Partition(topics.SHARED_ORDERS): 0}) as reader:
            while True:
                orders = ((topics.split_shared_key(one.key)[0], one) for one in await reader.poll(60))
                if statuses := [one for cluster, order in orders for one in agents[cluster].answer(order)]:
                    await bus.publish_all(statuses)

    await beat()
    async with asyncio.TaskGroup() as tasks:
        running = [tasks.create_task(keep_beating()), tasks.create_task(answer())]
        yield
        for task in running:
            task.cancel()

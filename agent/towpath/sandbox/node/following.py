"""Watches one kind of object, and keeps one task at work on each."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import structlog

from towpath.model.errors import PermanentError
from towpath.sandbox.node.api import Api, Gone, Json


@dataclass(frozen=True)
class Duty:
    collection: str
    work: Callable[[Json], Awaitable[None]]
    concern: Callable[[Json], object]
    """What the work depends on. When that changes, the work starts again."""


async def follow(api: Api, duty: Duty) -> None:
    working: dict[str, tuple[object, asyncio.Task[None]]] = {}

    def drop(uid: str) -> None:
        if uid in working:
            working.pop(uid)[1].cancel()

    def see(seen: Json) -> None:
        uid, concern = seen["metadata"]["uid"], duty.concern(seen)
        if uid not in working or working[uid][0] != concern:
            drop(uid)
            working[uid] = concern, tasks.create_task(_work(duty, seen))

    async with asyncio.TaskGroup() as tasks:
        while True:
            listing = await api.list(duty.collection)
            for uid in working.keys() - {item["metadata"]["uid"] for item in listing["items"]}:
                drop(uid)
            for item in listing["items"]:
                see(item)
            async for event in api.watch(duty.collection, listing["metadata"]["resourceVersion"]):
                if event["type"] == "DELETED":
                    drop(event["object"]["metadata"]["uid"])
                else:
                    see(event["object"])
            await asyncio.sleep(0.2)


async def _work(duty: Duty, seen: Json) -> None:
    try:
        await duty.work(seen)
    except* Gone:
        pass
    except* PermanentError as refusals:
        structlog.get_logger().warning("the API server refused", cause=str(refusals.exceptions[0]))

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from towpath.bus.interface import Bus
from towpath.model.errors import InputError
from towpath.runtime.settings.process import BusSettings


@asynccontextmanager
async def open_bus(settings: BusSettings) -> AsyncIterator[Bus]:
    if not settings.url:
        raise InputError("this command cannot go through server.url: set bus.url")
    if settings.url.startswith("sqlite:"):
        from towpath.bus.sqlite import open_sqlite as opener
    else:
        from towpath.bus.kafka import open_kafka as opener
    async with opener(settings) as bus:
        yield bus

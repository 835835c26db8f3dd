from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from towpath.bus.interface import Bus
from towpath.bus.keys import PrivateKey
from towpath.model.errors import InputError
from towpath.runtime.settings.bus import BusSettings


@asynccontextmanager
async def open_bus(settings: BusSettings, key: PrivateKey | Path | None = None) -> AsyncIterator[Bus]:
    """`key` is for a bus behind a server, which asks who is calling."""
    if not settings.url:
        raise InputError("this command cannot go through server.url: set bus.url")
    if settings.is_relayed:
        from towpath.bus.https import open_https

        opening = open_https(settings, key if isinstance(key, PrivateKey) else PrivateKey.load(key))
    elif settings.url.startswith("sqlite:"):
        from towpath.bus.sqlite import open_sqlite

        opening = open_sqlite(settings)
    else:
        from towpath.bus.kafka import open_kafka

        opening = open_kafka(settings)
    async with opening as bus:
        yield bus

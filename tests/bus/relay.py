"""The HTTPS bus and a real relay that grants everything, for the contract's tests."""

import asyncio
from contextlib import asynccontextmanager

from towpath.bus.connection import open_bus
from towpath.bus.keys import PrivateKey
from towpath.runtime.listening import listen
from towpath.runtime.settings.bus import BusSettings
from towpath.runtime.settings.serve import ServeSettings
from towpath.server.process import _configuration, _Listener, _url
from towpath.server.relay.access import Access
from towpath.server.relay.calls import open_relay


class _Everything(Access):
    def require_readable(self, topic):
        pass

    def require_writable(self, message):
        pass


async def _grant_everything(key):
    return _Everything("anyone", key, [], [])


def _watch_every_topic(relay):
    """As it does a cluster's own, so that the contract holds for that way of reading too."""
    unwatched = relay._next_records

    def next_records(access, starts):
        return (
            relay._orders.watches.read(*starts.popitem()) if len(starts) == 1 else unwatched(access, starts)
        )

    relay._next_records = lambda access, starts: next_records(access, dict(starts))


@asynccontextmanager
async def _serving(settings):
    """In a task of its own, because a fixture is set up and torn down in different ones."""
    serve, listening = ServeSettings(port=0), asyncio.get_running_loop().create_future()

    async def run():
        async with open_bus(settings) as bus, open_relay(bus, _grant_everything, 10**6) as relay:
            _watch_every_topic(relay)
            with listen("serve", serve.address, serve.port) as port:
                listening.set_result((bus, _url(serve, port)))
                await _Listener(_configuration(relay, serve)).answer_on(port, [relay.dismiss])

    task = asyncio.create_task(run())
    try:
        await asyncio.wait([listening, task], return_when=asyncio.FIRST_COMPLETED)
        yield task.result() if task.done() else listening.result()
    finally:
        task.cancel()
        await asyncio.wait([task])


@asynccontextmanager
async def through_a_relay(settings):
    """What only a coordinator does is not relayed, so that goes to the bus behind."""
    async with (
        _serving(settings) as (behind, url),
        open_bus(BusSettings(url=url, timeout=settings.timeout), PrivateKey()) as bus,
    ):
        bus.create, bus.writer, bus.assignments = behind.create, behind.writer, behind.assignments
        yield bus

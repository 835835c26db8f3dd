"""What keeps a fleet that comes all at once from overwhelming a server."""

import asyncio
from contextlib import closing

import pytest

from tests.server.test_relay import ORDERS, bus_of, heartbeat, one_attempt  # noqa: F401
from tests.support.waiting import eventually
from towpath.bus import topics
from towpath.bus.https import connection
from towpath.bus.interface import Message
from towpath.model.errors import TemporaryError
from towpath.runtime.settings.bus import BusSettings
from towpath.server.relay import load
from towpath.server.relay.orders import Orders, Route


@pytest.mark.parametrize("limit", ["MOST_CALLS", "MOST_BYTES"])
async def test_a_call_too_many_is_turned_away_and_its_agent_pauses(server, monkeypatch, one_attempt, limit):  # noqa: F811
    monkeypatch.setattr(load, limit, 1)
    monkeypatch.setattr(load, "RETRY_SECONDS", 3600)
    hub, entered, go_on = server.hub, asyncio.Event(), asyncio.Event()

    async def slowly(*_):
        entered.set()
        await go_on.wait()
        return [0]

    monkeypatch.setattr("towpath.server.relay.calls.Relay._publish", slowly)
    async with bus_of(server, "lab") as lab, bus_of(server, "us") as us:
        first = asyncio.create_task(lab.publish(heartbeat(hub, "lab", "lab")))
        await entered.wait()
        with pytest.raises(TemporaryError, match="the server is busy"):
            await us.publish(heartbeat(hub, "us", "us"))
        assert us._connection._pause_until > lab._connection._pause_until
        go_on.set()
        await first
        assert await lab.ends([ORDERS]) == {ORDERS: 0}


def test_the_pause_grows_with_an_outage_and_differs_between_agents(monkeypatch):
    now = 1000
    monkeypatch.setattr(connection, "time", type("Clock", (), {"monotonic": staticmethod(lambda: now)}))
    fleet = [connection.Connection(BusSettings(url="https://hub"), None, None) for _ in range(100)]
    for now, longest in ((1000, 0), (1008, 2), (1040, 10), (9000, connection.LONGEST_PAUSE_SECONDS)):
        for agent in fleet:
            agent._note_failure(now, wait=0)
        pauses = [agent._pause_until - now for agent in fleet]
        assert min(pauses) <= longest / 2 <= max(pauses) <= longest


async def test_orders_go_out_no_faster_than_agents_come_back(hub, monkeypatch):
    monkeypatch.setattr(load, "MOST_TURNS", 2)
    monkeypatch.setattr(load, "TURN_SECONDS", 3600)
    routes = [Route(f"store-{number}", True, 0) for number in range(4)]
    await hub.bus.create(topics.all_topics(2))
    await hub.bus.publish_all([Message(topics.SHARED_ORDERS, f"{one.cluster}/shop", b"{}") for one in routes])
    async with asyncio.TaskGroup() as tasks:
        with closing(Orders(hub.bus, tasks)) as orders:
            await orders.end(routes[0])
            reads = [tasks.create_task(orders.read(route, 0)) for route in routes]
            await asyncio.wait(reads[:2])
            await orders.end(routes[0])
            assert not any(one.done() for one in reads[2:])
            # The third never comes back, so its turn has to end by itself.
            monkeypatch.setattr(load, "TURN_SECONDS", 0)
            waiting = tasks.create_task(orders.read(routes[0], 1))
            await eventually(lambda: all(one.done() for one in reads))
            waiting.cancel()

"""What goes wrong around the shared topic of orders, and what is made of it."""

import asyncio
from contextlib import closing
from types import SimpleNamespace

import pytest
from structlog.testing import capture_logs

from tests.server.test_invitations import clusters, invite, join_with
from tests.server.test_relay import ORDERS, bus_of, heartbeat
from tests.server.test_shared_orders import SHARED, route, standing
from tests.support.waiting import PATIENCE, eventually
from towpath.agent.dispatcher import Dispatcher
from towpath.agent.orders import OrderReader
from towpath.bus import topics
from towpath.bus.connection import open_bus
from towpath.bus.https.protocol import OFFSETS_PER_ROUTE
from towpath.bus.interface import Message, Partition
from towpath.client.audit.export import export_once
from towpath.client.audit.export_file import Trust, open_export
from towpath.client.bus_follower import follow
from towpath.client.installation import find_installation
from towpath.client.roll_calls import last_roll_call
from towpath.coordinator.journal_import import import_journal
from towpath.coordinator.shared_state import SharedState
from towpath.model.errors import PermanentError
from towpath.model.events.status import Heartbeat
from towpath.rules.config.configuration import Configuration
from towpath.server.relay import order_store, shared_orders
from towpath.server.relay.load import Busy
from towpath.server.relay.orders import Orders, Route


async def invite_without_shared_topic(server, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("towpath.coordinator.intake.topics_asked_for", lambda *_: [])
        return await invite(server)


async def test_a_join_creates_the_shared_topic_if_its_invitation_did_not(server, monkeypatch):
    await join_with(server, await invite_without_shared_topic(server, monkeypatch))
    assert await server.hub.bus.describe([SHARED.topic])


async def test_a_join_is_told_that_nobody_has_created_the_shared_topic_and_can_be_repeated(
    server, monkeypatch
):
    hub, token = server.hub, await invite_without_shared_topic(server, monkeypatch)
    await hub.stop()
    forbidden = hub.settings.bus.model_copy(update={"create_topics": False})
    hub.settings = hub.settings.model_copy(update={"bus": forbidden})
    hub.start()
    with pytest.raises(PermanentError, match=r"promotions\._shared: does not exist"):
        await join_with(server, token)
    assert "eu" not in await clusters(server)
    await hub.bus.create(topics.all_topics(2))
    await join_with(server, token)


async def test_an_agent_on_the_bus_is_not_relied_on_while_its_orders_are_in_the_shared_topic(server):
    hub = server.hub

    async def silences():
        async with follow(hub.installation, []) as follower:
            return follower.world().silence("lab"), follower.world().silence("us")

    beat = Heartbeat(cluster="lab", version="0", interval="1h", is_on_bus=True)
    async with hub.bus.reader({Partition(topics.HEARTBEATS): 0}) as reader, asyncio.timeout(PATIENCE):
        await hub.bus.publish(hub.signer("lab").message(topics.HEARTBEATS, "lab", beat))
        # Readers then have it from a roll call, in which the two differ by nothing else.
        await hub.bus.publish_all([heartbeat(hub, "us", "us") for _ in range(50)])
        while not last_roll_call(hub.installation, await reader.poll(1)):
            pass
    assert await silences() == (None, None)
    await route(server, "https", "lab", "us")
    of_lab, of_us = await silences()
    assert "is on the bus itself and its Cluster has `via: https`" in of_lab.cause
    assert of_us is None


async def test_an_agent_does_not_act_on_half_a_backlog_when_its_route_changes(server, monkeypatch):
    hub = server.hub
    await hub.release("1")
    await hub.deploy("lab", "1")
    acted, has_read, read = [], False, Orders.read

    async def moving_after_one_order(self, route, start):
        nonlocal has_read
        if has_read:
            # No coordinator has brought the orders here yet.
            if start == OFFSETS_PER_ROUTE:
                await asyncio.Future()
            return [], {ORDERS: OFFSETS_PER_ROUTE}
        has_read, [first, *_] = True, (await read(self, route, start))[0]
        return [first], {ORDERS: first.offset + 1}

    monkeypatch.setattr(Orders, "read", moving_after_one_order)
    dispatcher, act = Dispatcher(None, None, None, None), Dispatcher.act
    dispatcher._replace = lambda key, order: acted.append(key)
    dispatcher.act = lambda: (act(dispatcher), acted.append("all"))
    async with bus_of(server, "lab") as bus, asyncio.TaskGroup() as tasks:
        reading = tasks.create_task(OrderReader(hub.settings, "lab", bus, dispatcher).follow())
        await eventually(lambda: acted)
        reading.cancel()
    assert has_read
    assert acted == ["all"]


async def test_what_is_left_on_a_former_route_does_not_replace_an_imported_order(server, tmp_path):
    hub, file = server.hub, tmp_path / "journal.jsonl"
    await hub.release("1")
    await hub.deploy("lab", "1")
    await route(server, "https", "lab")
    await export_once(hub.settings, hub.signer("coordinator"), file)
    await hub.stop()
    elsewhere = hub.settings.bus.model_copy(update={"prefix": "restored."})
    hub.settings = hub.settings.model_copy(update={"bus": elsewhere})
    async with open_bus(elsewhere) as hub.bus:
        # The cluster had moved back since the export, and only the journal was lost.
        await hub.bus.create([topics.promotions_topic("lab")])
        await hub.bus.publish(Message(ORDERS.topic, "shop/dev/dev/desired", b"of the lost journal"))
        with open_export(file) as export:
            trust = Trust(hub.settings.coordinator_keys, (), hub.settings.installation)
            await import_journal(hub.settings, hub.keys["coordinator"], export, trust, "a test")
        imported = await standing(hub, "lab", is_shared=True)
        hub.installation = await find_installation(hub.settings, hub.bus)
        hub.start()
        try:
            await hub.release("2")
        finally:
            await hub.stop()
        after = await standing(hub, "lab", is_shared=True)
    assert after["shop/dev/dev/desired"] == imported["shop/dev/dev/desired"]


async def test_a_server_with_a_full_disk_says_so_once_sends_agents_away_and_recovers(hub, monkeypatch):
    await hub.bus.create(topics.all_topics(2))
    await hub.bus.publish(Message(SHARED.topic, "lab/shop/a/b/desired", b"x" * 200_000))
    tables, attempts = order_store._TABLES, []
    monkeypatch.setattr(order_store, "_TABLES", f"PRAGMA max_page_count = 10;{tables}")
    monkeypatch.setattr(shared_orders, "backoff", lambda **_: iter(lambda: attempts.append(1) or 0.01, None))
    monkeypatch.setattr(shared_orders, "CATCH_UP_SECONDS", 0.01)
    async with asyncio.TaskGroup() as tasks:
        with closing(Orders(hub.bus, tasks)) as orders, capture_logs() as logs:
            orders.shared.start()
            await eventually(lambda: len(attempts) > 3)
            with pytest.raises(Busy, match="disk is full; give it room"):
                await orders.end(Route("lab", True, 0))
            monkeypatch.setattr(order_store, "_TABLES", tables)
            monkeypatch.setattr(shared_orders, "CATCH_UP_SECONDS", PATIENCE)
            assert await orders.end(Route("lab", True, 0)) == 1
    assert [one["event"] for one in logs].count("waiting for the orders") == 1


async def test_a_roll_call_is_due_when_the_topic_of_heartbeats_has_begun_anew():
    state = SharedState(None, None)
    state._follower = SimpleNamespace(presence=SimpleNamespace(position=60), configuration=Configuration())
    async with asyncio.timeout(PATIENCE):
        assert await state._having_heard(since=100_000) is state._follower

"""Clusters that come over HTTPS share a topic of orders, and each is served its own part."""

import asyncio
from contextlib import closing

import pytest

from tests.coordinator.conftest import document
from tests.server.test_invitations import invite, join_with
from tests.server.test_relay import ORDERS, _elsewhere, bus_of, heartbeat, next_order
from tests.support.waiting import PATIENCE
from towpath.bus import topics
from towpath.bus.connection import open_bus
from towpath.bus.interface import Message, Partition, Record
from towpath.bus.keys import PrivateKey
from towpath.bus.signatures import KEY_HEADER
from towpath.client.audit.export import export_once
from towpath.client.audit.export_file import Trust, open_export
from towpath.client.bus_follower import follow
from towpath.coordinator.journal_import import import_journal
from towpath.coordinator.journal_move import move_journal
from towpath.coordinator.routes import moved_orders, stored_orders
from towpath.model.errors import PermanentError
from towpath.model.events.configure import ConfigureRequest
from towpath.model.events.promotion import Promotion
from towpath.model.events.roll_call import ROLL_CALL_KEYS
from towpath.server.errors import HttpError
from towpath.server.relay import order_store
from towpath.server.relay.order_store import OrderStore
from towpath.server.relay.orders import Orders, Route

SHARED = Partition(topics.SHARED_ORDERS)
on_each_bus = pytest.mark.parametrize("bus_url", ["sqlite", "kafka"], indirect=True)


async def route(server, via, *names):
    keys = server.hub.keys
    await server.configure(*(document("Cluster", name, keys=[keys[name].public], via=via) for name in names))


async def standing(hub, cluster, *, is_shared, bus=None):
    last = {one.key: one async for _, one in stored_orders(bus or hub.bus, {cluster: is_shared})}
    return {key: one.value for key, one in last.items() if one.value}


async def backlog(bus, cluster="lab"):
    async with bus.reader({Partition(topics.promotions(cluster)): 0}) as reader:
        return [record async for record in reader.drain() if record.value]


async def deploy(hub, reader):
    while (order := await next_order(hub, reader)).action != "prepare":
        pass
    await hub.answer(order)
    await hub.carry_out(await next_order(hub, reader))


async def test_an_invited_cluster_gets_no_topic_until_it_is_configured_for_the_bus(server):
    hub, own = server.hub, [topics.promotions("eu")]
    key = await join_with(server, await invite(server))
    await server.configure(document("Cluster", "eu", keys=[key], suspended=True))
    assert await hub.bus.describe(own) == {}
    assert await hub.bus.describe([SHARED.topic])
    await server.configure(document("Cluster", "eu", keys=[key], via="bus"))
    assert await hub.bus.describe(own)


async def test_a_cluster_is_refused_while_nobody_has_created_the_shared_topic(hub):
    await hub.stop()
    hub.settings = hub.settings.model_copy(
        update={"bus": hub.settings.bus.model_copy(update={"create_topics": False})}
    )
    hub.start()
    cluster = document("Cluster", "eu", keys=[PrivateKey().public], via="https")
    assert (
        "promotions._shared: does not exist" in (await hub.ask(ConfigureRequest(documents=[cluster]))).message
    )
    await hub.bus.create(topics.all_topics(2))
    assert (await hub.ask(ConfigureRequest(documents=[cluster]))).accepted


@on_each_bus
async def test_each_cluster_reads_only_its_part_and_goes_on_at_another_server(server):
    hub = server.hub
    await route(server, "https", "lab", "us")
    async with bus_of(server, "lab") as lab, bus_of(server, "us") as us:
        async with lab.reader({ORDERS: 0}) as reader:
            await hub.release("1")
            await hub.answer(await next_order(hub, reader))
        async with us.reader({Partition(topics.promotions("us")): 0}) as of_us:
            await server.start()
            async with bus_of(server, "lab") as again, again.reader(reader.positions) as going_on:
                await hub.carry_out(order := await next_order(hub, going_on))
                assert order.action == "apply"
                [record] = await backlog(again)
                assert record.key == order.key
                for other in (SHARED, *of_us.positions):
                    with pytest.raises(PermanentError, match="Cluster/lab may not read"):
                        await again.ends([other])
    async with bus_of(server, "us") as us:
        orders = [hub.installation.open(one, [Promotion]).data for one in await backlog(us, "us")]
    assert {one.target.cluster for one in orders} == {"us"}
    assert await hub.records(ORDERS.topic) == []


@on_each_bus
async def test_orders_follow_a_cluster_to_the_shared_topic_and_back_while_its_agent_reads_on(server):
    hub = server.hub
    async with bus_of(server, "lab") as bus, bus.reader({ORDERS: 0}) as reader, asyncio.timeout(PATIENCE):
        for app in ("shop", "cart"):
            await hub.release("1", app)
            await deploy(hub, reader)
        for version, via in enumerate(("https", "bus", "https"), 2):
            is_shared = via == "https"
            before = await standing(hub, "lab", is_shared=not is_shared)
            await route(server, via, "lab")
            assert len(before) == 2
            assert await standing(hub, "lab", is_shared=is_shared) == before
            assert await standing(hub, "lab", is_shared=not is_shared) == {}
            heard = {}
            while not before.items() <= heard.items():
                heard |= {one.key: one.value for one in await reader.poll(PATIENCE)}
            assert all(value or "/prepare/" in key for key, value in heard.items())
            await hub.release(str(version))
            await deploy(hub, reader)
    async with follow(hub.installation, []) as follower:
        for number in range(2):
            assert await moved_orders(hub.installation, number, follower.configuration, since=0) == []


async def test_a_deleted_cluster_is_told_to_let_go_through_the_shared_topic(server):
    hub = server.hub
    await route(server, "https", "lab")
    async with bus_of(server, "lab") as bus, bus.reader({ORDERS: 0}) as reader:
        await hub.release("1")
        await deploy(hub, reader)
        await server.configure(document("Pipeline", "other", **_elsewhere()), delete=["Cluster/lab"])
        assert (await next_order(hub, reader)).mode == "unmanaged"


async def test_a_new_coordinator_key_signs_the_shared_orders_anew(server):
    hub = server.hub
    await hub.release("1")
    await hub.deploy("lab", "1")
    await route(server, "https", "lab")
    await hub.stop()
    hub.keys["coordinator"] = key = PrivateKey()
    async with hub.bus.reader(await hub.bus.ends([SHARED])) as reader:
        hub.start()
        [record] = await reader.poll(PATIENCE)
    assert (record.key, record.headers[KEY_HEADER]) == ("lab/shop/dev/dev/desired", key.public)


async def test_an_import_puts_the_last_orders_into_the_shared_topic(server, tmp_path):
    hub, file = server.hub, tmp_path / "journal.jsonl"
    await hub.release("1")
    await hub.deploy("lab", "1")
    await route(server, "https", "lab")
    await export_once(hub.settings, hub.signer("coordinator"), file)
    elsewhere = hub.settings.bus.model_copy(update={"prefix": "restored."})
    with open_export(file) as export:
        trust = Trust(hub.settings.coordinator_keys, (), hub.settings.installation)
        settings = hub.settings.model_copy(update={"bus": elsewhere})
        await import_journal(settings, hub.keys["coordinator"], export, trust, "a test")
    async with open_bus(elsewhere) as bus:
        assert list(await standing(hub, "lab", is_shared=True, bus=bus)) == ["shop/dev/dev/desired"]
        assert await bus.describe([ORDERS.topic]) == {}


async def test_a_move_to_another_bus_takes_the_shared_orders_along_and_no_roll_call(server, tmp_path):
    hub = server.hub
    await hub.release("1")
    await hub.deploy("lab", "1")
    await route(server, "https", "lab")
    await hub.bus.publish_all([heartbeat(hub, "lab", "lab") for _ in range(50)])
    async with hub.bus.reader({Partition(topics.HEARTBEATS): 0}) as reader, asyncio.timeout(PATIENCE):
        while not any(one.key.startswith(ROLL_CALL_KEYS) for one in await reader.poll(1)):
            pass
    await hub.stop()
    elsewhere = hub.settings.bus.model_copy(update={"url": f"sqlite:{tmp_path / 'new.db'}"})
    settings = hub.settings.model_copy(update={"bus": elsewhere})
    await move_journal(settings, hub.keys["coordinator"], tmp_path / "bus.db", elsewhere.prefix)
    async with open_bus(elsewhere) as bus, bus.reader({Partition(topics.HEARTBEATS): 0}) as reader:
        assert {record.key async for record in reader.drain()} == {"lab", "us"}
        moved = await standing(hub, "lab", is_shared=True, bus=bus)
    assert list(moved) == ["shop/dev/dev/desired"]
    assert moved == await standing(hub, "lab", is_shared=True)


@on_each_bus
async def test_any_number_of_agents_share_one_reader_and_few_questions_to_the_bus(hub, monkeypatch):
    bus, calls = hub.bus, []
    await bus.create(topics.all_topics(2))
    names = [f"store-{number}" for number in range(300)]
    await bus.publish_all(
        [Message(SHARED.topic, f"{name}/shop/a/b/desired", name.encode()) for name in names]
    )
    for method in ("reader", "ends"):
        real = getattr(bus, method)
        monkeypatch.setattr(bus, method, lambda asked, real=real: calls.append(asked) or real(asked))

    async def come_back(name):
        end = await orders.end(route := Route(name, True, 0))
        [record], positions = await orders.read(route, 0)
        assert (record.value, positions) == (name.encode(), {route.partition: end})

    async with asyncio.TaskGroup() as tasks:
        with closing(Orders(bus, tasks)) as orders:
            await asyncio.gather(*map(come_back, names))
            assert len(calls) <= 3
            # Its place is in a former topic of that name, or on a route that this server has yet to hear of.
            assert await orders.read(Route("lab", True, 0), 10**6) == ([], {ORDERS: 0})
            with pytest.raises(HttpError, match="has yet to hear"):
                await orders.read(Route("lab", True, 0), 2**40)


def test_the_store_keeps_the_last_record_of_each_key_in_pages_and_forgets_old_tombstones(monkeypatch):
    def record(offset, key, value):
        return Record(SHARED, offset, f"lab/{key}", value, {"signed": "yes"})

    monkeypatch.setattr(order_store, "CACHE_KIB", 64)
    large = b"x" * order_store.PAGE_BYTES
    with closing(OrderStore()) as store:
        store.add(
            [record(0, "a", b"old"), record(1, "b", large), record(2, "a", large), record(3, "c", None)]
        )
        assert [[one.key for one in store.page("lab", start)] for start in (0, 2, 3)] == [["b"], ["a"], ["c"]]
        assert store.page("lab", 2) == [Record(ORDERS, 2, "a", large, {"signed": "yes"})]
        assert (store.end("lab"), store.end("la"), store.page("la", 0)) == (3, 0, [])
        monkeypatch.setattr(order_store, "TOMBSTONE_SECONDS", -1)
        store.add([])
        assert (store.end("lab"), store.page("lab", 3)) == (3, [])

"""Who may do what on the bus through the server, and what lies between them and it."""

import asyncio
import itertools
import time
from contextlib import asynccontextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest
from aiohttp import web
from structlog.testing import capture_logs

from tests.coordinator.conftest import document
from tests.images.proxy import proxy_to
from tests.server.harness import on
from tests.support.waiting import PATIENCE, eventually
from towpath.bus import topics
from towpath.bus.connection import open_bus
from towpath.bus.https.protocol import Proof, PublishCall, ReadCall
from towpath.bus.interface import Message, Partition, Record, UnknownKey
from towpath.bus.keys import PrivateKey
from towpath.client.bus_follower import follow
from towpath.client.installation import find_installation
from towpath.client.requests import send
from towpath.install.doctor.bus import check_bus
from towpath.model.errors import InputError, PermanentError, TemporaryError
from towpath.model.events.promotion import Promotion
from towpath.model.events.requests import ReleaseRequest
from towpath.model.events.status import Heartbeat, Report, Status
from towpath.rules.config.configuration import Configuration
from towpath.runtime.settings.bus import BusSettings
from towpath.runtime.settings.process import Settings
from towpath.server.relay.proofs import Keys
from towpath.server.relay.watches import Watches

ORDERS = Partition(topics.promotions("lab"))


def bus_of(server, who, url=None):
    return open_bus(BusSettings(url=url or server.url, timeout="60s"), server.hub.signer(who).key)


@pytest.fixture
def one_attempt(monkeypatch):
    """With a short timeout in its place, the last attempt might end for lack of time and not by a refusal."""
    monkeypatch.setattr("towpath.bus.https.connection.backoff", lambda **_: itertools.repeat(3600))


def heartbeat(hub, signer, cluster, key=None):
    beat = Heartbeat(cluster=cluster, version="0", interval="1h")
    return hub.signer(signer).message(topics.HEARTBEATS, key or cluster, beat)


def status(hub, signer, cluster):
    place = {"app": "shop", "environment": "dev", "cluster": cluster, "namespace": "dev"}
    data = Status(**place, promotion="1", boot=0, counter=0, report=Report(phase="failed"))
    return hub.signer(signer).message(topics.STATUS, "shop", data)


async def next_order(hub, reader):
    while not (records := [one for one in await reader.poll(60) if one.value]):
        pass
    return hub.installation.open(records[-1], [Promotion]).data


async def raw_call(server, operation, call, proof):
    headers = {"authorization": proof.header}
    return await server.call("POST", f"/v1/bus/{operation}", None, headers, data=call)


@pytest.mark.parametrize("bus_url", ["sqlite", "kafka"], indirect=True)
async def test_each_waiting_agent_gets_its_own_order_as_the_coordinator_signed_it(server):
    hub, of_us = server.hub, Partition(topics.promotions("us"))
    async with (
        bus_of(server, "lab") as lab,
        bus_of(server, "us") as us,
        lab.reader({ORDERS: 0}) as first,
        us.reader({of_us: 0}) as second,
    ):
        assert await first.poll(0.1) == await second.poll(0.1) == []
        await hub.release("1")
        assert (await next_order(hub, first)).target.cluster == "lab"
        await hub.deploy("lab", "1")
        assert (await next_order(hub, second)).target.cluster == "us"


async def test_an_agent_reads_only_its_orders_and_writes_only_its_own_word(server):
    hub = server.hub
    async with bus_of(server, "lab") as bus:
        for own in (heartbeat(hub, "lab", "lab"), heartbeat(hub, "lab", "lab", "lab/standby")):
            await bus.publish(own)
        await bus.publish(status(hub, "lab", "lab"))
        stored = [await hub.records(topic) for topic in (topics.STATUS, topics.REQUESTS, ORDERS.topic)]
        for topic in (topics.promotions("us"), topics.JOURNAL, topics.STATUS, topics.HEARTBEATS):
            with pytest.raises(PermanentError, match=f"Cluster/lab may not read {topic}"):
                await bus.ends([Partition(topic)])
            call = ReadCall(positions=[(topic, 0, 0)]).model_dump_json().encode()
            proof = Proof.of(hub.keys["lab"], "read", call, int(time.time()))
            assert (await raw_call(server, "read", call, proof)).status == 403
        for message in (
            heartbeat(hub, "lab", "us"),
            heartbeat(hub, "lab", "lab", key="us"),
            heartbeat(hub, "lab", "lab", key="_coordinator"),
            heartbeat(hub, "us", "us"),
            status(hub, "lab", "us"),
            status(hub, "us", "lab"),
            replace(heartbeat(hub, "lab", "lab"), value=None),
            replace(status(hub, "lab", "lab"), topic=ORDERS.topic),
            hub.sealed(ReleaseRequest(app="shop", version="1"), "lab"),
        ):
            with pytest.raises(PermanentError, match="Cluster/lab may"):
                await bus.publish(message)
        with pytest.raises(InputError, match="needs the bus itself"):
            await bus.create([])
    assert [await hub.records(topic) for topic in (topics.STATUS, topics.REQUESTS, ORDERS.topic)] == stored


async def test_a_call_counts_once_and_only_as_it_was_signed(server):
    key, now = server.hub.keys["lab"], int(time.time())
    call = PublishCall(messages=[status(server.hub, "lab", "lab")]).model_dump_json().encode()
    proof = Proof.of(key, "publish", call, now)

    async def refusal(proof, operation="publish", call=call):
        answer = await raw_call(server, operation, call, proof)
        return answer.status, answer.message

    assert (await raw_call(server, "publish", call, proof)).status == 200
    assert await refusal(proof) == (409, "the call is a replay")
    mismatch = (401, "the call's signature does not match it")
    assert await refusal(proof._replace(nonce="other")) == mismatch
    assert await refusal(proof, call=call + b" ") == mismatch
    assert await refusal(proof, "read") == mismatch
    assert (
        await refusal(Proof.of(server.hub.keys["us"], "publish", call, now)._replace(key=key.public))
        == mismatch
    )
    assert "the call is old" in (await refusal(Proof.of(key, "publish", call, now - 90)))[1]
    assert "no Cluster" in (await refusal(Proof.of(PrivateKey(), "publish", call, now)))[1]
    assert (await server.call("POST", "/v1/bus/publish", "a-token", data=call)).status == 401
    assert (await refusal(Proof.of(key, "publish", b"{", now), call=b"{"))[0] == 400
    beyond = f'{{"positions": [["{ORDERS.topic}", {2**70}, 0]], "wait": 30}}'.encode()
    assert (await refusal(Proof.of(key, "read", beyond, now), "read", beyond))[0] == 400
    await eventually(lambda: int(time.time()) > now)
    await server.start()
    assert "the call is old" in (await refusal(proof))[1]
    assert len(await server.hub.records(topics.STATUS)) == 1


async def test_an_agent_whose_clock_is_wrong_goes_by_the_servers(server):
    async with bus_of(server, "lab") as bus:
        bus._connection._clock_lag = -3600
        assert await bus.ends([ORDERS]) == {ORDERS: 0}


async def test_one_agents_flood_is_slowed_and_holds_up_no_other(server, one_attempt):
    await server.start(records_per_minute=1000)
    large = replace(status(server.hub, "lab", "lab"), key="x" * 900_000)
    async with bus_of(server, "lab") as lab, bus_of(server, "us") as us:
        with pytest.raises(TemporaryError, match="more than 1000 calls and records a minute"):
            for _ in range(60):
                await lab.publish(large)
        await us.publish(heartbeat(server.hub, "us", "us"))


async def test_a_revoked_agent_is_refused_and_hears_only_that_it_must_let_go(server):
    hub = server.hub
    await hub.release("1")
    await hub.deploy("lab", "1")
    await hub.order("us", "prepare", "1")
    async with bus_of(server, "lab") as bus:
        async with bus.reader(await bus.ends([ORDERS])) as reader:
            await server.configure(document("Pipeline", "other", **_elsewhere()), delete=["Cluster/lab"])
            assert (await next_order(hub, reader)).mode == "unmanaged"
        with pytest.raises(UnknownKey, match="Cluster/lab was deleted, so this key is revoked"):
            await bus.publish(heartbeat(hub, "lab", "lab"))
        async with bus.reader({ORDERS: 0}) as reader:
            heard = [record async for record in reader.drain() if record.value]
            assert {hub.installation.open(one, [Promotion]).data.mode for one in heard} == {"unmanaged"}
            waiting = asyncio.create_task(next_order(hub, reader))
            await server.configure(document("Cluster", "lab", keys=[PrivateKey().public]))
            with pytest.raises(UnknownKey, match="no Cluster"):
                await waiting


async def test_a_key_that_is_configured_again_misses_no_order_while_the_server_lags():
    key = PrivateKey().public
    journal = SimpleNamespace(
        follower=SimpleNamespace(configuration=Configuration(revoked_keys={key: "lab"}))
    )

    async def catch_up(_):
        documents = {"Cluster/lab": document("Cluster", "lab", keys=[key])}
        journal.follower.configuration = Configuration(documents=documents)

    journal.caught_up = catch_up
    access = await Keys(journal, {}).access(key)
    assert access.shows(Record(ORDERS, 0, "shop", b'{"data": {"mode": "managed"}}', {}))


async def test_an_agent_that_is_behind_gets_its_order_though_the_bus_is_slow_to_give_it(server, monkeypatch):
    bus = server.hub.bus
    async with asyncio.TaskGroup() as tasks, asyncio.timeout(PATIENCE):
        watches = Watches(bus, tasks)
        for start in range(2):
            reading = tasks.create_task(watches.read(ORDERS, start))
            await eventually(lambda: ORDERS in watches._watches)
            await bus.publish(Message(ORDERS.topic, "shop", b"{}"))
            await reading
        opened = bus.reader

        @asynccontextmanager
        async def too_slow_once(starts):
            monkeypatch.undo()
            async with opened(starts) as reader:
                reader.poll = lambda _: asyncio.sleep(0, [])
                yield reader

        await eventually(lambda: watches._watches[ORDERS].since == 1)
        monkeypatch.setattr(bus, "reader", too_slow_once)
        records, _ = await watches.read(ORDERS, 0)
        watches.close()
    assert [one.offset for one in records] == [0, 1]


async def test_a_refused_agent_that_keeps_asking_is_logged_once(server):
    with capture_logs() as log:
        async with bus_of(server, "stranger") as bus:
            for _ in range(3):
                with pytest.raises(UnknownKey):
                    await bus.ends([ORDERS])
    assert [one["event"] for one in log].count("turned a caller away") == 1


async def test_a_proxy_that_finds_a_call_too_large_is_named(server):
    async def refuse(_):
        return web.Response(status=413)

    async with proxy_to(None) as proxy, bus_of(server, "lab", f"http://{proxy.address}") as bus:
        proxy.intercept = refuse
        with pytest.raises(TemporaryError, match="let the proxy in front of it pass request bodies of 2 MB"):
            await bus.publish(status(server.hub, "lab", "lab"))


@pytest.mark.parametrize("login", ["http://ada:MA/RK", "http://ada:MA€RK", "socks5://ada:MARK"])
async def test_a_proxy_that_cannot_be_used_is_named_and_its_password_is_not(monkeypatch, login):
    monkeypatch.setattr("towpath.runtime.http.proxy_for", lambda _: f"{login}@127.0.0.1:1")
    async with open_bus(BusSettings(url="https://127.0.0.1:1"), PrivateKey()) as bus:
        with pytest.raises(InputError, match="HTTPS_PROXY: should be") as refusal:
            await bus.ends([ORDERS])
    assert "RK" not in str(refusal.value)


async def test_hints_fit_someone_who_has_only_the_server(server, tmp_path):
    hub = server.hub

    async def findings(who, **agent):
        hub.signer(who).key.save(key := tmp_path / who)
        settings = Settings(
            bus={"url": server.url}, key=key, coordinator_keys=hub.settings.coordinator_keys, agent=agent
        )
        return [f"{one.message} {one.remedy}" async for one in check_bus(settings)]

    assert "server's coordinator.admins" in " ".join(await findings("admin"))
    assert "add the key to an Identity" in (await findings("stranger"))[-1]
    assert "towpath invite lab --replace" in (await findings("former", cluster="lab"))[-1]
    ran = await server.run("towpath", "topics", TOWPATH_BUS_URL=server.url)
    assert "towpath.journal" in ran.out and "pass the coordinator's settings" in ran.err


def _elsewhere():
    environments = [{"name": "dev", "targets": [{"cluster": "us", "namespace": "other"}]}]
    return {"source": {"repo": "https://git.example.com/other.git"}, "environments": environments}


async def test_an_admin_works_with_their_own_key_and_a_reader_of_one_app_cannot(server):
    hub = server.hub
    await server.configure(
        document("Identity", "build", keys=[hub.signer("build").key.public], roles=on("shop", "read"))
    )
    async with bus_of(server, "admin") as bus:
        installation = await find_installation(hub.settings, bus)
        reply = await send(installation, hub.keys["admin"], ReleaseRequest(app="shop", version="1"))
        async with follow(installation) as follower:
            assert reply.answer.accepted and follower.app("shop").releases["1"].release.by == "admin"
        for message in (heartbeat(hub, "admin", "lab"), Message(topics.JOURNAL, "shop", b"{}")):
            with pytest.raises(PermanentError, match="admin may not write"):
                await bus.publish(message)
    async with bus_of(server, "build") as bus:
        with pytest.raises(PermanentError, match="build may not read every app"):
            await bus.ends([Partition(topics.JOURNAL)])


async def test_an_order_arrives_through_a_proxy_that_buffers_gives_up_and_outlives_the_server(server):
    hub, cuts = server.hub, []

    async def impatiently(request):
        headers = {"authorization": request.headers["authorization"]}
        try:
            async with asyncio.timeout(1.1 if request.path.endswith("read") else None):
                answer = await server.call("POST", request.path, None, headers, data=await request.read())
        except (TimeoutError, OSError):
            cuts.append(request.path)
            return web.Response(status=504, text="<h1>Gateway Timeout</h1>")
        return web.Response(status=answer.status, text=answer.text, headers=answer.headers)

    async with proxy_to(None) as proxy:
        proxy.intercept = impatiently
        async with bus_of(server, "lab", f"http://{proxy.address}") as bus, bus.reader({ORDERS: 0}) as reader:
            waiting = asyncio.create_task(next_order(hub, reader))
            await eventually(lambda: cuts)
            assert not reader.may_have_been_replaced()
            await server.start()
            await hub.release("1")
            assert (await waiting).release.version == "1"
            assert reader.may_have_been_replaced()


async def test_a_wrong_address_is_named(server, one_attempt):
    async with bus_of(server, "lab", f"{server.url}/elsewhere") as bus:
        with pytest.raises(TemporaryError, match="something other than `towpath serve` answered 404"):
            await bus.ends([ORDERS])
    await server.stop()
    async with bus_of(server, "lab") as bus:
        with pytest.raises(TemporaryError, match=f"{server.url}: cannot connect"):
            await bus.ends([ORDERS])
    with pytest.raises(ValueError, match="should start with https://"):
        BusSettings(url="http://towpath.example.com")

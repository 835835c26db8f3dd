import asyncio
import socket
from contextlib import asynccontextmanager

import pytest

from tests.coordinator.conftest import document
from tests.server.harness import DEV, SOURCE, event, on
from tests.support.waiting import PATIENCE, eventually
from towpath.client.bus_follower import follow
from towpath.client.journal.reading import read_history
from towpath.model.errors import PermanentError
from towpath.model.events import facts
from towpath.model.events.api import LONGEST_WAIT_SECONDS
from towpath.model.events.requests import FreezeRequest
from towpath.server import follower as fleet
from towpath.server import services
from towpath.server.api import responses


async def entries_until(follower, version):
    entries = []
    async with asyncio.timeout(PATIENCE):
        while version not in follower.app("shop").releases:
            entries += await follower.poll(1)
    return entries


async def test_nothing_is_readable_without_the_role(server):
    build, cart = (
        await server.enrol("build", "release", "operate"),
        await server.enrol("cart", *on("cart", "read")),
    )

    for path in ("/v1/updates", "/v1/journal"):
        assert (await server.get(path)).status == 401
        assert (await server.get(path, build)).message == "build lacks the role read"
        assert (await server.get(path, build, app="_system")).status == 403
        for app in ("shop", "absent"):
            answer = await server.get(path, cart, app=app)
            assert (answer.status, answer.message) == (403, f"cart lacks the role read for {app}")
    assert (await server.get("/v1/updates", cart, after="nonsense")).status == 400
    assert (await server.get("/v1/journal", cart, near="0")).status == 400


async def test_a_refusal_names_no_app_in_which_the_caller_has_no_role(server):
    token = await server.enrol("build", *on("s*", "release", "operate", "approve"))

    for kind, fields in (("release", {"version": "1"}), ("freeze", {}), ("trust", {"commit": "c" * 40})):
        answer = await server.post(token, event(f"towpath.{kind}.requested.v1", app="sx", **fields))
        assert answer.message == "there is no pipeline sx; known: shop"


async def test_a_reader_of_one_app_learns_nothing_of_the_others(server):
    token, everything = await server.enrol("shopper", *on("shop", "read")), await server.enrol("sre", "read")
    cursor = (await server.get("/v1/updates", token)).json["cursor"]
    hidden = DEV | {"targets": [{"cluster": "marker-cluster", "namespace": "dev"}]}
    await server.configure(
        document("Cluster", "marker-cluster", keys=[server.hub.signer("marker").key.public]),
        document("Identity", "marker-person", groups=["marker-group"]),
        document("Identity", "approver", groups=["leads", "marker-group"], roles=on("marker-app", "read")),
        document("Pipeline", "marker-app", source=SOURCE, environments=[hidden]),
        document("Pipeline", "shop", source=SOURCE, environments=[DEV | {"approval": {"by": ["leads"]}}]),
    )
    await server.hub.release("marker-version", "marker-app")
    await server.hub.ask(FreezeRequest(app="marker-app"))
    await server.hub.ask(FreezeRequest(reason="for all"))
    await server.hub.release("1")

    for path, query in (("/v1/updates", {}), ("/v1/updates", {"after": cursor}), ("/v1/journal", {})):
        text = (await server.get(path, token, **query)).text
        assert all(shown in text for shown in ('"version":"1"', "for all", "approver", "leads"))
        assert not any(secret in text for secret in ("marker", "cart", "sha256:"))
    assert "marker-version" in (await server.get("/v1/updates", everything)).text
    assert "marker" not in (await server.get("/v1/journal", token, app="_system", near="0")).text


@pytest.mark.parametrize("bus_url", ["sqlite", "kafka"], indirect=True)
async def test_a_follower_through_the_server_sees_what_one_on_the_bus_sees(server):
    token = await server.enrol("sre", "read")
    await server.hub.release("1")

    async with server.client(token) as served, follow(served) as follower:
        await server.deploy("lab", "1")
        await server.hub.order("us", "prepare", "1")
        await server.hub.ask(FreezeRequest(app="cart"))
        await server.hub.release("2")
        await entries_until(follower, "2")
        await server.hub.stop_for_good()
        await follower.catch_up()

        async with follow(server.hub.installation) as direct:
            assert follower.apps == direct.apps
            assert follower.configuration.to_json() == direct.configuration.to_json()
            assert follower.presence.sightings.keys() == direct.presence.sightings.keys()
        assert [one async for one in read_history(served, ["shop"])] == await server.hub.journal("shop")


async def test_a_follower_misses_no_entry_when_the_server_restarts_or_it_falls_far_behind(
    server, monkeypatch
):
    monkeypatch.setattr(fleet, "RECENT_ENTRIES", 2)
    monkeypatch.setattr(fleet, "MOST_AT_ONCE", 3)
    token = await server.enrol("sre", "read")

    async with server.client(token) as served, follow(served, ["shop"]) as follower:
        await server.stop()
        await server.hub.release("1")
        assert await follower.poll(0.05) == []
        await server.start()
        entries = await entries_until(follower, "1")
        for version in "234":
            await server.hub.release(version)
        entries += await entries_until(follower, "4")

    assert entries == (await server.hub.journal("shop"))[: len(entries)]
    assert sum(isinstance(one.data, facts.ReleaseAccepted) for one in entries) == 4


async def test_a_waiting_follower_feels_each_change_of_its_role(server, monkeypatch):
    # Only the change may end a wait.
    monkeypatch.setattr("towpath.client.served_follower._WAIT_SECONDS", LONGEST_WAIT_SECONDS)
    token = await server.enrol("sre", *on("shop", "read"))
    await server.hub.release("1")
    await server.hub.release("1", "cart")

    async with server.client(token) as served, follow(served) as follower:
        assert follower.apps.keys() == {"shop"}
        await follower.poll(0.05)
        hashes = (await server.facts(facts.ConfigurationChanged, "_system"))[-1].documents[0].spec.tokens
        await server.configure(document("Identity", "sre", tokens=hashes, roles=on("cart", "read")))
        await follower.poll(30)
        assert follower.apps.keys() == follower.configuration.pipelines.keys() == {"cart"}

        await follower.poll(0.05)
        await server.configure(document("Identity", "sre"))
        with pytest.raises(PermanentError, match="revoked"):
            await follower.poll(30)


async def test_readers_that_stall_hold_only_their_own_seats_and_are_dropped(server, monkeypatch):
    monkeypatch.setattr(services, "JOURNALS_AT_ONCE", 1)
    monkeypatch.setattr(responses, "STALL_SECONDS", 240)
    await server.start()
    slow, other = await server.enrol("slow", "read"), await server.enrol("other", "read", "release")
    # More than the sockets' buffers hold.
    for letter in "abcdefgh":
        bulky = [document("Identity", f"bulk-{number}", refs=[letter * 190_000]) for number in range(4)]
        await server.configure(*bulky)

    async def status_for(token):
        return (await server.get("/v1/journal", token, app="shop")).status

    async def has_its_seat_back():
        return await status_for(slow) == 200

    @asynccontextmanager
    async def stalling():
        with socket.socket() as stalled:
            stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            stalled.connect(("127.0.0.1", int(server.url.rpartition(":")[2])))
            stalled.sendall(
                f"GET /v1/journal HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer {slow}\r\n\r\n".encode()
            )
            stalled.setblocking(False)
            yield await asyncio.get_running_loop().sock_recv(stalled, 20)

    async with stalling() as start:
        assert b"200" in start
        assert await status_for(slow) == 429
        assert await status_for(other) == (await server.release(other)).status == 200

    monkeypatch.setattr(responses, "STALL_SECONDS", 0.5)

    async def is_dropped():
        async with stalling() as start:
            # Until the server has noticed that the first has gone, this one gets no seat.
            return b"200" in start and await eventually(has_its_seat_back)

    await eventually(is_dropped)

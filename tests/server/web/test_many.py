"""Many apps, many clusters and many viewers."""

import asyncio
import socket
from contextlib import ExitStack

from yarl import URL

from tests.coordinator.conftest import document
from tests.server.harness import SOURCE
from tests.server.web.agents import change, environment, pipeline
from tests.support.waiting import eventually
from towpath.bus.keys import PrivateKey
from towpath.model.events.requests import RejectRequest
from towpath.server.web import routes, shared_views
from towpath.views.status.overview import view_app


async def test_a_thousand_apps_and_clusters_come_in_leaves_and_only_what_changed_is_worked_out_again(
    server, agents, monkeypatch
):
    shared = document(
        "EnvironmentSet", "usual", environments=[environment("dev", "lab"), environment("prod", "us")]
    )
    await server.configure(
        shared,
        *(
            document("Pipeline", f"app-{number:04}", source=SOURCE, environmentsFrom="usual")
            for number in range(1000)
        ),
        *(document("Cluster", f"edge-{number:04}", keys=[PrivateKey().public]) for number in range(1000)),
    )
    token = await server.enrol("on-call", "read")
    assert (await server.get("/", token)).text.count('<tr id="app-') == 50
    worked_out = []
    monkeypatch.setattr(
        shared_views, "view_app", lambda state, *rest: worked_out.append(state.app) or view_app(state, *rest)
    )

    await agents.hub.release("7", "app-0777")

    assert 'id="app-app-0999"' in (await server.get("/", token, page=20)).text
    assert (await server.get("/", token, q="077")).text.count('<tr id="app-') == 11
    moving = (await server.get("/", token, show="moving")).text
    assert (moving.count('<tr id="app-'), "app-0777" in moving) == (1, True)
    assert set(worked_out) == {"app-0777"}
    clusters = (await server.get("/clusters", token)).text
    assert (clusters.count('<tr id="cluster-'), "2 of 1002 ok" in clusters) == (50, True)


async def test_viewers_who_read_nothing_hold_up_no_other(server, agents, monkeypatch):
    # Only a new entry can then end a wait.
    monkeypatch.setattr(routes, "WAIT_SECONDS", 3600)
    token, address = await server.enrol("on-call", "read"), URL(server.url)
    await server.configure(pipeline("shop", environment("dev", "lab", approval={})))
    await agents.hub.release("1")
    await agents.prepare("lab", "1", changes=[change("+" + "<" * 500_000)])
    path, live = "/apps/shop/releases/1/dev", {}

    async def next_page():
        answer = await server.call("GET", path, token, live)
        live.update({name: answer.headers[name] for name in (routes.SHOWN, routes.PLACE)})
        return answer.text

    while "&lt;&lt;" not in await next_page():
        pass
    call = f"GET {path} HTTP/1.1\r\nhost: towpath\r\nauthorization: Bearer {token}\r\n\r\n"
    with ExitStack() as stalled:
        for _ in range(5):
            connection = stalled.enter_context(socket.socket())
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            connection.connect((address.host, address.port))
            # Answers of 2 MB each, which is more than the buffers on the way can take.
            connection.sendall(call.encode() * 6)

        waiting = asyncio.create_task(next_page())
        await agents.hub.ask(RejectRequest(app="shop", version="1", environment="dev", reason="too long"))
        text = await waiting
        while "too long" not in text:
            text = await next_page()
        assert (await server.get("/readyz")).status == 200


async def test_a_page_that_would_look_the_same_is_not_sent_again(server, monkeypatch):
    monkeypatch.setattr(routes, "WAIT_SECONDS", 0.01)
    token = await server.enrol("on-call", "read")

    async def is_spared():
        first = await server.get("/", token)
        again = await server.call(
            "GET", "/", token, {name: first.headers[name] for name in (routes.SHOWN, routes.PLACE)}
        )
        return (again.status, again.text) == (204, "")

    assert await eventually(is_spared)

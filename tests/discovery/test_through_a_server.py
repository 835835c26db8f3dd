"""Discovery that reaches the bus through the server, and what readers there are shown of it."""

from tests.coordinator.conftest import document
from tests.server.conftest import server  # noqa: F401
from tests.server.harness import on
from towpath.bus.connection import open_bus
from towpath.client.bus_follower import follow
from towpath.runtime.settings.bus import BusSettings


async def test_a_reader_is_told_why_nothing_was_released_and_only_of_its_own_apps(
    discovery,
    server,  # noqa: F811
    git_repo,
):
    git_repo.commit({"a.yaml": ""})
    key = discovery.hub.signer("discovery").key
    await discovery.configure(
        document("Identity", "discovery", keys=[key.public], roles=["discover", "read"]),
        *(
            discovery.pipeline(app, {"repo": git_repo.url, "branch": branch}, {"source": "default"})
            for app, branch in (("shop", "shops"), ("cart", "carts"), ("mail", "main"))
        ),
    )
    token = await server.enrol("reader", *on("shop", "read"))
    async with open_bus(BusSettings(url=server.url), key) as relayed:
        await discovery.start(relayed)
        await discovery.stop()
    assert len(await discovery.versions("mail")) == 1

    said = (await server.towpath(token, "why", "shop")).out
    assert "shop has no release yet" in said
    assert "no branch or tag shops" in said
    for told in (
        (await server.get("/apps/shop", token)).text,
        (await server.get("/?show=trouble", token)).text,
        (await server.towpath(token, "status", "shop")).out,
        (await server.towpath(token, "doctor")).out,
    ):
        assert ("no branch or tag shops" in told, "carts" in told) == (True, False)
    async with server.client(token) as installation, follow(installation) as follower:
        [report] = follower.world().feeds.values()
    assert report.remarks.keys() == {"shop"}

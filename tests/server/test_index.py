"""A real coordinator's index, through a login and over the relay."""

from datetime import timedelta
from types import SimpleNamespace

import pytest

from tests.client.index.conftest import small_segments  # noqa: F401
from tests.client.index.journals import Questions
from tests.coordinator.conftest import document
from tests.server.harness import on
from tests.support.waiting import eventually
from towpath.bus import topics
from towpath.bus.connection import open_bus
from towpath.client.index import building
from towpath.client.index.partition import open_index
from towpath.client.index.replay import parts_of_chain, replay
from towpath.client.installation import find_installation
from towpath.coordinator import indexer
from towpath.model.events.requests import SYSTEM, FreezeRequest
from towpath.rules.auth.access import principal_of
from towpath.rules.auth.visibility import Visibility
from towpath.rules.partition import PartitionState
from towpath.runtime.settings.bus import BusSettings
from towpath.views.history.events import EVENTS, Selection
from towpath.views.history.segments import Wanted
from towpath.views.history.snapshots import Snapshot


@pytest.fixture(autouse=True)
def _eager_indexer(monkeypatch, small_segments):  # noqa: F811
    monkeypatch.setattr(indexer, "LOOK_SECONDS", 0.05)
    monkeypatch.setattr(indexer, "FEWEST_NEW_RECORDS", 1)
    monkeypatch.setattr(indexer, "_HEAD_BYTES_PER_RECORD", 10**9)
    monkeypatch.setattr(building, "SEGMENT_RECORDS", 4)


async def indexed_journal(server):
    hub = server.hub
    await hub.ask(FreezeRequest(app="cart", environment="prod", reason="the secret merger"))
    for version in "12":
        for app in ("shop", "cart"):
            await hub.release(version, app)
            await hub.deploy("lab", version, app)
        await server.configure(document("Cluster", f"other-{version}", keys=[hub.signer(version).key.public]))

    async def is_indexed():
        for partition, end in (await hub.bus.ends(await hub.bus.partitions(topics.JOURNAL))).items():
            async with open_index(hub.installation, partition.number) as index:
                assert not end or (await index.read_head() and index.head.anchor.offset == end - 1)
        return True

    await eventually(is_indexed)
    await hub.stop_for_good()
    journal = SimpleNamespace(events=await hub.journal(), state=PartitionState())
    for event in journal.events:
        journal.state.apply(event.subject, event.data, event.time)
    return journal


async def from_the_end(installation):
    items = []
    await replay(installation, (), Wanted.at(None), items.append)
    return items


async def test_each_reader_gets_through_the_index_what_its_roles_show_of_the_journal(server):
    hub, key = server.hub, server.hub.signer("dev").key.public
    tokens = await server.enrol("sre", "read"), await server.enrol("dev", *on("shop", "read"), keys=[key])
    journal = await indexed_journal(server)
    configuration, last = journal.state.configuration, journal.events[-1].time
    own = Visibility(principal_of(key, {}, configuration), configuration, journal.state.apps)

    for token, visibility in zip(tokens, (None, own), strict=True):
        async with server.client(token) as served:
            questions = Questions(journal, served, visibility)
            await questions.ask_some()
            await questions.history(Selection(EVENTS, since=last - timedelta(milliseconds=1)))
            await questions.status_at(None, last)
            items = await from_the_end(served)
        snapshots = {one.chain for one in items if isinstance(one, Snapshot) and one.position}
        assert snapshots == {SYSTEM, "shop", *([] if visibility else ["cart"])}
        sent = "".join(one.model_dump_json() for one in items)
        assert [word in sent for word in ("cart", "merger", "other-1")] == [visibility is None] * 3

    async with open_bus(BusSettings(url=server.url), hub.keys["admin"]) as bus:
        relayed = await find_installation(hub.settings, bus)
        await Questions(journal, relayed).ask_some()
        assert all(one.position for one in await from_the_end(relayed) if isinstance(one, Snapshot))


async def test_a_search_does_not_tell_who_acted_in_entries_that_are_withheld(server):
    token = await server.enrol("dev", *on("shop", "read"))
    await indexed_journal(server)

    async with server.client(token) as served:
        known, unknown = [await parts_of_chain(served, SYSTEM, Wanted(by=[one])) for one in ("adm", "xyz")]

    assert known == unknown


async def test_a_command_of_another_version_is_sent_whole_chains(server):
    token = await server.enrol("sre", "read")
    journal = await indexed_journal(server)

    async with server.client(token) as served:
        items = []
        await replay(served, ["shop"], Wanted.at(None).model_copy(update={"format": 0}), items.append)

    assert items == [one for one in journal.events if one.subject == "shop"]

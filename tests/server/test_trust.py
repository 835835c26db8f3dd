"""What the coordinator believes on the bus: who speaks for whom, floods, and keys that are rotated."""

import asyncio
import uuid
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from tests.coordinator.conftest import document
from tests.server.harness import new_token, on
from tests.support.waiting import eventually
from towpath.agent.orders import OrderReader
from towpath.bus import topics
from towpath.bus.keys import PrivateKey
from towpath.bus.signatures import KEY_HEADER
from towpath.client.bus_follower import follow
from towpath.client.journal.checkpoints import latest_states
from towpath.client.journal.reading import find_entry
from towpath.client.requests import send_event
from towpath.coordinator.intake import IDLE_REQUESTS_JOURNALED
from towpath.model.documents.credentials import token_hash
from towpath.model.events import facts
from towpath.model.events.configure import ConfigureRequest
from towpath.model.events.requests import ApproveRequest, ReleaseRequest

RELEASE = ReleaseRequest(app="shop", version="1")


async def ask_as(hub, forwarder, name, request=RELEASE):
    signer = hub.signer(forwarder)
    event = signer.event(request, onbehalfof=name, expirytime=datetime.now(UTC) + timedelta(minutes=1))
    return (await send_event(hub.installation, signer, event, timedelta(seconds=60))).answer


async def test_only_those_granted_it_speak_for_others_and_never_for_admins_or_holders_of_keys(server):
    hub, everything = server.hub, ["release", "identities"]

    def key_of(name):
        return [hub.signer(name).key.public]

    await server.configure(
        document("Identity", "signer", keys=key_of("signer"), roles=everything),
        document("Identity", "narrow", keys=key_of("narrow"), speaksFor=["ci-*"], roles=everything),
    )
    await server.enrol("build", "release")
    await server.enrol("ci-reader", "read")

    for forwarder, name, cause in (
        ("signer", "build", "signer may not speak for build"),
        ("admin", "build", "admin may not speak for build"),
        ("narrow", "build", "narrow may not speak for build"),
        ("serve", "admin", "nobody may speak for admin"),
        ("serve", "signer", "neither `tokens` nor `oidc`"),
        ("serve", "ghost", "there is no identity ghost"),
        ("narrow", "ci-reader", "ci-reader lacks the role release"),
        ("serve", None, "serve lacks the role release"),
    ):
        answer = await ask_as(hub, forwarder, name)
        assert (answer.accepted, cause in answer.message) == (False, True), answer

    assert [(one.data.by, one.data.via) for one in await hub.journal("shop")] == [
        ("ci-reader", "narrow"),
        ("serve", None),
    ]


async def test_two_identities_cannot_share_a_token(hub):
    shared = [token_hash(new_token())]

    answer = await hub.ask(
        ConfigureRequest(documents=[document("Identity", name, tokens=shared) for name in "ab"])
    )

    assert [one.message.partition(";")[0] for one in answer.mistakes] == ["Identity/a has this token too"]


async def test_a_flood_of_every_sort_neither_stalls_real_work_nor_fills_the_journal(server):
    hub = server.hub
    await server.configure(
        document("Identity", "build", keys=[hub.signer("build").key.public], roles=on("shop", "release"))
    )
    await server.enrol("victim", "release")
    taken = hub.sealed(RELEASE, "build")
    await hub.bus.publish(taken)
    await hub.order("lab", "prepare", "1")
    other = ReleaseRequest(app="shop", version="2")

    for number in range(60):
        good = hub.sealed(other, "build")
        for message in (
            replace(good, headers={}),
            replace(good, value=good.value.replace(b'"version":"2"', b'"version":"3"')),
            taken,
            hub.sealed(other, "build", expirytime=datetime.now(UTC) - timedelta(seconds=1)),
            hub.sealed(other, "stranger"),
            hub.sealed(other, "build", onbehalfof="victim"),
            hub.sealed(ApproveRequest(app="shop", version="1", environment="dev"), "build"),
            hub.sealed(ConfigureRequest(documents=[document("Identity", "x")]), "build"),
            hub.sealed(ReleaseRequest(app=f"app-{number}", version="1"), "build"),
        ):
            await hub.bus.publish(message)
    await server.deploy("lab", "1")
    await hub.order("us", "prepare", "1")
    last_refusal = await hub.ask(ApproveRequest(app="shop", version="1", environment="dev"), "build")
    assert (await hub.ask(ReleaseRequest(app="shop", version="real"), "build")).accepted

    assert "build lacks the role approve" in last_refusal.message
    assert [one.version for one in await server.releases()] == ["1", "real"]
    answered = [one.data for one in await hub.journal() if isinstance(one.data, facts.RequestAnswered)]
    assert (
        0
        < sum(not one.answer.accepted for one in answered)
        <= (IDLE_REQUESTS_JOURNALED + 2) * hub.installation.partitions
    )
    for partition_state in (
        await latest_states(hub.installation, range(hub.installation.partitions))
    ).values():
        assert all(chain.position for chain in partition_state.chains.values())
    told = " ".join(one.answer.message for one in await hub.replies())
    for cause in (
        "not signed",
        "does not match",
        "expired",
        "not a known key",
        "may not speak",
        "role identities",
    ):
        assert cause in told


async def test_an_identitys_and_a_clusters_keys_overlap_and_the_old_ones_then_count_for_nothing(server):
    hub = server.hub

    async def list_keys(*ages):
        keys = {name: [hub.signer(name + age).key.public for age in ages] for name in ("build", "lab")}
        await server.configure(
            document("Identity", "build", keys=keys["build"], roles=["release"]),
            document("Cluster", "lab", keys=keys["lab"]),
        )

    await list_keys("", "-new")
    assert (await hub.ask(RELEASE, "build")).accepted
    assert (await hub.ask(ReleaseRequest(app="cart", version="1"), "build-new")).accepted
    await hub.answer(await hub.order("lab", "prepare", "1"), signed_by="lab")
    await hub.answer(await hub.order("lab", "prepare", "1", "cart"), signed_by="lab-new")
    apply = await hub.order("lab", "apply", "1")
    await hub.order("lab", "apply", "1", "cart")

    await list_keys("-new")
    await hub.answer(apply, signed_by="lab")
    await hub.answer(apply, signed_by="lab-new")
    await hub.order("us", "prepare", "1")

    assert "not a known key" in (await hub.ask(ReleaseRequest(app="shop", version="2"), "build")).message
    assert [one.mark[1] for one in await server.facts(facts.TargetReported)] == [0, 3]


class RecordingDispatcher:
    """Stands where an agent's dispatcher would."""

    def __init__(self):
        self.orders, self.has_acted = {}, False

    def note(self, order):
        self.orders[order.key] = order

    def note_tombstone(self, key):
        self.orders.pop(key, None)
        return True

    def forget_notes(self):
        self.orders.clear()

    def act(self):
        self.has_acted = True


async def orders_believed(hub, cluster):
    notes = RecordingDispatcher()
    reading = asyncio.create_task(OrderReader(hub.settings, cluster, hub.bus, notes).follow())
    await eventually(lambda: notes.has_acted)
    reading.cancel()
    await asyncio.wait([reading])
    return notes.orders


async def restart_believing(hub, *keys):
    await hub.stop()
    public = [key.public for key in keys]
    hub.keys["coordinator"] = keys[-1]
    hub.settings = hub.settings.model_copy(update={"coordinator_keys": public})
    hub.installation = replace(hub.installation, coordinator_keys=public)
    hub.start()
    # Its answer comes once every partition has been taken.
    assert (await hub.ask(ConfigureRequest(documents=[document("Identity", uuid.uuid4().hex)]))).accepted


@pytest.mark.parametrize("bus_url", ["sqlite", "kafka"], indirect=True)
async def test_the_coordinators_old_key_can_be_dropped_everywhere_and_nothing_is_stranded(hub):
    old, former = hub.keys["coordinator"], hub.signer("coordinator")
    await hub.release("1")
    await hub.deploy("lab", "1")
    await hub.order("us", "prepare", "1")
    await hub.release("1", "cart")
    await hub.answer(await hub.order("lab", "prepare", "1", "cart"))
    running = await hub.order("lab", "apply", "1", "cart")
    orders = {cluster: await orders_believed(hub, cluster) for cluster in ("lab", "us")}
    history = await hub.journal("shop")
    assert [(key, one.withdrawn) for there in orders.values() for key, one in sorted(there.items())] == [
        ("cart/dev/dev/desired", False),
        ("shop/dev/dev/desired", True),
        ("shop/prod/prod/prepare/1", False),
    ]
    unknown = running.model_copy(update={"sequence": 99})
    await hub.bus.publish(former.message(topics.promotions("lab"), unknown.key, unknown))

    await hub.set_up("mail", dependsOn=[{"app": "shop"}])
    await restart_believing(hub, old, new := PrivateKey())
    await restart_believing(hub, new)

    assert {cluster: await orders_believed(hub, cluster) for cluster in orders} == orders
    signed_anew = [
        one
        for one in await hub.records(topics.promotions("lab"))
        if one.headers.get(KEY_HEADER) == new.public
    ]
    assert len(signed_anew) == 2
    assert (await hub.journal("shop"))[: len(history)] == history
    assert await find_entry(hub.installation, "shop", 0, lambda fact: isinstance(fact, facts.ReleaseAccepted))
    async with follow(hub.installation) as follower:
        assert follower.presence.versions["shop"] == {"dev": "1"}
        chain = follower.partition_state("shop").chain("shop")

    forged = former.event(
        facts.EnvironmentBarred(environment="dev"), "shop", position=chain.position + 1, previous=chain.head
    )
    await hub.bus.publish(former.seal(topics.JOURNAL, "shop", forged))
    await hub.deploy("us", "1")
    await restart_believing(hub, new, newest := PrivateKey())
    await restart_believing(hub, newest)
    await hub.answer(running)
    await hub.order("us", "prepare", "1", "cart")
    journal = await hub.journal("shop")
    assert journal[: len(history)] == history
    assert not any(isinstance(one.data, facts.EnvironmentBarred) for one in journal)

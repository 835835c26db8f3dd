"""Joining with a token, through a real server and coordinator."""

import asyncio
import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from tests.coordinator.conftest import document
from tests.support.waiting import eventually
from towpath.bus import topics
from towpath.bus.connection import open_bus
from towpath.bus.interface import Partition
from towpath.bus.keys import PrivateKey
from towpath.client.bus_follower import follow
from towpath.client.invitations import InvitationToken, join
from towpath.client.requests import send
from towpath.install.invitations import new_token
from towpath.model.base import content_hash
from towpath.model.errors import InputError, PermanentError
from towpath.model.events import facts
from towpath.model.events.requests import FreezeRequest, InviteRequest, JoinRequest
from towpath.runtime.settings.bus import BusSettings
from towpath.runtime.settings.process import Settings
from towpath.views.history.narrator import Narrator


async def ask_to_invite(server, cluster="eu", who="admin", duration="1h", **fields):
    token = new_token(server.hub.settings, cluster)
    request = InviteRequest(cluster=cluster, invitation=token.key.public, duration=duration, **fields)
    return token, await server.hub.ask(request, who)


async def invite(server, *arguments, **fields):
    token, answer = await ask_to_invite(server, *arguments, **fields)
    assert answer.accepted, answer
    return token


async def join_with(server, token, key=None):
    settings = Settings(bus={"url": server.url}, coordinator_keys=token.membership.coordinator_keys)
    await join(settings, token, key := key or PrivateKey().public)
    return key


async def clusters(server):
    async with follow(server.hub.installation, []) as follower:
        return follower.configuration.clusters


async def test_a_cluster_joins_once_under_its_name_and_labels_and_the_journal_names_the_inviter(server):
    hub = server.hub
    await server.configure(
        document("Identity", "ada", keys=[hub.signer("ada").key.public], roles=["identities"])
    )
    token = InvitationToken.parse((await invite(server, who="ada", labels={"tier": "prod"})).text)
    keys = [PrivateKey().public for _ in range(2)]

    outcomes = await asyncio.gather(*(join_with(server, token, key) for key in keys), return_exceptions=True)

    [winner], [refusal] = (
        [one for one in outcomes if isinstance(one, kind)] for kind in (str, PermanentError)
    )
    assert "the invitation of eu has been used" in str(refusal)
    await join_with(server, token, winner)
    joined = (await clusters(server))["eu"]
    assert (joined.spec.keys, joined.metadata.labels) == ([winner], {"tier": "prod"})
    narrator = Narrator({})
    told = [one for event in await hub.journal("_system") for one in narrator.tell(event)]
    assert [(one.event, one.by) for one in told if one.event in ("invited", "joined")] == [
        ("invited", "ada"),
        ("joined", "ada"),
    ]
    await server.configure(delete=["Cluster/eu"])
    with pytest.raises(PermanentError, match="does not know the invitation"):
        await join_with(server, token, winner)


async def test_an_expired_replaced_or_renamed_invitation_is_refused(server):
    brief, replaced, latest = (
        await invite(server, "ap", duration="1ms"),
        await invite(server),
        await invite(server),
    )
    [invited, *_] = await server.facts(facts.ClusterInvited, "_system")
    await eventually(lambda: datetime.now(UTC) > invited.invitation.expires)
    renamed = latest.model_copy(update={"membership": latest.membership.model_copy(update={"cluster": "us"})})

    for token, cause in (
        (brief, "the invitation of ap expired at"),
        (replaced, "a later one has replaced it"),
        (renamed, "the invitation is not for us"),
    ):
        with pytest.raises(PermanentError, match=cause):
            await join_with(server, token)
    with pytest.raises(PermanentError, match="Cluster/us has this key too"):
        await join_with(server, latest, server.hub.keys["us"].public)
    assert set(await clusters(server)) == {"lab", "us"}
    await join_with(server, latest)


def test_a_token_survives_being_wrapped_and_no_other_change():
    text = new_token(Settings(bus={"url": "sqlite:x"}, coordinator_keys=[PrivateKey().public]), "eu").text
    token = InvitationToken.parse(text)

    assert InvitationToken.parse(f"\ufeff{text[:70]}\r\n {text[70:]}\r\n") == token
    for altered in (
        text[:-3],
        text[:60],
        text[:90] + text[91:],
        text[:90] + text[90:99].swapcase() + text[99:],
    ):
        with pytest.raises(InputError, match="cut short or altered") as refusal:
            InvitationToken.parse(altered)
        assert text[30:50] not in str(refusal.value)


async def test_the_server_cannot_use_an_invitation_for_a_key_of_its_own(server):
    hub, token, own = server.hub, await invite(server), PrivateKey().public
    await server.enrol("boss", "identities")
    hub.keys["invited"] = token.key
    honest = hub.sealed(JoinRequest(cluster="eu", agent_key=(agents := PrivateKey().public)), "invited")
    swapped = replace(honest, value=honest.value.replace(agents.encode(), own.encode()))
    request = JoinRequest(cluster="eu", agent_key=own)
    forged = [swapped, hub.sealed(request, "serve"), hub.sealed(request, "serve", onbehalfof="boss")]

    for message in forged:
        await hub.bus.publish(message)

    async def answers():
        replies = {one.request: one.answer for one in await hub.replies()}
        found = [replies.get(content_hash(one.value)) for one in forged]
        return all(found) and found

    assert not any(answer.accepted for answer in await eventually(answers))
    assert "eu" not in await clusters(server)
    secret = json.loads(token.model_dump_json())["secret"].encode()
    assert not any(secret in one.value for one in await hub.records(topics.REQUESTS))


async def test_an_invitation_can_do_nothing_else_and_reads_no_other_answer(server):
    hub, token = server.hub, await invite(server)
    await hub.release("marker")

    reply = await send(hub.installation, token.key, FreezeRequest(), timedelta(seconds=60))

    assert not reply.answer.accepted
    async with open_bus(BusSettings(url=server.url), token.key) as bus:
        async with bus.reader({Partition(topics.REPLIES): 0}) as reader:
            assert {record.key async for record in reader.drain()} == {"_system"}
        with pytest.raises(PermanentError, match="may not read"):
            await bus.ends([Partition(topics.promotions("eu"))])


async def test_inviting_needs_the_role_and_replaces_a_cluster_only_when_asked(server):
    hub = server.hub
    await server.configure(
        document("Identity", "dev", keys=[hub.signer("dev").key.public], roles=["configure"])
    )
    for cause, fields in {
        "dev lacks the role identities": {"who": "dev"},
        "there is a Cluster us already": {"cluster": "us"},
        "at most 7d": {"duration": "8d"},
    }.items():
        assert cause in (await ask_to_invite(server, **fields))[1].message

    overtaken = await invite(server)
    await server.configure(document("Cluster", "eu", keys=[PrivateKey().public], suspended=True))
    with pytest.raises(PermanentError, match="has been configured since it was invited"):
        await join_with(server, overtaken)
    key = await join_with(server, await invite(server, replace=True))
    assert (await clusters(server))["eu"].spec.to_json() == {"keys": [key], "suspended": True}

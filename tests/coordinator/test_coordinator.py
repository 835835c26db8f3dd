import asyncio
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from structlog.testing import capture_logs

from tests.coordinator.conftest import document
from tests.support.waiting import eventually
from towpath.bus import topics
from towpath.bus.interface import Message
from towpath.bus.keys import PrivateKey
from towpath.client.bus_follower import follow, replay
from towpath.client.journal import checkpoints
from towpath.client.journal.reading import find_entry
from towpath.client.requests import send
from towpath.coordinator import intake
from towpath.model.errors import PermanentError, TemporaryError
from towpath.model.events import facts
from towpath.model.events.configure import ConfigureRequest
from towpath.model.events.requests import AbortRequest, FreezeRequest, ImageRequest, ReleaseRequest
from towpath.model.events.status import Change
from towpath.rules import engine
from towpath.rules.decide import RECENT_RELEASES
from towpath.rules.partition import PartitionState

on_sqlite = pytest.mark.parametrize("bus_url", ["sqlite"], indirect=True)
on_kafka = pytest.mark.parametrize("bus_url", ["kafka"], indirect=True)


def of_type(events, kind):
    return [event.data for event in events if isinstance(event.data, kind)]


async def is_current(hub, version, environment, app="shop"):
    current = (await hub.state(app)).environment(environment).current
    return current is not None and current.version == version


async def test_input_that_arrives_while_no_coordinator_runs_takes_effect_once(hub):
    await hub.release("1")
    await hub.answer(await hub.order("lab", "prepare", "1"))
    apply = await hub.order("lab", "apply", "1")
    await hub.stop()

    await hub.answer(apply)
    repeated = hub.sealed(ReleaseRequest(app="cart", version="7"))
    for _ in range(2):
        await hub.bus.publish(repeated)
    hub.start()
    await hub.deploy("us", "1")
    await eventually(lambda: is_current(hub, "1", "prod"))
    await hub.release("8", "cart")

    journal = await hub.journal()
    assert sorted(one.release.version for one in of_type(journal, facts.ReleaseAccepted)) == ["1", "7", "8"]
    assert [one.environment for one in of_type(journal, facts.RolloutStarted)] == ["dev", "prod"]
    assert [one.answer.message for one in await hub.replies()].count("cart 7 was accepted") == 2


async def test_a_checkpoint_and_its_tail_give_what_a_whole_replay_gives(hub, monkeypatch):
    monkeypatch.setattr("towpath.model.events.storage.PART_SIZE", 300)
    # One slow checkpoint would put off the next for minutes.
    monkeypatch.setattr("towpath.coordinator.pacing._BETWEEN_CHECKPOINTS", 0)
    for version in "12":
        await hub.release(version)
        await hub.deploy("lab", version)
        await hub.deploy("us", version)
    await eventually(lambda: is_current(hub, "2", "prod"))
    number = hub.installation.partition_of("shop")

    async def is_saved():
        return (
            "2" in (await checkpoints.latest_states(hub.installation, [number]))[number].app("shop").releases
        )

    await eventually(is_saved)
    await hub.stop_for_good()
    # A checkpoint that was cut short, and one that a stranger wrote, must both be passed over.
    first_part = next(checkpoints.parts_of(PartitionState(offset=10**6), number)).model_copy(
        update={"count": 2}
    )
    await hub.bus.publish(hub.signer("coordinator").message(topics.CHECKPOINTS, "0", first_part, number))
    forged = next(checkpoints.parts_of(PartitionState(), number))
    await hub.bus.publish(hub.signer("stranger").message(topics.CHECKPOINTS, "0", forged, number))

    replayed = PartitionState()
    for record in await hub.records(topics.JOURNAL):
        if record.partition.number == number:
            replay(hub.installation, replayed, record)

    saved = (await checkpoints.latest_states(hub.installation, [number]))[number]
    assert "2" in saved.apps["shop"].releases
    assert await hub.state() == replayed.apps["shop"]


async def test_what_does_not_authenticate_is_not_journaled_and_the_next_good_request_runs(hub):
    request = ReleaseRequest(app="shop", version="1")
    good = hub.sealed(request)
    for bad in (
        Message(topics.REQUESTS, "shop", b"\xff not JSON"),
        Message(topics.REQUESTS, "shop", None),
        replace(good, headers={}),
        replace(good, value=good.value.replace(b'"version":"1"', b'"version":"6"')),
        hub.sealed(request, who="stranger"),
        hub.sealed(request, who="lab"),
        hub.sealed(request, expirytime=datetime.now(UTC) - timedelta(seconds=1)),
        hub.sealed(request, expirytime=None),
    ):
        await hub.bus.publish(bad)

    await hub.release("2")

    assert [one.answer.message for one in of_type(await hub.journal("shop"), facts.RequestAnswered)] == [
        "shop 2 was accepted"
    ]
    refusals = " ".join(one.answer.message for one in await hub.replies() if not one.answer.accepted)
    for cause in ("not signed", "does not match", "not a known key", "expired", "needs an expirytime"):
        assert cause in refusals


@on_sqlite
async def test_an_apps_versions_are_announced_for_as_long_as_another_depends_on_it(hub):
    async def announced():
        async with follow(hub.installation) as follower:
            return follower.presence.versions

    await hub.release("1")
    await hub.deploy("lab", "1")
    await eventually(lambda: is_current(hub, "1", "dev"))
    assert await announced() == {}

    await hub.set_up("cart", dependsOn=[{"app": "shop", "version": ">=1"}])
    await hub.release("1", "cart")
    await hub.deploy("lab", "1", "cart")
    assert await announced() == {"shop": {"dev": "1"}}

    await hub.set_up("cart")
    assert await announced() == {"shop": {}}


@on_sqlite
async def test_a_cluster_is_believed_only_about_itself(hub):
    await hub.release("1")
    await hub.answer(await hub.order("lab", "prepare", "1"))
    apply = await hub.order("lab", "apply", "1")

    await hub.answer(apply, signed_by="us")
    await hub.ask(AbortRequest(app="shop", version="1", environment="dev"))

    assert not await is_current(hub, "1", "dev")
    assert [one.report.phase for one in of_type(await hub.journal("shop"), facts.TargetReported)] == [
        "prepared"
    ]


async def test_a_request_in_the_wrong_partition_is_decided_by_its_apps_owner(hub):
    wrong = 1 - hub.installation.partition_of("shop")

    await hub.bus.publish(hub.sealed(ReleaseRequest(app="shop", version="1"), partition=wrong))

    await hub.order("lab", "prepare", "1")
    assert wrong not in {
        one.partition.number for one in await hub.records(topics.JOURNAL) if one.key == "shop"
    }


@on_kafka
async def test_two_coordinators_share_the_apps_and_obey_a_freeze_once_it_has_been_answered(hub):
    apps = list({hub.installation.partition_of(app): app for app in "abcdefgh"}.values())
    assert len(apps) == 2
    with capture_logs() as logged:
        hub.start()
        await eventually(lambda: any(line["event"] == "took a partition" for line in logged))
    await hub.set_up(*apps)
    for app in apps:
        await hub.release("1", app)

    assert (await hub.ask(FreezeRequest(environment="dev"))).accepted
    await hub.stop()

    for app in apps:
        await hub.answer(await hub.order("lab", "prepare", "1", app))

        async def waits(app=app):
            return [wait.gate for wait in (await hub.state(app)).rollout_of("1", "dev").waits]

        assert await eventually(waits) == ["freeze"]


async def test_a_coordinator_that_was_fenced_builds_its_state_again(hub):
    await hub.release("1")

    async with hub.bus.writer(hub.installation.partition_of("shop")):
        await hub.release("2")

    assert [one.release.number for one in of_type(await hub.journal("shop"), facts.ReleaseAccepted)] == [
        1,
        2,
    ]


@on_sqlite
async def test_an_archived_release_and_a_list_of_changes_are_found_in_the_journal(hub):
    await hub.release("0", images=[ImageRequest(name="web", reference="acme/web:old")])
    prepare = await hub.order("lab", "prepare", "0")
    change = Change(step="deploy", api_version="v1", kind="ConfigMap", name="settings", effect="created")
    await hub.answer(prepare, changes=[change])

    async def has_ended():
        return (rollout := (await hub.state()).rollout_of("0", "dev")) and not rollout.is_open and rollout

    cited = (await eventually(has_ended)).legs["lab/dev"].prepare.changes
    for number in range(RECENT_RELEASES):
        await hub.release(str(number + 1))
    assert "0" in (await hub.state()).archived

    answer = await hub.release("hotfix", based_on="0")
    listed = await find_entry(
        hub.installation, "shop", cited.near, lambda one: isinstance(one, facts.ChangesListed)
    )

    assert "starts from the lock of 0" in answer.details
    assert listed.changes == [change]


@on_sqlite
async def test_an_app_that_the_rules_fail_on_does_not_stop_the_others(hub, monkeypatch):
    neighbour = next(
        app for app in "abcdefgh" if hub.installation.journal_of(app) == hub.installation.journal_of("shop")
    )
    await hub.set_up(neighbour)
    decide_next = engine.decide_next
    monkeypatch.setattr(
        engine,
        "decide_next",
        lambda state, world: 1 / 0 if state.app == "shop" else decide_next(state, world),
    )

    # The default logger takes seconds to print a traceback's variables.
    with capture_logs():
        await hub.release("1")
        refused = await hub.ask(ReleaseRequest(app="shop", version="2"))
        await hub.release("1", neighbour)

    assert "the coordinator failed on it" in refused.message
    await hub.order("lab", "prepare", "1", neighbour)


@on_sqlite
async def test_the_journal_ignores_strangers_and_replays_but_not_a_gap(hub):
    await hub.release("1")
    await hub.stop()
    before = await hub.state()
    first = next(one for one in await hub.records(topics.JOURNAL) if one.key == "shop")
    fact, position = facts.EnvironmentBarred(environment="dev"), len(await hub.journal("shop")) + 1

    async def append(who, position):
        signer = hub.signer(who)
        await hub.bus.publish(
            signer.seal(topics.JOURNAL, "shop", signer.event(fact, "shop", position=position))
        )

    await hub.bus.publish(Message(topics.JOURNAL, "shop", first.value, first.headers))
    await append("stranger", position)
    assert await hub.state() == before

    await append("coordinator", position + 1)
    with pytest.raises(PermanentError, match=f"entry {position + 1} of shop, and does not follow"):
        await hub.state()


@on_sqlite
async def test_settings_with_the_wrong_coordinator_key_give_an_error_and_not_an_empty_fleet(hub):
    mistaken = replace(hub.installation, coordinator_keys={PrivateKey().public})

    with pytest.raises(PermanentError, match="check the settings"):
        async with follow(mistaken):
            pass
    with pytest.raises(PermanentError, match="check the settings"):
        await send(mistaken, hub.keys["admin"], ReleaseRequest(app="shop", version="1"))


@on_sqlite
async def test_no_answer_says_that_a_release_may_stand(hub):
    await hub.stop()

    with pytest.raises(TemporaryError, match="the release may stand: a coordinator may still take it until"):
        await send(
            hub.installation,
            hub.keys["admin"],
            ReleaseRequest(app="shop", version="1"),
            timedelta(seconds=0.1),
        )

    hub.start()
    await asyncio.wait_for(hub.order("lab", "prepare", "1"), 60)


@on_sqlite
async def test_a_forged_heartbeat_does_not_hide_the_real_one_before_it(hub):
    real = next(one for one in await hub.records(topics.HEARTBEATS) if one.key == "lab")

    await hub.bus.publish(Message(topics.HEARTBEATS, "lab", b"{}", real.headers))

    async with follow(hub.installation) as follower:
        assert follower.world().silence("lab") is None


@on_sqlite
async def test_a_flood_of_requests_is_refused_but_not_a_repeat_or_another_identity(hub, monkeypatch):
    monkeypatch.setattr(intake, "REQUEST_BURST", 2)
    monkeypatch.setattr(intake, "_REQUESTS_PER_MINUTE", 0)
    build = document("Identity", "build", keys=[hub.signer("build").key.public], roles=["release"])
    assert (await hub.ask(ConfigureRequest(documents=[build]))).accepted
    await hub.stop()
    hub.start()
    flood = [hub.sealed(ReleaseRequest(app="shop", version=version), who="build") for version in "123"]

    for message in (*flood, flood[0]):
        await hub.bus.publish(message)
    await hub.release("4")

    assert Counter(one.answer.message for one in await hub.replies()) >= Counter(
        {
            "shop 1 was accepted": 2,
            "refused: build makes more than 0 requests a minute; try again later": 1,
        }
    )
    assert list((await hub.state()).releases) == ["1", "2", "4"]

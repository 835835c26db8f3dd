import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from standardwebhooks import Webhook, WebhookVerificationError
from structlog.testing import capture_logs

from tests.coordinator.conftest import document
from tests.monitoring.activity import beat, drift, fail, pipeline
from tests.monitoring.receivers import mailbox
from tests.server.harness import ServerHarness
from tests.support.waiting import eventually
from towpath.bus import topics
from towpath.bus.interface import Message
from towpath.bus.keys import PrivateKey
from towpath.model.documents.kinds import Cluster
from towpath.model.documents.notification import Apprise, Bookmark, Notice, SenderClaim
from towpath.model.errors import InputError, TemporaryError
from towpath.model.events.configure import ConfigureRequest
from towpath.model.events.requests import FreezeRequest, RollbackRequest
from towpath.model.events.status import Heartbeat
from towpath.rules.config.configuration import Configuration
from towpath.rules.world import Sighting, World
from towpath.runtime.settings.serve import NotificationSettings
from towpath.server.notifications import queues
from towpath.server.notifications import sender as lease
from towpath.server.notifications.producer import Silences
from towpath.server.notifications.receivers import allowed_origin, tell_service
from towpath.server.notifications.topic import NotificationTopic, QueuedNotice

UNRULY = "<!channel> @everyone <b>x</b> [pay](https://example.com) *a* _b_ `c` \x1b[2J\n# heading"


@pytest.fixture
def serve(server, receiver):
    async def serve(*documents, **settings):
        # Or the server without these settings would claim the turn to send, and might not give it back.
        await server.stop()
        await server.configure(*documents)
        await server.start(notifications=receiver.settings(**settings))
        await eventually(lambda: has_bookmark(server.hub))

    return serve


async def has_bookmark(hub):
    return any(record.key == "_bookmark" for record in await hub.records(topics.NOTIFICATIONS))


def versions(notices):
    return [notice["version"] for notice in notices]


@pytest.mark.parametrize("bus_url", ["kafka"], indirect=True)
async def test_a_failure_arrives_signed_and_with_its_evidence(hub, serve, receiver):
    await serve(receiver.document())
    await fail(hub, "1", reason="fixes the till")
    [notice] = await receiver.wait_for(event="failed")
    assert notice["summary"] == "shop 1 failed in dev on lab/dev: no such image"
    assert (notice["by"], notice["reason"], notice["details"][0]) == (
        "admin",
        "fixes the till",
        "no such image",
    )
    assert notice["next"] == ["towpath why shop 1 --env dev"]
    assert (await hub.journal("shop"))[notice["position"] - 1].data.outcome == "failed"
    [call] = receiver.calls["ops"]
    with pytest.raises(WebhookVerificationError):
        Webhook(receiver.key).verify(call.body.replace(b"shop", b"cart"), call.headers)


async def test_approvers_are_called_once_although_other_gates_move(hub, serve, receiver):
    await serve(pipeline(approval={"count": 1}), receiver.document())
    await hub.release("1")
    await hub.answer(await hub.order("lab", "prepare", "1"))
    await receiver.wait_for(event="approval")
    await hub.ask(FreezeRequest(app="shop", reason="stocktaking"))
    await fail(hub, "1", "cart")
    approval, _ = await receiver.wait_for(event="failed")
    assert approval["next"] == ["towpath diff shop 1 --env dev", "towpath approve shop 1 --env dev"]


async def test_drift_and_rollbacks_are_told_and_successes_only_on_request(hub, serve, receiver):
    await serve(pipeline(), receiver.document(), receiver.document("all", events=["succeeded"]))
    for version in "12":
        await hub.release(version)
        await hub.deploy("lab", version)
        await receiver.wait_for("all", version=version)
    await drift(hub, "2")
    await receiver.wait_for(event="drifted")
    assert (await hub.ask(RollbackRequest(app="shop", environment="dev", reason="slow"))).accepted
    drifted, rollback = await receiver.wait_for(event="rollback")
    assert drifted["summary"] == "shop 2 has drifted in dev on lab/dev: Deployment/web: spec.replicas"
    assert (rollback["version"], rollback["reason"]) == ("1", "slow")


async def test_filters_choose_apps_and_environments_and_the_clusters_that_they_use(
    hub, server, serve, receiver
):
    events = ["failed", "silent", "heard"]
    await serve(
        receiver.document("cart", apps=["c*"]),
        receiver.document("prod", environments=["prod"], events=events),
        silentAfter="0s",
    )
    await fail(hub, "1", "shop")
    await fail(hub, "2", "cart")
    assert versions(await receiver.wait_for("cart", app="cart")) == ["2"]
    for cluster in ("lab", "us"):
        await beat(hub, cluster, trouble="no route")
    await receiver.wait_for("prod", event="silent")
    await server.start(notifications=receiver.settings(silentAfter="0s"))
    await beat(hub, "us")
    assert [notice["summary"] for notice in await receiver.wait_for("prod", event="heard")] == [
        "the agent of us cannot see its cluster: no route",
        "the agent of us is heard again",
    ]


def test_only_those_who_are_expected_are_missed_and_only_after_a_while():
    now, keys = datetime.now(UTC), [PrivateKey().public]
    clusters = [
        document("Cluster", name, keys=keys, suspended=name == "off") for name in ("us", "off", "new")
    ]
    last = Sighting(Heartbeat(version="0", interval="5s"), *[now - timedelta(hours=1)] * 2)
    sightings = dict.fromkeys(("us", "off", "_coordinator"), last)
    world = World(now, Configuration.of(map(Cluster.model_validate, clusters)), sightings)
    assert not list(Silences((), timedelta(minutes=1)).news_in(world))
    silences = Silences((), timedelta())
    assert [news.notice.summary.partition(" since")[0] for news in silences.news_in(world)] == [
        "no coordinator has been heard from",
        "the agent of us has been silent",
    ]
    assert not list(silences.news_in(world))


async def test_a_restart_loses_nothing_and_repeats_nothing(hub, server, serve, receiver):
    await fail(hub, "before-the-document")
    await eventually(lambda: is_at_rest(hub))
    await serve(receiver.document())
    await fail(hub, "sent")
    await receiver.wait_for(version="sent")
    receiver.statuses["ops"] = 503
    await fail(hub, "unsent")
    await eventually(lambda: len(receiver.calls["ops"]) >= 3)
    await server.stop()
    # So many that the coordinator's checkpoints overtake the bookmark.
    for version in "1234":
        await fail(hub, version)
    receiver.statuses.clear()
    await server.start(notifications=receiver.settings())
    assert versions(await receiver.wait_for(version="4")) == ["sent", "unsent", *"1234"]
    attempts = [call for call in receiver.calls["ops"] if b'"unsent"' in call.body]
    assert len({call.headers["webhook-id"] for call in attempts}) == 1


async def is_at_rest(hub):
    return not (await hub.state()).open_rollouts()


async def test_two_servers_send_each_notice_once_and_one_takes_over(hub, server, serve, receiver):
    await serve(receiver.document())
    second = ServerHarness(hub, server.session)
    await second.start(notifications=receiver.settings())
    try:
        await fail(hub, "1")
        await receiver.wait_for(version="1")
        await server.stop()
        await fail(hub, "2")
        assert versions(await receiver.wait_for(version="2")) == ["1", "2"]
    finally:
        await second.stop()


async def test_a_sender_that_died_is_succeeded_and_its_half_written_letters_go_out_once(
    hub, server, serve, receiver, monkeypatch
):
    monkeypatch.setattr(lease, "TAKEOVER_SECONDS", 0.2)
    await serve(receiver.document())
    await server.stop()
    before = await hub.records(topics.NOTIFICATIONS)
    receiver.statuses["ops"] = 503
    await fail(hub, "1")
    await server.start(notifications=receiver.settings())
    await eventually(lambda: receiver.calls["ops"])
    await server.stop()
    # As if it had died between the letter and the bookmark.
    queued = next(one for one in await hub.records(topics.NOTIFICATIONS) if one.key.startswith("ops/"))
    bookmark = next(one for one in before if one.key == "_bookmark")
    for message in (
        Message(topics.NOTIFICATIONS, queued.key, None),
        *(Message(topics.NOTIFICATIONS, one.key, one.value, one.headers) for one in (bookmark, queued)),
        hub.signer("serve").message(topics.NOTIFICATIONS, "_sender", SenderClaim(term=99, holder="dead")),
    ):
        await hub.bus.publish(message)
    receiver.statuses.clear()
    await server.start(notifications=receiver.settings())
    await fail(hub, "2")
    assert versions(await receiver.wait_for(version="2")) == ["1", "2"]


async def test_of_servers_that_claim_at_once_one_wins_and_stops_when_it_is_replaced(hub, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.05)
    signer, senders, ready = hub.signer("serve"), [], asyncio.Barrier(3)

    async def compete():
        topic = NotificationTopic(hub.bus, signer, "towpath", lambda: [signer.key.public])
        async with topic.following():
            await ready.wait()
            async with lease.hold_lease(topic):
                senders.append(topic)
                await asyncio.Event().wait()

    rivals = [asyncio.create_task(compete()) for _ in range(3)]
    try:
        await eventually(lambda: has_records(hub, 5))
        [sender] = senders
        await sender.post(SenderClaim(term=2, holder="another"))
        [ended], _ = await asyncio.wait(rivals, return_when=asyncio.FIRST_COMPLETED)
        assert ended.exception().subgroup(TemporaryError) and senders == [sender]
    finally:
        for rival in rivals:
            rival.cancel()
        await asyncio.gather(*rivals, return_exceptions=True)


async def has_records(hub, count):
    return len(await hub.records(topics.NOTIFICATIONS)) >= count


async def test_only_a_servers_records_count(hub, serve, receiver):
    await serve(receiver.document())
    queued = QueuedNotice("ops", "x", datetime.now(UTC), Notice(event="failed", summary="made up"), None)
    stranger = NotificationTopic(hub.bus, hub.signer("lab"), "towpath", list)
    await stranger.add(queued)
    await stranger.post(Bookmark(offsets={}))
    await fail(hub, "1")
    assert versions(await receiver.wait_for(version="1")) == ["1"]


async def test_a_receiver_that_hangs_delays_neither_another_nor_a_rollout(hub, serve, receiver, monkeypatch):
    monkeypatch.setattr(queues, "FAREWELL_SECONDS", 0)
    receiver.statuses["dead"] = None
    await serve(*(receiver.document(name, events=["released", "succeeded"]) for name in ("dead", "ops")))
    await hub.release("1")
    await eventually(lambda: receiver.calls["dead"])
    await hub.deploy("lab", "1")
    await receiver.wait_for(event="succeeded")
    assert len(receiver.calls["dead"]) == 1


async def test_a_message_that_is_refused_or_crowded_out_does_not_hold_up_the_next(
    hub, serve, receiver, monkeypatch
):
    monkeypatch.setattr(queues, "MOST_WAITING", 1)
    receiver.statuses |= {"picky": 422, "down": 503}
    await serve(receiver.document("picky"), receiver.document("down"))
    await fail(hub, "1")
    await eventually(lambda: receiver.calls["picky"])
    del receiver.statuses["picky"]
    await fail(hub, "2")
    await eventually(lambda: any(b'"version":"2"' in call.body for call in receiver.calls["down"]))
    receiver.statuses.clear()
    for path in ("picky", "down"):
        assert versions(await receiver.wait_for(path, version="2")) == ["2"]


async def test_a_document_reaches_only_what_the_operator_allows_until_it_is_corrected(
    hub, server, serve, receiver
):
    receiver.keep("weak", "password")
    receiver.statuses["moved"] = 307
    by_name = f"http://localhost:{receiver.port}"
    with capture_logs() as lines:
        await serve(
            document("Notification", "ops", webhook={"url": f"{by_name}/ops", "secret": "key"}),
            receiver.document("unlisted", "other"),
            receiver.document("weak", "weak"),
            receiver.document("moved"),
        )
        await fail(hub, "1")
        causes = {
            f"{by_name} is not in serve.notifications.origins",
            "the secret other is not in serve.notifications.secrets",
            "the secret weak is no signing key; `openssl rand -base64 32` makes one",
            f"{receiver.origin}: answered 307",
        }
        await eventually(lambda: causes <= {line.get("cause") for line in lines})
    assert list(receiver.calls) == ["moved"]
    await server.configure(receiver.document())
    assert versions(await receiver.wait_for()) == ["1"]


@pytest.mark.parametrize(
    ("url", "is_allowed"),
    [
        ("https://a.example.com/x", True),
        ("https://A.example.com:443/x", True),
        ("https://a.example.com:8443/x", False),
        ("http://a.example.com/x", False),
        ("https://a.example.com.example.org/x", False),
        ("https://example.org/a.example.com", False),
    ],
)
def test_an_origin_pattern_covers_one_scheme_and_port(url, is_allowed):
    settings = NotificationSettings(origins=["https://*.example.com"])
    if is_allowed:
        assert allowed_origin(url, settings) == "https://a.example.com"
    else:
        with pytest.raises(InputError, match="is not in serve"):
            allowed_origin(url, settings)


async def test_users_text_stays_plain_in_webhooks_chat_and_mail(hub, serve, receiver):
    async with mailbox() as (port, mails):
        receiver.keep("chat", f"mmost://127.0.0.1:{receiver.port}/chat/token")
        receiver.keep("mail", f"mailto://127.0.0.1:{port}?from=towpath@example.com&to=ops@example.com")
        told = [document("Notification", name, apprise={"secret": name}) for name in ("chat", "mail")]
        await serve(receiver.document(), *told)
        await fail(hub, "1", cause=UNRULY, reason=UNRULY)
        [notice], chat, [mail] = (
            await receiver.wait_for(),
            await receiver.first_json("chat"),
            await eventually(lambda: mails),
        )
    assert notice["reason"] == UNRULY.replace("\x1b", "\\x1b").replace("\n", " ")
    assert mail["subject"] == "Towpath: failed: shop 1 in dev"
    for text in (chat["text"], mail.get_body(["plain"]).get_content()):
        assert "heading" in text and "next: towpath why shop 1 --env dev" in text
        assert not [
            markup for markup in ("<", "@everyone", "](", "*", "_", "`", "\x1b", "\n#") if markup in text
        ]


async def test_trouble_with_a_service_is_named_without_its_url(receiver, monkeypatch):
    receiver.statuses["chat"] = 500
    receiver.keep("chat", f"json://127.0.0.1:{receiver.port}/chat/s3cret")
    receiver.keep("typo", "s3cret")
    settings, notice = NotificationSettings(secrets=receiver.secrets), Notice(event="failed", summary="x")
    with pytest.raises(TemporaryError, match=r"^the service in the secret chat did not take it$"):
        await tell_service(Apprise(secret="chat"), notice, settings)
    with pytest.raises(InputError, match=r"^the secret typo does not hold exactly one Apprise URL$"):
        await tell_service(Apprise(secret="typo"), notice, settings)
    monkeypatch.setattr("towpath.runtime.extras._is_installed", lambda _: False)
    with pytest.raises(InputError, match=r"extra `notify`.*pip install 'apprise"):
        await tell_service(Apprise(secret="chat"), notice, settings)


async def test_a_document_needs_its_role_and_filters_that_can_match(hub, server, receiver):
    for name in ("configure", "notifications"):
        await server.configure(document("Identity", name, keys=[hub.signer(name).key.public], roles=[name]))
    request = ConfigureRequest(documents=[receiver.document(apps=["shop", "later-*"])])
    assert (await hub.ask(request, "configure")).message == "configure lacks the role notifications"
    assert (await hub.ask(request, "notifications")).accepted
    misspelt = receiver.document(apps=["shop", "shpo", "sh?p"], environments=["prd"])
    assert [one.message for one in (await hub.ask(ConfigureRequest(documents=[misspelt]))).mistakes] == [
        "there is no Pipeline shpo; did you mean shop?",
        "'sh?p' can match no name; only `*` is special",
        "there is no environment prd; did you mean prod?",
    ]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({}, "needs either webhook or apprise"),
        ({"webhook": {"url": "https://u:s3cret@example.com", "secret": "key"}}, "no login and no query"),
        ({"webhook": {"url": "https://example.com", "secret": "../key"}}, "is not a name"),
    ],
)
def test_a_document_has_one_receiver_and_no_room_for_a_secret(spec, cause):
    with pytest.raises(ValueError, match=cause):
        ConfigureRequest(documents=[document("Notification", "ops", **spec)])


@pytest.mark.parametrize("is_late", [False, True], ids=["its claim has arrived", "it arrives afterwards"])
async def test_a_server_that_is_stopped_while_it_claims_leaves_the_turn_free(hub, monkeypatch, is_late):
    monkeypatch.setattr(lease, "TAKEOVER_SECONDS", float("inf"))
    signer, claims = hub.signer("serve"), asyncio.Queue()
    first, second = (NotificationTopic(hub.bus, signer, "towpath", lambda: [signer.key.public]) for _ in "12")

    async def post(claim):
        if claim.released or not is_late:
            await second.post(claim)
        claims.put_nowait(claim)
        if not claim.released:
            await asyncio.Event().wait()

    async def take_turn(topic):
        async with topic.following(), lease.hold_lease(topic):
            return topic.claim.term

    first.post = post
    claiming = asyncio.create_task(take_turn(first))
    claim = await claims.get()
    claiming.cancel()
    await asyncio.wait([claiming])
    if is_late:
        await second.post(claim)
    async with second.following():
        assert second.claim.released
    assert await take_turn(second) == 2

"""Thousands of notices at once come as few messages, and crowd out none that calls for a person."""

import asyncio
from datetime import UTC, datetime, timedelta

from tests.rules.commands import document
from tests.support.waiting import eventually
from towpath.model.documents.notification import Bookmark, Notice
from towpath.server.notifications import queues
from towpath.server.notifications.topic import NotificationTopic, QueuedNotice

CHAT, PROGRAM = {"apprise": {"secret": "url"}}, {"webhook": {"url": "https://ops.example", "secret": "key"}}
FAILED = Notice(event="failed", summary="shop 2 failed in prod", app="shop")


def silent(*names):
    return [Notice(event="silent", summary=f"the agent of {one} is silent", cluster=one) for one in names]


def stores(count):
    return silent(*(f"store-{number}" for number in range(count)))


async def delivered(hub, receiver, notices, stale=0):
    signer, told = hub.signer("serve"), []
    topic = NotificationTopic(hub.bus, signer, hub.installation.name, lambda: [signer.key.public])

    async def deliver(_, queued):
        told.append(queued.notice)

    async def is_empty():
        return not topic.notices["ops"]

    async with topic.following():
        for number, one in enumerate(notices):
            time = datetime.now(UTC) - timedelta(days=number < stale)
            await topic.add(QueuedNotice("ops", str(number), time, one, None))
        await topic.seen(await topic.post(Bookmark(offsets={})))
        documents = {"ops": document("Notification", "ops", receiver)}
        sending = asyncio.create_task(queues.NoticeQueues(topic, lambda: documents, deliver).run())
        await eventually(is_empty)
        sending.cancel()
        await asyncio.wait([sending])
    return told


async def test_a_chat_gets_one_message_for_a_region_and_each_cluster_ends_as_it_is(hub):
    heard = Notice(event="heard", summary="the agent of store-3 is heard again", cluster="store-3")
    skewed = Notice(event="silent", summary="the agent of lab has a clock that disagrees", cluster="lab")
    later = [FAILED, skewed, heard, *silent("store-3")]

    region, *others = await delivered(hub, CHAT, [*stores(20), *later, *silent("oslo")])

    assert (region.summary, region.others) == ("the agent of store-0 is silent (and 20 more)", 20)
    assert region.details == ["also on store-1, store-2, store-3, store-4, store-5 and 15 more"]
    assert others == later


async def test_a_program_gets_each_notice_by_itself(hub):
    assert await delivered(hub, PROGRAM, stores(20)) == stores(20)


async def test_a_flood_crowds_out_no_failure_and_is_itself_counted(hub, monkeypatch):
    monkeypatch.setattr(queues, "MOST_WAITING", 15)

    failure, flood = await delivered(hub, PROGRAM, [FAILED, *stores(20)])

    assert (failure, flood.others) == (FAILED, 19)


async def test_one_that_is_a_day_old_takes_no_newer_ones_with_it(hub):
    (region,) = await delivered(hub, CHAT, stores(20), stale=1)

    assert region.summary == "the agent of store-1 is silent (and 18 more)"


async def test_a_full_queue_loses_only_the_oldest_of_its_flood(hub, monkeypatch):
    monkeypatch.setattr(queues, "MOST_WAITING", 15)
    monkeypatch.setattr(queues, "MOST_IN_ALL", 18)

    failure, flood = await delivered(hub, PROGRAM, [FAILED, *stores(20)])

    assert (failure, flood.cluster, flood.others) == (FAILED, "store-3", 16)


async def test_trouble_in_prod_is_not_counted_with_that_in_dev(hub):
    def sick(cluster, name):
        summary = f"shop is unhealthy in {name} on {cluster}/{name}"
        return Notice(event="unhealthy", summary=summary, environment=name, target=f"{cluster}/{name}")

    dev, prod = await delivered(
        hub, CHAT, [*(sick(f"lab-{one}", "dev") for one in range(13)), sick("us", "prod")]
    )

    assert (dev.others, prod) == (12, sick("us", "prod"))

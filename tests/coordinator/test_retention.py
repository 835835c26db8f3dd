"""A coordinator, or a sender, that was away for longer than the topics keep their records."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.retention import expire
from tests.support.waiting import eventually
from towpath.bus import topics
from towpath.client import requests
from towpath.client.journal.checkpoints import latest_states
from towpath.coordinator import partition
from towpath.model.errors import TemporaryError
from towpath.model.events import facts
from towpath.model.events.promotion import Promotion
from towpath.model.events.requests import FreezeRequest

on_sqlite = pytest.mark.parametrize("bus_url", ["sqlite"], indirect=True)
EXPIRING = (topics.STATUS, topics.REQUESTS, topics.REPLIES, topics.CHECKPOINTS)


async def renewed(hub, order):
    """Waits for what takes its place on the bus."""

    async def successor():
        records = [one for one in await hub.records(topics.promotions("lab")) if one.key == order.key]
        last = hub.installation.open(records[-1], [Promotion]).data
        return (last.sequence, last.amendment) != (order.sequence, order.amendment) and last

    return await eventually(successor)


async def test_agents_are_asked_again_once_when_their_statuses_have_expired_unread(hub):
    await hub.release("1")
    await hub.deploy("lab", "1")
    await hub.release("1", "cart")
    running, preparing = await hub.order("lab", "apply", "1"), await hub.order("lab", "prepare", "1", "cart")
    await hub.stop_for_good()
    await hub.answer(running, healthy=False)
    await hub.answer(preparing)
    await expire(hub.settings.bus, hub.bus, *EXPIRING)

    hub.start()

    amended = await renewed(hub, running)
    assert (amended.id, amended.mode, amended.withdrawn) == (running.id, "managed", True)
    await hub.carry_out(await renewed(hub, preparing))
    await hub.order("lab", "apply", "1", "cart")
    await hub.stop_for_good()
    hub.start()
    await hub.release("2")
    assert sum(isinstance(one.data, facts.ModesChanged) for one in await hub.journal("shop")) == 1


@on_sqlite
async def test_a_coordinator_that_never_lasts_a_day_still_renews_its_checkpoints(hub, monkeypatch):
    number = hub.installation.partition_of("_system")
    await hub.stop_for_good()
    await expire(hub.settings.bus, hub.bus, topics.CHECKPOINTS)
    monkeypatch.setattr(partition, "_FIRST_RENEWAL_SECONDS", 0)
    hub.settings = hub.settings.model_copy(
        update={"coordinator": hub.settings.coordinator.model_copy(update={"checkpoint_every": 1000})}
    )
    hub.start()

    async def is_saved():
        return (await latest_states(hub.installation, [number]))[number].configuration.revision

    await eventually(is_saved)


@on_sqlite
async def test_a_sender_that_slept_through_its_answer_is_not_told_that_nothing_happened(hub, monkeypatch):
    signer, request = hub.signer("admin"), FreezeRequest(app="shop")
    now = datetime.now(UTC)
    event = signer.event(
        request, request.key, time=now - timedelta(hours=2), expirytime=now + timedelta(hours=1)
    )

    async def sleep_through(*_):
        async def is_frozen():
            return any(isinstance(one.data, facts.FreezeSet) for one in await hub.journal("_system"))

        await eventually(is_frozen)
        await hub.stop_for_good()
        await expire(hub.settings.bus, hub.bus, topics.REPLIES)
        raise TimeoutError

    monkeypatch.setattr(requests._Listener, "wait", sleep_through)
    with pytest.raises(TemporaryError, match="any answer has expired, so it may have taken effect"):
        await requests.send_event(hub.installation, signer, event, timedelta(minutes=3))

"""Time does not run ahead of the statuses that wait to be read."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from tests.rules.commands import run
from tests.rules.fleet import Fleet
from tests.support.waiting import eventually
from towpath.bus import topics
from towpath.bus.interface import Message, Partition
from towpath.coordinator.backlog import LARGE_BATCH, Backlog
from towpath.coordinator.intake import Intake

STATUS = Partition(topics.STATUS)


class Topic:
    def __init__(self):
        self.positions, self.end, self.questions = {STATUS: 0}, 0, 0

    async def ends(self):
        self.questions += 1
        return {STATUS: self.end}


async def test_it_follows_a_backlog_that_never_ends_and_forgets_one_that_does():
    topic, behind, times = Topic(), Backlog(), []

    async def take(size):
        topic.positions[STATUS] += size
        times.append(datetime.now(UTC))
        await behind.note_batch(topic, size, times[-1])

    topic.end = 100
    await take(LARGE_BATCH)
    topic.end = 200
    await take(1)
    assert (behind.read_until, topic.questions) == (times[0], 1)
    await take(100)
    assert times[0] < behind.read_until <= times[1]
    await take(79)
    assert behind.read_until is None


async def test_small_batches_cost_no_question():
    topic = Topic()
    await Backlog().note_batch(topic, 1, datetime.now(UTC) + timedelta(hours=1))
    assert topic.questions == 0


def test_no_deadline_passes_and_no_soak_is_earned_beyond_what_has_been_read():
    fleet = Fleet()
    for command in ("pipeline shop\n  environments: [{name: qa, targets: [lab/qa]}]", "release shop 1"):
        run(fleet, command)
    began, [there] = fleet.now, fleet.partition_state.app("shop").environment("qa").targets.values()
    run(fleet, "wait 10m")
    world, five = fleet.world(), timedelta(minutes=5)
    lagging = replace(world, read_until=began + timedelta(minutes=4))
    assert world.is_overdue(began + five) and world.has_stayed_healthy(there, five)
    assert not lagging.is_overdue(began + five) and not lagging.has_stayed_healthy(there, five)
    assert lagging.is_overdue(began) and lagging.has_stayed_healthy(there, timedelta(minutes=3))


@pytest.mark.parametrize("bus_url", ["sqlite"], indirect=True)
async def test_the_rules_hear_of_a_backlog(hub, monkeypatch):
    seen, take = [], Intake.take

    async def watched(self, record, world, is_verified):
        seen.append(world.read_until)
        return await take(self, record, world, is_verified)

    async def has_taken_all():
        return len(seen) == 3000

    monkeypatch.setattr(Intake, "take", watched)
    await hub.bus.publish_all([Message(topics.STATUS, "shop", b"{}")] * 3000)
    await eventually(has_taken_all)
    assert seen[0] is None and seen[-1] is not None

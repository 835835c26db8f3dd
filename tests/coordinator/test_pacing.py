"""Work that grows with the state gets a fixed share of the time, and small apps never wait."""

import asyncio
from types import SimpleNamespace

import pytest

from towpath.coordinator import pacing
from towpath.coordinator.pacing import Pacing

STATUS_SECONDS, LOOK_SECONDS_PER_TARGET = 0.0005, 0.00001


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(pacing, "time", clock)
    return clock


def looks_while_statuses_trickle(clock, targets, apps=("shop",)):
    paced, looks, cost = Pacing(), 0, targets * LOOK_SECONDS_PER_TARGET
    turns = {}
    for app in apps:
        paced.note_look(app, cost, is_restless=True)
    for _ in range(targets):
        for app in apps:
            clock.now += STATUS_SECONDS
            turns[app] = turns.get(app) or paced.take_turn(app)
            if turns[app] <= clock.now:
                clock.now, looks, turns[app] = clock.now + cost, looks + 1, None
    return looks


def test_a_small_app_is_looked_at_after_every_status(clock):
    assert looks_while_statuses_trickle(clock, 100) == 100


def test_a_large_app_is_looked_at_as_often_whatever_its_size(clock):
    assert [looks_while_statuses_trickle(clock, targets) for targets in (1000, 10_000)] == [13, 13]


def test_large_apps_share_the_time(clock):
    apps = [f"app-{number}" for number in range(10)]
    assert looks_while_statuses_trickle(clock, 1000, apps) <= 20 * len(apps)


def test_turns_that_requests_forestalled_hold_up_no_later_one(clock):
    (paced := Pacing()).note_look("shop", 0.1, is_restless=False)
    for _ in range(1000):
        paced.take_turn("shop")
        clock.now += 0.1
    assert paced.take_turn("shop") - clock.now == pytest.approx(0.5)


async def test_other_tasks_run_between_any_two_long_pieces_of_work(clock):
    paced, happened = Pacing(), []

    async def work():
        for _ in range(3):
            await paced.let_others_run()
            clock.now += 1
            happened.append("work")

    async def beat():
        while True:
            await asyncio.sleep(0)
            happened.append("beat")

    beating = asyncio.create_task(beat())
    await asyncio.gather(work(), work(), work())
    beating.cancel()
    assert happened.count("work") == 9 and "work work" not in " ".join(happened)


def test_checkpoints_come_sooner_in_a_lull_and_later_the_more_all_partitions_cost(clock):
    (paced := Pacing()).note_checkpoint(0, 1.0)
    alone = paced.next_checkpoint(0, in_a_lull=False)
    assert paced.next_checkpoint(0, in_a_lull=True) < alone
    paced.note_checkpoint(1, 1.0)
    assert paced.next_checkpoint(0, in_a_lull=False) == 2 * alone
    clock.now = 1000
    paced.note_input()
    assert paced.next_checkpoint(0, in_a_lull=True) > clock.now
    paced.forget(1, ())
    assert paced.next_checkpoint(0, in_a_lull=False) == alone

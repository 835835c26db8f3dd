import asyncio
import os
from asyncio import sleep

import pytest

from tests.agent.orders import order
from tests.agent.simulation import CHANGE, simulated
from towpath.agent.prepare.cache import MOST_PER_TARGET, Prepared, PreparedCache
from towpath.agent.slots import PATIENCE_SECONDS, Slots
from towpath.agent.status.outbox import MAX_STATUS_BYTES, cut_to_fit
from towpath.model.events.status import Preparation, Problem, Report, Status


def status(changes, problems=()):
    place = {"app": "shop", "environment": "dev", "cluster": "lab", "namespace": "shop", "promotion": "1-1"}
    return Status(
        **place, boot=0, counter=1, report=Report(phase="failed", problems=problems), changes=changes
    )


def with_diff(lines):
    return CHANGE.model_copy(update={"diff": "+ é\n" * lines})


def test_a_large_status_loses_its_longest_diff_first_and_says_so():
    small, large = cut_to_fit(status([with_diff(100), with_diff(200_000)])).changes
    assert small == with_diff(100)
    assert (large.diff, large.note) == ("", "the diff of 200000 lines is too long to report")


@pytest.mark.parametrize(
    "whole", [status([CHANGE] * 12_000), status([], [Problem(message="x" * 4000)] * 500)]
)
def test_lists_are_cut_when_that_is_not_enough(whole):
    cut = cut_to_fit(whole)
    assert MAX_STATUS_BYTES / 4 < len(cut.model_dump_json(exclude_none=True)) <= MAX_STATUS_BYTES
    assert "lists in this report are cut" in cut.report.message


PREPARED = Prepared(preparation=Preparation(render="r", pins={}), changes=[with_diff(1000)], deliveries={})
ROOM_FOR_TWO = 2 * len(PREPARED.model_dump_json().encode()) / 2**20


async def test_the_cache_drops_the_least_recently_used_and_ignores_broken_files(tmp_path):
    cache = PreparedCache(tmp_path, ROOM_FOR_TWO)
    orders = [order(number, "prepare", version=str(number)) for number in range(3)]
    for each in orders[:2]:
        await cache.keep(each, PREPARED)
    for file in tmp_path.glob("*/*"):
        os.utime(file, (0, 0))
    assert cache.render_of(order(9, version="0"), "r") == PREPARED
    await cache.keep(orders[2], PREPARED)
    assert [cache.answer_to(each) for each in orders] == [PREPARED, None, PREPARED]
    for file in tmp_path.glob("*/*"):
        file.write_text("{")
    assert cache.answer_to(orders[0]) is None


async def test_the_cache_is_bounded_across_targets(tmp_path):
    cache = PreparedCache(tmp_path, ROOM_FOR_TWO)
    for number in range(5):
        await cache.keep(last := order(1, "prepare", app=f"app-{number}"), PREPARED)
    assert (len(list(tmp_path.glob("*/*"))), cache.answer_to(last)) == (2, PREPARED)


async def test_one_target_keeps_only_so_many_renders(tmp_path):
    cache = PreparedCache(tmp_path, 256)
    for number in range(MOST_PER_TARGET + 5):
        await cache.keep(order(number, "prepare", version=str(number)), PREPARED)
    assert len(list(tmp_path.glob("*/*"))) == MOST_PER_TARGET


@simulated
async def test_slots_bound_work_and_stuck_apps_hold_up_another_only_briefly():
    slots, inside = Slots(4), []

    async def work(app):
        async with slots.take(app):
            inside.append(app)
            await sleep(10**6)

    tasks = [asyncio.create_task(work(app)) for app in "aaaabbbbc"]
    await sleep(1)
    assert inside == list("aabb")
    await sleep(PATIENCE_SECONDS)
    assert inside == list("aabbc")
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)

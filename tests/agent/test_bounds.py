import asyncio
import os
from asyncio import sleep
from functools import partial

import pytest

from tests.agent.orders import order
from tests.agent.simulation import CHANGE, simulated
from towpath.agent.prepare.cache import MOST_PER_TARGET, Prepared, PreparedCache
from towpath.agent.process import send_status
from towpath.agent.slots import PATIENCE_SECONDS, Slots
from towpath.agent.status.outbox import MAX_STATUS_BYTES, StatusOutbox, cut_to_fit
from towpath.bus.batching import Batcher
from towpath.bus.keys import PrivateKey
from towpath.bus.signatures import Signer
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


async def test_a_status_that_no_bus_takes_keeps_back_no_other():
    stored = []

    async def publish_all(messages):
        offsets = [message.destination(1).number for message in messages]
        stored.extend(message.key for message in messages)
        return offsets

    signer = Signer(PrivateKey(), "towpath", "lab")
    outbox = StatusOutbox(partial(send_status, signer, Batcher(publish_all, 100)))
    for app, notes in (("before", []), ("huge", ["x" * 1000] * 1100), ("after", [])):
        report = Report(phase="prepared", preparation=Preparation(render="r", pins={}, notes=notes))
        outbox.put(order(1, "prepare", app=app), report, [], patience=0)
    assert not await outbox.flush(boot=1)
    assert (stored, outbox.unsent) == (["before", "after"], 1)

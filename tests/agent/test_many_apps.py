"""Many releases at once. Sleeping here moves a virtual clock."""

from asyncio import sleep

from tests.agent.orders import order, withdrawn
from tests.agent.simulation import World, in_seconds, simulated
from towpath.model.events.status import Problem
from towpath.model.work import Observation, Progress

AT_ONCE = 16


def applies(count):
    return [order(1, app=f"app-{number}") for number in range(count)]


def busy_world(seconds):
    world = World()
    world.behaviours["1", "deploy"] = lambda _: sleep(seconds)
    return world


@simulated
async def test_applies_take_turns_and_one_that_waits_long_says_why():
    world, orders = busy_world(8), applies(AT_ONCE + 1)
    async with world.agent(*orders[:-1]) as deliver:
        await sleep(1)
        deliver(orders[-1])
        await sleep(6)
        assert len(world.started) == AT_ONCE
        assert world.last(orders[-1]).message == "the agent is applying other releases first"
        await sleep(30)
    assert world.phases(orders[-1]) == ["waiting", "applying", "succeeded"]
    assert {world.last(one).phase for one in orders} == {"succeeded"}


@simulated
async def test_waiting_for_health_takes_nobodys_turn():
    async def slow_pods(progress):
        progress(Progress("waiting for Deployment/web", [Problem(message="0 of 3 pods ready")]))
        await sleep(100)

    world = World()
    world.behaviours["1", "deploy"] = slow_pods
    async with world.agent(*applies(2 * AT_ONCE)):
        await sleep(5)
    assert len(world.started) == 2 * AT_ONCE


@simulated
async def test_a_rollback_and_a_withdrawal_wait_for_no_turn():
    world, (*first, queued) = busy_world(8), applies(AT_ONCE + 1)
    async with world.agent(*first) as deliver:
        await sleep(1)
        deliver(queued)
        await sleep(1)
        deliver(withdrawn(queued), rollback := order(1, version="0", rollback=True))
        await sleep(4)
    assert (world.phases(queued), world.phases(rollback)) == (["void"], ["applying", "succeeded"])


@simulated
async def test_an_apply_that_soon_ends_reports_no_progress_however_much_others_report():
    async def in_two_parts(progress):
        await sleep(0.3)
        progress(Progress("applying 4 objects", is_busy=True))
        await sleep(0.5)

    world, orders = World(), applies(5)
    world.behaviours["1", "deploy"] = in_two_parts
    async with world.agent() as deliver:
        for one in orders:
            deliver(one)
            await sleep(0.2)
        await sleep(10)
    for one in orders:
        assert [report.phase for report in world.reports(one)][:2] == ["applying", "succeeded"]


@simulated
async def test_a_queue_of_stuck_applies_leaves_a_release_most_of_its_time():
    world = busy_world(40)
    world.behaviours["stuck", "load"] = lambda _: sleep(1000)
    stuck = [order(1, app=f"app-{number}", version="stuck") for number in range(4 * AT_ONCE)]
    async with world.agent(*stuck) as deliver:
        await sleep(1)
        deliver(good := order(1, deadline=in_seconds(60)))
        await sleep(70)
    assert world.phases(good) == ["waiting", "applying", "succeeded"]


@simulated
async def test_an_apply_whose_turn_has_come_no_longer_blames_the_queue():
    world = busy_world(8)
    world.behaviours["2", "load"] = lambda _: sleep(1000)
    async with world.agent(*applies(AT_ONCE)) as deliver:
        await sleep(1)
        deliver(slow := order(1, version="2", deadline=in_seconds(60)))
        await sleep(70)
    assert [report.message for report in world.reports(slow)] == [
        "the agent is applying other releases first",
        "loading the release",
        "it had not begun by its deadline (loading the release)",
    ]


@simulated
async def test_a_success_does_not_overtake_the_news_that_another_target_is_unhealthy():
    """The coordinator would take the rollout for a success."""

    async def ending_as_the_first_breaks(_):
        world.observers[0](Observation(False, [Problem(message="0 of 3 pods ready")]))

    world, first, second = World(), order(1), order(2, namespace="shop-b", version="2")
    world.behaviours["2", "deploy"] = ending_as_the_first_breaks
    async with world.agent(first) as deliver:
        await sleep(10)
        deliver(second)
        await sleep(10)
    told = [(one.promotion, one.report.healthy) for one in world.statuses]
    assert told.index((first.id, False)) < told.index((second.id, True))

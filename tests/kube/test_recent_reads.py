import asyncio

import pytest

from tests.kube.objects import config_map
from tests.support.waiting import eventually
from towpath.kube.state.recent_reads import RecentReads


class Secret:
    def __init__(self):
        self.content, self.requests = b"old", 0

    async def get(self):
        self.requests += 1
        content = self.content
        await asyncio.sleep(0)
        return content


@pytest.fixture(autouse=True)
def nothing_expires(monkeypatch):
    monkeypatch.setattr("towpath.kube.state.recent_reads._FRESH_SECONDS", 1e6)


async def test_each_order_reads_once_and_everything_else_every_time():
    reads, secret = RecentReads(), Secret()
    for _ in range(2):
        with reads.reading_once():
            assert [await reads.read("record", secret.get) for _ in range(3)] == [b"old"] * 3
            outliving = asyncio.create_task(reads.read("record", secret.get))
        await outliving
        await reads.read("record", secret.get)
    assert secret.requests == 6


async def test_an_order_that_has_waited_reads_again(monkeypatch):
    monkeypatch.setattr("towpath.kube.state.recent_reads._FRESH_SECONDS", 0)
    reads, secret = RecentReads(), Secret()
    with reads.reading_once():
        await reads.read("record", secret.get)
        secret.content = b"new"
        assert await reads.read("record", secret.get) == b"new"


async def test_a_failed_write_during_a_read_is_not_overlooked():
    reads, secret = RecentReads(), Secret()
    with reads.reading_once():
        overlapping = asyncio.create_task(reads.read("record", secret.get))
        await asyncio.sleep(0)
        with pytest.raises(TimeoutError), reads.changing("record"):
            secret.content = b"new"
            raise TimeoutError
        assert (await overlapping, await reads.read("record", secret.get)) == (b"old", b"new")


async def test_a_release_reads_its_inventory_once(proxy, start_agent):
    agent = await start_agent(proxy.kubeconfig)
    shop = agent.app("shop")
    await shop.release(config_map(a="1"))
    proxy.requests.clear()
    with agent.kube.recent_reads.reading_once():
        await shop.release(config_map(a="2"))
        assert len(await shop.target.stored_versions()) == 2
    assert [
        one.rpartition(".")[2] for one in proxy.requests if one.startswith("GET") and "/secrets/" in one
    ] == ["inventory"]


async def test_a_plan_of_an_observed_target_lists_nothing(proxied_shop, proxy):
    objects = config_map("same", a="1"), config_map("other", a="1")
    await proxied_shop.release(*objects)
    async with proxied_shop.observed():
        await eventually(lambda: is_planned_without_lists(proxied_shop, proxy, objects))


async def is_planned_without_lists(shop, proxy, objects):
    """The watch may not have the objects yet."""
    proxy.requests.clear()
    plan = await shop.plan(objects[0], config_map("other", a="2"))
    assert [change.effect for change in plan.changes] == ["unchanged", "changed"]
    return not any(one.startswith("GET") and "/configmaps" in one for one in proxy.requests)

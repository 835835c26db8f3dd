"""Pages of many targets and apps: short, with trouble first, and worked out once for all viewers."""

import asyncio
import re
import time

import pytest
from playwright.async_api import expect

from tests.server.web.agents import change, pipeline
from tests.server.web.page_renderer import PageRenderer
from tests.support.waiting import eventually
from tests.views import large
from tests.views.conftest import ScenarioState
from towpath.model.events import facts
from towpath.server.web import pages, products, rollouts, shared_views, surveys
from towpath.views.status.overview import view_app

STORES = 220
DECISION = {"app": "shop", "version": "2", "environment": "prod"}


@pytest.fixture(scope="module")
def stores():
    scene = large.many_targets(STORES)
    large.fall_silent(scene, [f"store-{number}" for number in range(100, STORES)])
    return scene


def rows(html, section):
    return re.findall(r'<th scope="row">(?:<a [^>]+>)?([^<]+)', html.partition(f'id="{section}"')[2])


def counting(monkeypatch, module):
    apps = []
    monkeypatch.setattr(
        module, "view_app", lambda state, *rest: apps.append(state.app) or view_app(state, *rest)
    )
    return apps


async def test_targets_are_grouped_and_a_group_opens_page_by_page(stores):
    show = PageRenderer(stores).show

    async def targets(query=""):
        return rows(await show(pages.app, query, app="shop"), "targets")

    assert await targets() == ["lab/shop", "store-9/shop", "121 targets", "store-8/shop", "97 targets"]
    listed = [await targets(f"all=prod&state=unknown&page={number}") for number in (1, 2, 3)]
    assert (list(map(len, listed)), len({one for some in listed for one in some})) == ([50, 50, 21], 121)
    assert await targets("target=store-21/") == ["store-21/shop"]
    assert "<b>" not in await show(pages.app, "target=<b>", app="shop")


async def test_a_search_narrows_the_diff_but_not_the_decision(stores):
    show = PageRenderer(stores).show

    whole, part = [await show(rollouts.of_release, query, **DECISION) for query in ("", "target=store-21/")]

    assert len(whole) < 15_000
    assert whole.index("PersistentVolumeClaim/web") < whole.index("alike on 218 targets")
    assert ("PersistentVolumeClaim" in part, "The decision is for every target" in part) == (False, True)
    assert "1 pruned" in part.partition('id="whole"')[2].partition("</p>")[0]
    for html in (whole, part):
        assert "219 targets with 2 distinct diffs" in html
        assert f'name="plan" value="{stores.diff("2", "prod").environments[0].plan}"' in html


async def test_a_recall_counts_the_silent_and_opens_to_each():
    show = PageRenderer(large.recalled(40, [f"store-{number}" for number in range(19, 40)])).show

    short, whole = [await show(surveys.recalls, query) for query in ("", "all=targets")]

    assert "and likewise on 20 more targets in prod, of shop" in short
    assert (short.count("has been silent"), whole.count("has been silent")) == (1, 21)


async def test_products_and_their_members_come_page_by_page_with_those_that_wait_first():
    show = PageRenderer(large.many_products(52)).show

    fleet = await show(pages.matrix)
    assert (fleet.count('<tr id="product-'), rows(fleet, "products")[0]) == (50, "whole")
    assert (await show(pages.matrix, "products=2")).count('<tr id="product-') == 3
    last = rows(await show(products.product_page, "page=2", app="whole"), "members")
    first = rows(await show(products.product_page, app="whole", version="2", environment="prod"), "members")
    assert (len(last), len(first), first[0]) == (2, 50, "app-0051")


async def test_the_rarest_trouble_leads_the_clusters(stores):
    show = PageRenderer(stores).show

    assert rows(await show(pages.clusters), "clusters")[0] == large.HELD
    assert rows(await show(pages.clusters, "show=held"), "clusters") == [large.HELD, "The coordinator"]


async def test_a_change_of_many_documents_shows_the_first_few():
    scene, names = ScenarioState(), " ".join(f"store-{number}" for number in range(30))
    scene.do(f"cluster {names}", f"cluster {names} region=north")

    html = await PageRenderer(scene).show(pages.history)

    assert (html.count('<code class="changes">'), "And 18 more documents" in html) == (12, True)


async def test_the_first_page_of_many_apps_has_those_that_need_someone():
    scene = large.many_apps(60)
    large.fall_silent(scene, ["eu"])
    show = PageRenderer(scene).show

    html = await show(pages.matrix)

    assert rows(html, "tiles")[:3] == ["app-0059", "app-0058", "app-0000"]
    assert html.index("What needs attention") < html.index('<tr id="app-')
    assert rows(await show(pages.matrix, "target=eu/app-0007"), "tiles") == ["app-0007"]


async def test_viewers_share_a_large_view_until_the_journal_moves(monkeypatch):
    monkeypatch.setattr(shared_views, "LARGE", 20)
    monkeypatch.setattr(shared_views, "_KEEP_SECONDS", 3600)
    scene = large.many_targets(20)
    show, worked_out = PageRenderer(scene).show, counting(monkeypatch, pages)

    await asyncio.gather(*(show(pages.app, query, app="shop") for query in ("", "", "target=store-1")))
    assert len(worked_out) == 1
    scene.do("as ann reject shop 2 --env prod --reason late")
    assert "needs approval" not in await show(pages.app, app="shop")
    assert len(worked_out) == 2

    large.fall_silent(scene, ["store-3"])
    monkeypatch.setattr(shared_views, "_KEEP_SECONDS", 0)
    assert "the agent of store-3 has been silent" in await show(pages.app, app="shop")


async def test_a_cluster_that_falls_silent_costs_only_its_own_apps(monkeypatch):
    scene = ScenarioState()
    for app in ("shop", "till"):
        scene.pipeline(f"name: prod, targets: [{app}/own]", app=app)
        scene.do(f"release {app} 1")
    cache = shared_views.StatusCache(PageRenderer(scene))
    await cache.fleet(time.monotonic())
    worked_out = counting(monkeypatch, shared_views)

    large.fall_silent(scene, ["till"])
    fleet = await cache.fleet(time.monotonic())

    assert (worked_out, fleet.silent) == (["till"], ["till"])
    assert [one.concerns for one in fleet.apps] == [set(), {"unknown"}]


async def test_one_of_many_targets_is_found_by_keyboard_on_a_phone(agents, browser, monkeypatch):
    monkeypatch.setattr(shared_views, "LARGE", 20)
    server, names, read = agents.server, [f"till-{number}" for number in range(20)], []
    targets = [{"cluster": "us", "namespace": name} for name in names]
    await server.configure(pipeline("shop", {"name": "prod", "targets": targets, "approval": {}}))
    await agents.hub.release("1")
    orders = [await agents.hub.order("us", "prepare", "1")]
    orders[0] = await agents.order_after(orders[0].model_copy(update={"sequence": 0}))
    for _ in names[1:]:
        orders.append(await agents.order_after(orders[-1]))
    for order in orders[:-1]:
        await agents.prepared(order)

    async def reading(installation, app, prepares, real=shared_views.changes_cited):
        read.extend(one.id for one in prepares)
        return await real(installation, app, prepares)

    monkeypatch.setattr(shared_views, "changes_cited", reading)
    token, path = await server.enrol("approver", "read", "approve"), "/apps/shop/releases/1/prod"
    phone = {"viewport": {"width": 375, "height": 700}}
    page = await browser.open(server.url, token, path, **phone)
    await expect(page.locator("#diff")).to_contain_text("alike on 19 targets")
    await agents.prepared(orders[-1], [change("+  soup: hemlock")])
    await expect(page.locator("#diff")).to_contain_text("hemlock")
    assert sorted(read) == sorted(one.id for one in orders)

    await page.keyboard.press("/")
    await page.keyboard.type("till-7")
    await expect(page.locator("#narrowing")).to_contain_text("Only 1 of 20 targets")
    await expect(page.locator("#diff")).not_to_contain_text("hemlock")
    await expect(page.get_by_label("Find a cluster or namespace")).to_be_focused()
    assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    bearer = {"extra_http_headers": {"authorization": f"Bearer {token}"}}
    plain = await browser.open(server.url, path="/apps/shop", java_script_enabled=False, **phone, **bearer)
    await plain.get_by_label("Find a cluster or namespace").fill("till-12")
    await plain.keyboard.press("Enter")
    await expect(plain.locator("#targets th[scope=row]")).to_have_text(["us/till-12"])

    await page.get_by_role("button", name="Approve").click()
    (approved,) = await eventually(lambda: server.facts(facts.RolloutApproved))
    assert len(approved.renders) == 20


async def test_a_plan_that_changes_between_two_pages_of_its_diff_is_not_approved_unread(agents, browser):
    server, names = agents.server, [f"till-{number}" for number in range(14)]
    targets = [{"cluster": "us", "namespace": name} for name in names]
    prod = {"name": "prod", "targets": targets, "approval": {}, "rollout": {"quorum": "50%"}}
    await server.configure(pipeline("shop", prod))
    await agents.hub.release("1")
    orders = [await agents.hub.order("us", "prepare", "1")]
    orders[0] = await agents.order_after(orders[0].model_copy(update={"sequence": 0}))
    for _ in names[1:]:
        orders.append(await agents.order_after(orders[-1]))
    for number, order in enumerate(orders[1:]):
        await agents.prepared(order, [change(f"+  seats: {number}")])
    token, path = await server.enrol("approver", "read", "approve"), "/apps/shop/releases/1/prod"
    page = await browser.open(server.url, token, path)
    await expect(page.locator("#decision")).to_contain_text("13 distinct diffs")
    following = server.url + path + await page.locator("#diff a[rel=next]").get_attribute("href")

    await page.goto(following)
    await expect(page.get_by_role("button", name="Approve")).to_be_enabled()
    await agents.prepared(orders[0], [change("+  soup: hemlock")])
    await expect(page.locator("#decision")).to_contain_text("14 distinct diffs")
    await page.reload()

    await expect(page.locator("#plan-changed")).to_be_visible()
    await expect(page.get_by_role("button", name="Approve")).to_be_disabled()

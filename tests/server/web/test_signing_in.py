"""A real browser between the server and a real provider."""

import asyncio
import re

from playwright.async_api import expect

from tests.server.web.agents import environment, pipeline
from tests.support.waiting import eventually
from towpath.model.events import facts
from towpath.server.auth import sessions
from towpath.server.auth.provider import Provider

DECISION = "/apps/shop/releases/1/prod"


async def enter(page, name):
    await page.get_by_label("Account").fill(name)
    await page.get_by_role("button", name="Enter").click()


async def test_two_people_sign_in_approve_stay_signed_in_and_sign_out(server, waiting, provider, browser):
    await provider.start()
    prod = environment("prod", "us", approval={"by": ["on-call"], "count": 2})
    await server.configure(pipeline("shop", environment("dev", "lab"), prod))
    browser.other_sites.append(provider.url)

    for name in ("ann", "bob"):
        page = await browser.open(server.url, path=DECISION)
        await page.get_by_role("link", name="Sign in with your account").click()
        await enter(page, name)
        await expect(page.locator(".who")).to_have_text(f"{name}@example.com")
        provider.pass_minutes(6)
        await page.get_by_role("button", name="Approve").click()
        await expect(page.locator("#toast")).to_contain_text(f"{name}@example.com approved shop 1 in prod")
    await server.hub.order("us", "apply", "1")
    assert await page.evaluate("document.cookie") == ""

    # Each refresh token works once, and two tabs want to use it.
    tab = await page.context.new_page()
    for _ in range(2):
        provider.pass_minutes(6)
        await asyncio.gather(page.goto(server.url + DECISION), tab.goto(f"{server.url}/history"))
        for one in (page, tab):
            await expect(one.locator(".who")).to_have_text("bob@example.com")

    await page.get_by_role("button", name="Sign out").click()
    await page.get_by_role("link", name="Sign out there too").click()
    await page.get_by_role("button", name="Leave").click()
    await expect(page.get_by_role("heading", name="Gone")).to_be_visible()
    assert [one.name for one in await server.facts(facts.SessionEnded, "_system")] == ["bob@example.com"]
    await tab.get_by_role("link", name="Sign in with your account").click()
    await expect(tab.get_by_label("Account")).to_be_visible()

    pasted = await browser.open(server.url, await server.enrol("robot", "read"))
    await expect(pasted.locator(".who")).to_have_text("robot")


async def test_the_command_opens_a_browser_and_then_needs_no_settings(server, provider, browser, tmp_path):
    await provider.start("none", nameClaim="preferred_username")
    (opener := tmp_path / "opener").write_text(f'#!/bin/sh\necho "$1" > {tmp_path}/opened\n')
    opener.chmod(0o755)
    (opened := tmp_path / "opened").touch()
    command = await server.spawn("towpath", "login", server.url, HOME=str(tmp_path), BROWSER=str(opener))
    address = (await eventually(opened.read_text)).strip()
    own_port = f"http://127.0.0.1:{re.search(r'port=([0-9]+)', address)[1]}"
    browser.other_sites += [provider.url, own_port]

    async with server.session.get(f"{own_port}/?code=planted&challenge=other") as stray:
        assert stray.status == 404
    page = await browser.open(server.url, path=address.removeprefix(server.url))
    await enter(page, "ann")

    await expect(page.locator("body")).to_contain_text("You are logged in as ann@localhost")
    assert await command.wait() == 0
    status = await server.run("towpath", "status", HOME=str(tmp_path))
    assert (status.code, "shop" in status.out) == (0, True), status.err


async def test_a_page_that_is_left_while_it_renews_keeps_the_session(server, provider, browser, monkeypatch):
    """As if each call reached another server, which has not seen the renewal."""
    monkeypatch.setattr(sessions, "REPEAT_SECONDS", 0)
    await provider.start()
    browser.other_sites.append(provider.url)
    page = await browser.open(server.url)
    await page.get_by_role("link", name="Sign in with your account").click()
    await enter(page, "ann")
    await expect(page.locator(".who")).to_have_text("ann@example.com")
    refresh, used, may_answer = Provider.refresh, [], asyncio.Event()

    async def slow_refresh(self, token):
        used.append(token)
        await may_answer.wait()
        return await refresh(self, token)

    monkeypatch.setattr(Provider, "refresh", slow_refresh)
    provider.pass_minutes(6)
    await eventually(lambda: used)
    async with page.expect_request(lambda one: one.resource_type == "fetch" and "/history" in one.frame.url):
        await page.goto(f"{server.url}/history")
    may_answer.set()
    await expect(page.locator(".who")).to_have_text("ann@example.com")
    assert len(used) == 1

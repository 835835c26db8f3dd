"""Real Chromium. A test fails if a page reports an error, breaks its policy or asks another host."""

import json
import secrets
import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright, expect

from tests.support.waiting import PATIENCE
from towpath.sandbox.processes import Part, free_port, python_command

_UNWANTED = [
    # Each window would render Chromium's own controls, which costs more than most tests do.
    *("WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "WebUIOmniboxFullPopup", "PreloadTopChromeWebUI"),
    *("InitialWebUI", "WebUIReloadButton"),
    # The flag replaces Playwright's own, so these are what that turns off.
    *("AimEnabled", "AvoidCorsURLLoaderRestartOnRedirect", "AvoidUnnecessaryBeforeUnloadCheckSync"),
    *("DestroyProfileOnBrowserClose", "HttpsFirstBalancedModeAutoEnable", "HttpsUpgrades", "LensOverlay"),
    *("MediaRouter", "NetworkTimeServiceQuerying", "OptimizationHints", "PaintHolding", "PreconnectToSearch"),
    *("SuppressFullscreenFromUnfocusedView", "ThirdPartyStoragePartitioning"),
]
_QUIET = [
    f"--disable-features={','.join(_UNWANTED)}",
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


class Browser:
    def __init__(self, chromium):
        self._chromium = chromium
        self.complaints, self.other_sites = [], []

    async def open(self, url, token=None, path="/", **options):
        """In a profile of its own. With a token, it signs in by keyboard."""
        page = await (await self._chromium.new_context(**options)).new_page()
        page.set_default_timeout(1000 * PATIENCE)
        page.on("pageerror", lambda error: self.complaints.append(str(error)))
        page.on("dialog", lambda dialog: self.complaints.append(f"a script ran: {dialog.message}"))
        page.on("console", self._note)
        page.on(
            "request",
            lambda one: one.url.startswith((url, *self.other_sites)) or self.complaints.append(one.url),
        )
        await page.goto(url + path)
        if token:
            await page.get_by_label("Token").fill(token)
            async with page.expect_event("load"):
                await page.keyboard.press("Enter")
        return page

    def _note(self, message):
        # Chromium also logs each refusal and lost connection, which tests cause on purpose.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.complaints.append(message.text)


async def launch_chromium(supervisor, temporary):
    """It outlives a test's event loop, so that tests can share it. Gives its address."""
    port, path = free_port(), secrets.token_hex(16)
    options = {"host": "127.0.0.1", "port": port, "wsPath": path, "args": _QUIET}
    if program := shutil.which("chromium"):
        options["executablePath"] = program
    (supervisor.home("chromium") / "options.json").write_text(json.dumps(options))
    command = python_command("playwright", "launch-server", "--browser=chromium", "--config=options.json")
    await supervisor.launch(Part("chromium", command, {"TMPDIR": temporary}, f"tcp://127.0.0.1:{port}"))
    return f"ws://127.0.0.1:{port}/{path}"


@asynccontextmanager
async def connected_browser(address):
    expect.set_options(timeout=1000 * PATIENCE)
    async with async_playwright() as playwright:
        chromium = await playwright.chromium.connect(address)
        try:
            yield (browser := Browser(chromium))
        finally:
            await chromium.close()
    assert browser.complaints == []

import os
import signal

import aiohttp
import pytest

from tests.coordinator.conftest import document, stage  # noqa: F401
from tests.server.harness import Site
from tests.server.issuer import Issuer


@pytest.fixture
def bus_url(request, tmp_path):
    if getattr(request, "param", None) == "kafka":
        return f"kafka://{request.getfixturevalue('kafka').address}"
    return f"sqlite:{tmp_path / 'bus.db'}"


@pytest.fixture
async def site(stage):  # noqa: F811
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as session:
        site = Site(stage, session)
        await site.configure(
            document("Identity", "serve", keys=[stage.signer("serve").key.public], speaksFor=["*"])
        )
        await site.start()
        try:
            yield site
        finally:
            for process in site.processes:
                if process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)
                    await process.wait()
            await site.stop()


@pytest.fixture
async def issuer():
    async with Issuer() as issuer:
        yield issuer

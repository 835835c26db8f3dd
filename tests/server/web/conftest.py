from tempfile import TemporaryDirectory

import pytest

from tests.coordinator.conftest import hub  # noqa: F401
from tests.server.conftest import bus_url, issuer, node_cache, provider, server  # noqa: F401
from tests.server.web.agents import Agents, environment, pipeline
from tests.server.web.browser import connected_browser, launch_chromium
from tests.support.waiting import complete, eventually


@pytest.fixture(scope="session")
def chromium(supervisor):
    # Being killed, it leaves its profile behind. pytest's folders are too long for the path of its socket.
    with TemporaryDirectory(dir="/tmp") as temporary:
        yield complete(launch_chromium(supervisor, temporary))
        supervisor.kill("chromium")


@pytest.fixture
async def browser(chromium, node_cache):  # noqa: F811
    async with connected_browser(chromium) as browser:
        yield browser


@pytest.fixture
def agents(server):  # noqa: F811
    return Agents(server)


@pytest.fixture
async def waiting(agents):
    """shop 1 has passed dev, and is prepared in prod, which asks for an approval."""
    await agents.server.configure(
        pipeline("shop", environment("dev", "lab"), environment("prod", "us", approval={}))
    )
    await agents.hub.release("1")
    await agents.deploy(["lab"], "1")
    await agents.prepare("us", "1")

    async def is_prepared():
        rollout = (await agents.hub.state()).rollout_of("1", "prod")
        return rollout.legs["us/prod"].preparation

    await eventually(is_prepared)

import contextlib

import pytest

from tests.drills.traffic import Traffic
from tests.support.sandbox import running_sandbox
from towpath.client.installation import connect
from towpath.runtime.settings.loader import load_settings


@pytest.fixture(autouse=True)
def _long_drills_fork_nothing(request, monkeypatch):
    """Forked parts share a hash seed, which would hide a result that depends on the order of a set."""
    if request.node.get_closest_marker("long"):
        monkeypatch.setenv("PYTHONHASHSEED", "random")


@pytest.fixture
async def start_traffic(tmp_path):
    """Drills break too much to share a sandbox."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(clusters, apps, *flags, bus="kafka", running=running_sandbox):
            sandbox = stack.enter_context(running(tmp_path / "sandbox", clusters, bus, *flags))
            settings = load_settings(sandbox.folder / "towpath.yaml", {})
            traffic = Traffic(sandbox, settings, await stack.enter_async_context(connect(settings)), apps)
            await traffic.set_up()
            return traffic

        yield start

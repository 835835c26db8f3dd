import pytest

from tests.agent.harness import Harness
from towpath.bus import topics
from towpath.bus.connection import open_bus


@pytest.fixture
async def harness(tmp_path, cluster, build_registry, git_repo, namespace):
    """A real agent, not started yet, and the coordinator's side of the bus."""
    harness = Harness(tmp_path, cluster, build_registry, git_repo, namespace)
    async with open_bus(harness.settings().bus) as harness.bus:
        await harness.bus.create(topics.required_topics(1, ["lab"]))
        yield harness
        await harness.stop()

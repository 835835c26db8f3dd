import pytest

from tests.coordinator.conftest import stage  # noqa: F401
from tests.server.conftest import bus_url, issuer, site  # noqa: F401
from tests.support.waiting import eventually
from tests.web.browsing import running_browser
from tests.web.crew import Crew, environment, pipeline


@pytest.fixture
async def browser():
    async with running_browser() as browser:
        yield browser


@pytest.fixture
def crew(site):  # noqa: F811
    return Crew(site)


@pytest.fixture
async def waiting(crew):
    """shop 1 has passed dev, and is prepared in prod, which asks for an approval."""
    await crew.site.configure(
        pipeline("shop", environment("dev", "lab"), environment("prod", "us", approval={}))
    )
    await crew.stage.release("1")
    await crew.deploy(["lab"], "1")
    await crew.prepare("us", "1")

    async def is_prepared():
        rollout = (await crew.stage.state()).rollout_of("1", "prod")
        return rollout.legs["us/prod"].preparation

    await eventually(is_prepared)

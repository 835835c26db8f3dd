import gc
import socket
import uuid

import pytest

from tests.bus.relay import through_a_relay
from towpath.bus.connection import open_bus
from towpath.bus.interface import Topic
from towpath.runtime.settings.bus import BusSettings


@pytest.fixture
def prefix():
    return f"t{uuid.uuid4().hex[:8]}."


@pytest.fixture
def sqlite_settings(tmp_path, prefix):
    return BusSettings(url=f"sqlite:{tmp_path / 'bus.db'}", prefix=prefix, timeout="60s")


@pytest.fixture
def kafka_settings(kafka, prefix):
    # A broker that has just started creates its internal topics on first use, which takes a while.
    return BusSettings(url=f"kafka://{kafka.address}", prefix=prefix, timeout="30s")


@pytest.fixture(params=["sqlite", "kafka"])
def kind(request):
    return request.param


@pytest.fixture
def settings(request, kind):
    return request.getfixturevalue(f"{kind.removeprefix('https-')}_settings")


@pytest.fixture
def opener(kind):
    return through_a_relay if kind.startswith("https-") else open_bus


@pytest.fixture
async def bus(opener, settings):
    """With the topics `input`, of two partitions, and `output`, of one."""
    async with opener(settings) as bus:
        await bus.create([Topic("input", 2, {}), Topic("output", 1, {})])
        yield bus


@pytest.fixture
async def other_bus(opener, settings, bus):
    """The same bus, as another process sees it."""
    async with opener(settings) as other:
        yield other


@pytest.fixture
def caplog(caplog):
    """What earlier tests left open is logged by asyncio when it is collected, which must not be now."""
    gc.collect()
    return caplog


@pytest.fixture
def dead_end():
    """A port of our own that nothing answers on."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved

import uuid
from contextlib import AsyncExitStack

import pytest

from tests.client.index.journals import StoredJournal
from tests.support.waiting import PATIENCE
from towpath.bus import topics
from towpath.bus.connection import open_bus
from towpath.client.index import building
from towpath.runtime.settings.bus import BusSettings
from towpath.views.history import segments


@pytest.fixture(autouse=True)
def small_segments(monkeypatch):
    """So that a short journal has many segments, groups of groups, and several ranges in a segment."""
    for name, value in {
        "SEGMENT_RECORDS": 12,
        "SEGMENT_PER_SNAPSHOT": 0,
        "SEGMENT_PER_TEXT": 0,
        "GROUP_MEMBERS": 3,
        "RECORDS_PER_HEAD": 150,
    }.items():
        monkeypatch.setattr(building, name, value)
    monkeypatch.setattr("towpath.server.web.history.PATIENCE_SECONDS", PATIENCE)
    monkeypatch.setattr(segments, "_SKIPPED_WITHIN_A_RANGE", 3)


@pytest.fixture
def bus_url(request, tmp_path):
    if getattr(request, "param", None) == "kafka":
        return f"kafka://{request.getfixturevalue('kafka').address}"
    return f"sqlite:{tmp_path / 'bus.db'}"


@pytest.fixture
async def new_journal(bus_url):
    async with AsyncExitStack() as closing:

        async def make(partitions=2, has_index=True):
            settings = BusSettings(url=bus_url, prefix=f"t{uuid.uuid4().hex[:8]}.", timeout="30s")
            bus = await closing.enter_async_context(open_bus(settings))
            wanted = topics.all_topics(partitions) if has_index else topics.required_topics(partitions)
            await bus.create(wanted)
            return StoredJournal(settings, bus, partitions)

        yield make

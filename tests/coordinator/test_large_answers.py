"""An entry may come in parts, but a reply is one record. One that is too large would end the coordinator."""

import pytest

from tests.coordinator.conftest import document
from towpath.bus.interface import MAX_RECORD_BYTES
from towpath.model.events.configure import ConfigureRequest
from towpath.rules import decide
from towpath.rules.requests.context import accept


@pytest.mark.parametrize("bus_url", ["sqlite"], indirect=True)
async def test_an_answer_with_a_line_for_each_of_very_many_is_cut_short(hub, monkeypatch):
    lines = [f"Cluster/{number:060} deleted" for number in range(16_000)]
    assert sum(map(len, lines)) > MAX_RECORD_BYTES
    monkeypatch.setitem(decide._HANDLERS, ConfigureRequest, lambda *_: accept([], "done", details=lines))
    cluster = document("Cluster", "lab", keys=[hub.signer("lab").key.public])
    answer = await hub.ask(ConfigureRequest(documents=[cluster]))
    assert answer.details == [*lines[:8000], "and 8000 more lines"]

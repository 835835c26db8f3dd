"""A checkpoint of 0.1.0 does not say what was current before a removal."""

import pytest

from tests.client.audit.journals import Journal
from tests.formats.samples import COORDINATOR, settings_for
from tests.rules.fleet import through_json
from tests.rules.transcript import applied
from towpath.bus import topics
from towpath.bus.connection import open_bus
from towpath.bus.signatures import Signer
from towpath.client.installation import find_installation
from towpath.client.journal.checkpoints import latest_states, parts_of
from towpath.coordinator.process import provide_topics
from towpath.rules.engine import Engine
from towpath.rules.partition import PartitionState

REMOVED = """
pipeline shop
  values: {host: db}
  environments: [{name: prod, targets: [us/shop]}]
release shop 1
release shop 2
remove shop --env prod --reason moving
pipeline shop
  values: {host: bd}
  environments: [{name: prod, targets: [us/shop]}]
"""
PROMOTED = "promote shop 2 --env prod\n"
FAILED = f"fault 2 crashes\n{PROMOTED}fault 2 none\n"
OLDER_FAILED = "fault 1 crashes\npromote shop 1 --env prod\n"


async def upgrade(journal, tmp_path):
    """The coordinator goes on from a checkpoint without that field."""
    stored, settings = journal.partition_state.model_copy(deep=True), settings_for(tmp_path / "bus.db")
    stored.apps["shop"].environments["prod"].removed = None
    signer = Signer(COORDINATOR, "towpath", "towpath/coordinator")
    async with open_bus(settings.bus) as bus:
        await provide_topics(settings, bus)
        for part in parts_of(stored, 0):
            await bus.publish(signer.message(topics.CHECKPOINTS, "0", part, 0))
        journal.engine = Engine((await latest_states(await find_installation(settings, bus), [0]))[0])


@pytest.mark.parametrize(
    "last", ["", "release shop 3\nrollback shop --env prod\n"], ids=["release", "rollback"]
)
async def test_it_is_read_as_the_whole_journal_has_it(last, tmp_path):
    journal = Journal(REMOVED.replace("remove", f"{last}remove"))
    whole = journal.partition_state.apps["shop"].environments["prod"]

    await upgrade(journal, tmp_path)

    assert whole.removed.version == "2"
    assert journal.partition_state.apps["shop"].environments["prod"] == whole


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param("", PROMOTED, id="other-values"),
        pytest.param("", FAILED, id="other-values-fail"),
        pytest.param("", OLDER_FAILED, id="older-release-fails"),
        pytest.param(OLDER_FAILED, "", id="older-release-had-failed"),
        pytest.param(FAILED, "", id="other-values-had-failed"),
        pytest.param(FAILED + FAILED, PROMOTED, id="other-values-had-failed-and-succeed"),
    ],
)
async def test_a_rollback_goes_to_the_last_good_rollout(before, after, tmp_path):
    journal = Journal(REMOVED + before)

    await upgrade(journal, tmp_path)
    journal.play(after + "rollback shop --env prod")

    assert journal.partition_state.apps["shop"].environments["prod"].current.version == "2"
    assert list(applied(journal, "2"))[-1] == "us/shop: c1 {'host': 'db'}"
    replayed = PartitionState()
    for event in journal.events:
        replayed.apply(event.subject, through_json(event.data), event.time)
    assert replayed.apps == journal.partition_state.apps

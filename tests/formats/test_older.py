"""Whatever a release has stored or sent, today's code reads whole."""

import asyncio
import base64
import json
import zlib

import pytest

from scripts.schemas import EVENTS
from tests.formats.samples import ADMIN, COORDINATOR, RELEASES, events_of, settings_for, unpacked, use_for
from towpath.agent.features import FEATURES, ReceivedPromotion
from towpath.bus.connection import open_bus
from towpath.bus.signatures import open_event
from towpath.client.audit.export import verify_bus
from towpath.client.audit.export_file import Trust, open_export
from towpath.client.bus_follower import follow
from towpath.client.installation import find_installation
from towpath.client.journal.checkpoints import latest_states
from towpath.client.journal.reading import read_history
from towpath.client.requests import send
from towpath.coordinator.journal_import import import_journal
from towpath.coordinator.process import run_coordinator
from towpath.model.events.requests import ReleaseRequest
from towpath.model.events.storage import CheckpointPart
from towpath.rules.partition import PartitionState


def lost(stored, read, path=""):
    """The fields that did not survive being read and written again. New ones may have appeared."""
    if isinstance(stored, dict) and isinstance(read, dict):
        return [one for key, value in stored.items() for one in lost(value, read.get(key), f"{path}.{key}")]
    if isinstance(stored, list) and isinstance(read, list) and len(stored) == len(read):
        return [one for pair in zip(stored, read, strict=True) for one in lost(*pair, f"{path}[]")]
    return [] if stored == read else [path]


def sample(release, payload):
    [record] = [one for one in events_of(release) if json.loads(one.value)["type"] == payload.event_type]
    return open_event(record, "towpath", [COORDINATOR.public], [payload]).data


@pytest.fixture
def settings(release, tmp_path):
    return settings_for(unpacked(release, "bus.db", tmp_path))


async def assert_it_goes_on(settings, release):
    async with open_bus(settings.bus) as bus, asyncio.TaskGroup() as tasks:
        installation = await find_installation(settings, bus)
        async with follow(installation) as follower:
            current = {
                app: {name: one.current.version for name, one in state.environments.items() if one.current}
                for app, state in follower.apps.items()
            }
        coordinator = tasks.create_task(run_coordinator(settings, bus, COORDINATOR))
        answers = [
            (await send(installation, ADMIN, ReleaseRequest(app="cart", **fields))).answer.message
            for fields in ({"version": "2"}, {"version": "next", "from": "2"})
        ]
        coordinator.cancel()
        assert current == json.loads((release / "current.json").read_text())
        assert answers == ["cart 2 was already accepted", "cart next was accepted"]
        assert (await verify_bus(installation, {})).intact


def test_every_type_of_event_has_a_sample():
    sampled = {json.loads(record.value)["type"] for release in RELEASES for record in events_of(release)}
    assert {payload.event_type for payload in EVENTS} - sampled == set()


def test_each_event_is_read_with_every_field(release):
    for record in events_of(release):
        event = open_event(record, "towpath", [COORDINATOR.public], EVENTS)
        assert lost(json.loads(record.value), event.to_json()) == [], event.type


def test_an_agent_has_the_features_that_an_older_coordinator_asks_for(release):
    order = sample(release, ReceivedPromotion)
    assert order.recipe.steps and set() < set(order.features) <= FEATURES


def test_a_checkpoint_is_read_with_every_field(release):
    stored = json.loads(zlib.decompress(base64.b64decode(sample(release, CheckpointPart).content)))
    assert lost(stored, PartitionState.model_validate(stored).to_json()) == []


async def test_a_checkpoint_and_the_entries_after_it_give_what_the_whole_journal_gives(settings):
    async with open_bus(settings.bus) as bus:
        installation, replayed = await find_installation(settings, bus), PartitionState()
        async for event in read_history(installation):
            replayed.apply(event.subject, event.data, event.time)
        checkpoint = (await latest_states(installation, [0]))[0]
        async with follow(installation) as follower:
            assert 0 < checkpoint.offset < follower.partition_states[0].offset
            assert follower.apps == replayed.apps
            assert follower.configuration.to_json() == replayed.configuration.to_json()


async def test_a_coordinator_goes_on_from_a_sqlite_bus(settings, release):
    await assert_it_goes_on(settings, release)


async def test_a_coordinator_goes_on_from_an_export(release, tmp_path):
    settings = settings_for(tmp_path / "empty.db")
    with open_export(unpacked(release, "export.jsonl", tmp_path)) as export:
        await import_journal(settings, COORDINATOR, export, Trust([COORDINATOR.public], [], "towpath"), "")
    await assert_it_goes_on(settings, release)


async def test_an_agent_rolls_back_from_a_stored_target_and_prunes_by_its_inventory(release, harness):
    use_for(harness, release)
    harness.cluster.kubectl("create", "namespace", harness.namespace)
    objects = {"apiVersion": "v1", "kind": "List", "items": json.loads((release / "target.json").read_text())}
    harness.cluster.kubectl("create", "--filename=-", stdin=json.dumps(objects))
    harness.start()

    replayed = (await harness.ask("apply", version="1")).report
    back = (await harness.ask("apply", version="1", rollback=True, epoch=2)).report

    assert (replayed.phase, replayed.holds.version) == ("void", "2")
    assert (back.phase, back.holds.version) == ("succeeded", "1"), back.problems
    assert harness.live("configmap", "settings")["data"] == {"colour": "blue"}
    assert harness.live("configmap", "new") is None

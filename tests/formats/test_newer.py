"""What a later Towpath may send is used as far as that is safe, and otherwise refused in so many words."""

import base64
import json

import pytest

from scripts.schemas import EVENTS
from tests.agent.harness import ORDERS, config_map
from tests.formats.samples import COORDINATOR, RELEASES, events_of, settings_for
from towpath.bus import topics
from towpath.bus.connection import open_bus
from towpath.bus.interface import Message, Partition, Record
from towpath.bus.signatures import KEY_HEADER, SIGNATURE_HEADER, open_event
from towpath.client.audit.export_file import open_export
from towpath.client.bus_follower import follow
from towpath.client.installation import find_installation
from towpath.coordinator.process import provide_topics
from towpath.model.errors import PermanentError
from towpath.model.events.storage import ROUTED_CHECKPOINT_FORMAT

LATEST = RELEASES[-1]
SAMPLES = {json.loads(record.value)["type"]: record for record in events_of(LATEST)}


def signed(event, key=COORDINATOR):
    value = json.dumps(event).encode()
    return value, {KEY_HEADER: key.public, SIGNATURE_HEADER: key.sign(value)}


async def state_of(tmp_path, topic, key, event):
    settings = settings_for(tmp_path / "bus.db")
    async with open_bus(settings.bus) as bus:
        await provide_topics(settings, bus)
        await bus.publish(Message(topic, key, *signed(event)))
        async with follow(await find_installation(settings, bus)) as follower:
            return follower.apps


def test_new_fields_in_any_event_are_passed_over():
    for record in SAMPLES.values():
        event = json.loads(record.value)
        newer = event | {"novelty": "x", "data": event["data"] | {"novelty": {"deep": [1]}}}
        both = (record, Record(Partition("samples"), 0, record.key, *signed(newer)))
        known, later = (open_event(one, "towpath", [COORDINATOR.public], EVENTS) for one in both)
        assert later == known


async def test_a_journal_entry_of_a_new_type_stops_its_reader(tmp_path):
    event = json.loads(SAMPLES["towpath.release.accepted.v1"].value) | {"type": "towpath.release.accepted.v2"}
    with pytest.raises(PermanentError, match=r"written by a newer Towpath.*accepted\.v2"):
        await state_of(tmp_path, topics.JOURNAL, event["subject"], event)


async def test_a_checkpoint_of_a_new_format_is_passed_over_for_the_journal(tmp_path_factory):
    event = json.loads(SAMPLES["towpath.checkpoint.saved.v1"].value)
    assert await state_of(tmp_path_factory.mktemp("known"), topics.CHECKPOINTS, "0", event)
    event["data"]["format"] = ROUTED_CHECKPOINT_FORMAT + 1
    assert not await state_of(tmp_path_factory.mktemp("newer"), topics.CHECKPOINTS, "0", event)


def test_an_export_of_a_new_format_is_refused(tmp_path):
    (file := tmp_path / "export").write_text('{"format":"towpath-journal/v99","installation":"towpath"}\n')
    with pytest.raises(PermanentError, match=r"has format 99.*upgrade Towpath"), open_export(file):
        pass


@pytest.mark.parametrize("action", ["prepare", "apply"])
async def test_an_order_with_a_renderer_that_the_agent_cannot_even_parse_is_answered(harness, action):
    order = harness.order(action, features=["renderer:cue", "step:deploy"])
    event = json.loads(harness.coordinator.message(ORDERS, order.key, order).value)
    event["data"]["release"]["sources"]["default"]["renderer"] = "cue"
    harness.start()

    await harness.bus.publish(Message(ORDERS, order.key, *signed(event, harness.coordinator.key)))

    report = (await harness.end_of(order)).report
    assert report.phase == "failed"
    assert report.problems[0].message.endswith("lacks renderer:cue: upgrade it")


async def test_an_inventory_of_a_new_format_is_refused_and_left_as_it_is(harness):
    harness.repo.commit({"settings.yaml": config_map(colour="blue")})
    harness.start()
    await harness.promote(version="1")
    name, patch = "towpath.shop.dev.inventory", {"data": {"format": base64.b64encode(b"99").decode()}}
    harness.cluster.kubectl("patch", "secret", name, "-n", harness.namespace, "-p", json.dumps(patch))
    newer = harness.live("secret", name)

    for action in ("prepare", "apply", "remove"):
        report = (await harness.ask(action, version="2")).report
        assert report.phase == "failed"
        assert f"Secret {name} in {harness.namespace} has format 99" in report.problems[0].message

    assert harness.live("secret", name) == newer
    assert harness.live("configmap", "settings")["data"] == {"colour": "blue"}

import json
import subprocess

import pytest
from aiokafka.partitioner import DefaultPartitioner
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st

from tests.support.sandbox import TOWPATH
from towpath.bus.interface import Topic, partition_of
from towpath.bus.keys import PrivateKey
from towpath.bus.topics import all_topics, dangers, ensure_topics
from towpath.model.errors import PermanentError

WANTED = {topic.name: topic for topic in all_topics(2, ["lab"])}


def towpath(*arguments, **variables):
    command = [*TOWPATH, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=variables, check=False)


@examples(derandomize=True, deadline=None, database=None)
@given(st.text(), st.integers(1, 64))
def test_keys_are_placed_as_kafka_clients_place_them(key, partitions):
    numbers = list(range(partitions))
    assert partition_of(key, partitions) == DefaultPartitioner()(key.encode(), numbers, numbers)


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        ("journal", "retention.ms", "604800000"),
        ("journal", "retention.bytes", "1000000000"),
        ("journal", "cleanup.policy", "compact"),
        ("promotions.lab", "cleanup.policy", "compact,delete"),
        ("requests", "retention.ms", "60000"),
        ("status", "unclean.leader.election.enable", "true"),
        ("checkpoints", "max.message.bytes", "500000"),
    ],
)
def test_a_setting_that_would_lose_data_is_named(name, setting, value):
    wanted = WANTED[name]
    assert list(dangers(wanted, wanted)) == []
    [danger] = dangers(wanted, Topic(name, wanted.partitions, {**wanted.config, setting: value}))
    assert danger.startswith(setting)


async def test_every_unfit_topic_is_named_and_none_is_created_unasked(bus):
    await bus.create([Topic("journal", 3, {"cleanup.policy": "delete", "retention.ms": "1000"})])
    with pytest.raises(PermanentError) as error:
        await ensure_topics(bus, list(WANTED.values()), create=False)
    for problem in ("requests: does not exist", "journal: has 3 partitions", "journal: retention.ms is 1000"):
        assert problem in str(error.value)


async def test_the_command_shows_what_is_missing_or_unsafe_and_creates_the_rest(bus, settings):
    await bus.create([Topic("journal", 2, {"cleanup.policy": "delete", "retention.ms": "1000"})])
    variables = {"TOWPATH_BUS_URL": settings.url, "TOWPATH_BUS_PREFIX": settings.prefix}
    variables["TOWPATH_BUS_TIMEOUT"] = "60s"
    before = towpath("topics", "--cluster", "lab", **variables)
    assert before.returncode == 1
    assert [settings.prefix + "requests", "missing", "2"] in [
        line.split()[:3] for line in before.stdout.splitlines()
    ]
    assert "which would delete the journal" in before.stdout
    after = towpath("topics", "--cluster", "lab", "--create", "-o", "json", **variables)
    states = {row["name"].removeprefix(settings.prefix): row["state"] for row in json.loads(after.stdout)}
    assert states == dict.fromkeys(WANTED, "ok") | {"journal": "unsafe"}


def test_without_a_broker_the_command_still_lists_the_topics_and_says_why_in_one_line(dead_end):
    address = f"127.0.0.1:{dead_end.getsockname()[1]}"
    result = towpath("topics", TOWPATH_BUS_URL=f"kafka://{address}")
    assert (result.returncode, result.stderr) == (
        3,
        f"error: cannot reach Kafka at {address}: connection refused\n",
    )
    assert "towpath.journal" in result.stdout


def test_keygen_prints_the_public_half_and_keeps_an_existing_key(tmp_path):
    made, again = (towpath("keygen", tmp_path / "key") for _ in range(2))
    assert made.stdout == PrivateKey.load(tmp_path / "key").public + "\n"
    assert (made.returncode, again.returncode, again.stdout) == (0, 2, "")
    assert towpath("keygen", "--public", tmp_path / "key").stdout == made.stdout

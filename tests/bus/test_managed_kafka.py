"""What managed services do differently: their defaults, the settings that they refuse, and their errors."""

import asyncio
import json
import re
import subprocess
from types import SimpleNamespace

import pytest
from aiokafka import errors
from aiokafka.protocol.admin import CreateTopicsRequest
from typer.testing import CliRunner

from tests.support.waiting import complete, eventually
from towpath.bus import topics
from towpath.bus.connection import open_bus
from towpath.bus.interface import Partition, Topic
from towpath.bus.kafka.msk import region_of
from towpath.bus.kafka.wire import admin, connections
from towpath.bus.kafka.wire.errors import Retriable, check
from towpath.bus.keys import PrivateKey
from towpath.cli.main import build
from towpath.coordinator.process import provide_topics, run_coordinator
from towpath.install.doctor.bus import check_bus
from towpath.model.errors import InputError, PermanentError, TemporaryError, TowpathError
from towpath.runtime.programs import find_program
from towpath.runtime.retry import retry
from towpath.runtime.settings.bus import BusSettings, SaslSettings
from towpath.runtime.settings.process import Settings
from towpath.sandbox.kafka import Kafka, launch_broker
from towpath.sandbox.processes import Supervisor

MSK_DEFAULTS = {
    "auto.create.topics.enable": "false",
    "default.replication.factor": 3,
    "min.insync.replicas": 2,
    "num.io.threads": 8,
    "num.network.threads": 5,
    "num.partitions": 1,
    "num.replica.fetchers": 2,
    "replica.lag.time.max.ms": 30000,
    "unclean.leader.election.enable": "true",
}
SERVERLESS_SETTINGS = {"cleanup.policy", "max.message.bytes", "retention.bytes", "retention.ms"}
IAM = {"mechanism": "AWS_MSK_IAM"}


@pytest.fixture(scope="module")
def msk(tmp_path_factory):
    supervisor, broker = Supervisor(tmp_path_factory.mktemp("msk")), Kafka()
    try:
        never_fenced = {"broker.session.timeout.ms": 120_000}
        complete(launch_broker(supervisor, broker.address, broker.settings() | MSK_DEFAULTS | never_fenced))
        yield broker
    finally:
        supervisor.kill_all()


def settings_at(broker, prefix, **more):
    bus = {"url": f"kafka://{broker.address}", "prefix": prefix, "partitions": 1, "timeout": "30s"}
    return Settings(bus=bus, **more)


async def test_a_coordinator_starts_on_msks_defaults(msk, prefix):
    key = PrivateKey()
    settings = settings_at(msk, prefix, coordinator={"admins": {"admin": key.public}})
    heartbeats = Partition(topics.HEARTBEATS)

    async def has_sent_a_heartbeat():
        return await bus.describe([heartbeats.topic]) and (await bus.ends([heartbeats]))[heartbeats]

    async with open_bus(settings.bus) as bus, asyncio.TaskGroup() as tasks:
        await retry(lambda: bus.create([Topic("plain", 1, {})]), seconds=60)
        assert (await bus.describe(["plain"]))["plain"].config["unclean.leader.election.enable"] == "true"
        coordinator = tasks.create_task(run_coordinator(settings, bus, key))
        await eventually(has_sent_a_heartbeat)
        coordinator.cancel()


@pytest.fixture
def policy(monkeypatch):
    """Refuses new topics in the broker's place, as a service's policy does."""
    send, policy = connections.Connections.send, SimpleNamespace(objection=None, code=44)

    async def judged(self, address, request):
        if not isinstance(request, CreateTopicsRequest):
            return await send(self, address, request)
        objections = {topic[0]: policy.objection(dict(topic[-1])) for topic in request.topics}
        outcomes = [(name, policy.code, text) for name, text in objections.items() if text]
        if allowed := [topic for topic in request.topics if not objections[topic[0]]]:
            outcomes += (await send(self, address, CreateTopicsRequest(allowed, 10_000, False))).topic_errors
        return SimpleNamespace(topic_errors=outcomes)

    def request_for(wanted, *rest):
        request = CreateTopicsRequest(wanted, *rest)
        request.topics = wanted
        return request

    monkeypatch.setattr(admin, "CreateTopicsRequest", request_for)
    monkeypatch.setattr(connections.Connections, "send", judged)
    return policy


async def provided(settings):
    async with open_bus(settings.bus) as bus:
        await retry(lambda: provide_topics(settings, bus), seconds=60)
        found = await bus.describe([topics.JOURNAL, topics.HEARTBEATS])
    return found[topics.JOURNAL].config, found[topics.HEARTBEATS].config


@pytest.mark.parametrize(("code", "words"), [(44, "Not allowed: {}"), (40, "Invalid configuration")])
async def test_settings_that_a_service_keeps_to_itself_are_left_out(kafka, prefix, policy, code, words):
    policy.code = code
    policy.objection = lambda config: (odd := config.keys() - SERVERLESS_SETTINGS) and words.format(min(odd))
    journal, heartbeats = await provided(settings := settings_at(kafka, prefix))
    assert (journal["retention.ms"], heartbeats["cleanup.policy"]) == ("-1", "compact")
    [warning] = [one async for one in check_bus(settings) if one.state == "warning"]
    assert "heartbeats: segment.ms is over a day" in warning.message


async def test_a_lower_limit_on_segments_costs_no_other_setting(msk, prefix, policy):
    policy.objection = lambda config: (
        int(config.get("segment.ms", 2**40)) < 14_400_000 and "segment.ms is low"
    )
    _, heartbeats = await provided(settings_at(msk, prefix))
    assert (heartbeats["segment.ms"], heartbeats["unclean.leader.election.enable"]) == ("86400000", "false")


async def test_a_service_that_insists_on_losing_records_is_refused(msk, prefix, policy):
    policy.objection = lambda config: "unclean.leader.election.enable" in config and "No"
    with pytest.raises(PermanentError, match=r"journal: unclean\.leader\.election\.enable is true"):
        await provided(settings_at(msk, prefix))


async def test_the_journals_retention_is_never_given_up(kafka, prefix, policy):
    policy.objection = lambda config: config.get("retention.ms") == "-1" and "retention.ms is at most 3 days"
    with pytest.raises(PermanentError, match=r"journal: retention\.ms is at most 3 days"):
        await provided(settings := settings_at(kafka, prefix))
    async with open_bus(settings.bus) as bus:
        assert await bus.describe([topics.JOURNAL]) == {}


def test_exactly_the_errors_that_kafka_calls_retriable_are_retried():
    command = [find_program("kafka-run-class"), "org.apache.kafka.common.protocol.Errors"]
    table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    rows = re.findall(r"<td>(\w+)</td>\s*<td>(-?[1-9][0-9]*)</td>\s*<td>(True|False)</td>", table)
    assert len(rows) > 130
    for name, code, is_retriable in rows:
        with pytest.raises(TowpathError) as raised:
            check(int(code), "it")
        assert (name, str(isinstance(raised.value, Retriable))) == (name, is_retriable)
        assert is_retriable == "False" or name in str(raised.value)


@pytest.mark.parametrize(
    ("said", "error", "message"),
    [
        ("[1f2e]: Too many connects", TemporaryError, "puts off the login: too many connects"),
        ("[1f2e]: Access denied", PermanentError, "needs kafka-cluster:Connect"),
    ],
)
async def test_a_throttled_login_is_not_taken_for_a_refused_one(monkeypatch, said, error, message):
    async def refuse(*_, **__):
        raise errors.SaslAuthenticationFailed(said)

    monkeypatch.setattr(connections, "create_conn", refuse)
    async with open_bus(BusSettings(url="kafka://127.0.0.1", sasl=IAM)) as bus:
        with pytest.raises(error, match=message):
            await bus.describe([])


@pytest.mark.parametrize(
    ("host", "chosen", "region"),
    [
        ("b-1.prod.a1b2c3.c2.kafka.eu-west-1.amazonaws.com:9098", None, "eu-west-1"),
        ("boot-a1b2.c1.kafka-serverless.us-gov-west-1.amazonaws.com:9098", None, "us-gov-west-1"),
        ("b-1.prod.a1b2c3.c2.kafka.cn-north-1.amazonaws.com.cn:9098", None, "cn-north-1"),
        ("kafka.example.com", "sa-east-1", "sa-east-1"),
        ("kafka.example.com", None, "ap-south-1"),
    ],
)
def test_the_region_is_the_brokers(monkeypatch, host, chosen, region):
    monkeypatch.setenv("AWS_REGION", "ap-south-1")
    assert region_of(BusSettings(url=f"kafka://{host}", sasl={**IAM, "awsRegion": chosen})) == region


@pytest.mark.parametrize(
    ("sasl", "message"),
    [
        ({**IAM, "username": "ada"}, "takes no username"),
        ({**IAM, "awsRegion": "Ireland"}, "not a region"),
        ({**IAM, "extensions": {"a": "b"}}, "for OAUTHBEARER only"),
        ({"awsRegion": "eu-west-1"}, "for AWS_MSK_IAM only"),
        ({"mechanism": "OAUTHBEARER", "tokenFile": "t", "tokenCaFile": "ca"}, "needs a tokenUrl"),
        ({"mechanism": "OAUTHBEARER", "tokenFile": "t", "extensions": {"auth": "b"}}, "other than auth"),
        ({"mechanism": "OAUTHBEARER", "tokenFile": "t", "extensions": {"a": "b\x01c=d"}}, "printable"),
    ],
)
def test_a_login_that_cannot_work_is_refused(sasl, message):
    with pytest.raises(ValueError, match=message):
        SaslSettings.model_validate(sasl)


def test_a_roles_rights_are_printed_as_an_iam_policy():
    def printed(line):
        variables = {"TOWPATH_BUS_URL": "kafka://127.0.0.1", "TOWPATH_BUS_SASL_MECHANISM": "AWS_MSK_IAM"}
        result = CliRunner().invoke(build("topics"), line.split(), env=variables, catch_exceptions=False)
        return {
            (action.removeprefix("kafka-cluster:"), resource.removeprefix(account))
            for statement in json.loads(result.stdout)["Statement"]
            for action in statement["Action"]
            for resource in statement["Resource"]
        }

    account = "arn:aws:kafka:eu-west-1:111122223333:"
    for_role = f"topics --msk-cluster {account}cluster/prod/1-2 --acls"
    uses = {"promotions.eu": "ReadData", "status": "WriteData", "heartbeats": "WriteData"}
    assert printed(f"{for_role} agent --cluster eu") == {
        ("Connect", "cluster/prod/1-2"),
        ("WriteDataIdempotently", "cluster/prod/1-2"),
        *((one, f"topic/prod/1-2/towpath.{name}") for name in uses for one in (uses[name], "DescribeTopic")),
    }
    assert printed(f"{for_role} coordinator") > {
        ("CreateTopic", "topic/prod/1-2/towpath.promotions.*"),
        ("AlterGroup", "group/prod/1-2/towpath.coordinators"),
        ("AlterTransactionalId", "transactional-id/prod/1-2/towpath.coordinator-*"),
    }
    for line in ("topics --acls viewer", "topics --acls viewer --msk-cluster prod"):
        with pytest.raises(InputError, match="--msk-cluster"):
            printed(line)

"""TLS, logins, ACLs and an outage, on a broker of its own that also creates any topic that is asked about."""

import asyncio
import base64
import hmac
import json
import os
import socket
import ssl
import subprocess
import time
import uuid
from contextlib import aclosing, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from aiokafka.conn import OAuthAuthenticator
from aiokafka.protocol.admin import CreateAclsRequest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from structlog.testing import capture_logs

from tests.client.index.journals import Questions, StoredJournal, played
from tests.coordinator.conftest import CoordinatorHarness
from tests.images.network import proxied_network
from tests.support.waiting import complete, eventually, until
from towpath.bus import topics
from towpath.bus.connection import open_bus
from towpath.bus.interface import Message, Partition, Topic
from towpath.bus.kafka.wire.brokers import open_brokers
from towpath.bus.keys import PrivateKey
from towpath.bus.topics import ProcessKind, rights_of
from towpath.client.installation import find_installation
from towpath.coordinator import indexer
from towpath.install.doctor.index import check_index
from towpath.model.errors import InputError, PermanentError, TemporaryError, TowpathError
from towpath.runtime.programs import find_program
from towpath.runtime.retry import retry
from towpath.runtime.settings.bus import BusSettings
from towpath.runtime.settings.process import Settings
from towpath.sandbox.clusters import write_key, write_server_identity
from towpath.sandbox.processes import Part, Supervisor, free_port

PASSWORD = "marker-password"
MODULES = "org.apache.kafka.common.security"
LOG = Partition("log")


def write_client_certificate(folder):
    key = write_key(folder / "client.key")
    name, now = x509.Name.from_rfc4514_string("CN=ada"), datetime.now(UTC)
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    (folder / "client.crt").write_bytes(
        draft.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    )


def write_keystore(folder):
    server = write_server_identity(folder)
    key = serialization.load_pem_private_key(server.key.read_bytes(), None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (folder / "keystore.pem").write_bytes(key + server.certificate.read_bytes())


def is_open(address):
    """A broker opens its listeners one by one."""
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(address.partition(":")[2]))) == 0


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    supervisor = Supervisor(tmp_path_factory.mktemp("secured"))
    home = supervisor.home("kafka")
    write_keystore(home)
    write_client_certificate(home)
    at = {name: f"127.0.0.1:{free_port()}" for name in ("PLAINTEXT", "SSL", "SASL_SSL", "CONTROLLER")}
    users = " ".join(f'user_{user}="{PASSWORD}"' for user in ("ada", *ProcessKind))
    (home / "server.properties").write_text(f"""
        node.id=1
        process.roles=broker,controller
        listeners={",".join(f"{name}://{address}" for name, address in at.items())}
        listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT
        controller.listener.names=CONTROLLER
        controller.quorum.voters=1@{at["CONTROLLER"]}
        log.dirs=data
        auto.create.topics.enable=true
        offsets.topic.num.partitions=1
        offsets.topic.replication.factor=1
        transaction.state.log.num.partitions=1
        transaction.state.log.replication.factor=1
        transaction.state.log.min.isr=1
        group.initial.rebalance.delay.ms=0
        log.cleaner.dedupe.buffer.size=4194304
        broker.heartbeat.interval.ms=300
        broker.session.timeout.ms=120000
        ssl.keystore.type=PEM
        ssl.keystore.location=keystore.pem
        ssl.truststore.type=PEM
        ssl.truststore.location=client.crt
        listener.name.ssl.ssl.client.auth=required
        sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512,OAUTHBEARER
        listener.name.sasl_ssl.plain.sasl.jaas.config={MODULES}.plain.PlainLoginModule required {users};
        listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={MODULES}.scram.ScramLoginModule required;
        listener.name.sasl_ssl.oauthbearer.sasl.jaas.config={MODULES}.oauthbearer.OAuthBearerLoginModule \\
          required unsecuredLoginStringClaim_sub="broker" unsecuredValidatorAllowableClockSkewMs="60000";
        connections.max.reauth.ms=3600000
        authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
        super.users=User:ANONYMOUS;User:ada;User:CN=ada
    """)
    launcher = str(find_program("kafka-run-class"))
    scram = f"--add-scram=SCRAM-SHA-512=[name=ada,password={PASSWORD}]"
    storage = ["kafka.tools.StorageTool", "format", "-t", "A" * 21 + "Q", "-c", "server.properties", scram]
    subprocess.run([launcher, *storage], cwd=home, check=True, capture_output=True)
    part = Part("kafka", [launcher, "kafka.Kafka", "server.properties"], ready_url=f"tcp://{at['PLAINTEXT']}")
    try:
        complete(supervisor.launch(part))
        until(lambda: all(map(is_open, at.values())))
        yield SimpleNamespace(at=at, home=home, supervisor=supervisor)
    finally:
        supervisor.kill_all()


@pytest.fixture
def settings_for(broker, prefix):
    def settings_for(listener, tls=None, timeout="30s", **sasl):
        if tls is None:
            tls = {"caFile": broker.home / "ca.crt"} if "SSL" in listener else {}
        url = f"kafka://{broker.at[listener]}"
        return BusSettings(url=url, prefix=prefix, timeout=timeout, tls=tls, sasl=sasl)

    return settings_for


async def round_trip(settings):
    async with open_bus(settings) as bus:
        await bus.create([Topic("log", 1, {})])
        await bus.publish(Message("log", "key", b"value"))
        async with bus.reader({LOG: 0}) as reader, aclosing(bus.assignments("log")) as assignments:
            assert await anext(assignments) == {0}
            return [record.value async for record in reader.drain()]


def token(seconds):
    claims = {"sub": "ada", "iat": int(time.time()) - 7200, "exp": int(time.time()) + seconds}
    parts = (base64.urlsafe_b64encode(json.dumps(part).encode()) for part in ({"alg": "none"}, claims))
    return ".".join(part.decode().rstrip("=") for part in parts) + "."


async def test_mutual_tls(broker, settings_for):
    files = {"caFile": "ca.crt", "certificateFile": "client.crt", "keyFile": "client.key"}
    tls = {field: broker.home / file for field, file in files.items()}
    assert await round_trip(settings_for("SSL", tls)) == [b"value"]


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
async def test_a_password_from_a_file(settings_for, tmp_path, mechanism):
    (tmp_path / "password").write_text(PASSWORD + "\r\n", "utf-8-sig")
    settings = settings_for(
        "SASL_SSL", mechanism=mechanism, username="ada", password_file=tmp_path / "password"
    )
    assert await round_trip(settings) == [b"value"]


async def test_a_token_file_is_read_again_for_each_connection(settings_for, tmp_path):
    (tmp_path / "token").write_text(token(-3600))
    async with open_bus(
        settings_for("SASL_SSL", mechanism="OAUTHBEARER", token_file=tmp_path / "token")
    ) as bus:
        with pytest.raises(TowpathError, match=r"bus\.sasl"):
            await bus.describe(["log"])
        (tmp_path / "token").write_text(token(3600))
        assert await bus.describe(["log"]) == {}


@pytest.fixture
async def issuer(tmp_path):
    """An OAuth provider with a private authority."""
    identity = write_server_identity(tmp_path)
    state = SimpleNamespace(issued=0, seconds=3600, wants_header=False, outages=0)

    async def grant(request):
        form = await request.post()
        basic = base64.b64decode(request.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        client = basic if state.wants_header else f"{form.get('client_id')}:{form.get('client_secret')}"
        if (client, form["scope"]) != (f"ada:{PASSWORD}", "kafka"):
            return web.json_response({"error": "invalid_client", "error_description": client}, status=401)
        if state.outages:
            state.outages -= 1
            raise web.HTTPServiceUnavailable
        state.issued += 1
        return web.json_response({"access_token": token(state.seconds + 3), "expires_in": state.seconds})

    application, context = web.Application(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    application.router.add_post("/token", grant)
    context.load_cert_chain(identity.certificate, identity.key)
    server = TestServer(application, host="127.0.0.1")
    await server.start_server(ssl=context)
    state.address = f"127.0.0.1:{server.port}"
    state.sasl = {"mechanism": "OAUTHBEARER", "username": "ada", "password": PASSWORD, "scope": "kafka"}
    state.sasl |= {"token_url": f"https://{state.address}/token", "token_ca_file": identity.authority}
    yield state
    await server.close()


@pytest.fixture
def logins(monkeypatch):
    """Notes each OAUTHBEARER login on its way to the broker, and may exchange its token."""
    build, logins = OAuthAuthenticator._build_oauth_client_request, SimpleNamespace(sent=[], exchange=str)

    def noted(self, presented, extensions):
        logins.sent.append(build(self, logins.exchange(presented), extensions))
        return logins.sent[-1]

    monkeypatch.setattr(OAuthAuthenticator, "_build_oauth_client_request", noted)
    return logins


@pytest.mark.parametrize("wants_header", [False, True])
async def test_one_granted_token_serves_all_connections_with_its_extensions(
    settings_for, issuer, logins, wants_header
):
    issuer.wants_header = wants_header
    extensions = {"logicalCluster": "lkc-1", "identityPoolId": "pool-2"}
    assert await round_trip(settings_for("SASL_SSL", **issuer.sasl, extensions=extensions)) == [b"value"]
    assert (issuer.issued, len(logins.sent) > 2) == (1, True)
    assert all(one.endswith("\1logicalCluster=lkc-1\1identityPoolId=pool-2\1\1") for one in logins.sent)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"password": "marker-wrong"}, r"/token answers 401 \(invalid_client\); see bus\.sasl$"),
        ({"token_ca_file": None}, r"/token: its certificate is not trusted.*tokenCaFile"),
    ],
)
async def test_a_refused_grant_is_explained(settings_for, issuer, wrong, message):
    with pytest.raises(PermanentError, match=message):
        await round_trip(settings_for("SASL_SSL", **issuer.sasl | wrong))


async def test_the_token_endpoint_is_called_through_the_proxy(settings_for, issuer, monkeypatch):
    # The certificate names loopback only, which is otherwise never sent to a proxy.
    monkeypatch.setattr("towpath.runtime.http.proxy_for", lambda _: os.environ["HTTPS_PROXY"])
    async with (
        proxied_network(monkeypatch) as network,
        open_bus(settings_for("SASL_SSL", **issuer.sasl)) as bus,
    ):
        with pytest.raises(TemporaryError, match="the proxy answered 502"):
            await bus.describe(["log"])
        network.hosts[issuer.address] = issuer.address
        assert await bus.describe(["log"]) == {}


async def test_work_goes_on_when_the_broker_ends_sessions_whose_tokens_ran_out(settings_for, issuer):
    issuer.seconds, committed = 1, []
    async with open_bus(settings_for("SASL_SSL", **issuer.sasl)) as bus:
        await bus.create([Topic("log", 1, {})])
        async with bus.writer(0) as writer, aclosing(bus.assignments("log")) as assignments:
            assert await anext(assignments) == {0}
            change = asyncio.ensure_future(anext(assignments))
            issued, issuer.outages = issuer.issued, 2

            async def commits_across_two_renewals():
                committed.extend(await writer.commit([Message("log", "key", b"")], {}))
                return issuer.issued >= issued + 2

            await eventually(commits_across_two_renewals)
            assert not change.done()
            change.cancel()
            await asyncio.wait([change])
        async with bus.reader({LOG: 0}) as reader:
            assert [record.offset async for record in reader.drain()] == committed


@pytest.fixture
def aws(monkeypatch, tmp_path):
    """No credentials, and nowhere to look for any."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))


def checked_as_msk_does(presented):
    """Signature Version 4 of a request to connect. Gives a token that our broker takes in its place."""
    url = urlsplit(base64.urlsafe_b64decode(presented + "==").decode())
    query = dict(parse_qsl(url.query))
    signature, _ = query.pop("X-Amz-Signature"), query.pop("User-Agent")
    scope = f"{query['X-Amz-Date'][:8]}/eu-west-1/kafka-cluster/aws4_request"
    assert (query["Action"], query["X-Amz-Credential"]) == ("kafka-cluster:Connect", f"AKIDEXAMPLE/{scope}")
    request = f"GET\n/\n{urlencode(sorted(query.items()))}\nhost:{url.netloc}\n\nhost\n{sha256().hexdigest()}"
    signed = f"AWS4-HMAC-SHA256\n{query['X-Amz-Date']}\n{scope}\n{sha256(request.encode()).hexdigest()}"
    key = f"AWS4{PASSWORD}".encode()
    for part in (*scope.split("/"), signed):
        key = hmac.digest(key, part.encode(), "sha256")
    assert key.hex() == signature
    return token(3600)


async def test_the_iam_login_is_signed_with_the_credentials_at_hand(
    settings_for, aws, logins, monkeypatch, caplog
):
    caplog.set_level("DEBUG")
    with pytest.raises(InputError, match=r"bus\.sasl\.awsRegion: is required"):
        await round_trip(settings_for("SASL_SSL", mechanism="AWS_MSK_IAM"))
    settings = settings_for("SASL_SSL", mechanism="AWS_MSK_IAM", aws_region="eu-west-1")
    with pytest.raises(TemporaryError, match="AWS credentials for Kafka: found none"):
        await round_trip(settings)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", PASSWORD)
    monkeypatch.setenv("AWS_SESSION_TOKEN", "marker-session")
    with pytest.raises(TowpathError, match="needs kafka-cluster:Connect"):
        await round_trip(settings)
    logins.exchange = checked_as_msk_does
    assert await round_trip(settings) == [b"value"]
    assert "marker" not in caplog.text


@pytest.mark.parametrize(
    ("listener", "options", "error", "message"),
    [
        (
            "SASL_SSL",
            {"mechanism": "SCRAM-SHA-512", "username": "eve"},
            PermanentError,
            "refuses the login of eve",
        ),
        (
            "SASL_SSL",
            {"mechanism": "SCRAM-SHA-256", "username": "ada"},
            PermanentError,
            "does not offer SCRAM",
        ),
        ("SASL_SSL", {}, TemporaryError, r"see bus\.tls and bus\.sasl"),
        ("SSL", {"tls": {"enabled": True}}, PermanentError, r"is not trusted.*bus\.tls\.ca"),
        ("SSL", {"tls": {"caFile": "absent.crt"}}, InputError, r"absent\.crt: No such file"),
        ("SSL", {}, TemporaryError, r"see bus\.tls"),
        ("SSL", {"tls": {}}, TemporaryError, r"see bus\.tls"),
        ("PLAINTEXT", {"tls": {"enabled": True}}, TemporaryError, r"see bus\.tls"),
    ],
)
async def test_a_wrong_setting_is_named(settings_for, listener, options, error, message, caplog):
    options = options | ({"password": PASSWORD} if "username" in options else {})
    with pytest.raises(error, match=message) as raised:
        await round_trip(settings_for(listener, **options))
    assert PASSWORD not in str(raised.value)
    assert caplog.records == []


async def grant_rights(settings, role, but=""):
    resources = {"topic": 2, "group": 3, "transactional-id": 5}
    operations = {"Read": 3, "Write": 4, "Create": 5, "DescribeConfigs": 10}
    patterns, allow = {"literal": 3, "prefixed": 4}, 3
    async with open_brokers(settings) as brokers:
        for right in rights_of(role, settings, ["lab"]):
            for operation in right.operations if right.name != settings.prefix + but else ():
                resource = (resources[right.resource], right.name, patterns[right.pattern])
                request = CreateAclsRequest(*resource, f"User:{role}", "*", operations[operation], allow)
                assert [code for code, _ in (await brokers.ask_any(request)).creation_responses] == [0]


async def test_a_login_from_before_the_index_gets_its_answers_and_advice(settings_for):
    admin = settings_for("PLAINTEXT")
    viewer = settings_for("SASL_SSL", mechanism="PLAIN", username="viewer", password=PASSWORD)
    await grant_rights(admin, ProcessKind.VIEWER, but=topics.INDEX)

    async def may_read_the_journal():
        with suppress(PermanentError):
            return await own.partitions(topics.JOURNAL)

    async with open_bus(admin) as bus, open_bus(viewer) as own:
        await bus.create(topics.all_topics(1))
        journal = StoredJournal(admin, bus, 1)
        script = "pipeline shop\n  environments: [{name: dev, targets: [lab/shop]}]\nrelease shop 1"
        await journal.add(played(script).journal)
        await journal.index()
        await eventually(may_read_the_journal)
        installation = replace(journal.installation, bus=own)

        await Questions(journal, installation).ask_some()
        finding = await check_index(viewer, installation)

    assert finding.state == "warning"
    assert "Kafka denies access" in finding.message
    assert "towpath topics --acls" in finding.remedy


async def test_a_coordinator_from_before_the_index_promotes_and_warns_once(settings_for, monkeypatch):
    monkeypatch.setattr(indexer, "RETRY_SECONDS", 0.02)
    admin, keys = settings_for("PLAINTEXT"), {"admin": PrivateKey(), "coordinator": PrivateKey()}
    own = settings_for("SASL_SSL", mechanism="PLAIN", username="coordinator", password=PASSWORD)
    await grant_rights(admin, ProcessKind.COORDINATOR, but=topics.INDEX)
    settings = Settings(
        bus=own,
        coordinator_keys=[keys["coordinator"].public],
        coordinator={"admins": {"admin": keys["admin"].public}},
    )

    async def has_its_last_right():
        with suppress(PermanentError):
            async with open_bus(own) as limited, limited.writer(0):
                return True

    await eventually(has_its_last_right)
    async with open_bus(admin) as bus:
        await bus.create(topics.required_topics(1))
        hub = CoordinatorHarness(settings, bus, keys)
        hub.installation = await find_installation(settings, bus)
        with capture_logs() as logs:
            hub.start()
            try:
                await hub.set_up("shop")
                await hub.release("1")
                await hub.deploy("lab", "1")
                await hub.order("us", "prepare", "1")
            finally:
                await hub.stop()

    (warning,) = (one for one in logs if "index" in one["event"])
    assert warning["log_level"] == "warning"
    assert "Kafka denies access" in warning["cause"]


async def test_the_printed_acls_let_each_role_do_its_work_and_no_others(settings_for):
    admin = settings_for("PLAINTEXT")
    for role in (ProcessKind.CLIENT, ProcessKind.AGENT, ProcessKind.COORDINATOR):
        await grant_rights(admin, role)

    def as_role(role):
        return open_bus(settings_for("SASL_SSL", mechanism="PLAIN", username=role, password=PASSWORD))

    async def read(bus, topic):
        async with bus.reader(dict.fromkeys(await bus.partitions(topic), 0)) as reader:
            return [record.key async for record in reader.drain()]

    async def has_its_last_right():
        try:
            async with coordinator.writer(0):
                return True
        except PermanentError:
            return False

    async with as_role("coordinator") as coordinator, as_role("agent") as agent, as_role("client") as client:
        await eventually(has_its_last_right)
        await topics.ensure_topics(coordinator, topics.required_topics(1, ["lab", "us"]), create=True)
        await client.publish(Message("requests", "shop", b""))
        await agent.publish(Message("status", "shop", b""))
        await agent.publish(Message("heartbeats", "lab", b""))
        async with (
            aclosing(coordinator.assignments("requests")) as assignments,
            coordinator.writer(0) as writer,
        ):
            assert await anext(assignments) == {0}
            assert await writer.consumed([Partition("requests")]) == {Partition("requests"): 0}
            outputs = [Message(name, "shop", b"") for name in ("journal", "replies", "promotions.lab")]
            await writer.commit(outputs, {Partition("requests"): 1, Partition("status"): 1})
        assert await read(agent, "promotions.lab") == await read(client, "replies") == ["shop"]
        assert await read(client, "journal") == ["shop"]
        for denied in (
            read(agent, "promotions.us"),
            agent.publish(Message("promotions.lab", "shop", b"")),
            client.publish(Message("journal", "shop", b"")),
        ):
            with pytest.raises(PermanentError, match="Kafka denies access to the topic"):
                await denied


async def test_asking_for_a_missing_topic_does_not_create_it_with_the_brokers_defaults(settings_for):
    async with open_bus(settings_for("PLAINTEXT")) as bus:
        for attempt in (bus.publish(Message("journal", "key", b"")), anext(bus.assignments("journal"))):
            with pytest.raises(TemporaryError, match="does not exist"):
                await attempt
        await bus.create([Topic(uuid.uuid4().hex, 1, {})])  # The controller works in order.
        assert await bus.describe(["journal"]) == {}


async def test_everything_goes_on_after_the_broker_was_killed(broker, settings_for):
    async def is_refused():
        with pytest.raises(TemporaryError, match="cannot reach Kafka at ") as raised:
            await hasty.publish(Message("log", "lost", b""))
        # On a busy machine, its time may be up before it has heard so.
        return str(raised.value).endswith(": connection refused")

    # A restarted broker cannot register until its former self has timed out.
    with (broker.home / "server.properties").open("a") as properties:
        properties.write("\nbroker.session.timeout.ms=2000\n")
    async with (
        open_bus(settings_for("PLAINTEXT", timeout="90s")) as bus,
        open_bus(settings_for("PLAINTEXT", timeout="500ms")) as hasty,
    ):
        await bus.create([Topic("log", 1, {})])
        async with bus.reader({LOG: 0}) as reader, bus.writer(0) as writer:
            await writer.commit([Message("log", "before", b"")], {})
            await retry(lambda: hasty.ends([LOG]), seconds=90)
            broker.supervisor.kill("kafka")
            await eventually(is_refused)
            assert await reader.poll(0.1) == []
            committing = asyncio.create_task(writer.commit([Message("log", "during", b"")], {}))
            await broker.supervisor.start("kafka")
            await committing
            await retry(lambda: hasty.publish(Message("log", "after", b"")), seconds=90)
            keys = [record.key async for record in reader.drain()]
    assert (keys[:2], set(keys[2:])) == (["before", "during"], {"after"})

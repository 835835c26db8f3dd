"""`init`, `enrol` and `doctor` where no installation has to run."""

import asyncio
import base64
import json
import socket
import ssl
import stat
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml

from tests.install.support import ROOT, command, shell
from tests.support.services import run
from tests.support.waiting import until
from towpath.bus import topics
from towpath.bus.connection import open_bus
from towpath.bus.interface import Topic
from towpath.bus.keys import PrivateKey
from towpath.bus.signatures import Signer
from towpath.client.roll_calls import COORDINATOR
from towpath.install.doctor.checks import examine
from towpath.kube.api import credentials
from towpath.model.errors import InputError
from towpath.model.events.status import Heartbeat
from towpath.model.text.image_reference import ImageReference
from towpath.runtime.files import user_cache
from towpath.runtime.monitoring import open_monitoring
from towpath.runtime.settings.loader import load_settings
from towpath.runtime.settings.process import MonitoringSettings
from towpath.sandbox.clusters import write_server_identity
from towpath.sandbox.processes import free_port

ADMIN = "--config here/towpath.yaml"
WITH_OAUTH = "init installation new --bus kafka://k --kafka-login oauthbearer"


@pytest.fixture(autouse=True)
def _in_a_checkout_with_an_installation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shell("git init -q .", tmp_path)
    command("init installation here --bus sqlite:bus.db")


def problems(file, variables=None, repositories=(), images=()):
    findings = asyncio.run(examine(load_settings(Path(file), variables or {}), repositories, images))
    assert all(one.remedy for one in findings if one.state != "ok")
    return "\n".join(f"{one.state} {one.area}: {one.message}" for one in findings if one.state != "ok")


def test_secrets_are_private_and_git_ignores_them(tmp_path):
    command("init installation other --bus kafka://kafka.example.com:9093 --kafka-login scram-sha-512")
    command("enrol eu --cluster-wide --config other/towpath.yaml")
    secrets = [*tmp_path.rglob("*.key"), *tmp_path.rglob("kafka-password")]
    assert {stat.S_IMODE(file.stat().st_mode) for file in secrets} == {0o600}
    assert len({file.read_text() for file in secrets}) == len(secrets) == 15
    committed = shell("git add . && git grep --cached -h ''", tmp_path)
    assert not [file for file in secrets if file.read_text() in committed]


def test_git_takes_what_was_generated_to_be_shared_and_nothing_that_is_put_beside_it(tmp_path):
    authority = write_server_identity(tmp_path).authority
    command(f"init installation other --bus kafka://a.example.com --kafka-login plain --kafka-ca {authority}")
    command("enrol eu -n shop --config other/towpath.yaml")
    generated = {str(one) for top in ("other", "eu") for one in Path(top).rglob("*") if one.is_file()}
    logins = ["token", "id_ed25519", ".dockerconfigjson", "kubeconfig.yaml", "tls.crt", "git/towpath.yaml"]
    for folder in ("eu", "eu/base", "other", "other/web", "other/coordinator"):
        Path(folder, "git").mkdir()
        for name in logins:
            Path(folder, name).write_text("a login")

    taken = set(shell("git add eu other && git ls-files", tmp_path).split())

    assert taken == {name for name in generated if not name.endswith((".key", "/kafka-password"))}
    assert taken > {"eu/.gitignore", "eu/access.yaml", "eu/kafka-ca.crt", "other/web/towpath.yaml"}


def hosts_that_verify(folder, *hosts):
    """By OpenSSL's strictest rules, which are the default from Python 3.13 on."""
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(f"{folder}/web/tls.crt", f"{folder}/web/tls.key")
    client = ssl.create_default_context(cafile=f"{folder}/ca.crt")
    client.verify_flags |= ssl.VERIFY_X509_STRICT
    for host in hosts:
        there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
        caller = client.wrap_bio(back, there, server_hostname=host)
        for side in (caller, server.wrap_bio(there, back, server_side=True)):
            with suppress(ssl.SSLWantReadError):
                side.do_handshake()
        with suppress(ssl.SSLCertVerificationError):
            caller.do_handshake()
            yield host


def test_the_servers_certificate_has_its_names_and_a_renewal_changes_nothing_else():
    command("init installation hub --url https://Towpath.example.com:9443/ --namespace tools")
    hosts = ["towpath.example.com", "towpath-web.tools.svc", "localhost", "new.example.com", "192.0.2.1"]
    assert list(hosts_that_verify("hub", *hosts)) == hosts[:3]
    before = {file: file.read_bytes() for file in Path("hub").rglob("*") if file.is_file()}

    assert "is good until" in command("init certificate hub --host new.example.com --host 192.0.2.1")

    assert list(hosts_that_verify("hub", *hosts)) == hosts
    assert [file for file in before if file.read_bytes() != before[file]] == [Path("hub/web/tls.crt")]


def test_an_agent_that_is_enrolled_through_the_server_gets_its_address_and_authority():
    command("init installation hub")
    assert "Kafka" not in command("enrol eu --cluster-wide --config hub/towpath.yaml")
    bus = load_settings(Path("eu/towpath.yaml"), {}).bus
    assert bus.url == "https://towpath-web.towpath.svc"
    assert bus.tls.ca_file.read_text() == Path("hub/ca.crt").read_text()
    assert "ca.crt" in run("kubectl", "kustomize", "eu")


def test_the_folder_for_kafka_keeps_what_was_added_and_git_takes_no_secret_of_either(tmp_path):
    command("init installation hub --name acme")
    with Path("hub/web/towpath.yaml").open("a") as file:
        file.write("log: {level: debug}\n")
    flags = "--bus kafka://k.example.com --kafka-ca hub/ca.crt --kafka-login plain"

    assert "the Kafka user acme-web" in command(f"init installation kafka --from hub {flags}")

    web = load_settings(Path("kafka/web/towpath.yaml"), {})
    assert (web.log.level, web.bus.prefix, web.bus.sasl.username) == ("debug", "acme.", "acme-web")
    assert run("kubectl", "kustomize", "kafka").count("  kafka-password: ") == 3
    generated = {str(one) for top in ("hub", "kafka") for one in Path(top).rglob("*") if one.is_file()}
    private = {name for name in generated if name.endswith((".key", "/kafka-password"))}
    assert set(shell("git add hub kafka && git ls-files", tmp_path).split()) == generated - private
    assert {stat.S_IMODE(Path(name).stat().st_mode) for name in private} == {0o600}


def test_an_agent_gets_a_certificate_of_its_own_and_not_the_admins():
    command("init installation other --bus kafka://kafka.example.com:9093 --kafka-login mtls")
    said = command("enrol eu --cluster-wide --config other/towpath.yaml")
    assert "put a Kafka client certificate for towpath-agent-eu in eu/kafka.crt" in said
    assert load_settings(Path("eu/towpath.yaml"), {}).bus.tls.key_file == Path("eu/kafka.key").absolute()


def test_an_agent_gets_an_oauth_client_of_its_own_at_the_installations_provider(tmp_path):
    authority = write_server_identity(tmp_path).authority
    command(
        "init installation other --bus kafka://a.example.com --kafka-login oauthbearer --kafka-scope kafka "
        f"--kafka-token-url https://id.example.com:8443/token --kafka-token-ca {authority} "
        "--kafka-extension logicalCluster=lkc-1 --kafka-extension identityPoolId=pool-2"
    )
    assert "create the OAuth client towpath-agent-eu" in command("enrol eu -n a --config other/towpath.yaml")
    sasl = load_settings(Path("eu/towpath.yaml"), {}).bus.sasl
    assert (sasl.token_url, sasl.scope) == ("https://id.example.com:8443/token", "kafka")
    assert sasl.extensions == {"logicalCluster": "lkc-1", "identityPoolId": "pool-2"}
    assert sasl.token_ca_file.read_bytes() == authority.read_bytes()
    assert f"- {sasl.token_ca_file.name}" in Path("eu/kustomization.yaml").read_text()
    assert all("port: 8443" in Path(folder, "ports.yaml").read_text() for folder in ("other", "eu"))


def test_an_iam_login_needs_no_password_but_a_way_to_sts():
    command("init installation other --bus kafka://a.example.com:9098 --kafka-login aws_msk_iam")
    admin = Path("other/towpath.yaml")
    admin.write_text(admin.read_text().replace("AWS_MSK_IAM", "AWS_MSK_IAM\n    awsRegion: eu-west-1"))
    said = command("enrol eu -n a --config other/towpath.yaml")
    assert "IAM policy of `towpath topics --msk-cluster ARN --acls agent --cluster eu`" in said
    bus = load_settings(Path("eu/towpath.yaml"), {}).bus
    assert (bus.sasl.mechanism, bus.sasl.aws_region, bus.tls.enabled) == ("AWS_MSK_IAM", "eu-west-1", True)
    assert not list(Path().rglob("kafka-password"))
    assert "port: 443" in Path("other/ports.yaml").read_text()


def test_the_network_policy_admits_nobody_and_lets_out_the_ports_in_use():
    command("init installation other --bus kafka://a.example.com:9095,b.example.com")
    command(
        "enrol eu -n shop --registry r.example.com:5000/apps --repo ssh://git@git.example.com:7999/* "
        "--config other/towpath.yaml"
    )
    objects = yaml.safe_load_all(run("kubectl", "kustomize", "eu"))
    [policy] = [one["spec"] for one in objects if one["kind"] == "NetworkPolicy"]
    assert ("Ingress" in policy["policyTypes"], policy.get("ingress")) == (True, None)
    assert [port["port"] for port in policy["egress"][-1]["ports"]] == [5000, 7999, 9092, 9095]


def act_as_the_agents_pod(cluster, namespace, monkeypatch):
    """What a kubelet mounts and sets, but in the working folder."""
    server = json.loads(cluster.kubeconfig.read_text())["clusters"][0]["cluster"]
    Path("token").write_text(cluster.kubectl("create", "token", "towpath-agent", "-n", namespace).strip())
    Path("ca.crt").write_bytes(base64.b64decode(server["certificate-authority-data"]))
    Path("namespace").write_text(namespace)
    monkeypatch.setattr(credentials, "POD_ACCOUNT", Path.cwd())
    monkeypatch.setenv("XDG_CACHE_HOME", str(user_cache().parent))
    monkeypatch.setenv("HOME", str(Path.cwd()))
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", server["server"].rpartition(":")[2])


def test_a_cluster_wide_agent_may_deploy_anywhere_but_make_no_cluster_role(cluster, namespace, monkeypatch):
    command(f"enrol eu --cluster-wide --agent-namespace {namespace} {ADMIN}")
    cluster.kubectl("apply", "--warnings-as-errors", "-k", "eu")
    try:
        account = f"system:serviceaccount:{namespace}:towpath-agent"
        act_as_the_agents_pod(cluster, namespace, monkeypatch)
        # The API server's authorizer learns of new bindings a little later.
        found = until(lambda: "kubernetes" not in (said := problems("eu/towpath.yaml")) and said)
        assert "the agent's own namespace" not in found
        assert "warning limits: a release may deploy to kube-system" in found
        with pytest.raises(AssertionError, match="forbidden"):
            cluster.kubectl(
                "create", "clusterrole", namespace, "--verb=get", "--resource=pods", "--as", account
            )
    finally:
        cluster.kubectl("delete", "--wait=false", "-k", "eu")


@pytest.mark.parametrize(
    "base",
    ["agent/namespaced", "agent/cluster-wide", "agent/namespace-access", "coordinator", "hub/embedded"],
)
def test_each_base_builds_by_itself(base):
    objects = list(yaml.safe_load_all(run("kustomize", "build", ROOT / "manifests" / base)))
    assert objects
    assert all(subject["namespace"] for one in objects for subject in one.get("subjects", []))


def test_a_pipeline_names_the_origin_without_its_token_and_the_path_from_the_root(tmp_path):
    shell("git remote add origin https://ci:marker@git.example.com/acme/apps.git", tmp_path)
    command("init app shop --env dev=lab --env prod=us,eu/shop --folder apps/shop")
    spec = yaml.safe_load(Path("apps/shop/pipeline.yaml").read_text())["spec"]
    assert spec["source"] == {
        "repo": "https://git.example.com/acme/apps.git",
        "path": "apps/shop/overlays/${{ environment }}",
    }
    assert [target["namespace"] for target in spec["environments"][1]["targets"]] == ["shop-prod", "shop"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("init installation here --bus sqlite:b", "here is not empty"),
        ("init installation here/admin.key --bus sqlite:b", "Not a directory"),
        ("init installation new --bus kafka://ada:marker@k", "--bus: should be kafka://"),
        ("init installation new --bus kafka://k --kafka-ca absent", "absent: No such file"),
        ("init installation new --bus sqlite:b --kafka-login plain", "are for a kafka:// bus"),
        ("init installation new --bus kafka://k --kafka-extension a=b", "need --kafka-login OAUTHBEARER"),
        ("init installation new --bus kafka://k --kafka-scope a", "need --kafka-token-url"),
        (f"{WITH_OAUTH} --kafka-token-url https://a:marker@h", "--kafka-token-url: should be an https"),
        (f"{WITH_OAUTH} --kafka-extension a_b=c", "--kafka-extension: 'a_b' is not a name of letters"),
        ("init installation new --bus sqlite:b --image A", "--image: 'A' is not an image"),
        ("init installation new --bus https://a.example.com", "the server's address is --url"),
        ("init installation new --url http://a.example.com", "--url: should be https://"),
        ("init installation new --url https://ada:marker@a.example.com", "--url: should be https://"),
        ("init installation new --url https://a.example.com/path", "--url: should be https://"),
        ("init installation new --url https://a.example.com --bus sqlite:b", "for a hub in a cluster"),
        ("init installation new --expose ingress", "--expose needs --url"),
        ("init installation new --from here", "--from needs --bus kafka://"),
        ("init installation new --from here --bus kafka://k --namespace a", "--from keeps the hub's"),
        ("init installation new --from here --bus kafka://k", "not the folder of a hub with an embedded bus"),
        ("init installation here/new --from here --bus kafka://k", "name a folder beside it"),
        ("init certificate here", "ca.crt: No such file"),
        ("init certificate here --host https://a.example.com", "--host: should be a host's name"),
        ("init app new --env dev=a --path deploy --folder new", "--path writes no files"),
        (f"enrol new {ADMIN}", "either --namespace NAME… or --cluster-wide"),
        (f"enrol ../new --cluster-wide {ADMIN}", "CLUSTER: .* is not a name"),
        (f"enrol new -n towpath-agent {ADMIN}", "is the agent's own"),
        (f"enrol new -n a --label tier {ADMIN}", "is not KEY=VALUE"),
        (f"enrol new -n a --registry https://r.example.com {ADMIN}", "--registry: should be host"),
        (f"enrol new -n a --images-from acme {ADMIN}", "--images-from: should start with a registry"),
        ("init app new --env dev", "write NAME=CLUSTER"),
        ("init app 9 --env dev=a", "start with a letter"),
        ("init app new --env dev=a --env dev=b", "dev is named twice"),
        ("init app new --env dev=a/x --env prod=a/x", "a/x is a target already"),
        ("init app new --env dev=a", "no remote called origin"),
        ("init app new --env dev=a --repo https://a:marker@h/r", "--repo: holds a password"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing_behind(tmp_path, line, message):
    before = set(tmp_path.rglob("*"))
    with pytest.raises(InputError, match=message) as raised:
        command(line)
    assert "marker" not in str(raised.value)
    assert set(tmp_path.rglob("*")) == before


def test_doctor_names_all_that_an_agent_lacks_at_once(git_repo, build_registry):
    command(f"enrol eu -n shop --repo {git_repo.url}/absent --registry 127.0.0.1:{free_port()} {ADMIN}")
    Path("eu/agent.key").chmod(0o644)
    Path("eu/seal.key").unlink()
    image = ImageReference.parse(f"{build_registry.address}/absent:1")
    found = problems("eu/towpath.yaml", {"TOWPATH_AGENT_KUBECONFIG": "absent"}, [git_repo.url], [image])
    for expected in (
        "warning keys: every user may read",
        "seal.key: No such file",
        "failed topics: there is no towpath.promotions.eu",
        "absent: no such kubeconfig",
        f"failed git: {git_repo.url} is not allowed",
        "absent: no such repository",
        "connection refused",
        f"failed registries: {image}",
    ):
        assert expected in found


async def test_doctor_finds_a_journal_that_would_expire_and_a_clock_that_is_off():
    settings = load_settings(Path("here/towpath.yaml"), {})
    signer = Signer(PrivateKey.load(Path("here/coordinator/coordinator.key")), "towpath", "test")

    async def beat_from_the_past():
        while True:
            beat = Heartbeat(version="1", interval="5s")
            event = signer.event(beat, time=datetime.now(UTC) - timedelta(hours=1))
            await bus.publish(signer.seal(topics.HEARTBEATS, COORDINATOR, event))
            await asyncio.sleep(0.1)

    async with open_bus(settings.bus) as bus, asyncio.TaskGroup() as tasks:
        await bus.create(
            [Topic(topics.JOURNAL, 1, {"cleanup.policy": "delete", "retention.ms": "604800000"})]
        )
        await bus.create(topics.required_topics(1))
        beating = tasks.create_task(beat_from_the_past())
        failures = {one.area: one for one in await examine(settings, [], []) if one.state == "failed"}
        beating.cancel()
    assert failures.keys() == {"topics", "clock"}
    assert "would delete the journal" in failures["topics"].message
    assert "retention.ms=-1" in failures["topics"].remedy
    assert "ahead of the coordinator's" in failures["clock"].message


async def test_probes_are_off_unless_set_listen_on_loopback_and_name_a_port_that_is_taken():
    assert (MonitoringSettings().port, MonitoringSettings().address.is_loopback) == (None, True)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="already in use"):
        async with open_monitoring(MonitoringSettings(port=taken.getsockname()[1])):
            pass

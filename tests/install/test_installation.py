"""One installation, set up only with what `init` and `enrol` write and print.

The broker demands TLS, SCRAM and exactly the printed ACLs. Each process runs on what its applied Deployment
would give it, and the agent has only its service account's token.
"""

import json
import secrets
from contextlib import ExitStack

import pytest
import yaml

from tests.install.pods import Pod
from tests.install.secured_kafka import SecuredKafka
from tests.install.support import USER, shell
from tests.support.launcher import towpath_launcher
from tests.support.sandbox import towpath
from tests.support.services import ClusterHandle, RepositoryHandle
from tests.support.waiting import complete, until
from towpath.sandbox.processes import Supervisor
from towpath.sandbox.repository import Repository

STARTER_IMAGE = "docker.io/nginxinc/nginx-unprivileged:1.27"
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}
# A broker that has just started is slow at TLS and SCRAM.
PATIENT = {"TOWPATH_BUS_TIMEOUT": "60s"}


class Installed:
    def __init__(self, folder, cluster, registry, stack):
        self.folder, self.cluster, self.registry, self._stack = folder, cluster, registry, stack
        names = (f"{name}-{secrets.token_hex(3)}" for name in ("home", "agent", "dev", "prod", "other"))
        self.home, self.agent_home, self.dev, self.prod, self.other = names
        self.repo = RepositoryHandle(complete(Repository.create(folder / "repo.git")))
        self.admin = {"TOWPATH_CONFIG": str(folder / "installation/towpath.yaml")} | PATIENT
        self.supervisor = Supervisor(folder)
        stack.callback(self.supervisor.kill_all)

    def towpath(self, *arguments, expect=0, cwd=None):
        return towpath(*arguments, expect=expect, variables=USER | self.admin, cwd=cwd or self.folder)

    def set_up(self):
        kafka, image = SecuredKafka(self.supervisor), self.cluster.push("towpath:1")
        self.towpath(
            *("init", "installation", "installation", f"--bus=kafka://{kafka.address}", f"--image={image}"),
            *(f"--kafka-ca={kafka.authority}", "--kafka-login=SCRAM-SHA-512", f"--namespace={self.home}"),
        )
        self.towpath(
            *("enrol", "eu", "-n", self.dev, "-n", self.prod, f"--agent-namespace={self.agent_home}"),
            *(f"--image={image}", f"--registry={self.cluster.registry}", f"--repo={self.repo.url}"),
            *("--branch=main", "--images-from=docker.io/nginxinc", f"--images-from={self.registry.address}"),
        )
        self._admit_to(kafka)
        for name in (self.dev, self.prod, self.other):
            metadata = {"name": name, "labels": RESTRICTED}
            self.cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        for overlay in ("installation", "eu"):
            self.cluster.kubectl("apply", "--warnings-as-errors", "-k", self.folder / overlay)
        self.coordinator = self.run(self.home, "towpath-coordinator", TOWPATH_BUS_PARTITIONS="2")
        self.agent = self.run_agent()
        self.agent.wait_until("liveness")
        self.coordinator.wait_until("readiness")
        # At first it may say that it is starting, or that the broker is slow to answer.
        self.before_its_document = until(
            lambda: "does not exist" in (answer := self.agent.ask("readiness"))[1] and answer
        )
        self.towpath("configure", "-f", "eu/cluster.yaml", "-f", "installation/web/identity.yaml")
        self.agent.wait_until("readiness")
        self.repo.commit({"README.md": ""})
        shell(f"git clone {self.repo.url} checkout", self.folder)
        self.registry.push(STARTER_IMAGE)

    def _admit_to(self, kafka):
        homes = {
            "installation": ["client"],
            "installation/web": ["server"],
            "installation/discovery": ["discovery"],
            "installation/coordinator": ["coordinator"],
            "eu": ["agent", "--cluster=eu"],
        }
        users = {home: self._read(home, "towpath.yaml")["bus"]["sasl"]["username"] for home in homes}
        complete(
            kafka.launch({users[home]: (self.folder / home / "kafka-password").read_text() for home in homes})
        )
        for home, role in homes.items():
            complete(kafka.grant(users[home], self.towpath("topics", "--acls", *role).stdout))

    def _read(self, *path):
        return yaml.safe_load(self.folder.joinpath(*path).read_text())

    def run(self, namespace, deployment, **variables):
        pod = Pod(self.cluster, namespace, deployment, self.folder / secrets.token_hex(4), **variables)
        self._stack.callback(pod.stop)
        return pod

    def run_agent(self, **variables):
        variables["TOWPATH_AGENT_REGISTRY_MIRRORS"] = json.dumps({"*": self.registry.address})
        variables |= {"TOWPATH_AGENT_GIT_WAIT_FOR_PUSH": "0", "TOWPATH_AGENT_KUBE_MIN_READY": "0"}
        return self.run(self.agent_home, "towpath-agent", **variables)

    def start_app(self, name, *options, steps=3):
        """Runs the commands that `init app` prints."""
        checkout = self.folder / "checkout"
        printed = self.towpath("init", "app", name, *options, "-o", "json", cwd=checkout).json["next"]
        path = f"{towpath_launcher().parent}:{USER['PATH']}"
        shell("\n".join(printed[:steps]), checkout, PATH=path, **self.admin)

    def held_in(self, namespace):
        return self.cluster.kubectl(
            "get", "deployments,services,secrets", "-n", namespace, "-o", "name"
        ).split()


@pytest.fixture(scope="module")
def installed(tmp_path_factory, cluster, build_registry):
    with ExitStack() as stack:
        installed = Installed(tmp_path_factory.mktemp("installed"), cluster, build_registry, stack)
        installed.set_up()
        yield installed
        assert installed.coordinator.stop() == 0


def test_every_pod_is_admitted_at_the_restricted_level_under_any_user(installed, cluster):
    for namespace, count in ((installed.home, 5), (installed.agent_home, 1)):
        assert RESTRICTED.items() <= cluster.get("namespace", namespace)["metadata"]["labels"].items()
        pods = until(lambda: len(found := cluster.list("pods", namespace)) == count and found)  # noqa: B023
        for spec in (pod["spec"] for pod in pods):
            [container] = spec["containers"]
            assert container["securityContext"]["readOnlyRootFilesystem"]
            assert not {"runAsUser", "runAsGroup", "fsGroup"} & {
                *spec["securityContext"],
                *container["securityContext"],
            }


def test_no_secret_of_the_admin_or_the_agent_is_in_the_coordinators_manifests_or_the_document(
    installed, cluster
):
    mounted = {name for secret in cluster.list("secrets", installed.home) for name in secret["data"]}
    assert mounted == {"coordinator.key", "web.key", "discovery.key", "kafka-ca.crt", "kafka-password"}
    public = installed.towpath("keygen", "--public", "eu/agent.key").stdout.strip()
    document = yaml.safe_load((installed.folder / "eu/cluster.yaml").read_text())
    assert document["spec"] == {"keys": [public], "suspended": False, "via": "bus"}


def test_an_agent_is_alive_but_not_ready_until_its_cluster_is_configured(installed):
    status, text = installed.before_its_document
    assert status == 503
    assert "promotions.eu does not exist" in text


@pytest.mark.parametrize("renderer", ["kustomize", "helm"])
def test_a_new_app_promotes_with_no_edit(installed, cluster, renderer):
    app = f"shop-{renderer}"
    installed.start_app(
        app, f"--renderer={renderer}", f"--env=dev=eu/{installed.dev}", f"--env=prod=eu/{installed.prod}"
    )
    for environment, namespace in (("dev", installed.dev), ("prod", installed.prod)):
        deployment = cluster.get("deployment", app, namespace)
        [container] = deployment["spec"]["template"]["spec"]["containers"]
        assert deployment["status"]["readyReplicas"] == 1
        assert container["image"].startswith(cluster.registry)
        if renderer == "helm":
            assert container["env"] == [{"name": "ENVIRONMENT", "value": environment}]
        else:
            settings = cluster.get("configmap", container["envFrom"][0]["configMapRef"]["name"], namespace)
            assert settings["data"] == {"ENVIRONMENT": environment}


def test_a_commit_that_no_permitted_branch_has_is_refused_and_nothing_changes(installed):
    installed.start_app("cart", f"--env=dev=eu/{installed.dev}", steps=2)
    commit = installed.repo.commit({"cart/note.txt": ""}, branch="feature")
    refused = installed.towpath("release", "cart", "1", "--commit", commit, "--wait", expect=1)
    assert "is on feature, but this agent's `git.branches` permits only main" in refused.text
    assert not [name for name in installed.held_in(installed.dev) if "cart" in name]


def test_doctor_finds_nothing_wrong_for_any_party(installed):
    def doctor(variables):
        findings = towpath("doctor", "-o", "json", variables=USER | PATIENT | variables).json
        # Other tests add apps that subscribe, and run no discovery for them.
        return {(one["area"], one["state"]) for one in findings if one["area"] != "discovery"}

    def well(*areas):
        return {(area, "ok") for area in ("keys", "broker", "clock", *areas)}

    hidden_from_admin = {("topics", "skipped"), ("keys", "skipped")}
    # Of the topics, an admin may check only the index.
    assert doctor(installed.admin) == well("coordinator", "clusters", "topics") | hidden_from_admin
    assert doctor(installed.coordinator.variables) == well("coordinator", "clusters", "topics")
    of_agent = well("topics", "kubernetes", "limits", "git", "registries", "programs")
    assert doctor(installed.agent.variables) - {("coordinator", "ok")} == of_agent


def test_doctor_names_missing_rights_and_a_refused_login(installed):
    widened = {"TOWPATH_AGENT_KUBE_NAMESPACES": installed.other, "TOWPATH_BUS_SASL_USERNAME": "nobody"}
    said = towpath("doctor", variables=USER | installed.agent.variables | widened, expect=1).stdout
    assert f"in {installed.other} it may not get/list/watch/create/patch/delete secrets" in said
    assert f"next: create {installed.other}, and there bind the ClusterRole admin" in said
    assert "refuses the login of nobody" in said


def test_the_web_server_runs_on_its_manifest_and_speaks_for_a_token(installed):
    token = installed.towpath("token", "-o", "json").json
    identity = {"apiVersion": "towpath/v1", "kind": "Identity", "metadata": {"name": "operator"}}
    identity["spec"] = {"tokens": [token["hash"]], "roles": ["read", "operate"]}
    (installed.folder / "operator.json").write_text(json.dumps(identity))
    web = installed.run(installed.home, "towpath-web")
    installed.towpath("configure", "-f", "operator.json")
    web.wait_until("readiness")
    caller = USER | {
        "TOWPATH_SERVER_URL": f"http://127.0.0.1:{web.container.ports['http']}",
        "TOWPATH_SERVER_TOKEN": token["token"],
    }
    until(lambda: "accepts the token" in towpath("doctor", variables=caller).stdout)
    assert "no freeze has exactly that scope" in towpath("unfreeze", variables=caller, expect=1).text
    assert web.stop() == 0


def test_the_agent_is_refused_outside_its_namespaces_by_its_limits_and_by_the_api_server(installed):
    installed.start_app("stray", f"--env=dev=eu/{installed.other}", steps=2)
    refused = installed.towpath("release", "stray", "1", "--wait", expect=1)
    assert f"may not use namespace {installed.other}" in refused.text

    # As in a rolling update: the new one is ready while it stands by, and only then the old one stops.
    old, installed.agent = installed.agent, installed.run_agent(TOWPATH_AGENT_KUBE_NAMESPACES="*")
    installed.agent.wait_until("readiness")
    assert "serves this cluster" in installed.agent.log
    assert old.stop() == 0
    refused = installed.towpath("release", "stray", "2", "--wait", expect=1)
    assert f'"system:serviceaccount:{installed.agent_home}:towpath-agent" cannot' in refused.text
    assert installed.held_in(installed.other) == []

    as_agent = ClusterHandle(old.container.kubeconfig, installed.cluster.context, "")
    for kind in ("secrets", "configmaps", "deployments"):
        with pytest.raises(AssertionError, match="Forbidden"):
            as_agent.list(kind, installed.agent_home)


def test_discovery_runs_on_its_manifest_and_acls_and_releases_a_new_app(installed, cluster):
    installed.start_app("found", f"--env=dev=eu/{installed.dev}", steps=2)
    # Those of the other tests are released by hand, and must stay as they are.
    identity = installed._read("installation/discovery/identity.yaml")
    identity["spec"]["roles"] = [{"role": "discover", "apps": ["found"]}]
    (installed.folder / "discovery.json").write_text(json.dumps(identity))
    installed.towpath("configure", "-f", "discovery.json")
    discovery = installed.run(installed.home, "towpath-discovery")
    discovery.wait_until("readiness")
    until(lambda: cluster.get("deployment", "found", installed.dev))
    until(lambda: installed.towpath("why", "found", "-o", "json").json["subscriptions"][0]["state"] == "ok")
    assert discovery.stop() == 0


def test_without_the_broker_both_stay_alive_and_are_not_ready(installed):
    installed.supervisor.pause("kafka")
    try:
        for pod in (installed.coordinator, installed.agent):
            until(lambda pod=pod: pod.ask("readiness")[0] == 503)
            assert pod.ask("liveness")[0] == 200
    finally:
        complete(installed.supervisor.start("kafka"))
    for pod in (installed.coordinator, installed.agent):
        pod.wait_until("readiness")

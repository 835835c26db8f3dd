"""One hub's life as the guides print it: installed, restored from a backup, and moved to Kafka."""

import json
import secrets
from contextlib import ExitStack

import pytest
import yaml

from tests.install.guides import AGENT, HUB, Reader, commands_of
from tests.install.support import shell
from tests.support.services import RepositoryHandle
from tests.support.waiting import complete, until
from towpath.install.installation import HUB_PARTIES
from towpath.sandbox.repository import Repository

KAFKA_FLAGS = "kafka.example.com:9093 --kafka-ca ../kafka-ca.crt --kafka-login SCRAM-SHA-512"


class Hub:
    def __init__(self, folder, cluster, stack):
        self.cluster, self.folder = cluster, folder / "hub"
        self.folder.mkdir()
        self.repo = RepositoryHandle(complete(Repository.create(folder / "repo.git")))
        self.image = cluster.push("shop:1")
        variables = {"IMAGE": cluster.push("towpath:1"), "REPO": self.repo.url}
        of_pods = {"TOWPATH_BUS_PARTITIONS": "2", "TOWPATH_BUS_PREFIX": f"t{secrets.token_hex(4)}."}
        of_pods |= {"TOWPATH_AGENT_KUBE_MIN_READY": "0s", "TOWPATH_AGENT_HEARTBEAT": "1s"}
        self.reader = Reader(cluster, folder, stack, variables, of_pods)
        stack.callback(self._remove)

    def _remove(self):
        shell(
            f"helm uninstall towpath-agent -n {AGENT} --ignore-not-found",
            self.folder,
            **self.reader.variables,
        )
        self.cluster.kubectl("delete", "namespace", HUB, AGENT, "--wait=false", "--ignore-not-found")

    def run(self, *commands):
        return self.reader.follow(commands, self.folder)

    def commit(self, version):
        labels = {"app": "shop"}
        pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "web", "image": self.image}]}}
        deployment = {"apiVersion": "apps/v1", "kind": "Deployment"}
        deployment["metadata"] = {"name": "shop", "labels": {"version": version}}
        deployment["spec"] = {"selector": {"matchLabels": labels}, "template": pod}
        self.repo.commit({"deploy/shop.yaml": json.dumps(deployment)})

    def deployed(self):
        found = (self.cluster.get("deployment", "shop", f"shop-{name}") for name in ("dev", "prod"))
        return [one["metadata"]["labels"]["version"] for one in found]

    @property
    def agent(self):
        return self.reader.running["towpath-agent", "agent"]


@pytest.fixture(scope="module")
def hub(tmp_path_factory, cluster):
    with ExitStack() as stack:
        hub = Hub(tmp_path_factory.mktemp("guides"), cluster, stack)
        hub.commit("1.0.0")
        hub.run(*commands_of("install.md"))
        yield hub


def test_six_commands_lead_from_an_empty_cluster_to_a_first_promotion(hub):
    assert len(commands_of("install.md")) <= 6
    assert hub.deployed() == ["1.0.0", "1.0.0"]
    assert "failed" not in hub.run("towpath doctor")
    assert "failed" not in hub.run(*commands_of("add-a-cluster.md", block=1))


def test_no_release_can_reach_the_coordinators_key(hub):
    agent = f"kubectl --as system:serviceaccount:{AGENT}:towpath-agent"
    privileged = "run probe --image $IMAGE --privileged --dry-run=server"
    hub.run(f"{agent} -n shop-dev get secrets")
    with pytest.raises(AssertionError, match="cannot list resource"):
        hub.run(f"{agent} -n {HUB} get secrets")
    with pytest.raises(AssertionError, match="violates PodSecurity"):
        hub.run(f"{agent} -n shop-dev {privileged}")


def test_each_container_of_the_one_pod_has_only_its_own_secrets(hub, cluster):
    [pod] = until(lambda: cluster.list("pods", HUB))
    files = {
        one["name"]: hub.reader.running["towpath-hub", one["name"]].container.files
        for one in pod["spec"]["containers"]
    }
    assert files == {
        "coordinator": {"towpath.yaml", "first-documents.yaml", "coordinator.key"},
        "web": {"towpath.yaml", "web.key", "tls.key", "tls.crt"},
        "discovery": {"towpath.yaml", "discovery.key"},
    }


def test_a_backup_of_the_running_hub_restores_a_damaged_volume(hub):
    agent = hub.agent
    hub.run(*commands_of("back-up-and-restore.md"))
    stop, *restore = commands_of("back-up-and-restore.md", "Restore the hub's volume")
    hub.run(stop)
    (hub.reader.volume("towpath-hub") / "bus.db").write_text("damaged")

    hub.run(*restore)

    assert [file.read_text() for file in hub.reader.volume("towpath-hub").glob("old.*/bus.db")] == ["damaged"]
    assert "it contains all of" in hub.run("towpath journal verify --against ../journal.jsonl")
    hub.commit("1.1.0")
    hub.run("towpath release shop 1.1.0 --wait")
    assert (hub.deployed(), hub.agent) == (["1.1.0", "1.1.0"], agent)


def test_a_rollout_that_waits_goes_on_after_the_move_to_kafka_with_the_same_agent(hub, kafka):
    agent = hub.agent
    # First, because discovery may release the commit as soon as it is there.
    hub.run("towpath freeze shop --env prod --reason moving")
    hub.commit("2.0.0")
    hub.run("towpath release shop 2.0.0 --wait --until dev")
    first, second = (commands_of("move-to-kafka.md", block=number) for number in (0, 1))
    hub.run(*(command.replace(KAFKA_FLAGS, kafka.address) for command in first))
    hub.folder = hub.folder.with_name("kafka")

    assert "it contains all of" in hub.run(*second)

    assert {name for name, _ in hub.reader.running} == {f"towpath-{name}" for name in (*HUB_PARTIES, "agent")}
    for party in HUB_PARTIES:
        assert yaml.safe_load((hub.folder / party / "towpath.yaml").read_text())["bus"]["url"].startswith(
            "kafka"
        )
    assert hub.deployed()[1] != "2.0.0"
    hub.run("kubectl -n shop-dev label deployment shop version=edited --overwrite")
    until(lambda: "repaired" in hub.run("towpath history shop"))
    hub.run("towpath unfreeze shop --env prod")
    until(lambda: hub.deployed() == ["2.0.0", "2.0.0"])
    hub.commit("3.0.0")
    hub.run("towpath release shop 3.0.0 --wait")
    assert (hub.deployed(), hub.agent) == (["3.0.0", "3.0.0"], agent)

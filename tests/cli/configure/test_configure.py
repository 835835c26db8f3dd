"""`towpath configure`, against a real coordinator."""

import json
import subprocess
from contextlib import contextmanager

import pytest
from jsonschema import Draft202012Validator
from typer.testing import CliRunner

from scripts.schemas import generate
from tests.cli.configure.support import cluster_document, pipeline, towpath
from tests.support.sandbox import TOWPATH
from tests.support.waiting import until
from towpath.bus.connection import open_bus
from towpath.bus.keys import PrivateKey
from towpath.bus.topics import required_topics
from towpath.cli.commands.configure import commands
from towpath.model.errors import InputError
from towpath.runtime.settings.loader import load_settings
from towpath.sandbox.processes import inherited_variables


@contextmanager
def running(*arguments, log):
    with log.open("w") as output:
        command = [*TOWPATH, *map(str, arguments)]
        process = subprocess.Popen(command, stdout=output, stderr=output, env=inherited_variables())
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    """An admin's, whose coordinator runs and knows the cluster `lab`."""
    folder = tmp_path_factory.mktemp("coordinator")
    key, file = PrivateKey(), folder / "towpath.yaml"
    key.save(folder / "key")
    bus = {"url": "sqlite:bus.db", "partitions": 2}
    admins = {"admins": {"admin": key.public}}
    file.write_text(
        json.dumps({"bus": bus, "key": "key", "coordinatorKeys": [key.public], "coordinator": admins})
    )
    with running("coordinator", "--config", file, log=folder / "log"):
        until(lambda: "took a partition" in (folder / "log").read_text())
        result = towpath("configure", "--config", file, "-f", "-", stdin=cluster_document("lab"))
        assert result.returncode == 0, result.stderr
        yield file


@pytest.fixture
def configure(settings, tmp_path):
    return lambda *arguments, **options: towpath(
        "configure", "--config", settings, *arguments, cwd=tmp_path, **options
    )


def changes(result):
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()[:-1]


def test_a_set_is_added_updated_and_pruned_only_when_asked(configure, tmp_path):
    for name in ("one", "two"):
        (tmp_path / f"{name}.yaml").write_text(pipeline(name))
    assert changes(configure("-f", ".", "--set", "team")) == ["Pipeline/one added", "Pipeline/two added"]
    (tmp_path / "two.yaml").unlink()
    assert configure("-f", ".", "--set", "team").stdout == "1 document unchanged\n"
    (tmp_path / "one.yaml").write_text(pipeline("one").replace("1.10", "1.20"))
    pruning = ("-f", ".", "--set", "team", "--prune")
    assert "Pipeline/two would be deleted" in changes(configure(*pruning, "--dry-run"))
    assert changes(configure(*pruning)) == ["Pipeline/one updated", "Pipeline/two deleted"]
    (tmp_path / "one.yaml").unlink()
    nothing = configure(*pruning)
    assert (nothing.returncode, "add --allow-empty" in nothing.stderr) == (2, True)
    assert changes(configure(*pruning, "--allow-empty")) == ["Pipeline/one deleted"]


@pytest.mark.parametrize("flags", [(), ("--dry-run",)])
def test_more_documents_than_a_request_holds_are_refused_with_the_way_out(configure, flags):
    padded = f"annotations: {{note: {'x ' * 50_000}}}, name:"
    documents = (cluster_document(f"c{number}").replace("name:", padded) for number in range(11))
    result = configure("-f", "-", *flags, stdin="---\n".join(documents))
    assert (result.returncode, "send them in 2 or more parts" in result.stderr) == (2, True), result.stderr


def test_the_coordinators_refusal_has_file_and_line_and_takes_none_of_the_documents(configure, tmp_path):
    (tmp_path / "a.yaml").write_text(f"{pipeline('good')}---\n{pipeline('bad').replace('lab', 'labs')}")
    result = configure("-f", "a.yaml", "-o", "json")
    answer = json.loads(result.stdout)
    assert (result.returncode, answer["accepted"], answer["mistakes"][0]["line"]) == (1, False, 23)
    assert result.stderr.startswith("refused: ")
    assert "a.yaml:23: Pipeline/bad: spec.environments[0].targets[0].cluster: there is no" in result.stderr
    assert changes(configure("-f", "-", stdin=pipeline("good"))) == ["Pipeline/good added"]


def test_a_mistake_that_needs_no_coordinator_is_bad_input(configure):
    result = configure("-f", "-", stdin=pipeline("loop") + "      after: [dev]\n")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("error: <stdin>:12: Pipeline/loop: spec.environments[0].after: a cycle")


def test_a_git_branch_is_followed_through_a_broken_commit(settings, git_repo, tmp_path):
    git_repo.commit({"README.md": "main has no documents"})
    git_repo.commit({"towpath/a.yaml": pipeline("git-a"), "other/b.yaml": pipeline("git-b")}, "live")
    origin = (
        "--git",
        git_repo.url,
        "--branch",
        "live",
        "--path",
        "towpath",
        "--follow",
        "--interval",
        "100ms",
    )
    log = tmp_path / "log"
    with running("configure", "--config", settings, *origin, "--set", "git", "--prune", log=log) as process:
        until(lambda: "Pipeline/git-a added" in log.read_text())
        git_repo.commit({"towpath/a.yaml": pipeline("git-a").replace("path:", "pth:")}, "live")
        until(lambda: "error: towpath/a.yaml:7" in log.read_text())
        git_repo.commit({"towpath/a.yaml": None, "towpath/c.yaml": pipeline("git-c")}, "live")
        until(lambda: "Pipeline/git-c added\nPipeline/git-a deleted" in log.read_text())
        process.terminate()
        assert process.wait() == 0
    assert (log.read_text().count("error"), log.read_text().count("configured as")) == (1, 2)


def test_a_followed_refusal_is_sent_again_until_its_cause_has_gone(settings, configure, tmp_path):
    (tmp_path / "a.yaml").write_text(pipeline("patient").replace("lab", "late"))
    log = tmp_path / "log"
    with running(
        "configure", "--config", settings, "-f", tmp_path, "--follow", "--interval", "100ms", log=log
    ):
        until(lambda: "there is no Cluster late" in log.read_text())
        assert changes(configure("-f", "-", stdin=cluster_document("late"))) == ["Cluster/late added"]
        until(lambda: "Pipeline/patient added" in log.read_text())


@pytest.mark.parametrize(
    ("path", "message"), [("absent", "has no absent"), ("..", "leads out of the repository")]
)
def test_a_git_path_must_be_in_the_repository(configure, git_repo, path, message):
    git_repo.commit({"a.yaml": pipeline("unread")})
    result = configure("--git", git_repo.url, "--path", path)
    assert (result.returncode, message in result.stderr) == (2, True)


def test_labelled_config_maps_are_read(configure, cluster, namespace):
    def config_map(name, labels):
        data = {"pipeline": pipeline(name), "README": "Not: [a document"}
        return {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": name, "labels": labels},
            "data": data,
        }

    cluster.kubectl("create", "namespace", namespace)
    cluster.apply(config_map("labelled", {"towpath": "yes"}), config_map("other", {}), namespace=namespace)
    origin = ("--configmaps", "towpath=yes", "-n", namespace, "--context", cluster.context)
    result = configure(*origin, KUBECONFIG=str(cluster.kubeconfig))
    assert changes(result) == ["Pipeline/labelled added"]
    assert "ConfigMap/labelled/README" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "exactly one of"),
        ("-f a --git b", "exactly one of"),
        ("-f a --branch b", "need --git"),
        ("-f a -n b", "need --configmaps"),
        ("-f a --prune", "needs the --set"),
        ("-f - --follow", "not stdin"),
        ("-f a --set A", "--set: 'A' is not a name"),
        ("-f a --follow --interval 5", "--interval: '5' is not a duration"),
    ],
)
def test_flags_that_do_not_go_together_are_refused_before_anything_is_read(arguments, message):
    with pytest.raises(InputError, match=message):
        CliRunner().invoke(commands, ["configure", *arguments.split()], catch_exceptions=False)


async def test_what_really_crosses_the_bus_fits_its_schema(settings):
    schemas, seen = generate(), set()
    async with open_bus(load_settings(settings, {}).bus) as bus:
        partitions = [one for topic in required_topics(2) for one in await bus.partitions(topic.name)]
        async with bus.reader(dict.fromkeys(partitions, 0)) as reader:
            async for record in reader.drain():
                event = json.loads(record.value)
                Draft202012Validator(json.loads(schemas[f"events/{event['type']}.json"])).validate(event)
                seen.add(record.partition.topic)
    assert seen >= {"requests", "replies", "journal", "heartbeats"}

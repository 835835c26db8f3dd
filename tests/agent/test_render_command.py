import json
import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tests.agent.harness import config_map, deployment
from tests.images.test_triggers import config, trigger
from towpath.cli.main import build
from towpath.model.errors import InputError, PermanentError
from towpath.model.text.yaml import read_yaml

PIPELINE = """
apiVersion: towpath/v1
kind: Pipeline
metadata: {name: shop}
spec:
  source: {repo: https://git.test/shop.git, path: "shop/${{ environment }}"}
  sources:
    extra: {repo: https://git.test/extra.git}
  images:
    api: {match: acme/web}
  environments:
    - name: dev
      targets: [{cluster: lab, namespace: shop-dev}]
      beforeRollout:
        - {use: job, with: {image: "${{ images.api }}", args: ["${{ version }}"]}}
    - name: prod
      targets:
        - clusters: {tier: prod}
          namespaces: [a, b]
          values: {where: "${{ cluster }}/${{ namespace }}"}
    - name: extra
      targets: [{cluster: lab, namespace: extra}]
      steps: [{use: deploy, sources: [extra]}]
"""
SECRET = {
    "apiVersion": "v1",
    "kind": "Secret",
    "metadata": {"name": "login"},
    "stringData": {"a": "marker", "b": "x"},
}
AWKWARD = {"a": "y", "b": "1e3", "c": "two\nlines\n", "d": "0o17", "e": "", "f": "\x1b[1m\u202e", "g": "é"}


@pytest.fixture
def render(tmp_path, monkeypatch):
    files = {
        "pipeline.yaml": PIPELINE,
        "shop/dev/web.yaml": deployment("acme/web:0"),
        "shop/dev/secret.yaml": json.dumps(SECRET),
        "shop/dev/settings.yaml": config_map(url="db://marker@db", **AWKWARD),
        "shop/prod/Chart.yaml": "apiVersion: v2\nname: shop\nversion: 1.0.0\n",
        "shop/prod/templates/a.yaml": config_map(where="{{ .Values.where }}"),
        "elsewhere/a.yaml": config_map("extra"),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)

    def run(arguments):
        command = ["render", "shop", "-f", "pipeline.yaml", *arguments.split()]
        return CliRunner().invoke(build("render"), command, catch_exceptions=False).stdout

    return run


def test_every_step_is_rendered_with_the_chosen_image_and_secrets_masked(render):
    text = render("--env dev --version 1.10 --image api=reg.test/api:7 -o json")
    objects = {item["kind"]: item for item in json.loads(text)["items"]}
    containers = [
        objects[kind]["spec"]["template"]["spec"]["containers"][0] for kind in ("Job", "Deployment")
    ]
    assert [container["image"] for container in containers] == ["reg.test/api:7"] * 2
    assert containers[0]["args"] == ["1.10"]
    assert objects["Secret"]["stringData"] == {"a": "***", "b": "***"}
    assert objects["ConfigMap"]["data"]["url"] == "db://***@db"


def test_a_checksum_is_masked_beside_a_secret(render, tmp_path):
    (tmp_path / "shop/prod/templates/a.yaml").write_text(config_map(checksum="c" * 64) + json.dumps(SECRET))
    command = "--env prod --cluster us -n a"
    assert "c" * 64 in render(f"{command} --show-secrets")
    assert "c" * 64 not in render(command)


def test_a_target_may_have_only_so_many_objects_in_all_its_steps(render, monkeypatch):
    monkeypatch.setattr("towpath.agent.prepare.drafts.MAX_OBJECTS", 3)
    with pytest.raises(PermanentError, match="it has 4 objects, and a target may have 3"):
        render("--env dev --image api=reg.test/api:7")


def test_the_yaml_reads_back_as_the_same_objects(render):
    arguments = "--env dev --image api=reg.test/api:7 --show-secrets"
    objects = [document.data for document in read_yaml(render(arguments).encode(), "output")]
    assert objects == json.loads(render(arguments + " -o json"))["items"]
    assert SECRET in objects


def test_a_cluster_that_is_selected_by_label_needs_no_document(render):
    [settings] = json.loads(render("--env prod --cluster eu --namespace b -o json"))["items"]
    assert settings["data"] == {"where": "eu/b"}


def test_another_repository_has_a_checkout_of_its_own(render):
    assert "name: extra" in render("--env extra --checkout extra=elsewhere")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--env prd", "no environment prd; did you mean prod"),
        ("--env prod", "selects clusters by label"),
        ("--env prod --cluster eu", "several targets.*eu/a, eu/b"),
        ("--env prod --cluster EU", "--cluster: 'EU' is not a name"),
        ("--env dev --cluster eu", "no such target.*lab/shop-dev"),
        ("--env dev", "step job: .*images.api"),
        ("--env dev --version a/b", "is not a version"),
        ("--env extra", "pass --checkout extra=DIR"),
        ("--env extra --checkout extra=nowhere", "nowhere is not a folder"),
    ],
)
def test_bad_input_is_named(render, arguments, complaint):
    with pytest.raises(InputError, match=complaint):
        render(arguments)


@pytest.mark.parametrize(
    ("images", "complaint"),
    [
        ("--image =reg.test/api:7", "is not REF or NAME=REF"),
        ("--image api=reg.test/api:7 --image api=reg.test/api:8", "given twice for api"),
    ],
)
def test_an_image_flag_that_a_release_would_refuse_is_refused(render, images, complaint):
    with pytest.raises(InputError, match=complaint):
        render(f"--env dev {images}")


def test_a_chosen_image_turns_its_trigger_off_as_in_a_rollout(render, tmp_path):
    (tmp_path / "shop/dev/web.yaml").write_text(json.dumps(config("acme/web:0", trigger("api"))))
    items = json.loads(render("--env dev --image api=reg.test/api:7 -o json"))["items"]
    [workload] = [item for item in items if item["kind"] == "DeploymentConfig"]
    assert workload["spec"]["triggers"] == [{"type": "ConfigChange"}]


@pytest.mark.parametrize(("flags", "is_told"), [([], True), (["--checkout", "."], False)])
def test_it_says_when_it_had_to_guess_the_checkout(render, flags, is_told):
    command = [
        "render",
        "shop",
        "-f",
        "pipeline.yaml",
        "--env",
        "prod",
        "--cluster",
        "eu",
        "--namespace",
        "a",
    ]
    result = CliRunner().invoke(build("render"), command + flags, catch_exceptions=False)
    assert ("--checkout names another" in result.stderr) is is_told


def test_values_from_the_cluster_are_left_open_or_taken_from_a_file_and_masked(render, tmp_path):
    pipeline = PIPELINE.replace('path: "shop/', 'substitute: true, path: "shop/')
    (tmp_path / "pipeline.yaml").write_text(
        pipeline + "  valuesFrom: [{secret: login}, {configMap: settings}]"
    )
    (tmp_path / "shop/prod/templates/a.yaml").write_text(config_map(pin="${b}", region="${region}"))
    (tmp_path / "cluster.yaml").write_text(json.dumps(SECRET) + config_map(region="eu"))

    def data(flags=""):
        return json.loads(render(f"--env prod --cluster us -n a -o json {flags}"))["items"][0]["data"]

    assert data() == {"pin": "${b}", "region": "${region}"}
    assert data("--values-from cluster.yaml") == {"pin": "***", "region": "eu"}
    assert data("--values-from cluster.yaml --show-secrets") == {"pin": "x", "region": "eu"}


def test_the_example_of_the_guide_renders(monkeypatch):
    root = Path(__file__).parents[2]
    guide = (root / "docs/how-to/patch-an-app.md").read_text()
    monkeypatch.chdir(root / "examples/patched-chart")
    assert Path("pipeline.yaml").read_text() in guide
    command = re.search(r"^towpath (render .*)", guide, re.MULTILINE)[1].split()
    text = CliRunner().invoke(build("render"), command, catch_exceptions=False).stdout
    secret, workload = (document.data for document in read_yaml(text.encode(), ""))
    assert secret["stringData"] == {"DATABASE_URL": "***"}
    assert (workload["metadata"]["labels"], workload["spec"]["replicas"]) == ({"tier": "prod"}, 3)
    assert workload["spec"]["template"]["spec"]["nodeSelector"] == {"zone": "us-east-1a"}

"""The Helm charts, and that they give what the Kustomize bases give."""

import base64
import json
import re
import shlex
import tempfile
from ipaddress import ip_address, ip_network
from pathlib import Path

import pytest
import yaml

from tests.install.guides import HUB, commands_of
from tests.install.support import ROOT, command, shell
from tests.support.services import run
from towpath import __version__
from towpath.install.invitations import install_command
from towpath.runtime.programs import find_program
from towpath.runtime.settings.loader import load_settings

CHARTS = ROOT / "manifests/charts"
IMAGE = "registry.example.com/towpath:1"
AGENT = f"--set image={IMAGE},url=https://towpath.example.com:9443"
JOINING = f"{AGENT},invitation=token,clusterWide=true"
KAFKA = "--bus kafka://kafka.example.com:9093 --kafka-login plain"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


def by_name(text):
    objects = filter(None, yaml.safe_load_all(text))
    return {(one["kind"], one["metadata"].get("namespace"), one["metadata"]["name"]): one for one in objects}


def agent(flags):
    return by_name(
        run("helm", "template", CHARTS / "towpath-agent", "-n", "towpath-agent", *shlex.split(flags))
    )


def hub(*more):
    """With the guide's command."""
    *_, install = commands_of("install.md", "Install the hub with Helm")
    return by_name(run("helm", *shlex.split(install.replace("helm install", "template")), *more))


def overlay(folder):
    """Without the hashes that restart pods, for which the charts have an annotation."""
    text = run("kubectl", "kustomize", folder)
    return by_name(
        re.sub(
            r"(name: towpath-(?:coordinator|web|discovery|agent))-[2-9bcdfghkmt]{10}$",
            r"\1",
            text,
            flags=re.M,
        )
    )


def comparable(objects, *left_out):
    kept = {name: one for name, one in objects.items() if name[0] not in ("Namespace", "Secret", *left_out)}
    for (kind, *_), one in kept.items():
        if kind == "Deployment":
            one["spec"]["template"]["metadata"].pop("annotations", None)
        if kind == "PersistentVolumeClaim":
            one["metadata"].pop("annotations", None)
    return kept


def of_kind(objects, kind):
    [found] = [one for (its, *_), one in objects.items() if its == kind]
    return found


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--url https://towpath.example.com:9443 --expose load-balancer",
        KAFKA,
        f"{KAFKA} --url https://towpath.example.com --expose ingress",
    ],
)
def test_the_hubs_chart_gives_what_the_overlay_gives(flags):
    command(f"init installation . --image {IMAGE} {flags}")
    assert comparable(hub()) == comparable(overlay("."))
    assert "Secret" not in {kind for kind, *_ in hub()}
    is_only_pod = "--bus" not in flags
    assert (
        overlay(".")["Service", HUB, "towpath-web"]["spec"].get("publishNotReadyAddresses", False)
        == is_only_pod
    )


def test_a_hub_that_was_installed_without_discovery_goes_on_without():
    command(f"init installation . --image {IMAGE}")
    *_, install = commands_of("install.md", "Install the hub with Helm")
    earlier = install.replace("helm install", "template").replace(
        "--set-file discovery.settings", "--set podLabels.x"
    )
    names = [name for *_, name in by_name(run("helm", *shlex.split(earlier), "--set=discovery=null"))]
    assert "towpath-hub" in names
    assert "towpath-discovery" not in names


def test_the_guide_to_sign_in_gives_the_server_its_client_and_its_providers_port(tmp_path):
    command(f"init installation . --image {IMAGE} --url https://towpath.example.com")
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/how-to/sign-in.md").read_text(), re.S)
    added, _, patches = map(yaml.safe_load, blocks)
    files = Path("web/towpath.yaml"), Path("kustomization.yaml")
    settings, kustomization = both = [yaml.safe_load(file.read_text()) for file in files]
    settings["serve"] |= added["serve"]
    kustomization["secretGenerator"][1]["files"].append("web/client-secret")
    kustomization["patches"] += patches
    for file, content in zip(files, both, strict=True):
        file.write_text(yaml.safe_dump(content))
    Path("web/client-secret").write_text("marker")
    creation = commands_of("sign-in.md")[0].partition("|")[0]

    ours = hub("--set=networkPolicy.ports={8443}") | by_name(run(*shlex.split(creation)))

    for objects in (ours, overlay(".")):
        mounted = Path(tempfile.mkdtemp(dir=tmp_path))
        (mounted / "towpath.yaml").write_text(
            objects["ConfigMap", HUB, "towpath-web"]["data"]["towpath.yaml"]
        )
        for name, content in objects["Secret", HUB, "towpath-web"]["data"].items():
            (mounted / name).write_bytes(base64.b64decode(content))
        serve = load_settings(mounted / "towpath.yaml", {}).serve
        assert (serve.sign_in.client_secret_file.read_text(), serve.key_file.exists()) == ("marker", True)
        policies = [{name: one} for name, one in objects.items() if name[0] == "NetworkPolicy"]
        for port in (443, 8443):
            assert any(may_call(policy, "192.0.2.1", port) for policy in policies)


def test_the_hubs_chart_stops_for_a_move_and_then_gives_what_the_new_overlay_gives(monkeypatch):
    command(f"init installation . --image {IMAGE}")
    command(f"init installation ../kafka --from . {KAFKA}")
    monkeypatch.chdir("../kafka")
    moving, wanted = comparable(hub("--set=maintenance=true")), comparable(overlay("."))
    replicas = {
        name: one["spec"]["replicas"] for (kind, _, name), one in moving.items() if kind == "Deployment"
    }
    assert replicas == {f"towpath-{name}": 0 for name in ("coordinator", "web", "discovery")} | {
        "towpath-maintenance": 1
    }
    maintenance = ("Deployment", "towpath", "towpath-maintenance")
    assert moving[maintenance]["spec"]["template"] == wanted.pop(maintenance)["spec"]["template"]
    assert comparable(hub()) == wanted


@pytest.mark.parametrize(
    ("flags", "values", "components"),
    [
        ("--cluster-wide", "clusterWide=true", ["invitation"]),
        (
            "-n a -n b",
            "namespaces={a,b},networkPolicy.metadataServer=true",
            ["invitation", "metadata-server"],
        ),
        (
            "-n a --registry r.example.com:80",
            "namespaces={a},settings.agent.registry.url=r.example.com:80",
            ["invitation"],
        ),
    ],
)
def test_the_agents_chart_gives_what_the_overlay_gives(tmp_path, flags, values, components):
    command("init installation . --url https://towpath.example.com:9443")
    command(f"enrol eu --image {IMAGE} {flags}")
    with (tmp_path / "here/eu/kustomization.yaml").open("a") as file:
        file.write(f"components: {json.dumps([f'base/components/{name}' for name in components])}\n")
    both = agent(f"{AGENT},invitation=token,{values}"), overlay("eu")

    ours, theirs = (yaml.safe_load(of_kind(one, "ConfigMap")["data"]["towpath.yaml"]) for one in both)
    assert (ours["bus"]["url"], ours["agent"]["kube"]) == (theirs["bus"]["url"], theirs["agent"]["kube"])
    for objects in both:
        of_kind(objects, "NetworkPolicy")["spec"]["egress"].sort(
            key=lambda one: json.dumps(one, sort_keys=True)
        )
    assert comparable(both[0], "ConfigMap") == comparable(both[1], "ConfigMap")


@pytest.mark.parametrize(
    ("given", "variables", "bound_in"),
    [
        ((IMAGE, ["a", "7"]), {}, {"a", "7"}),
        ((None, []), {"IMAGE": IMAGE, "NAMESPACES": "b,c"}, {"b", "c"}),
    ],
)
def test_the_command_that_invite_prints_takes_the_token_from_stdin(given, variables, bound_in):
    printed = install_command("https://towpath.example.com", *given, cluster_wide=False, replace=False)
    script = printed.replace("helm upgrade --install", f"echo a-token | {find_program('helm')} template")
    objects = by_name(shell(script, ".", **variables))
    assert of_kind(objects, "Secret")["data"] == {"token": base64.b64encode(b"a-token").decode()}
    assert {place for kind, place, _ in objects if kind == "RoleBinding"} == {"towpath-agent", *bound_in}


def may_call(objects, address, port):
    def covers(block):
        inside = [ip_address(address) in ip_network(one) for one in (block["cidr"], *block.get("except", []))]
        return inside[0] and not any(inside[1:])

    return any(
        port in [one["port"] for one in rule.get("ports", [{"port": port}])]
        and ("to" not in rule or any(covers(one["ipBlock"]) for one in rule["to"] if "ipBlock" in one))
        for rule in of_kind(objects, "NetworkPolicy")["spec"]["egress"]
    )


@pytest.mark.parametrize(
    ("proxy", "port"), [("http://proxy.example.com:3128", 3128), ("http://192.0.2.9", 80)]
)
def test_the_agent_reaches_its_server_its_proxy_and_its_own_identity_but_not_the_nodes(proxy, port):
    objects = agent(f"{JOINING},proxy.url={proxy},proxy.loginSecret=login")
    own = [("169.254.170.23", 80), ("fd00:ec2::23", 80), ("169.254.169.252", 988)]
    assert all(may_call(objects, *one) for one in [("192.0.2.1", 9443), ("192.0.2.9", port), *own])
    assert not any(may_call(objects, one, 80) for one in ("169.254.169.254", "fd00:ec2::254", "fd20:ce::254"))
    [container] = of_kind(objects, "Deployment")["spec"]["template"]["spec"]["containers"]
    variables = {one["name"]: one.get("value") for one in container["env"]}
    assert variables["HTTPS_PROXY"] == proxy.replace("//", "//$(PROXY_USERNAME):$(PROXY_PASSWORD)@")
    assert list(variables).index("PROXY_PASSWORD") < list(variables).index("HTTPS_PROXY")


def test_the_namespaces_that_the_agents_chart_creates_outlast_it():
    objects = agent(f"{AGENT},invitation=a,namespaces={{shop}},createNamespaces=true")
    metadata = of_kind(objects, "Namespace")["metadata"]
    assert (metadata["name"], metadata["annotations"]) == ("shop", {"helm.sh/resource-policy": "keep"})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"{AGENT},invitation=a", "either `namespaces` or `clusterWide`"),
        (f"{JOINING},namespaces={{a}}", "either `namespaces` or `clusterWide`"),
        (f"{AGENT},invitation=a,namespaces={{towpath-agent}}", "is the agent's own"),
        (f"{AGENT},clusterWide=true", "has not joined yet"),
        (f"{JOINING},url=http://towpath.example.com", "as https://HOST"),
        (f"{JOINING},proxy.url=http://ada:marker@proxy", "a login goes in `proxy.loginSecret`"),
        (f"{JOINING},image=", "set `image`"),
        (f"{JOINING},clusterwide=true", "additional properties 'clusterwide' not allowed"),
    ],
)
def test_the_agents_chart_names_a_bad_value(flags, message):
    with pytest.raises(AssertionError) as raised:
        agent(flags)
    complaint = str(raised.value).partition(": Error")[2]
    assert message in complaint
    assert "marker" not in complaint


def test_the_hubs_chart_refuses_what_would_lose_the_journal_or_show_tokens_and_suits_openshift():
    command("init installation . --url https://towpath.example.com --expose ingress")
    for value, message in (
        ("bus=kafka", "`bus` is kafka, and bus.url"),
        ("service.type=NodePort", "in the clear"),
    ):
        with pytest.raises(AssertionError, match=message):
            hub("--set", value)
    objects = hub("--api-versions=security.openshift.io/v1", "--set=ingress.host=towpath.example.com")
    assert "fsGroup" not in json.dumps(list(objects.values()))
    assert of_kind(objects, "Ingress")["spec"]["tls"] == [{"hosts": ["towpath.example.com"]}]
    assert of_kind(objects, "PersistentVolumeClaim")["metadata"]["annotations"] == {
        "helm.sh/resource-policy": "keep"
    }


def test_the_charts_have_our_version_a_schema_for_every_value_and_the_same_shared_file():
    charts = sorted(CHARTS.iterdir())
    for chart in charts:
        about, values = (yaml.safe_load((chart / name).read_text()) for name in ("Chart.yaml", "values.yaml"))
        assert (about["version"], about["appVersion"]) == (__version__, __version__)
        assert json.loads((chart / "values.schema.json").read_text())["properties"].keys() == {
            *values,
            "global",
        }
    assert len({(chart / "templates/_shared.tpl").read_text() for chart in charts}) == 1


def test_a_hub_without_kafka_has_the_file_in_which_the_docs_open_a_port():
    command("init installation .")

    def may_send_mail():
        policies = [{name: one} for name, one in overlay(".").items() if name[0] == "NetworkPolicy"]
        return any(may_call(policy, "192.0.2.1", 587) for policy in policies)

    assert not may_send_mail()
    Path("ports.yaml").write_text(Path("ports.yaml").read_text().replace("# - ", "- "))
    assert may_send_mail()


def test_a_bus_on_one_host_may_lie_where_the_hubs_does():
    command("init installation . --bus sqlite:/var/lib/towpath/bus.db")
    assert load_settings(Path("towpath.yaml"), {}).bus.url == "sqlite:/var/lib/towpath/bus.db"

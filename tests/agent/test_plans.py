"""Plans of commits that nobody has reviewed, through a real agent."""

import asyncio
import base64
import json
import re

import pytest

from tests.agent.harness import config_map, deployment
from tests.git.servers import serving
from tests.support.services import run
from towpath.agent import features
from towpath.agent.prepare.planner import Planner
from towpath.kube.cluster import open_cluster
from towpath.model.events.promotion import PLANS
from towpath.runtime.settings.agent import KubeSettings

ANY_BRANCH = {"waitForPush": "0", "planBranches": ["*"]}
PASSWORD, WRONG = "hunter2-8c1f77e0", "hunter3-8c1f77e1"
CHART = {"Chart.yaml": "apiVersion: v2\nname: shop\nversion: 1.0.0\n"}


def effects(status):
    assert status.report.phase == "prepared", status.report.problems
    return {f"{one.kind}/{one.name}": one.effect for one in status.changes}


def refusal(status):
    assert status.report.phase == "failed", status.changes
    return "; ".join(map(str, status.report.problems))


def secret(name, password, **more):
    named = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}
    return json.dumps(named | {"stringData": {"password": password}, **more})


def assert_untold(status):
    """Also not in the disguises that these tests' charts put on it."""
    told, encoded = status.model_dump_json().lower(), base64.b64encode(PASSWORD.encode())
    for form in (PASSWORD, encoded.decode(), base64.b32encode(PASSWORD.encode()).decode()):
        assert form.lower().rstrip("=") not in told.replace("_", "")


def everything(harness):
    objects = harness.cluster.list("deployments,configmaps,secrets", harness.namespace)
    return {
        (one["kind"], one["metadata"]["name"]): one["metadata"].get("generation")
        or one["metadata"]["resourceVersion"]
        for one in objects
        if one["metadata"]["name"] != "kube-root-ca.crt"
    }


@pytest.fixture
def encrypt(tmp_path):
    run("age-keygen", "-o", tmp_path / "age.key")
    recipient = re.search(r"age1\w+", (tmp_path / "age.key").read_text())[0]

    def encrypt(text, *flags):
        types = ["--input-type=yaml", "--output-type=yaml"]
        return run("sops", "encrypt", f"--age={recipient}", *types, *flags, "/dev/stdin", stdin=text)

    encrypt.settings = {"git": ANY_BRANCH, "render": {"ageKeyFile": str(tmp_path / "age.key")}}
    return encrypt


async def test_a_plan_diffs_a_branch_that_may_not_be_deployed_and_changes_nothing(harness):
    harness.start(git={"waitForPush": "0", "branches": ["main"], "planBranches": ["feature/*"]})
    old, new = harness.image("1"), harness.image("2")
    harness.repo.commit({"web.json": deployment(old), "old.json": config_map("old")})
    assert (await harness.promote()).report.phase == "succeeded"
    before = everything(harness)
    files = {"web.json": deployment(new), "old.json": None, "new.json": config_map("new", soup="leek")}
    commit = harness.repo.commit(files, "feature/soup")

    status = await harness.plan("feature/soup")

    assert effects(status) == {
        "Deployment/web": "changed",
        "ConfigMap/new": "created",
        "ConfigMap/old": "pruned",
    }
    assert "+  soup: leek" in "".join(one.diff for one in status.changes)
    assert status.report.preparation.pins["source:default"] == commit
    assert everything(harness) == before
    [use] = status.report.preparation.images
    with pytest.raises(AssertionError, match=r"(?i)unknown|not found"):
        run("crane", "digest", use.runs_as)
    assert len(list((harness.folder / "cache").glob("**/prepared/*/*.json"))) == 1, "only the release's"

    assert "`git.branches` permits only main" in refusal(
        await harness.ask("prepare", version="2", revisions={"default": commit})
    )
    harness.repo.commit({"new.json": config_map("new")}, "other")
    assert "`git.planBranches` permits only feature/*" in refusal(await harness.plan("other"))
    harness.repo.commit({"new.json": config_map("new", **{"no soup": "x"})}, "feature/soup")
    assert "ConfigMap/new" in refusal(await harness.plan("feature/soup"))
    harness.repo.commit({"new.json": None, "web.json": deployment(f"{new}3")}, "feature/soup")
    assert "does not exist" in refusal(await harness.plan("feature/soup"))

    # The commit changes the tag, so an image that was carried over gives way, as it would in a release.
    harness.repo.commit({"web.json": deployment(new)}, "feature/soup")
    carried = {"images": {old.rpartition(":")[0]: old}}
    for tag, planned in (("0", new), ("2", old)):
        replaced = {old.rpartition(":")[0]: {"Deployment/web, container web": [tag]}}
        status = await harness.plan("feature/soup", replaced=replaced, **carried)
        assert [use.reference for use in status.report.preparation.images] == [planned]


async def test_a_cluster_refuses_plans_until_its_admin_allows_them_and_so_does_an_older_agent(
    harness, monkeypatch
):
    harness.start()
    harness.repo.commit({"settings.json": config_map()})
    assert "`agent.git.planBranches`" in refusal(await harness.plan("main"))
    assert not list(harness.folder.glob("cache/**/mirrors")), "nothing was fetched"
    monkeypatch.setattr(features, "FEATURES", features.FEATURES - {PLANS})
    assert "lacks plans: upgrade it" in refusal(await harness.plan("main", features=[PLANS]))


async def test_a_plan_neither_shows_a_secret_nor_tells_whether_a_guess_is_right(harness, encrypt):
    harness.start(**encrypt.settings)
    copy = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: copy}\nimmutable: true\ndata: {password: %s}\n"
    harness.repo.commit(
        {
            "login.yaml": encrypt(secret("login", PASSWORD, immutable=True)),
            "copy.yaml": encrypt(copy % PASSWORD, "--encrypted-regex=^data$"),
            "open.json": config_map("open", soup="leek"),
            "edited.json": config_map("edited", soup="leek"),
        }
    )
    assert (await harness.promote()).report.phase == "succeeded"
    harness.cluster.apply(json.loads(config_map("theirs", password=PASSWORD)), namespace=harness.namespace)
    patch = json.dumps({"data": {"password": PASSWORD}})
    harness.cluster.kubectl("patch", "configmap", "edited", "-n", harness.namespace, "-p", patch)

    honest = await harness.plan("main")
    assert effects(honest) == {
        "Secret/login": "uncompared",
        "ConfigMap/copy": "uncompared",
        "ConfigMap/edited": "uncompared",
        "ConfigMap/open": "unchanged",
    }
    assert any("login.yaml: rendered with decoys" in note for note in honest.report.preparation.notes)
    assert_untold(honest)

    async def guess(word):
        files = {
            "login.yaml": secret("login", word, immutable=True),
            "copy.yaml": copy % word,
            "open.json": config_map("open", soup="leek", guess=f"is it {word}?"),
            "edited.json": config_map("edited", soup="pea", password=word),
            "theirs.json": config_map("theirs", password=word),
        }
        harness.repo.commit(files, "guess")
        status = await harness.plan("guess")
        assert effects(status)["ConfigMap/theirs"] == "adopted"
        return [one.model_dump_json().replace(word, "GUESS") for one in status.changes]

    assert await guess(PASSWORD) == await guess(WRONG)


async def test_a_chart_gets_decoys_for_whatever_it_decrypts_looks_up_or_reuses(harness, encrypt):
    harness.start(**encrypt.settings)
    login = """{{- $old := (lookup "v1" "Secret" .Release.Namespace "theirs").data.password }}
apiVersion: v1
kind: Secret
metadata: {name: login}
data: {password: {{ .Values.password | b64enc }}, theirs: {{ $old }}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: dsn}
data: {dsn: "db://{{ .Values.password | upper }}"}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: open
  annotations: {checksum/login: {{ .Values.password | sha256sum }}}
data: {soup: {{ .Values.soup }}}
"""
    harness.cluster.kubectl("create", "namespace", harness.namespace)
    harness.cluster.apply(json.loads(secret("theirs", PASSWORD)), namespace=harness.namespace)
    files = {"values.yaml": "soup: leek", "secrets.yaml": encrypt(f"password: {PASSWORD}")}
    harness.repo.commit(CHART | files | {"templates/login.yaml": login})
    status = await harness.promote()
    checksum = harness.live("configmap", "open")["metadata"]["annotations"]["checksum/login"]
    assert status.report.phase == "succeeded"
    assert "soup: leek" in (told := status.model_dump_json()) and checksum not in told

    harness.repo.commit({"values.yaml": "soup: pea"}, "change")
    status = await harness.plan("change")
    assert effects(status) == {
        "Secret/login": "uncompared",
        "ConfigMap/dsn": "uncompared",
        "ConfigMap/open": "changed",
    }
    changed = re.findall(r"^[-+] .*", "".join(one.diff for one in status.changes), re.MULTILINE)
    assert changed[-2:] == ["-  soup: leek", "+  soup: pea"] and checksum not in status.model_dump_json()

    # An error's text is shown whole, and no mask knows a value with a sign between its letters.
    loot = """{{- $found := list .Values.password }}
{{- range (lookup "v1" "Secret" .Release.Namespace "").items }}
{{- if not (hasPrefix "towpath." .metadata.name) }}
{{- range .data }}{{ $found = append $found (b64dec .) }}{{ end }}
{{- $found = append $found .metadata.annotations }}{{ end }}{{ end }}
{{- $found = append $found (lookup "v1" "ConfigMap" .Release.Namespace "dsn").data }}
{{- $open := lookup "v1" "ConfigMap" .Release.Namespace "open" }}
{{- $found = concat (list $open.data (get $open.metadata.annotations "checksum/login")) $found }}
{{- fail (toJson $found | splitList "" | join "_") }}"""
    harness.repo.commit({"templates/login.yaml": loot, "secrets.yaml": "password: none"}, "change")
    status = await harness.plan("change")
    told = refusal(status).replace("_", "")
    assert '"soup":"leek"' in told and told.count("decoy") >= 5 and checksum not in told
    assert_untold(status)


async def test_a_secret_in_a_label_or_a_number_is_neither_shown_nor_a_reason_to_refuse(harness):
    harness.cluster.kubectl("create", "namespace", harness.namespace)
    values = json.loads(secret("values", PASSWORD))
    values["stringData"]["port"] = "5432"
    harness.cluster.apply(values, namespace=harness.namespace)
    harness.start(git=ANY_BRANCH)
    order = {
        "sources": {"default": {"repo": harness.repo.url, "substitute": True}},
        "recipe": {"customization": {"valuesFrom": [{"secret": "values"}]}},
    }

    def service(name, **more):
        named = {"name": name, "labels": {"tenant": "${password}"}}
        spec = {"clusterIP": "None", "ports": [{"port": "${port}"}], **more}
        return json.dumps({"apiVersion": "v1", "kind": "Service", "metadata": named, "spec": spec})

    harness.repo.commit({"db.json": service("db")})
    assert (await harness.promote(**order)).report.phase == "succeeded"

    harness.repo.commit({"new.json": service("new")}, "change")
    status = await harness.plan("change", **order)
    assert effects(status) == {"Service/db": "uncompared", "Service/new": "created"}
    assert any("does not take its decoys" in note for note in status.report.preparation.notes)

    wrong = service("new", ports=[{"port": 80}], sessionAffinity="Sticky")
    harness.repo.commit({"new.json": wrong}, "change")
    assert "sessionAffinity" in refusal(await harness.plan("change", **order))

    shows = '{{ fail (lookup "v1" "Service" .Release.Namespace "db").metadata.labels.tenant }}'
    harness.repo.commit(CHART | {"templates/a.yaml": shows}, "change")
    status = await harness.plan("change")
    assert_untold(status)
    assert "decoy" in refusal(status)


async def test_a_quantity_from_a_secret_is_no_reason_to_refuse_and_hides_none(harness):
    harness.cluster.kubectl("create", "namespace", harness.namespace)
    values = secret("values", PASSWORD, stringData={"MEM": "512Mi", "PORT": "5432", "typed": "CPU: 4"})
    harness.cluster.apply(json.loads(values), namespace=harness.namespace)
    harness.start(git=ANY_BRANCH)
    references = [{"secret": "values"}, {"secret": "values", "key": "typed"}]
    order = {
        "sources": {"default": {"repo": harness.repo.url, "substitute": True}},
        "recipe": {"customization": {"valuesFrom": references}},
    }

    def pod(name, limits, requests=None, **more):
        container = {"name": "a", "image": image, "resources": {"limits": limits, "requests": requests or {}}}
        template = {"spec": {"containers": [container | more]}}
        named = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": name}}
        return json.dumps(named | {"template": template})

    async def plan(files):
        harness.repo.commit(files, "change")
        return await harness.plan("change", **order)

    harness.repo.commit({"README.md": ""})
    image = harness.cluster.push(f"{harness.namespace}/web:1")
    pods = [
        pod("text", {"memory": "${MEM}"}),
        pod("below-request", {"memory": "${MEM}"}, {"memory": "256Mi"}),
        pod("number", {"cpu": "${CPU}"}, {"cpu": 2}),
    ]
    status = await plan({"pods.yaml": "\n---\n".join(pods)})
    assert list(effects(status).values()) == ["created"] * 3 and "512Mi" not in status.model_dump_json()
    assert any("does not take its decoys" in note for note in status.report.preparation.notes)

    wrong = [
        pod("misspelt", {"memory": "${MEM}", "cpu": "1 core"}),
        pod("other-field", {"memory": "${MEM}"}, imagePullPolicy="Seldom"),
    ]
    told = refusal(await plan({"pods.yaml": "\n---\n".join(wrong)}))
    assert "quantities must match" in told and "imagePullPolicy" in told

    charted = pod("charted", {"memory": "{{ .Values.MEM }}"}, ports=[{"containerPort": "PORT"}])
    schema = {"properties": {"MEM": {"pattern": "^[0-9]+Mi$"}, "CPU": {"minimum": 2}, "open": {"minimum": 2}}}
    files = {"templates/a.yaml": charted.replace('"PORT"', "{{ int .Values.PORT }}"), "pods.yaml": None}
    status = await plan(CHART | files | {"values.schema.json": json.dumps(schema)})
    assert effects(status) == {"PodTemplate/charted": "created"}
    for literal, complaint in [
        ({"ports": [{"containerPort": 0}]}, "containerPort: Required value"),
        ({"requests": {"cpu": 2}}, "must be less than or equal to cpu limit"),
    ]:
        mistaken = pod("charted", {"memory": "{{ .Values.MEM }}", "cpu": 1}, **literal)
        assert complaint in refusal(await plan({"templates/a.yaml": mistaken}))
    assert "/open" in refusal(await plan({"values.yaml": "open: 1"}))


async def test_a_plan_that_hangs_holds_up_no_release_and_gives_no_verdict(harness, monkeypatch):
    harness.repo.commit({"settings.json": config_map(soup="leek")})
    entered = asyncio.Event()

    async def hang(planner, order, _):
        """With all that a plan can hold at once."""
        target = planner._cluster.target("shop", "dev", harness.namespace)._context
        for _ in range(target.settings.concurrency):
            await target.client.connection.slots.acquire()
        async with (
            planner._preparer._slots.take("shop"),
            planner._preparer._mirrors._mirror(harness.repo.url)._fetching,
        ):
            entered.set()
            await asyncio.Event().wait()

    monkeypatch.setattr(Planner, "_prepare", hang)
    harness.start(git=ANY_BRANCH, concurrency=1, planConcurrency=1, kube={"concurrency": 2})
    hanging = asyncio.create_task(harness.plan("main", recipe={"timeout": "10m"}))
    await entered.wait()
    assert (await harness.promote()).report.phase == "succeeded"
    queued = (await harness.plan("main", recipe={"timeout": "1s"})).report
    assert (queued.phase, queued.message) == ("void", "its agent did not finish within 1s")
    assert not hanging.done()
    hanging.cancel()


async def test_a_plan_downloads_a_file_only_from_a_place_that_the_admin_has_named(harness, tmp_path):
    (tmp_path / "web").mkdir()
    (tmp_path / "web" / "map.yaml").write_text(config_map())
    with serving(tmp_path / "web") as web:
        harness.repo.commit({"kustomization.yaml": f"resources: ['{web.url}/map.yaml']"})
        harness.start(git=ANY_BRANCH)
        assert "`*` is not enough" in refusal(await harness.plan("main"))
        await harness.end_prepares()
        await harness.stop()
        harness.start(git=ANY_BRANCH, render={"downloads": ["*", f"{web.url}/*"]})
        assert effects(await harness.plan("main")) == {"ConfigMap/settings": "created"}
    assert harness.cluster.get("namespace", harness.namespace) is None


async def test_the_cluster_of_plans_takes_no_write(cluster, namespace):
    cluster.kubectl("create", "namespace", namespace)
    async with open_cluster(KubeSettings(), seal_key=b"seal", kubeconfig=cluster.kubeconfig) as kube:
        with pytest.raises(RuntimeError, match="a plan tried to PATCH"):
            await kube.for_plans().target("shop", "dev", namespace).write_record({})
    assert not cluster.list("secrets", namespace)

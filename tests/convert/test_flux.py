import pytest

from tests.convert.support import (
    CHARTS,
    CONFIG_MAP,
    REPO,
    Repository,
    flux_source,
    helm_release,
    kustomization,
)
from tests.support.services import run
from towpath.model.documents.steps import Condition


def test_a_kustomization_keeps_its_edits_and_variables(repo):
    written = kustomization(
        targetNamespace="shop",
        prune=False,
        force=True,
        namePrefix="a-",
        commonMetadata={"labels": {"team": "a"}},
        postBuild={
            "substitute": {"size": "1.10"},
            "substituteFrom": [{"kind": "Secret", "name": "vars", "optional": True}],
        },
    )
    spec = repo.convert(written, flux_source(ref={"tag": "v1"})).only
    assert spec["source"] == {
        "repo": REPO,
        "branch": "v1",
        "path": "shop",
        "kustomize": {
            "namespace": "${{ namespace }}",
            "namePrefix": "a-",
            "labels": [{"pairs": {"team": "a"}}],
            "annotations": [{"pairs": {"towpath.dev/recreate": "true"}}],
        },
        "substitute": True,
    }
    assert spec["values"] == {"size": "1.10"}
    assert spec["valuesFrom"] == [{"secret": "vars", "namespace": "flux-system", "optional": True}]
    assert spec["takeFrom"] == [{"kustomization": "flux-system/shop"}]
    assert spec["environments"][0]["prune"] is False


def test_a_helm_release_keeps_its_name_values_and_remediation(repo):
    written = helm_release(
        namespace="flux-system",
        targetNamespace="shop",
        storageNamespace="helm",
        valuesFrom=[
            {"kind": "ConfigMap", "name": "common"},
            {"kind": "Secret", "name": "login", "valuesKey": "p", "targetPath": "auth.a\\.b"},
        ],
        upgrade={"remediation": {"retries": 3}},
        driftDetection={
            "mode": "warn",
            "ignore": [{"paths": ["/spec/replicas"], "target": {"kind": "Deployment"}}],
        },
        postRenderers=[{"kustomize": {"images": [{"name": "db", "newTag": "2"}]}}],
        test={"enable": True},
    )
    spec = repo.convert(written, CHARTS).only
    assert spec["source"] == {
        "helm": {
            "chart": {"repo": "https://charts.example.com", "name": "db"},
            "releaseName": "shop-db",
            "test": True,
        },
        "kustomize": {"images": [{"name": "db", "newTag": "2"}]},
    }
    assert spec["valuesFrom"] == [
        {"configMap": "common", "key": "values.yaml", "namespace": "flux-system"},
        {"secret": "login", "key": "p", "namespace": "flux-system", "path": 'auth["a.b"]', "format": "set"},
    ]
    assert spec["takeFrom"] == [{"helmRelease": "flux-system/db"}, {"helm": "helm/shop-db"}]
    assert spec["ignoreFields"] == [{"kind": "Deployment", "paths": ["spec.replicas"]}]
    assert (
        spec["environments"][0].items() >= {"drift": "report", "rollout": {"onFailure": "rollback"}}.items()
    )


def test_an_artifact_keeps_its_range_and_signer(repo):
    signer = {"issuer": "^https://issuer.example.com$", "subject": "^ci$"}
    artifact = flux_source(
        "OCIRepository",
        url="oci://registry.example.com/shop",
        ref={"semver": "1.x"},
        verify={"matchOIDCIdentity": [signer]},
    )
    source = repo.convert(kustomization(sourceRef={"kind": "OCIRepository", "name": "git"}), artifact).only[
        "source"
    ]
    assert source["oci"] == {"semver": "1.x", "signedBy": [signer | {"regex": True}]}


def test_a_bootstrapped_repository_gives_its_apps_by_cluster_and_not_flux_itself(repo):
    own = {"sourceRef": {"kind": "GitRepository", "name": "flux-system"}}
    for cluster in ("staging", "prod"):
        apps = kustomization(
            "apps",
            "./apps",
            **own,
            dependsOn=[{"name": "infra"}],
            postBuild={"substitute": {"size": str(len(cluster))}},
        )
        repo.write(
            {
                f"clusters/{cluster}/flux-system/sync.yaml": [
                    flux_source(name="flux-system"),
                    kustomization("flux-system", f"./clusters/{cluster}", **own),
                ],
                f"clusters/{cluster}/flux-system/own.yaml": CONFIG_MAP,
                f"clusters/{cluster}/flux-system/kustomization.yaml": "resources: [own.yaml, sync.yaml]",
                f"clusters/{cluster}/apps.yaml": [apps, kustomization("infra", "./infra", **own)],
            }
        )
    repo.write(
        {
            "apps/kustomization.yaml": "resources: [db.yaml]",
            "apps/db.yaml": [
                helm_release(values={"size": "${size}", "zone": "${zone:=a}", "script": "$${HOME}"})
            ],
            "infra/all.yaml": [CHARTS, helm_release("proxy")],
        }
    )
    result = repo.convert()
    assert not result.gaps and set(result.pipelines) == {"db", "proxy"}
    db = result.pipelines["db"]
    assert db["values"] == {"zone": "a", "script": "${HOME}"}
    assert [
        (one["name"], one["targets"][0]["cluster"], one["values"], one["dependsOn"])
        for one in db["environments"]
    ] == [
        ("staging", "staging", {"size": 7}, [{"app": "proxy"}]),
        ("prod", "prod", {"size": 4}, [{"app": "proxy"}]),
    ]


def test_a_variable_that_only_the_cluster_knows_is_named(repo):
    repo.write({"shop/db.yaml": [CHARTS, helm_release(values={"host": "db.${domain:=example.com}"})]})
    written = kustomization(postBuild={"substituteFrom": [{"kind": "Secret", "name": "vars"}]})
    assert repo.convert(written, flux_source()).settings == ["spec.values.host"]


@pytest.mark.parametrize(
    ("order", "keys", "host"),
    [
        (("ConfigMap", "Secret"), None, None),
        (("ConfigMap", "Secret"), ["domain"], None),
        (("ConfigMap", "Secret"), ["other"], "db.example.com"),
        (("Secret", "ConfigMap"), None, "db.example.com"),
    ],
)
def test_a_variable_that_a_secret_may_override_is_named(repo, order, keys, host):
    def holding(kind, data):
        return {"apiVersion": "v1", "kind": kind, "metadata": {"name": "vars"}, "data": data}

    repo.write({"shop/db.yaml": [CHARTS, helm_release(values={"host": "db.${domain}"})]})
    given = [holding("ConfigMap", {"domain": "example.com"})]
    given += [holding("Secret", dict.fromkeys(keys, "aGlkZGVu"))] if keys else []
    written = kustomization(postBuild={"substituteFrom": [{"kind": kind, "name": "vars"} for kind in order]})
    result = repo.convert(written, flux_source(), *given)
    assert result.settings == ([] if host else ["spec.values.host"])
    assert result.pipelines["db"]["values"] == {"host": host or "db.${domain}"}
    assert "aGlkZGVu" not in result.printed


@pytest.mark.parametrize(
    "address",
    [
        "https://git.invalid/bases.git//db?timeout=90",
        "git.invalid/bases/db",
        "https://git.invalid/bases/db/db.yaml",
    ],
)
def test_apps_in_a_remote_base_are_converted_from_a_checkout_or_else_named(repo, tmp_path_factory, address):
    bases = Repository(tmp_path_factory.mktemp("bases"))
    bases.write({"db/kustomization.yaml": "resources: [db.yaml]", "db/db.yaml": [CHARTS, helm_release()]})
    repo.write({"shop/kustomization.yaml": f"resources:\n- a.yaml\n- {address}", "shop/a.yaml": CONFIG_MAP})

    (gap,) = repo.convert(kustomization(), flux_source()).gaps
    assert (gap.file, gap.line) == (
        str(repo.root / "shop/kustomization.yaml"),
        3,
    ) and "--checkout" in gap.cause

    result = repo.convert(kustomization(), flux_source(), checkouts={"https://git.invalid/bases": bases.root})
    assert not result.gaps and set(result.pipelines) == {"db", "shop"}


@pytest.mark.parametrize("name", ["ref", "version"])
def test_a_remote_base_is_read_only_from_a_checkout_at_its_ref(repo, tmp_path_factory, name):
    url, bases = "https://git.invalid/bases", Repository(tmp_path_factory.mktemp("bases"))
    bases.write({"db/kustomization.yaml": "resources: [db.yaml]", "db/db.yaml": [CHARTS, helm_release()]})
    repo.write({"shop/kustomization.yaml": f"resources: ['{url}//db?{name}=v1']"})

    def git(*words):
        run("git", "-C", bases.root, "-c", "user.name=a", "-c", "user.email=a@example.com", *words)

    def is_read(given):
        result = repo.convert(kustomization(), flux_source(), checkouts={given: bases.root})
        causes = [gap.cause.partition("; ")[2] for gap in result.gaps]
        assert causes in ([], ["pass its files at v1 with --checkout 'URL?ref=v1=DIR'"])
        assert ("db" in result.pipelines) == (not causes)
        return not causes

    assert is_read(f"{url}?ref=v1") and not is_read(f"{url}?ref=v2") and not is_read(url)
    git("init")
    git("commit", "--allow-empty", "--message=first")
    git("tag", "--annotate", "--message=first", "v1")
    assert is_read(url)
    git("commit", "--allow-empty", "--message=second")
    assert not is_read(url)


def test_a_remote_component_of_the_app_itself_is_named(repo):
    repo.write({"shop/a.yaml": CONFIG_MAP})
    written = kustomization(components=["https://git.invalid/bases//more"])
    assert repo.convert(written, flux_source()).settings == ["spec.components[0]"]


def test_a_build_names_what_is_remote_and_decrypts_nothing(repo):
    encrypted = (
        "{apiVersion: v1, kind: Secret, metadata: {name: a}, data: {a: 'ENC[x]'}, sops: {mac: 'ENC[x]'}}"
    )
    repo.write(
        {
            "shop/kustomization.yaml": "resources: [db.yaml, secret.yaml, 'https://git.invalid/a.yaml']\n"
            "generators: [run.yaml]",
            "shop/db.yaml": [CHARTS, helm_release()],
            "shop/secret.yaml": encrypted,
        }
    )
    result = repo.convert(kustomization(), flux_source())
    assert (result.settings, set(result.pipelines)) == (["resources[2]", "generators"], {"db", "shop"})


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        ([helm_release()], "HelmRepository/charts is not among the input"),
        ([kustomization(sourceRef={"kind": "Bucket", "name": "b"})], "push these files"),
        ([kustomization(dependsOn=[{"name": "infra"}]), flux_source()], "infra has no Pipeline"),
        ([kustomization(), flux_source(secretRef={"name": "login"})], "give the agents this login"),
        (
            [flux_source("Alert") | {"apiVersion": "notification.toolkit.fluxcd.io/v1"}],
            "write a Notification",
        ),
    ],
)
def test_what_is_missing_or_has_another_form_is_named(repo, objects, cause):
    (gap,) = repo.convert(*objects).gaps
    assert cause in gap.cause


def test_a_health_check_becomes_a_rule_that_judges_alike(repo):
    check = {
        "apiVersion": "example.com/v1",
        "kind": "Db",
        "current": "status.phase == 'status'",
        "inProgress": "has(status.busy)",
    }
    result = repo.convert(kustomization(healthCheckExprs=[check]), flux_source())
    healthy = Condition(result.documents[1]["spec"]["healthy"])
    assert healthy.holds({"status": {"phase": "status"}})
    assert not healthy.holds({"status": {"phase": "status", "busy": True}})


def test_releases_of_one_name_in_two_teams_namespaces_are_two_apps(repo):
    spaces = [f"{team}-{stage}" for team in ("shop", "blog") for stage in ("dev", "prod")]
    result = repo.convert(*(helm_release("redis", one) for one in spaces), CHARTS)
    assert {
        name: [one["helmRelease"] for one in spec["takeFrom"]] for name, spec in result.pipelines.items()
    } == {f"redis-{team}": [f"{team}-dev/redis", f"{team}-prod/redis"] for team in ("shop", "blog")}
    assert {spec["source"]["helm"]["releaseName"] for spec in result.pipelines.values()} == {"redis"}


def test_a_parents_secret_variable_is_not_printed_under_its_childs_harmless_key(repo):
    repo.write({"shop/db.yaml": [CHARTS, helm_release(values={"dsn": "shop/${DB_PASSWORD}@tcp(db)"})]})
    written = kustomization(postBuild={"substitute": {"DB_PASSWORD": "c0rrect-h0rse-9"}})
    result = repo.convert(written, flux_source())
    assert result.settings == ["spec.values.dsn"] and "h0rse" not in result.printed


def _live(written):
    labels = {"kustomize.toolkit.fluxcd.io/name": "apps"}
    return written | {"metadata": written["metadata"] | {"labels": labels}}


@pytest.mark.parametrize(
    ("objects", "setting"),
    [
        ([kustomization(), flux_source(suspend=True)], "spec.suspend"),
        (
            [_live(helm_release(valuesFrom=[{"kind": "ConfigMap", "name": "db-values-5g7hk2mt9b"}])), CHARTS],
            "spec.valuesFrom[0]",
        ),
        (
            [
                helm_release(
                    kubeConfig={"secretRef": {"name": "eu-kubeconfig"}},
                    valuesFrom=[{"kind": "Secret", "name": "db", "optional": True}],
                ),
                CHARTS,
            ],
            "spec.kubeConfig",
        ),
        (
            [
                helm_release(
                    driftDetection={"ignore": [{"paths": ["/spec"], "target": {"group": "kyverno.io"}}]}
                ),
                CHARTS,
            ],
            "spec.driftDetection.ignore[0].target",
        ),
    ],
)
def test_what_would_mean_something_else_in_a_pipeline_is_named(repo, objects, setting):
    assert repo.convert(*objects).settings == [setting]


def test_what_kubectl_shows_flux_system_to_apply_besides_flux_is_named(repo):
    ids = (
        "flux-system_source-controller_apps_Deployment",
        "_flux-system__Namespace",
        "shop_web_apps_Deployment",
    )
    status = {"inventory": {"entries": [{"id": one, "v": "v1"} for one in ids]}}
    (gap,) = repo.convert(kustomization("flux-system", "./lab") | {"status": status}, flux_source()).gaps
    assert "Deployment/web" in gap.cause


def test_remote_clusters_whose_secrets_share_a_name_stay_apart(repo):
    written = [kustomization(kubeConfig={"secretRef": {"name": "kubeconfig"}}) for _ in "ab"]
    for one, cluster in zip(written, ("us", "eu"), strict=True):
        one["metadata"]["namespace"] = cluster
    sources = [flux_source(namespace=cluster) for cluster in ("us", "eu")]

    specs = repo.convert(*written, *sources).pipelines.values()

    targets = [one for spec in specs for there in spec["environments"] for one in there["targets"]]
    assert sorted(one["cluster"] for one in targets) == ["eu", "us"]


def test_a_sourceignore_over_plain_files_is_named(repo):
    repo.write({"shop/settings.yaml": CONFIG_MAP, ".sourceignore": "shop/draft.yaml"})

    assert repo.convert(kustomization(), flux_source()).settings == ["spec.path"]

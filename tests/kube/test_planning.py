import base64

import pytest

from tests.kube.harness import bundle, change_of, delivery, effects
from tests.kube.objects import (
    annotated,
    cluster_role,
    config_map,
    definition,
    namespace_object,
    secret,
    thing,
    widget,
    with_metadata,
    workload,
)
from towpath.model.errors import PermanentError
from towpath.model.manifest import Manifest

# No hidden value here is hexadecimal, or a random namespace's name could hold it.
MARKER = "hunter-marker"


def assert_hidden(result, *values):
    for value in values or [MARKER]:
        assert value not in str(result)
        assert base64.b64encode(value.encode()).decode().rstrip("=") not in str(result)


async def test_a_plan_shows_each_effect_and_changes_nothing(proxied_shop, proxy):
    await proxied_shop.release(config_map("same", a="1"), config_map("edited", a="old"), config_map("gone"))
    proxy.requests.clear()
    plan = await proxied_shop.plan(
        config_map("same", a="1"), config_map("edited", a="new"), config_map("new")
    )
    assert effects(plan) == {
        "ConfigMap/same": "unchanged",
        "ConfigMap/edited": "changed",
        "ConfigMap/new": "created",
        "ConfigMap/gone": "pruned",
    }
    changed = [line for line in change_of(plan, "edited").diff.splitlines()[2:] if line[0] in "+-"]
    assert changed == ["-  a: old", "+  a: new"]
    assert all(request.startswith(("GET", "DRY", "DELETE")) for request in proxy.requests)
    assert effects(await proxied_shop.plan(config_map("gone")))["ConfigMap/gone"] == "unchanged"


async def test_invalid_objects_are_all_named_before_their_namespace_exists(shop, live, namespace, images):
    typo = workload(images["one"], "typo", replicaz=2)
    negative = workload(images["one"], "negative", replicas=-1)
    message = await shop.refusal(typo, negative, config_map())
    assert "Deployment/typo" in message and "replicaz" in message and "file-1.yaml" in message
    assert "Deployment/negative" in message and "spec.replicas" in message
    assert await live.get(namespace_object(namespace)) is None


async def test_an_unknown_field_is_refused_in_an_existing_object(shop):
    await shop.release(config_map())
    assert "dataz" in await shop.refusal(config_map() | {"dataz": {}})


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (thing("apps/v1beta1", "Deployment", "web"), "serves Deployment as apps/v1"),
        (thing("nope.example.com/v1", "Nope", "web"), "has no kind Nope"),
        (thing("../v1", "ConfigMap", "web"), "valid apiVersion"),
        (config_map(".."), "metadata.name"),
        (workload("web", container={"resources": {"limits": {"cpu": "lots"}}}), "quantities must match"),
        (annotated(config_map(), {"port": 80}), "put it in quotes"),
        (annotated(config_map(), {"towpath.dev/prune": "no"}), '"true" or "false"'),
        (config_map("towpath-hold"), "reserved"),
        (secret("towpath.cart.dev.inventory"), "reserved"),
        (with_metadata(config_map(), namespace="nowhere"), "nowhere does not exist"),
    ],
)
async def test_a_manifest_that_cannot_work_is_refused_with_its_file(shop, manifest, words):
    message = await shop.refusal(manifest)
    assert words in message
    assert "file-1.yaml" in message


async def test_the_same_object_twice_with_other_content_names_both_files(shop, namespace):
    message = await shop.refusal(config_map(a="1"), with_metadata(config_map(a="2"), namespace=namespace))
    assert "file-1.yaml" in message and "file-2.yaml" in message


async def test_the_same_object_twice_with_the_same_content_is_one_object(shop, live, namespace):
    twice = (
        bundle(config_map(), with_metadata(config_map(), namespace=namespace)),
        bundle(config_map(), step="b"),
    )
    for result in (await shop.plan(*twice), await shop.release(*twice)):
        assert [(change.name, change.effect) for change in result.changes] == [("settings", "created")]
    await shop.release(twice[1])
    assert await live.get(config_map())


async def test_only_namespaced_kinds_get_the_targets_namespace(shop, namespace):
    plan = await shop.plan(
        config_map(),
        with_metadata(cluster_role(namespace), namespace="stray"),
        widget(namespace, "near"),
        widget(namespace, "far", kind="Gadget"),
        definition(namespace),
        definition(namespace, "Gadget", scope="Cluster"),
    )
    placed = {change.kind: change.namespace for change in plan.changes}
    assert (placed["ConfigMap"], placed["Widget"]) == (namespace, namespace)
    assert (placed["ClusterRole"], placed["Gadget"]) == (None, None)
    assert any("Widget/near" in note and "not checked" in note for note in plan.notes)
    assert f"namespace {namespace} does not exist and will be created" in plan.notes


async def test_an_object_keeps_the_namespace_it_names_unless_it_is_forced(shop, live, namespace):
    elsewhere = with_metadata(config_map(namespace), namespace="default")
    plan = await shop.plan(elsewhere)
    assert plan.changes[0].namespace == "default"
    assert any("namespace default" in note and "forceNamespace" in note for note in plan.notes)
    await shop.release(bundle(elsewhere, force_namespace=True))
    assert await live.get(elsewhere, namespace)
    assert not await live.get(elsewhere)


async def test_a_missing_namespace_is_an_error_where_none_may_be_created(start_agent):
    shop = (await start_agent(createNamespaces=False)).app("shop")
    with pytest.raises(PermanentError, match="createNamespaces is off"):
        await shop.plan(config_map())


async def test_a_field_that_comes_with_the_new_crd_is_not_refused(shop, namespace):
    await shop.release(definition(namespace), widget(namespace))
    assert "weight" in await shop.refusal(definition(namespace), widget(namespace, weight=2))
    newer = definition(namespace, fields=("size", "weight")), widget(namespace, weight=2)
    assert "the CRD changes with this release" in str((await shop.plan(*newer)).notes)
    await shop.release(*newer)


async def test_a_pod_may_need_an_account_of_the_same_release(shop, live, images):
    await live.create_namespace()
    spec = {"serviceAccountName": "runner", "containers": [{"name": "run", "image": images["one"]}]}
    pod = thing("v1", "Pod", "run", spec=spec)
    assert "runner" in await shop.refusal(pod)
    plan = await shop.plan(pod, thing("v1", "ServiceAccount", "runner"))
    assert plan.notes == ["Pod/run: not checked, because ServiceAccount/runner comes with this release"]


@pytest.mark.parametrize(
    "rejected",
    [
        thing("v1", "Secret", "login", data={"password": f"{MARKER}!"}),
        thing("v1", "Secret", "login", stringData={"password": [MARKER]}),
        thing("v1", "Secret", "login", stringDate={"password": MARKER}),
        secret(**{".dockerconfigjson": MARKER}) | {"type": "kubernetes.io/dockerconfigjson"},
        Manifest(with_metadata(config_map(), labels={"token": f'"{MARKER}"\t'}), "sops.yaml", encrypted=True),
        Manifest(config_map() | {"data": [MARKER]}, "sops.yaml", encrypted=True),
        Manifest(config_map() | {"data": {"a": {"b": MARKER}}}, "sops.yaml", encrypted=True),
    ],
)
async def test_a_rejected_secret_is_quoted_nowhere(shop, rejected):
    assert_hidden(await shop.refusal(rejected))
    outcome = await shop.attempt(rejected)
    assert outcome.problems
    assert_hidden([outcome, shop.progress])


async def test_a_diff_shows_which_secret_key_changes_but_no_value(shop, cluster, live, namespace):
    await live.create_namespace()
    cluster.apply(secret(user="same-user", password=MARKER, pin="1x3"), namespace=namespace)
    newer = secret(user="same-user", password="other-marker", pin="4x6")
    for result in (await shop.plan(newer), await shop.release(newer)):
        assert_hidden(result.changes[0].diff, MARKER, "other-marker", "same-user", "1x3", "4x6")
        assert "+  password: *** (after)" in result.changes[0].diff
        assert "\n   user: ***" in result.changes[0].diff


async def test_a_diff_shows_no_checksum_whoever_wrote_it(shop, cluster, live, namespace):
    theirs, same, ours = (digit * 64 for digit in "123")
    await live.create_namespace()
    before = annotated(config_map(a="1"), {"checksum/secret": theirs})
    cluster.apply(before, annotated(config_map("other", a="1"), {"checksum/a": same}), namespace=namespace)
    plan = await shop.plan(
        annotated(config_map(a="1"), {"checksum/secret": ours}),
        with_metadata(config_map("other", a="1"), annotations={"checksum/a": same}, labels={"new": "a"}),
    )
    assert_hidden([change.diff for change in plan.changes], theirs, same, ours)
    assert "+    checksum/secret: *** (after)" in change_of(plan, "settings").diff
    assert "\n     checksum/a: ***" in change_of(plan, "other").diff


async def test_decrypted_values_stay_hidden_in_later_diffs_even_with_a_new_key(shop, start_agent):
    encrypted = Manifest(config_map("sealed", pin="7x"), "sops.yaml", encrypted=True)
    first = delivery(config_map(url=f"db://shop:{MARKER}@db"), encrypted, secrets=[MARKER])
    assert_hidden([change.diff for change in (await shop.release(first)).changes], MARKER, "7x")
    rekeyed = (await start_agent(seal_key=b"new")).app("shop")
    plan = await rekeyed.plan(config_map(url="db://shop@db"), config_map("sealed"))
    assert_hidden([change.diff for change in plan.changes], MARKER, "7x")
    assert "-  url: db://shop:***@db" in change_of(plan, "settings").diff


async def test_the_servers_complaints_are_put_plainly(shop):
    # The server has other words for an object whose namespace exists.
    assert "expected string, got number; put it in quotes" in await shop.refusal(config_map(port=8080))
    await shop.release(config_map())
    number = await shop.refusal(config_map(port=8080))
    assert "ConfigMap/settings: data.port: expected string, got 8080; put it in quotes (" in number
    name = await shop.refusal(config_map("Not a name"))
    assert "must start and end with an alphanumeric character (" in name
    assert "regex" not in name
    hidden = await shop.refusal(secret() | {"type": 4711471147})
    assert "type: expected string, got ***" in hidden
    assert_hidden(hidden, "4711471147")

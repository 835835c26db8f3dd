import json

import pytest

from tests.kube.harness import effects
from tests.kube.objects import (
    binding,
    cluster_role,
    config_map,
    namespace_object,
    secret,
    thing,
    with_metadata,
    workload,
)
from tests.support.services import run
from tests.support.waiting import eventually
from towpath.model.errors import PermanentError


async def create_deployer(live, resources, verbs=("*",)):
    rules = [{"apiGroups": ["", "apps", "autoscaling"], "resources": resources, "verbs": list(verbs)}]
    await live.create_namespace()
    await live.create(
        thing("v1", "ServiceAccount", "deployer"),
        thing("rbac.authorization.k8s.io/v1", "Role", "deployer", rules=rules),
        binding("deployer", "deployer", "deployer"),
    )
    question = {
        "user": f"system:serviceaccount:{live.namespace}:deployer",
        "resourceAttributes": {"namespace": live.namespace, "verb": "get", "resource": "secrets"},
    }

    async def is_granted():
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return (await live.client.call("POST", path, {"spec": question}))["status"]["allowed"]

    await eventually(is_granted)


async def test_no_order_reaches_beyond_the_allowed_namespaces(start_agent, namespace):
    agent = await start_agent(namespaces=["test-*"], clusterKinds=["Namespace"])
    with pytest.raises(PermanentError, match="may not use namespace kube-system"):
        agent.app("shop", namespace="kube-system")
    for outside in (with_metadata(config_map(), namespace="default"), namespace_object("other")):
        assert "may not use namespace" in await agent.app("shop").refusal(outside)
        assert "may not use namespace" in str((await agent.app("shop").attempt(outside)).problems)


async def test_an_agent_limited_to_namespaces_applies_only_the_named_cluster_kinds(start_agent, namespace):
    strict = await start_agent(namespaces=[namespace])
    assert "cluster-scoped kind ClusterRole" in await strict.app("shop").refusal(cluster_role(namespace))
    lenient = await start_agent(namespaces=[namespace], clusterKinds=["*.rbac.authorization.k8s.io"])
    await lenient.app("shop").release(cluster_role(namespace))


@pytest.mark.parametrize("is_told", [True, False])
async def test_rights_on_one_namespace_are_enough(
    start_agent, cluster, live, namespace, images, tmp_path, is_told
):
    await create_deployer(live, ["configmaps", "secrets", "deployments", "replicasets", "pods"])
    config = json.loads(cluster.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": cluster.kubectl("create", "token", "deployer", "-n", namespace)}
    config["contexts"][0]["context"]["namespace"] = namespace
    (tmp_path / "config").write_text(json.dumps(config))
    agent = await start_agent(tmp_path / "config", namespaces=[namespace] if is_told else None)
    shop = agent.app("shop")

    assert await agent.kube.holds.on(namespace) is None
    await shop.plan(workload(images["one"]), config_map())
    await shop.release(workload(images["one"]), config_map())
    async with shop.observed() as observations:
        await live.delete(config_map())
        await eventually(lambda: observations[-1].drift)
    assert set(effects(await shop.remove()).values()) == {"pruned"}


async def test_a_target_has_only_the_rights_of_its_service_account(start_agent, live, namespace):
    await create_deployer(live, ["configmaps", "secrets"])
    shop = (await start_agent(serviceAccounts={"test-*": "deployer"})).app("shop")
    await shop.release(config_map())
    account = f"system:serviceaccount:{namespace}:deployer"
    assert account in await shop.refusal(config_map(), thing("v1", "ServiceAccount", "other"))
    async with shop.target.kubeconfig() as file:
        assert account in run("kubectl", "--kubeconfig", file, "auth", "whoami")
    assert not file.exists()


async def test_a_missing_right_to_list_is_found_before_anything_is_applied(start_agent, live):
    await create_deployer(live, ["secrets"], verbs=["get", "create", "patch"])
    shop = (await start_agent(serviceAccounts={"*": "deployer"})).app("shop")
    assert "cannot list" in await shop.refusal(secret())

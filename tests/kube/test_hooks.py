import asyncio

import pytest
from aiohttp.web import Response

from tests.kube.harness import bundle, delivery, effects, in_background
from tests.kube.objects import annotated, config_map, job, secret, thing, with_metadata


def hook(item, events, weight=0, policy=None):
    given = {"helm.sh/hook": events, "helm.sh/hook-weight": str(weight)}
    return annotated(item, given | ({"helm.sh/hook-delete-policy": policy} if policy else {}))


def writes(proxy):
    """What was applied and deleted since the last call, like `PATCH settings`."""
    found = [
        f"{request.split()[0]} {request.rpartition('/')[2]}"
        for request in proxy.requests
        if request.startswith(("PATCH", "DELETE")) and "/towpath." not in request
    ]
    proxy.requests.clear()
    return found


async def test_each_hook_runs_at_its_own_moment_only(proxied_shop, proxy):
    moments = [
        f"{when}-{what}" for what in ("install", "upgrade", "rollback", "delete") for when in ("pre", "post")
    ]
    hooks = [hook(config_map(moment), moment, policy="hook-succeeded") for moment in (*moments, "test")]

    def around(moment, middle):
        pre, post = f"pre-{moment}", f"post-{moment}"
        return [f"PATCH {pre}", f"DELETE {pre}", middle, f"PATCH {post}", f"DELETE {post}"]

    plan = await proxied_shop.plan(config_map(a="1"), *hooks)
    assert [change.name for change in plan.changes if change.effect == "run"] == moments[:2]
    await proxied_shop.release(config_map(a="1"), *hooks)
    assert writes(proxy) == around("install", "PATCH settings")
    await proxied_shop.release(bundle(config_map(a="2"), *hooks, run_tests=True))
    assert writes(proxy) == [*around("upgrade", "PATCH settings"), "PATCH test", "DELETE test"]
    await proxied_shop.release(bundle(config_map(a="1"), *hooks, run_tests=True), rollback=True)
    assert writes(proxy) == around("rollback", "PATCH settings")
    await proxied_shop.remove()
    assert writes(proxy) == around("delete", "DELETE settings")


async def test_hooks_run_by_weight_and_are_cleaned_up_when_all_have_ended(proxied_shop, proxy, images):
    migration = job(images["one"])
    migration["spec"]["template"]["spec"]["serviceAccountName"] = "migrator"
    await proxied_shop.release(
        hook(config_map("after"), "pre-install", 10),
        hook(migration, "pre-install", 2, "hook-succeeded"),
        hook(thing("v1", "ServiceAccount", "migrator"), "pre-install", -5, "hook-succeeded"),
        config_map(),
    )
    assert writes(proxy) == [
        "PATCH migrator",
        "PATCH migrate",
        "PATCH after",
        "DELETE migrate",
        "DELETE migrator",
        "PATCH settings",
    ]


async def test_a_failed_hook_stops_the_rollout_and_stays_for_inspection(shop, live, images):
    outcome = await shop.attempt(
        hook(job(images["crash"]), "pre-install", policy="hook-succeeded"), config_map()
    )
    assert [problem.subject for problem in outcome.problems] == ["pre-install hook Job/migrate"]
    assert await live.get(job("")) and not await live.get(config_map())
    await shop.release(hook(job(images["one"]), "pre-install"), config_map())
    assert effects(await shop.remove())["Job/migrate"] == "pruned"


async def test_a_failed_test_fails_the_rollout(shop, live, images):
    pod = thing("v1", "Pod", "check", spec=job(images["crash"])["spec"]["template"]["spec"])
    outcome = await shop.attempt(
        bundle(config_map(), hook(pod, "test-success", policy="hook-failed"), run_tests=True)
    )
    assert [problem.subject for problem in outcome.problems] == ["test hook Pod/check"]
    assert not await live.get(pod)


async def test_no_hook_runs_twice_after_a_restart(shop, proxy, start_agent, live, images):
    wanted = delivery(
        hook(config_map("ended"), "pre-install", policy="hook-succeeded"),
        hook(job(images["one"], suspend=True), "post-install,post-upgrade", policy="hook-succeeded"),
        config_map(),
    )
    async with in_background(shop.attempt(wanted, promotion="1-1")):
        await shop.says("waiting for Job/migrate")
    await live.patch(job(""), {"spec": {"suspend": False}})
    for _ in range(2):
        await (await start_agent(proxy.kubeconfig)).app("shop").release(wanted, promotion="1-1")
    assert writes(proxy) == ["DELETE migrate"]


async def test_a_release_that_helm_installed_is_upgraded(shop, live):
    await live.create_namespace()
    labels = {"owner": "helm", "name": "shop", "status": "deployed"}
    await live.create(with_metadata(secret("sh.helm.release.v1.shop.v1"), labels=labels))
    hooks = hook(config_map("install"), "pre-install"), hook(config_map("upgrade"), "pre-upgrade")
    assert effects(await shop.release(bundle(*hooks, helm_release="shop"))) == {"ConfigMap/upgrade": "run"}


@pytest.mark.parametrize("survived", range(1, 14))
async def test_a_rollout_killed_after_any_write_still_does_each_thing_once(
    shop, proxied_shop, proxy, start_agent, survived
):
    await shop.release(config_map("dropped"))
    wanted = delivery(
        hook(config_map("before"), "pre-upgrade", policy="hook-succeeded"),
        config_map() | {"metadata": {"generateName": "once-"}},
        hook(config_map("after"), "post-upgrade"),
    )

    def kill(request):
        written = sum(earlier.startswith(("PATCH", "DELETE")) for earlier in proxy.requests[:-1])
        if written < survived or "watch" in request.query:
            return None
        proxy.requests.pop()
        rollout.cancel()
        return Response(status=503)

    proxy.answer = kill
    async with in_background(proxied_shop.release(wanted, promotion="2-1")) as rollout:
        await asyncio.wait([rollout])
    assert rollout.cancelled()
    proxy.answer = lambda _: None
    await (await start_agent(proxy.kubeconfig)).app("shop").release(wanted, promotion="2-1")
    done = [write.partition("-")[0] for write in writes(proxy)]
    assert done == ["PATCH before", "DELETE before", "PATCH once", "PATCH after", "DELETE dropped"]

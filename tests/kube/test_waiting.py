import pytest
from aiohttp import web

from tests.kube.harness import delivery, in_background
from tests.kube.objects import claim, config_map, definition, thing, widget, workload
from tests.support.waiting import eventually


def ready(status, generation=None):
    dated = {"observedGeneration": generation} if generation else {}
    return {"status": {"conditions": [{"type": "Ready", "status": status}], **dated}}


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet"])
async def test_a_crashing_pod_fails_the_rollout_early_with_its_cause(shop, images, kind):
    (problem,) = (await shop.attempt(workload(images["crash"], kind=kind))).problems
    assert problem.subject == f"{kind}/web"
    assert " after " in problem.message
    assert problem.details[0].startswith("pod web-")
    assert "container web exited with code 1" in problem.details[0]


async def test_the_old_revisions_crashes_do_not_fail_its_fix(shop, images):
    assert (await shop.attempt(workload(images["crash"]))).problems
    async with in_background(shop.attempt(workload(images["never-ready"]))) as rollout:
        await shop.says("running but not ready")
        assert not rollout.done()
    await shop.release(workload(images["one"]))


async def test_the_deadline_names_what_is_not_healthy(shop, images):
    wanted = workload(images["never-ready"]), workload(images["one"], "paused", paused=True), config_map()

    async def problems_once_the_pod_runs():
        problems = (await shop.attempt(*wanted, seconds=1)).problems
        assert "running but not ready" in str(problems[0].details)
        return problems

    slow, paused = await eventually(problems_once_the_pod_runs)
    assert slow.subject == "Deployment/web" and slow.message.endswith("at the deadline")
    assert "paused" in paused.message


@pytest.mark.parametrize("old", [ready("True", 1), {"status": {"phase": "Failed", "observedGeneration": 1}}])
async def test_the_status_of_an_earlier_generation_decides_nothing(shop, live, namespace, old):
    await shop.release(definition(namespace), widget(namespace))
    await live.patch(widget(namespace), old, subresource="status")
    async with in_background(shop.release(definition(namespace), widget(namespace, size=2))) as rollout:
        await shop.says("has not caught up with generation 2")
        await live.patch(
            widget(namespace), {"status": ready("False", 2)["status"] | {"phase": None}}, subresource="status"
        )
        await shop.says("Ready is False")
        await live.patch(widget(namespace), ready("True", 2), subresource="status")
        await rollout


async def test_an_operator_gets_a_moment_to_answer(start_agent, live, namespace):
    shop = (await start_agent(statusGrace="1m")).app("shop")
    async with in_background(shop.attempt(definition(namespace), widget(namespace))) as rollout:
        await shop.says("has not answered yet")
        await live.patch(widget(namespace), {"status": {"phase": "Failed"}}, subresource="status")
        assert "phase is Failed" in str((await rollout).problems)


async def test_a_claim_that_waits_for_its_first_pod_does_not_block(shop, live, namespace):
    lazy = thing("storage.k8s.io/v1", "StorageClass", namespace, provisioner="example.com/disk")
    await shop.release(
        lazy | {"volumeBindingMode": "WaitForFirstConsumer"}, claim(storageClassName=namespace)
    )
    assert (await live.get(claim()))["status"]["phase"] == "Pending"


async def test_a_watch_that_lags_never_shows_the_old_health(proxied_shop, proxy, images):
    await proxied_shop.release(workload(images["one"]))
    proxy.events_flow.clear()
    async with in_background(proxied_shop.attempt(workload(images["crash"]))) as rollout:
        await proxied_shop.says("has not caught up")
        proxy.events_flow.set()
        assert (await rollout).problems


@pytest.mark.parametrize("fault", ["closed", "410", "410 in the stream", "503"])
async def test_waiting_goes_on_after_a_watch_breaks(proxied_shop, proxy, live, namespace, fault):
    answers = {
        "closed": [],
        "410": [web.Response(status=410)],
        "410 in the stream": [web.Response(text='{"type": "ERROR", "object": {"code": 410}}\n')],
        "503": [web.Response(status=503)],
    }[fault]
    wanted = delivery(definition(namespace), widget(namespace))
    await proxied_shop.release(wanted)
    await live.patch(widget(namespace), ready("False"), subresource="status")
    async with in_background(proxied_shop.release(wanted)) as rollout:
        await proxied_shop.says("Ready is False")
        proxy.answer = lambda request: (
            answers.pop() if answers and "watch" in request.query and "widgets" in request.path else None
        )
        proxy.close_watches()
        await eventually(lambda: not answers)
        await live.patch(widget(namespace), ready("True"), subresource="status")
        await rollout

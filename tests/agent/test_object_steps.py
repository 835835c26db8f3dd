"""Steps that make objects, on a real cluster."""

import json
from datetime import UTC, datetime

from tests.agent.harness import config_map
from tests.kube.harness import skip_ahead
from tests.support.waiting import eventually

SYNC_DEFINITION = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "syncs.steps.test"},
    "spec": {
        "group": "steps.test",
        "scope": "Namespaced",
        "names": {"plural": "syncs", "kind": "Sync"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "subresources": {"status": {}},
                "schema": {
                    "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
                },
            }
        ],
    },
}
SYNC = {
    "params": {"project": {"value": "fixed"}, "path": {"default": "${{ app }}"}},
    "lifetime": "kept",
    "object": {
        "apiVersion": "steps.test/v1",
        "kind": "Sync",
        "spec": {"project": "${{ params.project }}", "path": "${{ params.path }}", "to": "${{ version }}"},
    },
    "succeeded": "object.status.result == 'good'",
    "failed": "object.status.result == 'bad'",
    "message": "'the result is ' + object.status.result",
}


async def test_two_deploy_steps_have_their_own_sources_and_a_dropped_one_is_pruned(harness):
    harness.repo.commit({"app/a.yaml": config_map("app"), "db/a.yaml": config_map("db")})
    sources = {
        name: {"repo": harness.repo.url, "path": path} for name, path in (("default", "app"), ("db", "db"))
    }
    both = [{"use": "deploy", "name": "database", "sources": ["db"]}, {"use": "deploy"}]
    harness.start()
    first = await harness.promote(sources=sources, recipe={"steps": both})
    assert [(c.step, c.name) for c in first.changes if c.kind == "ConfigMap"] == [
        ("database", "db"),
        ("deploy", "app"),
    ]
    second = await harness.promote(version="2", sources=sources)
    assert [(change.name, change.effect) for change in second.changes] == [
        ("app", "unchanged"),
        ("db", "pruned"),
    ]
    assert harness.live("configmap", "app")
    assert harness.live("configmap", "db") is None


async def test_a_job_runs_the_chosen_image_from_the_own_registry_once_per_promotion(harness):
    params = {
        "image": "${{ images.api }}",
        "env": {"DIGEST": "${{ images.api.digest }}"},
        "args": ["${{ version }}"],
    }
    recipe = {
        "steps": [{"use": "job", "name": "migrate", "with": params}],
        "images": {"api": {"match": "api"}},
    }
    harness.repo.commit({"README.md": ""})
    harness.start()
    good = (await harness.promote(recipe=recipe, images={"api": harness.image("1")})).report
    [job] = harness.cluster.list("jobs", harness.namespace)
    [container] = job["spec"]["template"]["spec"]["containers"]
    [use] = good.preparation.images
    assert (container["image"], container["env"][0]["value"], use.choice) == (use.runs_as, use.digest, "api")
    assert use.runs_as.startswith(harness.cluster.registry)
    assert [(s.expected, s.actual) for s in good.steps] == [
        ("the Job completes", f"Job/{job['metadata']['name']} completed")
    ]

    await harness.promote(version="2", recipe=recipe, images={"api": harness.image("2")})
    [second] = harness.cluster.list("jobs", harness.namespace)
    assert second["spec"]["template"]["spec"]["containers"][0]["args"] == ["2"]

    bad = (
        await harness.promote(version="3", recipe=recipe, images={"api": harness.image("3", "crash")})
    ).report
    assert (bad.phase, bad.steps[0].outcome) == ("failed", "failed")
    assert bad.problems[0].subject.startswith("Job/shop-dev-migrate-")


async def test_a_kept_object_is_judged_only_once_its_generation_is_observed(harness):
    harness.cluster.apply(SYNC_DEFINITION)
    harness.cluster.await_definitions("syncs.steps.test")
    harness.repo.commit({"README.md": ""})
    recipe = {"steps": [{"use": "sync"}], "templates": {"sync": SYNC}}
    harness.start()

    async def control(generation, result):
        await eventually(
            lambda: (
                (harness.live("syncs", "shop-dev-sync") or {"metadata": {}})["metadata"].get("generation")
                == generation
            )
        )
        patch = json.dumps({"status": {"observedGeneration": generation, "result": result}})
        harness.cluster.kubectl(
            "-n",
            harness.namespace,
            "patch",
            "syncs",
            "shop-dev-sync",
            "--subresource=status",
            "--type=merge",
            "-p",
            patch,
        )

    await harness.send(first := harness.order("apply", version="1", recipe=recipe))
    await control(1, "good")
    assert (await harness.end_of(first)).report.steps[0].actual == "Sync/shop-dev-sync: the result is good"
    assert harness.live("syncs", "shop-dev-sync")["spec"] == {"project": "fixed", "path": "shop", "to": "1"}

    await harness.send(second := harness.order("apply", version="2", recipe=recipe))
    await harness.status_of(second, lambda status: "generation 2" in str(status.report.problems))
    await control(2, "bad")
    report = (await harness.end_of(second)).report
    assert report.phase == "failed"
    assert report.problems[0].message.startswith("the result is bad")

    await harness.send(back := harness.order("apply", version="1", recipe=recipe, rollback=True))
    await control(3, "good")
    assert (await harness.end_of(back)).report.phase == "succeeded"
    assert harness.live("syncs", "shop-dev-sync")["spec"]["to"] == "1"


async def test_a_step_that_cannot_work_is_caught_in_prepare_whatever_its_stage(harness):
    harness.repo.commit({"a.yaml": config_map()})
    harness.start()
    for step, complaint in [
        (
            {"use": "job", "with": {"image": harness.image(), "serviceAccount": "Not A Name"}},
            "serviceAccountName",
        ),
        ({"use": "job", "with": {"imag": "x"}}, "step job: image: is required"),
        ({"use": "sync", "with": {"project": "mine"}}, "step sync: the param project is fixed"),
        ({"use": "http", "with": {"url": "file:///etc/hosts"}}, "is not an http or https URL"),
    ]:
        report = (await harness.ask("prepare", recipe={"after": [step], "templates": {"sync": SYNC}})).report
        assert report.phase == "failed"
        assert complaint in str(report.problems)


async def test_a_step_that_never_passes_fails_at_the_deadline_and_says_why(harness):
    harness.repo.commit({"README.md": ""})
    gate = {"object": json.loads(config_map(a="b")), "succeeded": "object.data.a == 'c'"}
    harness.start()
    apply = await harness.prepare(recipe={"steps": [{"use": "gate"}], "templates": {"gate": gate}})
    await harness.send(sent := harness.order("apply", **apply))
    await harness.status_of(sent, lambda status: "does not hold yet" in str(status.report.problems))
    skip_ahead((sent.deadline - datetime.now(UTC)).total_seconds())
    report = (await harness.end_of(sent)).report
    assert report.phase == "failed"
    assert "`object.data.a == 'c'` does not hold yet" in report.steps[0].actual

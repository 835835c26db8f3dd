import json

import pytest

from tests.images.registries import place, placer, push
from towpath.model.errors import PermanentError

STREAM = {"kind": "ImageStreamTag", "namespace": "shop-dev", "name": "api:latest"}
RULES = {"api": {"match": "shop-*/api"}}


def trigger(*containers):
    params = {"automatic": True, "containerNames": list(containers), "from": STREAM}
    return {"type": "ImageChange", "imageChangeParams": params}


def config(image, *triggers):
    container = {"name": "api"} | ({} if image is None else {"image": image})
    return {
        "apiVersion": "apps.openshift.io/v1",
        "kind": "DeploymentConfig",
        "metadata": {"name": "api"},
        "spec": {"template": {"spec": {"containers": [container]}}, "triggers": list(triggers)},
    }


def image_of(workload):
    return workload["spec"]["template"]["spec"]["containers"][0]["image"]


@pytest.mark.parametrize("written", ["shop-dev/api:latest", "api", " ", None])
async def test_a_stream_is_replaced_by_a_choice_and_its_trigger_goes(source, team, written):
    chosen, workload = f"{source}/{team}/built:7", config(written, trigger("api"))
    digest = push(chosen)

    placed = await place(placer(), workload, choices={"api": chosen}, rules=RULES)

    assert image_of(workload) == f"{chosen}@{digest}"
    assert workload["spec"]["triggers"] == [{"type": "ConfigChange"}]
    assert placed.notes == [
        "DeploymentConfig/api: container api is pinned, so its trigger on the ImageStream "
        "shop-dev/api:latest is turned off"
    ]


async def test_a_stream_that_nothing_replaces_is_refused_and_not_sought_on_docker_hub(source_proxy):
    workload = config("shop-dev/api:latest", trigger("api"))

    with pytest.raises(PermanentError, match=r"DeploymentConfig/api: .*names the ImageStream.*--image"):
        await place(placer(mirrors={"*": source_proxy.address}), workload, rules=RULES)
    assert source_proxy.requests == []


async def test_a_full_name_is_pinned_and_other_containers_keep_their_trigger(source, team):
    image = f"{source}/{team}/api:1"
    digest, workload = push(image), config(image, {"type": "ConfigChange"}, trigger("api", "hook"))

    await place(placer(), workload)

    assert image_of(workload) == f"{image}@{digest}"
    assert workload["spec"]["triggers"] == [{"type": "ConfigChange"}, trigger("hook")]


async def test_a_deployments_trigger_annotation_is_paused(source, team):
    entry = {"from": STREAM, "fieldPath": 'spec.template.spec.containers[?(@.name=="api")].image'}
    workload = config(" ") | {"apiVersion": "apps/v1", "kind": "Deployment"}
    annotations = workload["metadata"]["annotations"] = {"image.openshift.io/triggers": json.dumps([entry])}
    digest = push(f"{source}/{team}/built:7")

    await place(placer(), workload, choices={"api": f"{source}/{team}/built:7"}, rules=RULES)

    assert image_of(workload).endswith(digest)
    assert json.loads(annotations["image.openshift.io/triggers"]) == [entry | {"paused": True}]

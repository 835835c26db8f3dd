"""What a release leaves behind must go at once: a full garbage collection may be a thousand releases away."""

import gc

from tests.agent.harness import config_map
from tests.support.waiting import eventually
from towpath.kube.delivery import Delivery
from towpath.kube.objects.declaration import Declared


async def test_only_the_current_release_stays_in_memory(harness):
    def values_held():
        objects = gc.get_objects()
        declared = [one.body for one in objects if type(one) is Declared]
        delivered = [
            one.bundles[0].manifests[0].object for one in objects if type(one) is Delivery and one.bundles
        ]
        return {
            one["data"]["a"] for one in declared + delivered if one["metadata"]["name"] == harness.namespace
        }

    harness.start()
    gc.disable()
    try:
        for version in "123":
            commit = harness.repo.commit({"settings.yaml": config_map(harness.namespace, a=version)})
            status = await harness.promote(version=version, revisions={"default": commit})
            assert status.report.phase == "succeeded"
        await eventually(lambda: values_held() == {"3"})
    finally:
        gc.enable()

"""Sleeping here moves a virtual clock."""

import asyncio
from unittest.mock import AsyncMock

from tests.agent.simulation import _VirtualLoop
from towpath.model.errors import TemporaryError
from towpath.sandbox.node import pods

POD = {
    "metadata": {"name": "web", "namespace": "shop", "uid": "1"},
    "spec": {"restartPolicy": "Always", "containers": [{"name": "web", "image": "registry.invalid/web:1"}]},
    "status": {},
}


def test_a_missing_image_is_looked_for_often_and_reported_ever_more_seldom():
    api, puller = AsyncMock(), AsyncMock(**{"pull.side_effect": TemporaryError("not found")})

    async def ten_minutes():
        living = asyncio.create_task(pods.duty(api, puller).work(POD))
        await asyncio.sleep(600)
        assert living.cancel()

    with asyncio.Runner(loop_factory=_VirtualLoop) as runner:
        runner.run(ten_minutes())
    assert puller.pull.call_count > 150
    assert 10 < api.patch.call_count < 30

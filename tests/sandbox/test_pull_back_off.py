"""Sleeping here moves a virtual clock."""

import asyncio
from unittest.mock import AsyncMock

import pytest

from tests.agent.simulation import simulated
from towpath.model.errors import TemporaryError
from towpath.sandbox.node import pods

POD = {
    "metadata": {"name": "web", "namespace": "shop", "uid": "1"},
    "spec": {"restartPolicy": "Always", "containers": [{"name": "web", "image": "registry.invalid/web:1"}]},
    "status": {},
}


@simulated
async def test_a_missing_image_is_looked_for_often_and_reported_ever_more_seldom():
    api, puller = AsyncMock(), AsyncMock(**{"pull.side_effect": TemporaryError("not found")})
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(pods.duty(api, puller).work(POD), 600)
    assert puller.pull.call_count > 150
    assert 10 < api.patch.call_count < 30

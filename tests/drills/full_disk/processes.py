"""A whole sandbox, in which one part's disk fills up while releases are under way."""

import asyncio
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from tests.drills.consistency import check_consistency, is_at_rest
from tests.support.retention import FILLER
from tests.support.sandbox import running_sandbox
from tests.support.waiting import complete, eventually
from towpath.bus import topics
from towpath.bus.interface import Message
from towpath.model.errors import TemporaryError
from towpath.sandbox.folder import Sandbox
from towpath.sandbox.startup import start_part

NO_ROOM = "No space left on device"


@pytest.fixture
def start_on_small_disk(start_traffic, mount):
    """Gives the traffic, and the disk that holds this folder of the sandbox, which these parts use."""

    async def start(folder, parts, apps, bus):
        disks = []

        @contextmanager
        def running(*arguments):
            with running_sandbox(*arguments) as handle:
                sandbox, place = Sandbox(handle.folder), handle.folder / folder
                for part in parts:
                    sandbox.supervisor.kill(part)
                former = place.rename(place.with_name("former"))
                disks.append(mount(place, megabytes=32, files=2000))
                subprocess.run(["cp", "-a", "--sparse=always", f"{former}/.", place], check=True)
                for part in parts:
                    complete(start_part(sandbox, part))
                yield handle

        return await start_traffic(["lab"], apps, bus=bus, running=running), disks[0]

    return start


async def use_up_slack(bus):
    """SQLite writes its log over again, and so needs no more room for a while."""
    for size in (2**16, 0):
        with pytest.raises(TemporaryError, match="disk is full"):
            while True:
                await bus.publish(Message(topics.REPLIES, FILLER, bytes(size)))


async def test_agent(start_on_small_disk):
    traffic, disk = await start_on_small_disk(
        "parts/agent-lab/cache", ["agent-lab"], ["shop", "cart"], "sqlite"
    )
    sandbox = traffic.sandbox
    first = await traffic.deliver("a")
    await traffic.deliver("b", ["cart"])
    with disk.leaving(pages=0):
        version = await traffic.release("shop", "b")
        await eventually(lambda: NO_ROOM in sandbox.towpath("why", "shop", version, expect=None).text)
    await traffic.arrival_of(shop=version)
    await check_consistency(traffic, with_plans=False)

    # As a new pod does, it starts with an empty cache. Repairs and the way back need none.
    traffic.parts.supervisor.kill("agent-lab")
    for one in disk.folder.iterdir():
        shutil.rmtree(one) if one.is_dir() else one.unlink()
    with disk.leaving(pages=0, files=0):
        await start_part(traffic.parts, "agent-lab")
        traffic.scale("shop", "lab", 0)
        await eventually(lambda: traffic.deployment("shop", "lab")["spec"]["replicas"] == 1)
        await asyncio.to_thread(sandbox.towpath, "rollback", "cart", "--env", "prod", "--wait")
        assert traffic.live_version("cart", "lab") == first["cart"]
    await traffic.deliver("c")


async def test_sqlite(start_on_small_disk):
    traffic, disk = await start_on_small_disk(
        "bus", ["coordinator", "discover", "agent-lab"], ["shop"], "sqlite"
    )
    sandbox, supervisor = traffic.sandbox, traffic.parts.supervisor
    await traffic.deliver("a")
    applying = await traffic.stall("shop", "lab", "b", "dev")
    with disk.leaving(pages=0):
        await use_up_slack(traffic.installation.bus)
        await start_part(traffic.parts, "node-lab")
        await eventually(lambda: "cannot report yet" in sandbox.log("agent-lab"))
        assert "disk is full" in sandbox.log("agent-lab")
        assert "disk is full" in sandbox.towpath("freeze", "--reason", "test", expect=3).text
        supervisor.kill("coordinator")
        logged = len(sandbox.log("coordinator"))
        supervisor.revive("coordinator")
        await eventually(lambda: "disk is full" in sandbox.log("coordinator")[logged:])
        releasing = asyncio.create_task(traffic.release("shop", "c"))
    await traffic.arrival_of(shop=await releasing)
    await check_consistency(traffic, with_plans=False)
    assert (await traffic.wait_for(is_at_rest)).app("shop").rollout_of(applying, "dev").phase == "succeeded"


async def test_kafka(start_on_small_disk):
    traffic, disk = await start_on_small_disk("parts/kafka/data", ["kafka"], ["shop"], "kafka")
    sandbox, supervisor = traffic.sandbox, traffic.parts.supervisor
    await traffic.deliver("a")
    applying = await traffic.stall("shop", "lab", "b", "dev")
    with disk.leaving(pages=0):
        await start_part(traffic.parts, "node-lab")
        releasing = asyncio.create_task(traffic.release("shop", "c"))
        await eventually(lambda: supervisor.process("kafka") is None)
        assert NO_ROOM in sandbox.log("kafka")
        hasty = {"TOWPATH_BUS_TIMEOUT": "1s"}
        refused = await asyncio.to_thread(sandbox.towpath, "status", expect=3, variables=hasty)
        assert sandbox.variables["SANDBOX_KAFKA"] in refused.text
    await start_part(traffic.parts, "kafka")
    await traffic.arrival_of(shop=await releasing)
    await check_consistency(traffic, with_plans=False)
    assert (await traffic.wait_for(is_at_rest)).app("shop").rollout_of(applying, "dev").phase == "succeeded"

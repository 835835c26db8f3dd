"""Release after release, each from a new commit, amid drift and restarts.

Memory, tasks and files are those of processes that are never restarted. What they talk to is.
"""

import asyncio
import json
import os
import signal
import sys
import time
from contextlib import AsyncExitStack

import pytest

from tests.drills import probed
from tests.drills.consistency import is_at_rest
from tests.drills.faults import Fault, FaultInjector
from tests.drills.traffic import runs
from tests.support.waiting import PATIENCE, eventually
from towpath.client.bus_follower import follow
from towpath.coordinator.indexer import Indexer
from towpath.sandbox.startup import start_part

APPS = ["shop", "cart", "users", "mail"]
LASTING = ("agent-lab", "coordinator", "serve", "discover")
# They hit agent-us, coordinator-2, api-lab and the broker.
RESTARTS = [
    Fault("kill", kind, 0, choice)
    for kind, choice in (("agent", 0.5), ("coordinator", 0.5), ("api", 0), ("broker", 0))
]
# How far the last sample may lie above the first. Python's blocks only help to explain a rise in memory.
ALLOWED_GROWTH = {
    "MiB": 8,
    "tasks": 2,
    "files": 2,
    "threads": 4,
    "children": 0,
    "entries": 0,
    "KiB": 64,
    "thousand blocks": float("inf"),
}


class Soak:
    def __init__(self, traffic):
        self._traffic, self._supervisor = traffic, traffic.parts.supervisor
        self._processes = {}

    async def set_up(self):
        traffic = self._traffic
        traffic.replicas = 0
        # One app is enough for the agent that is restarted.
        for app in APPS[1:]:
            traffic.in_prod[app]["targets"] = [{"cluster": "lab", "namespace": f"{app}-prod"}]
        await traffic.configure()
        await asyncio.to_thread(traffic.sandbox.towpath, "sandbox", "serve", traffic.sandbox.folder)
        await asyncio.gather(*map(self._probe, LASTING))

    async def go_on(self, releases):
        async def restart_in_turn():
            injector = FaultInjector(self._traffic)
            for fault in RESTARTS:
                await injector.inflict(fault)

        async with AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
            for app in APPS:
                follower = await stack.enter_async_context(follow(self._traffic.installation, [app]))
                tasks.create_task(self._release(app, releases // len(APPS), follower))
            tasks.create_task(restart_in_turn())
        await self._traffic.wait_for(is_at_rest)

    async def usage(self):
        """The least of a few looks, since a heartbeat or a fetch may be under way at any one."""
        looks = []
        for _ in range(5):
            looks.append({key: one for name in LASTING for key, one in (await self._look_at(name)).items()})
        found = {key: min(look[key] for look in looks) for key in looks[0]}
        for name, cluster in self._traffic.sandbox.clusters.items():
            # A mirror grows with its repository, and has a limit of its own.
            cache = self._traffic.sandbox.agent_cache(name)
            files = [one for one in cache.rglob("*") if one.is_file() and "mirrors" not in one.parts]
            found[f"cache of {name}", "entries"] = len(files)
            found[f"cache of {name}", "KiB"] = sum(one.stat().st_size for one in files) // 1024
            secrets = json.loads(cluster.kubectl("get", "secrets", "--all-namespaces", "-o", "json"))["items"]
            assert secrets
            found[f"Secrets in {name}", "entries"] = len(secrets)
            found[f"Secrets in {name}", "KiB"] = len(json.dumps(secrets)) // 1024
        return found

    async def _probe(self, name):
        file = self._supervisor.home(name) / "part.json"
        part = json.loads(file.read_text())
        arguments = part["command"][part["command"].index("towpath") + 1 :]
        file.write_text(json.dumps(part | {"command": [sys.executable, "-P", probed.__file__, *arguments]}))
        self._supervisor.process(name).terminate()
        await eventually(lambda: self._supervisor.process(name) is None)
        await start_part(self._traffic.parts, name)
        self._processes[name] = self._supervisor.process(name)

    async def _look_at(self, name):
        process, file = self._processes[name], self._supervisor.home(name) / "probe.json"
        assert self._supervisor.process(name) == process, f"{name} has ended"

        async def probe_at_rest():
            """In the lull after the releases a coordinator indexes the journal, and holds a part of it."""
            file.unlink(missing_ok=True)
            process.send_signal(signal.SIGUSR1)
            await eventually(file.exists)
            probe = json.loads(file.read_text())
            assert not any(Indexer._update.__qualname__ in calls for calls in probe["tasks"])
            return probe

        probe, memory = await eventually(probe_at_rest), process.memory_info()
        found = {
            "tasks": len(probe["tasks"]),
            "thousand blocks": probe["blocks"] // 1000,
            # Without mapped files: the kernel drops their idle pages, which would hide as much growth.
            "MiB": (memory.rss - memory.shared) // 2**20,
            "files": process.num_fds(),
            "threads": process.num_threads(),
            "children": len(process.children(recursive=True)),
        }
        return {(name, unit): value for unit, value in found.items()}

    async def _release(self, app, count, follower):
        traffic = self._traffic
        for number in range(count):
            if number % 10 == 0:
                await traffic.build(image := f"build-{app}-{len(traffic.built[app])}")
            version = await traffic.release(app, image)
            async with asyncio.timeout(PATIENCE):
                while not runs(follower, app, version):
                    await follower.poll(1)
                    assert not any(one.phase == "failed" for one in follower.app(app).rollouts.values())
            if number % 10 == 0:
                await self._drift(app, version)

    async def _drift(self, app, version):
        def kubectl(*verb):
            place = ("configmap", f"of-{version}", "--namespace", f"{app}-prod")
            return asyncio.to_thread(self._traffic.sandbox.kubectl, "lab", *verb, *place)

        await eventually(lambda: kubectl("delete"))
        await eventually(lambda: kubectl("get"))


@pytest.mark.long
@pytest.mark.timeout(0)
async def test_thousands_of_releases_leave_every_process_as_it_was_after_the_first_hundreds(start_traffic):
    count, step = int(os.environ.get("RELEASES", 5000)), int(os.environ.get("STEP", 500))
    soak = Soak(await start_traffic(["lab", "us"], APPS, "--coordinators", "2"))
    await soak.set_up()
    samples, began = [], time.monotonic()
    for done in range(step, count + 1, step):
        await soak.go_on(step)
        samples.append(await soak.usage())
        memory = ", ".join(f"{name} {samples[-1][name, 'MiB']}" for name in LASTING)
        print(f"{done} releases in {time.monotonic() - began:.0f}s; MiB: {memory}")
    for what, unit in samples[0]:
        print(f"{what}, {unit}:", *(sample[what, unit] for sample in samples))
    first, *_, last = samples
    assert not [key for key in first if last[key] - first[key] > ALLOWED_GROWTH[key[1]]]

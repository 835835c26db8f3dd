"""An installation whose clusters all come over HTTPS: a coordinator, servers, and processes of stand-ins."""

import asyncio
import json
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import psutil

from benchmarks.admin import PATIENCE, document
from benchmarks.bench import Bench
from benchmarks.fleet import remote_agents
from benchmarks.fleet.installation import Fleet, open_fleet
from benchmarks.measuring import peak_memory
from benchmarks.results import require
from benchmarks.server import launch_server
from towpath.bus import topics
from towpath.cli.terminal.output import tell
from towpath.client.bus_follower import follow
from towpath.install.parties import write_settings
from towpath.model.events.requests import ApproveRequest
from towpath.runtime.settings.bus import BusSettings
from towpath.sandbox.kafka import KAFKA
from towpath.sandbox.processes import python_command

APP, ENVIRONMENT = "shop", "prod"
_CONFIGURED_AT_ONCE = 2500
_LONGEST_LINE = 2**24


class RemoteFleet:
    """Each server has one process of stand-ins. Both hold two sockets an agent, and open files are few."""

    def __init__(self, context: Bench, fleet: Fleet, size: int, servers: int) -> None:
        self.fleet, self._supervisor = fleet, context.supervisor
        self.clusters = [f"store-{number}" for number in range(size)]
        self.coordinator = fleet.admin_settings.parent.name
        self.servers = [f"{self.coordinator}-serve-{number}" for number in range(servers)]
        self._workers: list[asyncio.subprocess.Process] = []

    async def configure(self) -> None:
        documents = [
            document("Cluster", {"name": name, "labels": {"tier": "store"}}, keys=[key.public], via="https")
            for name in self.clusters
            for key in [remote_agents.key_of(name, self.fleet.settings)]
        ]
        targets = [{"clusters": {"tier": "store"}, "namespace": APP}]
        environment = {"name": ENVIRONMENT, "targets": targets, "approval": {"allowSelf": True}}
        source = {"repo": "https://git.example.com/environments.git"}
        documents.append(document("Pipeline", {"name": APP}, source=source, environments=[environment]))
        for first in range(0, len(documents), _CONFIGURED_AT_ONCE):
            await self.fleet.add(documents[first : first + _CONFIGURED_AT_ONCE])

    async def launch(self, heartbeat: str) -> None:
        for number, server in enumerate(self.servers):
            route = await launch_server(self._supervisor, self.fleet, server)
            await self._launch_worker(server, route, heartbeat, self.clusters[number :: len(self.servers)])

    async def _launch_worker(self, server: str, route: BusSettings, heartbeat: str, names: list[str]) -> None:
        settings = {
            "bus": {"url": route.url},
            "coordinatorKeys": list(self.fleet.settings.coordinator_keys),
            "agent": {"heartbeat": heartbeat},
        }
        write_settings(file := self._supervisor.home(server) / "agents.yaml", settings)
        # In place of the system's authorities, which each stand-in would load.
        trust = {"SSL_CERT_FILE": str(route.tls.ca_file), "SSL_CERT_DIR": os.devnull}
        sources = os.pathsep.join([str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH", "")])
        worker = await asyncio.create_subprocess_exec(
            *python_command(remote_agents.__name__, file, *names),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=trust | {"PYTHONPATH": sources.rstrip(os.pathsep)},
            limit=_LONGEST_LINE,
        )
        self._workers.append(worker)

    async def close(self) -> None:
        for worker in self._workers:
            if worker.returncode is None:
                worker.kill()
            await worker.wait()
        for server in self.servers:
            self._supervisor.kill(server)

    async def tell_agents(self, command: str) -> dict[str, tuple[int, list[str]]]:
        """Gives for each cluster how many records it has read, and the versions that it has applied."""

        async def ask(worker: asyncio.subprocess.Process) -> bytes:
            assert worker.stdin and worker.stdout
            worker.stdin.write(f"{command}\n".encode())
            return await worker.stdout.readline()

        async with asyncio.timeout(PATIENCE):
            lines = await asyncio.gather(*map(ask, self._workers))
        require(all(lines), "a process of stand-ins has died")
        return {name: (read, applied) for line in lines for name, (read, applied) in json.loads(line).items()}

    async def time_release(self) -> float:
        """It is approved as soon as it asks for that."""
        fleet = self.fleet
        async with fleet.listening(topics.JOURNAL) as journal, self.telling_cores("in a release"):
            started = time.perf_counter()
            await fleet.release(APP, version := fleet.next_version())
            await fleet.awaiting_approval(journal)
            await fleet.ask(ApproveRequest(app=APP, version=version, environment=ENVIRONMENT))
            await fleet.successes(journal, 1)
            seconds = time.perf_counter() - started
        await self._require_everywhere(version)
        tell(f"  {len(self.clusters):,} clusters: {seconds:.1f} s")
        return seconds

    async def require_present(self) -> None:
        async with follow(self.fleet.installation, []) as follower:
            silent = list(filter(follower.world().silence, self.clusters))
        require(not silent, f"{len(silent)} clusters are silent, such as {silent[:1]}")

    async def _require_everywhere(self, version: str) -> None:
        told = await self.tell_agents("report")
        async with follow(self.fleet.installation, [APP]) as follower:
            targets = follower.app(APP).environment(ENVIRONMENT).targets.values()
        healthy = {one.target.cluster for one in targets if one.order.is_good and one.version == version}
        applied = {name for name, (_, versions) in told.items() if versions == [version]}
        require(healthy == applied == set(self.clusters), f"{version} has not reached every cluster")

    async def partitions(self) -> int:
        """Of all the topics that the installation could have made, a topic for each cluster included."""
        wanted = topics.all_topics(self.fleet.installation.partitions, self.clusters)
        found = await self.fleet.bus.describe([topic.name for topic in wanted])
        return sum(topic.partitions for topic in found.values())

    def process(self, name: str) -> psutil.Process:
        process = self._supervisor.process(name)
        require(process, f"{name} has died; see {self._supervisor.log(name)}")
        assert process
        return process

    @asynccontextmanager
    async def telling_cores(self, work: str) -> AsyncIterator[None]:
        """What each kind of process takes meanwhile."""
        kinds = {
            "servers": list(map(self.process, self.servers)),
            "stand-ins": [psutil.Process(one.pid) for one in self._workers],
            "coordinator": [self.process(self.coordinator)],
            "Kafka": list(map(self.process, self._supervisor.of_kind(KAFKA))),
        }

        def used(kind: str) -> float:
            return sum(sum(one.cpu_times()[:2]) for one in kinds[kind])

        began, before = time.perf_counter(), {kind: used(kind) for kind in kinds}
        yield
        seconds = time.perf_counter() - began
        cores = (f"{kind} {(used(kind) - before[kind]) / seconds:.2f}" for kind in kinds)
        tell(f"  cores {work}: {', '.join(cores)}")

    def peak_mebibytes(self, *names: str) -> float:
        """Of the largest, since its start."""
        return max(peak_memory(self.process(name).pid) for name in names)


@asynccontextmanager
async def open_remote_fleet(
    context: Bench, size: int, *, servers: int = 2, heartbeat: str = "60s", is_embedded: bool = False
) -> AsyncIterator[RemoteFleet]:
    """Its agents have all started at once, and are up to date."""
    async with open_fleet(context, is_embedded=is_embedded) as fleet:
        remote = RemoteFleet(context, fleet, size, servers)
        try:
            began = time.perf_counter()
            await remote.configure()
            tell(f"  {size:,} clusters were configured in {time.perf_counter() - began:.1f} s")
            await remote.launch(heartbeat)
            await remote.tell_agents("start")
            began = time.perf_counter()
            await remote.tell_agents("catch-up")
            tell(f"  their agents were up to date after {time.perf_counter() - began:.1f} s")
            yield remote
        finally:
            await remote.close()

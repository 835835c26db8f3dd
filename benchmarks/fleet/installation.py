"""An installation under a prefix of its own: a real coordinator process, an admin, and stand-in agents."""

import asyncio
import itertools
import uuid
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import timedelta

from benchmarks.admin import PATIENCE, Admin, document
from benchmarks.bench import Bench
from benchmarks.fleet.stand_ins import StandIn
from benchmarks.measuring import peak_memory
from benchmarks.results import require
from towpath.bus.connection import open_bus
from towpath.client.bus_follower import follow
from towpath.client.installation import BusInstallation, find_installation
from towpath.coordinator.process import provide_topics
from towpath.install.parties import FirstKeys, write_settings
from towpath.runtime.settings.agent import AgentSettings
from towpath.runtime.settings.bus import BusSettings
from towpath.runtime.settings.loader import load_settings
from towpath.runtime.settings.process import Settings
from towpath.sandbox.processes import Part, python_command

HEARTBEAT = AgentSettings().heartbeat
_STARTED_AT_ONCE = 50
# A request is one record.
_CONFIGURED_AT_ONCE = 2500


class Fleet(Admin):
    def __init__(self, context: Bench, name: str, settings: Settings, installation: BusInstallation) -> None:
        super().__init__(settings, installation)
        self._supervisor, self._name = context.supervisor, name
        self.admin_settings = self._supervisor.home(name) / "admin.yaml"
        self.agents: dict[str, StandIn] = {}

    async def start_coordinator(self) -> None:
        settings = self._supervisor.home(self._name) / "coordinator.yaml"
        await self._supervisor.launch(
            Part(self._name, python_command("towpath", "coordinator", "--config", settings))
        )

    async def stop_coordinator(self) -> None:
        """Gently, so that it leaves its group and the next need not wait for its session to time out."""
        process = self._supervisor.process(self._name)
        require(process, f"the coordinator has died; see {self._supervisor.log(self._name)}")
        assert process
        process.terminate()
        async with asyncio.timeout(PATIENCE):
            while self._supervisor.process(self._name):
                await asyncio.sleep(0.01)

    def peak_mebibytes(self) -> float:
        """The coordinator's, since its start."""
        process = self._supervisor.process(self._name)
        require(process, f"the coordinator has died; see {self._supervisor.log(self._name)}")
        assert process
        return peak_memory(process.pid)

    async def configure(
        self,
        apps: Collection[str],
        environments: Mapping[str, Sequence[str]],
        *,
        heartbeat: timedelta = HEARTBEAT,
        **of_clusters: object,
    ) -> None:
        """Each app goes through the environments in turn. They name their clusters, which get stand-ins."""
        documents = []
        for name in dict.fromkeys(itertools.chain(*environments.values())):
            self.agents[name] = agent = StandIn(name, self.settings, heartbeat=heartbeat)
            labels = {environment: "yes" for environment, names in environments.items() if name in names}
            documents.append(
                document(
                    "Cluster", {"name": name, "labels": labels}, keys=[agent.signer.key.public], **of_clusters
                )
            )
        documents += [pipeline(app, environments) for app in apps]
        for first in range(0, len(documents), _CONFIGURED_AT_ONCE):
            await self.add(documents[first : first + _CONFIGURED_AT_ONCE])

    @asynccontextmanager
    async def serving(self, route: BusSettings | None = None) -> AsyncIterator[None]:
        """The stand-ins answer by themselves."""
        async with asyncio.TaskGroup() as tasks:
            running, waiting = [], list(self.agents.values())
            while starting := {agent: asyncio.Event() for agent in waiting[:_STARTED_AT_ONCE]}:
                running += [tasks.create_task(agent.serve(ready, route)) for agent, ready in starting.items()]
                await asyncio.gather(*(ready.wait() for ready in starting.values()))
                del waiting[:_STARTED_AT_ONCE]
            yield
            for task in running:
                task.cancel()

    async def require_everywhere(self, apps: Collection[str], version: str) -> None:
        """Every stand-in was ordered to apply it, and the journal has every target healthy on it."""
        async with follow(self.installation, apps) as follower:
            for app in apps:
                for name in follower.configuration.environments(app):
                    there = follower.app(app).environment(name)
                    require(
                        there.current and there.current.version == version, f"{app} is not current in {name}"
                    )
                    healthy = {
                        one.target.cluster
                        for one in there.targets.values()
                        if one.order.is_good and one.version == version
                    }
                    clusters = follower.configuration.clusters.values()
                    wanted = {one.name for one in clusters if name in one.metadata.labels}
                    applied = {
                        one.name for one in self.agents.values() if one.applied.get((app, name)) == version
                    }
                    require(healthy == applied == wanted, f"{app} {version} has not reached all of {name}")


def pipeline(app: str, environments: Collection[str], **of_environments: object) -> dict[str, object]:
    stages = [
        {"name": name, "targets": [{"clusters": {name: "yes"}, "namespace": f"{app}-{name}"}]}
        | of_environments
        for name in environments
    ]
    source = {"repo": "https://git.example.com/environments.git"}
    return document("Pipeline", {"name": app}, source=source, environments=stages)


@asynccontextmanager
async def open_fleet(context: Bench, *, is_embedded: bool = False) -> AsyncIterator[Fleet]:
    """With default settings, but for the patience that making a thousand topics takes."""
    name = f"fleet-{uuid.uuid4().hex[:6]}"
    url = "sqlite:bus.db" if is_embedded else f"kafka://{(await context.kafka()).address}"
    home = context.supervisor.home(name)
    bus_settings = {"url": url, "prefix": f"{name}.", "timeout": "1m"}
    first_keys = FirstKeys(
        {"bus": bus_settings}, admin_key=home / "admin.key", coordinator_key=home / "coordinator.key"
    )
    write_settings(home / "admin.yaml", first_keys.admin)
    write_settings(home / "coordinator.yaml", first_keys.coordinator)
    settings = load_settings(home / "admin.yaml", {})
    async with open_bus(settings.bus) as bus:
        await provide_topics(settings, bus)
        fleet = Fleet(context, name, settings, await find_installation(settings, bus))
        await fleet.start_coordinator()
        try:
            yield fleet
        finally:
            context.supervisor.kill(name)

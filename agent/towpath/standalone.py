"""A coordinator and one agent per kubeconfig context, in one process, on the embedded bus."""

import asyncio
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import yaml

from towpath.agent.process import run_agent
from towpath.bus.connection import open_bus
from towpath.bus.interface import Bus
from towpath.bus.keys import PrivateKey
from towpath.client.following import follow
from towpath.client.installation import Installation, find_installation
from towpath.client.requesting import send
from towpath.coordinator.process import provide_topics, run_coordinator
from towpath.kube.credentials import Credentials
from towpath.model.base import NAME_PATTERN
from towpath.model.documents import Cluster, ClusterSpec, Metadata
from towpath.model.errors import InputError, PermanentError
from towpath.model.requests import ConfigureRequest
from towpath.runtime.settings.loading import load_settings
from towpath.runtime.settings.process import Settings

STATE = ".towpath"


def name_contexts(arguments: Sequence[str]) -> dict[str, str]:
    """Contexts by cluster name, from `CONTEXT` or `NAME=CONTEXT`."""
    contexts: dict[str, str] = {}
    for argument in arguments:
        name, is_named, context = argument.partition("=")
        if not is_named:
            # As cloud tools write them: `arn:aws:eks:…:cluster/prod`, `gke_acme_europe-west1_prod`.
            name = re.sub(r"[^a-z0-9]+", "-", argument.lower().rpartition("/")[2])[-63:].strip("-")
            context = argument
        if not re.fullmatch(NAME_PATTERN, name) or not context:
            raise InputError(f"--context {argument}: write NAME=CONTEXT, with a name like prod-eu")
        if name in contexts:
            raise InputError(f"--context {argument}: two contexts would be called {name}; write NAME=CONTEXT")
        contexts[name] = context
    return contexts


def require_contexts(agents: Iterable[Settings]) -> None:
    """An agent would wait for its cluster, so a misspelt context is refused before anything is enrolled."""
    for settings in agents:
        Credentials(settings.agent.kubeconfig, settings.agent.context)


class Standalone:
    """Its settings file serves the other commands too, and its `agent` section counts for every cluster."""

    def __init__(self, file: Path) -> None:
        self._state = file.absolute().parent / STATE
        if not file.exists():
            self._write_settings(file)
        self.settings = load_settings(file)
        self._coordinator = self._key("coordinator") if self._state.is_dir() else None
        if not self._coordinator or self._coordinator.public not in self.settings.coordinator_keys:
            raise InputError(f"{file} is another installation's; name a new file with --config")
        self.clusters_file = self._state / "clusters.yaml"

    def agents(
        self, contexts: Mapping[str, str], kubeconfig: Path | None, registries: Mapping[str, str]
    ) -> dict[str, Settings]:
        shared = self.settings.agent
        agents = {}
        for name, context in contexts.items():
            own = {
                "cluster": name,
                "context": context,
                "kubeconfig": kubeconfig or shared.kubeconfig,
                "cache": shared.cache or self._state / "cache",
                "registry": shared.registry.model_copy(
                    update={"url": registries.get(name, shared.registry.url)}
                ),
            }
            agents[name] = self.settings.model_copy(update={"agent": shared.model_copy(update=own)})
        return agents

    async def run(self, agents: Mapping[str, Settings], on_ready: Callable[[], object]) -> None:
        keys = {name: self._key(f"agent-{name}") for name in agents}
        async with open_bus(self.settings.bus) as bus, asyncio.TaskGroup() as tasks:
            await provide_topics(self.settings, bus)
            tasks.create_task(run_coordinator(self.settings, bus, self._key("coordinator")))
            installation = await self._enrol(bus, keys)
            for name, settings in agents.items():
                tasks.create_task(run_agent(settings, bus, keys[name]))
            async with follow(installation, apps=()) as follower:
                while any(map(follower.world().silence, agents)):
                    await follower.poll(1)
            on_ready()

    async def _enrol(self, bus: Bus, keys: Mapping[str, PrivateKey]) -> Installation:
        """Leaves alone the labels that someone has given a cluster since the last start."""
        installation = await find_installation(self.settings, bus)
        async with follow(installation, apps=()) as follower:
            known = follower.configuration.clusters
        documents = [
            Cluster(
                api_version="towpath/v1",
                kind="Cluster",
                metadata=known[name].metadata if name in known else Metadata(name=name),
                spec=ClusterSpec(keys=[key.public], suspended=name in known and known[name].spec.suspended),
            )
            for name, key in keys.items()
        ]
        request = ConfigureRequest(documents=list(documents), reason="towpath standalone")
        answer = (await send(installation, PrivateKey.load(self.settings.key), request)).answer
        if not answer.accepted:
            raise PermanentError("\n".join([answer.message, *map(str, answer.mistakes)]))
        self.clusters_file.write_text(
            yaml.safe_dump_all([one.to_json() for one in documents], sort_keys=False)
        )
        return installation

    def _write_settings(self, file: Path) -> None:
        try:
            self._state.mkdir(parents=True, exist_ok=True, mode=0o700)
            # It holds private keys, and is likely to lie in a checkout.
            (self._state / ".gitignore").write_text("*\n")
            settings = {
                "bus": {"url": f"sqlite:{STATE}/bus.db", "partitions": 1},
                "key": f"{STATE}/admin.key",
                "coordinatorKeys": [self._key("coordinator").public],
                "coordinator": {"admins": {"admin": self._key("admin").public}},
            }
            file.write_text(yaml.safe_dump(settings, sort_keys=False))
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}") from None

    def _key(self, name: str) -> PrivateKey:
        file = self._state / f"{name}.key"
        if not file.exists():
            PrivateKey().save(file)
        return PrivateKey.load(file)

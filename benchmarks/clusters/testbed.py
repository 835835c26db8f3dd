"""The sandbox as the contenders use it."""

import asyncio
import itertools
import os
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.admin import PATIENCE, Admin
from benchmarks.bench import CLUSTERS, Bench
from benchmarks.clusters.workloads import STAMP, Workload
from benchmarks.results import require
from towpath.bus.connection import open_bus
from towpath.client.installation import find_installation
from towpath.kube.api.client import Client, Connection
from towpath.kube.api.credentials import Credentials
from towpath.model.base import KubeObject
from towpath.runtime.programs import find_program
from towpath.runtime.settings.agent import KubeSettings
from towpath.runtime.settings.loader import load_settings
from towpath.runtime.subprocesses import run_program
from towpath.sandbox.folder import Sandbox
from towpath.sandbox.images import push_image
from towpath.sandbox.repository import Repository

_COLLECTIONS = {
    "Deployment": "/apis/apps/v1/namespaces/{}/deployments",
    "Service": "/api/v1/namespaces/{}/services",
    "ConfigMap": "/api/v1/namespaces/{}/configmaps",
    "ServiceAccount": "/api/v1/namespaces/{}/serviceaccounts",
}
_numbers = itertools.count()


class Place(NamedTuple):
    cluster: str
    namespace: str

    def collection(self, kind: str) -> str:
        return _COLLECTIONS[kind].format(self.namespace)


class Testbed:
    def __init__(self, sandbox: Sandbox, folder: Path, admin: Admin, clients: Mapping[str, Client]) -> None:
        self.sandbox, self.admin, self.clients = sandbox, admin, clients
        self.folder = folder
        self.digests: dict[str, str] = {}

    def registry(self, cluster: str = "") -> str:
        """By default the build's."""
        return self.sandbox.variables[f"SANDBOX_REGISTRY_{cluster.upper()}".rstrip("_")]

    async def build(self, repository: str = "app") -> str:
        """An image that no cluster has seen."""
        image = f"{self.registry()}/{repository}:{next(_numbers)}"
        self.digests[image] = await push_image(image)
        return image

    async def new_repository(self) -> Repository:
        return await Repository.create(self.folder / f"{next(_numbers)}.git")

    async def create_namespaces(self, places: Iterable[Place]) -> None:
        for cluster, name in places:
            await self.clients[cluster].call("POST", "/api/v1/namespaces", {"metadata": {"name": name}})

    async def run(
        self,
        program: str,
        *arguments: str | Path,
        stdin: bytes = b"",
        variables: Mapping[str, str] | None = None,
    ) -> bytes:
        variables = {
            **os.environ,
            **(variables or {}),
            "KUBECONFIG": str(self.sandbox.kubeconfig),
            "HOME": str(self.folder),
        }
        command = [find_program(program), *arguments]
        finished = await run_program(command, timeout=PATIENCE, stdin=stdin, env=variables)
        require(finished.code == 0, f"{program}: {finished.stderr}")
        return finished.stdout

    async def check(self, place: Place, workloads: Sequence[Workload]) -> None:
        """That they are there. It waits for the controllers, so the next contender starts from rest."""
        live: dict[tuple[str, str], KubeObject] = {}
        async with asyncio.timeout(PATIENCE):
            while not live or not are_observed(live.values()):
                await asyncio.sleep(0.1 if live else 0)
                for kind in _COLLECTIONS:
                    found, _ = await self.clients[place.cluster].list_all(place.collection(kind), {})
                    live |= {(kind, one["metadata"]["name"]): one for one in found}
        for workload in workloads:
            for wanted in workload.all_objects():
                there = live[wanted["kind"], wanted["metadata"]["name"]]
                require(
                    there["metadata"]["annotations"][STAMP] == workload.stamp, f"{place} has an old object"
                )
            image = live["Deployment", f"{workload.name}-0"]["spec"]["template"]["spec"]["containers"][0][
                "image"
            ]
            is_new = image.endswith((self.digests[workload.image], workload.image.partition("/")[2]))
            require(is_new, f"{place} runs {image}")


def are_observed(objects: Iterable[KubeObject]) -> bool:
    deployments = (one for one in objects if one["kind"] == "Deployment")
    return all(
        one["status"].get("observedGeneration") == one["metadata"]["generation"] for one in deployments
    )


@asynccontextmanager
async def open_testbed(context: Bench) -> AsyncIterator[Testbed]:
    sandbox = await context.sandbox()
    settings = load_settings(sandbox.settings_file, {})
    async with AsyncExitStack() as stack:
        bus = await stack.enter_async_context(open_bus(settings.bus))
        connections = {
            name: Connection(Credentials(sandbox.kubeconfig, name), KubeSettings()) for name in CLUSTERS
        }
        clients = {name: Client(await stack.enter_async_context(one)) for name, one in connections.items()}
        yield Testbed(
            sandbox, context.folder, Admin(settings, await find_installation(settings, bus)), clients
        )

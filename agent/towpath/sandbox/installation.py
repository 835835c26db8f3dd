"""Towpath itself in the sandbox: keys, settings and processes, set up as an operator would."""

from pathlib import Path
from typing import Any

import yaml

from towpath.bus.keys import PrivateKey
from towpath.model.errors import PermanentError
from towpath.runtime.subprocesses import run_program
from towpath.sandbox.clusters import Cluster
from towpath.sandbox.folder import Sandbox
from towpath.sandbox.processes import Part, inherited_variables, python_command

COORDINATOR = "coordinator"


class Installation:
    def __init__(self, sandbox: Sandbox, bus_url: str, clusters: list[Cluster], build_registry: str) -> None:
        """Writes the settings of the admin, the coordinator and every agent, and the Cluster documents."""
        self._sandbox = sandbox
        admin, coordinator = PrivateKey(), PrivateKey()
        self._common = {"bus": {"url": bus_url, "partitions": 2}, "coordinatorKeys": [coordinator.public]}
        self._write_settings(sandbox.settings_file, "admin", admin, {})
        self._write_part(COORDINATOR, coordinator, {"coordinator": {"admins": {"admin": admin.public}}})
        documents = []
        for cluster in clusters:
            key = PrivateKey()
            self._write_part(
                f"agent-{cluster.name}", key, {"agent": _agent_settings(cluster, build_registry)}
            )
            documents.append(
                {
                    "apiVersion": "towpath/v1",
                    "kind": "Cluster",
                    "metadata": {"name": cluster.name, "labels": {}},
                    "spec": {"keys": [key.public]},
                }
            )
        sandbox.clusters_file.write_text(yaml.safe_dump_all(documents, sort_keys=False))

    async def launch_coordinator(self) -> None:
        await self._launch(COORDINATOR, "coordinator")

    async def launch_agent(self, cluster: Cluster) -> None:
        await self._launch(f"agent-{cluster.name}", "agent")

    async def configure_clusters(self) -> None:
        finished = await run_program(
            python_command("towpath", "configure", "-f", self._sandbox.clusters_file),
            env=inherited_variables() | self._sandbox.variables,
            timeout=120,
        )
        if finished.code != 0:
            raise PermanentError(f"cannot configure {self._sandbox.clusters_file}: {finished.stderr}")

    async def _launch(self, name: str, command: str) -> None:
        settings = self._sandbox.supervisor.home(name) / "towpath.yaml"
        await self._sandbox.supervisor.launch(
            Part(name, python_command("towpath", command, "--config", settings))
        )

    def _write_part(self, name: str, key: PrivateKey, own: dict[str, Any]) -> None:
        file = self._sandbox.supervisor.home(name) / "towpath.yaml"
        self._write_settings(file, name, key, own)

    def _write_settings(self, file: Path, name: str, key: PrivateKey, own: dict[str, Any]) -> None:
        key.save(file.with_name(f"{name}.key"))
        file.write_text(yaml.safe_dump({**self._common, "key": f"{name}.key", **own}, sort_keys=False))


def _agent_settings(cluster: Cluster, build_registry: str) -> dict[str, Any]:
    return {
        "cluster": cluster.name,
        "kubeconfig": str(cluster.kubeconfig),
        "cache": "cache",
        "heartbeat": "2s",
        "registry": {"url": cluster.registry.address, "mirrors": {"*": build_registry}},
        # No container answers at a Service's name, and asking for one would leave the machine.
        "steps": {"hosts": ["localhost", "127.0.0.*", "::1"]},
    }

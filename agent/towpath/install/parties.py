"""The keys and settings of an installation's parties, for `init`, `enrol`, `standalone` and the sandbox."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from towpath.bus.keys import PrivateKey
from towpath.install.files import as_yaml, write_new
from towpath.model.documents.kinds import Cluster, ClusterSpec, Identity, Metadata, Via
from towpath.model.errors import InputError

DISCOVERY = "discovery"
Written = dict[str, Any]
"""Settings as their file has them, but with a Path for each file that lies with it."""


def provide_key(file: Path) -> PrivateKey:
    if not file.exists():
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{file.parent}: {error.strerror}") from None
        PrivateKey().save(file)
    return PrivateKey.load(file)


class FirstKeys:
    """The first admin and the coordinator, each of whom has to know the other's public key."""

    def __init__(self, common: Written, *, admin_key: Path, coordinator_key: Path) -> None:
        self.common = {**common, "coordinatorKeys": [provide_key(coordinator_key).public]}
        self.admin = {**self.common, "key": admin_key}
        admins = {"admin": provide_key(admin_key).public}
        self.coordinator = {**self.common, "key": coordinator_key, "coordinator": {"admins": admins}}


class AgentKeys:
    def __init__(self, folder: Path) -> None:
        self.signing_file, self.seal_file = folder / "agent.key", folder / "seal.key"
        self.signing = provide_key(self.signing_file)
        provide_key(self.seal_file)

    def settings(self, common: Written, agent: Written) -> Written:
        return {**common, "key": self.signing_file, "agent": {**agent, "sealKey": self.seal_file}}

    def cluster(self, metadata: Metadata, *, suspended: bool = False, via: Via | None = None) -> Cluster:
        spec = ClusterSpec(keys=[self.signing.public], suspended=suspended, via=via)
        return Cluster(api_version="towpath/v1", kind="Cluster", metadata=metadata, spec=spec)


def discovery_identity(key: PrivateKey) -> Identity:
    """It has `read` too, which it needs where it reaches the bus through a server."""
    spec = {"keys": [key.public], "roles": ["discover", "plan", "read"]}
    document = {"apiVersion": "towpath/v1", "kind": "Identity", "metadata": {"name": DISCOVERY}, "spec": spec}
    return Identity.model_validate(document)


def write_settings(file: Path, settings: Written) -> None:
    write_new(file, as_yaml(portable(settings, file.parent)))


def portable(value: object, folder: Path) -> object:
    """Paths become relative, so that the folder can be moved or mounted elsewhere. None is left out."""
    if isinstance(value, Mapping):
        parts = {name: portable(part, folder) for name, part in value.items()}
        return {name: part for name, part in parts.items() if part not in (None, {})}
    return os.path.relpath(value, folder) if isinstance(value, Path) else value

"""A sandbox's folder: what is in it, and who may fill it."""

import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from towpath.model.errors import InputError
from towpath.sandbox.processes import Supervisor

_ENTRIES = (
    *("bin", "logs", "parts", "bus", "repo.git"),
    *("env", "kubeconfig", "clusters.yaml", "towpath.yaml", "admin.key"),
)


class Sandbox:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.supervisor = Supervisor(self.folder)
        self.env_file = self.folder / "env"
        self.settings_file = self.folder / "towpath.yaml"
        self.clusters_file = self.folder / "clusters.yaml"
        self.kubeconfig = self.folder / "kubeconfig"
        self.repository = self.folder / "repo.git"
        self.bin = self.folder / "bin"
        self._record = self.folder / "sandbox.json"

    @classmethod
    def open(cls, folder: Path) -> Self:
        sandbox = cls(folder)
        if not os.access(sandbox._record, os.R_OK):
            raise InputError(f"{folder} is not a sandbox: `towpath sandbox up` makes one")
        return sandbox

    @property
    def variables(self) -> dict[str, str]:
        """What `env` exports, but for PATH, which gains `bin`."""
        return dict(json.loads(self._record.read_text())["variables"])

    def record(self, variables: dict[str, str]) -> None:
        self._record.write_text(json.dumps({"variables": variables}, indent=2))

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Clears what an earlier sandbox left, never anything else, and keeps another `up` out."""
        if os.pathsep in str(self.folder) or not str(self.folder).isprintable():
            raise InputError(f"{self.folder}: PATH and KUBECONFIG cannot hold a `:` or a control character")
        try:
            self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            if not self._record.exists():
                self._require_room()
            lock = self._record.open("a")
        except OSError as error:
            cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
            raise InputError(f"{self.folder}: {cause}") from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"another command is bringing up {self.folder}") from None
            if any(map(self.supervisor.process, self.supervisor.names())):
                raise InputError(f"{self.folder} is up already; `towpath sandbox down` stops it")
            self._clear()
            yield

    def _require_room(self) -> None:
        if taken := [name for name in _ENTRIES if os.path.lexists(self.folder / name)]:
            raise InputError(
                f"{self.folder} is not a sandbox and already has {', '.join(taken)}; choose another"
            )

    def _clear(self) -> None:
        for path in (self.folder / name for name in _ENTRIES):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)

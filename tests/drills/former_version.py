"""An earlier Towpath, taken from this repository's history. Its dependencies are among today's."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.sandbox import SandboxHandle
from tests.support.waiting import PATIENCE
from towpath.sandbox.folder import Sandbox
from towpath.sandbox.processes import inherited_variables, python_command


class FormerVersion:
    def __init__(self, commit, folder):
        archive = subprocess.run(
            ["git", "archive", commit, "agent", "manifests"],
            cwd=Path(__file__).parents[2],
            capture_output=True,
        )
        assert not archive.returncode, (
            f"{archive.stderr.decode()}A shallow clone needs `git fetch --unshallow`."
        )
        folder.mkdir()
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        self._variables = {"PYTHONPATH": os.fspath(folder / "agent")}

    def towpath(self, *arguments, variables=None):
        finished = subprocess.run(
            python_command("towpath", *arguments),
            env=(variables or inherited_variables()) | self._variables,
            capture_output=True,
            text=True,
            timeout=2 * PATIENCE,
        )
        assert not finished.returncode, finished.stdout + finished.stderr
        return finished.stdout

    @contextmanager
    def running_sandbox(self, folder, clusters, bus, *flags):
        """It writes the settings and starts every part. One that a test starts again is today's."""
        try:
            self.towpath("sandbox", "up", folder, "--clusters", ",".join(clusters), "--bus", bus, *flags)
            yield SandboxHandle(folder, clusters)
        finally:
            Sandbox(folder).supervisor.kill_all()

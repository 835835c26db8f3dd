"""Runs the tests in full_disk/, each file in a mount namespace that ends with it.

A process with threads cannot enter such a namespace, so they get a pytest of their own.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's mount namespaces")


def run_with_own_mounts(tests, folder):
    unshare = ["unshare", "--map-root-user", "--mount"]
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "--basetemp", folder / "inner"]
    command = [
        *unshare,
        sys.executable,
        "-m",
        "pytest",
        *options,
        f"{Path(__file__).parent}/full_disk/{tests}",
    ]
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    variables["OUTER_MOUNTS"] = str(Path("/proc/self/ns/mnt").readlink())
    assert subprocess.run(command, env=variables).returncode == 0


def test_whichever_write_finds_the_disk_full_the_error_passes_and_leaves_nothing_wrong(tmp_path):
    run_with_own_mounts("writes.py", tmp_path)


@pytest.mark.long
@pytest.mark.parametrize("part", ["agent", "sqlite", "kafka"])
def test_releases_outlast_a_full_disk(tmp_path, part):
    run_with_own_mounts(f"processes.py::test_{part}", tmp_path)

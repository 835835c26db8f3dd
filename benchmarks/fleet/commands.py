"""Whole processes, timed as a shell would."""

import asyncio
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.admin import PATIENCE
from benchmarks.fleet.installation import Fleet
from benchmarks.results import require

TOWPATH = Path(sys.executable).with_name("towpath")


async def time_process(*command: object) -> tuple[float, str]:
    """Gives the seconds from its start to its end, and what it printed."""

    def run() -> tuple[float, str]:
        started = time.perf_counter()
        finished = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=PATIENCE)
        seconds = time.perf_counter() - started
        require(finished.returncode == 0, f"{command} exited with {finished.returncode}: {finished.stderr}")
        return seconds, finished.stdout

    return await asyncio.to_thread(run)


async def time_status(fleet: Fleet, apps: list[str], version: str) -> float:
    """It must show each app on this version."""
    seconds, shown = await time_process(TOWPATH, "status", "--config", fleet.admin_settings)
    rows = [line.split() for line in shown.splitlines()]
    for app in apps:
        require(any(row[:1] == [app] and version in row for row in rows), f"no {app} {version} in:\n{shown}")
    return seconds

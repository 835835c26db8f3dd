"""The `towpath` command, which on SIGUSR1 writes what only it can count to `counts.json`."""

import asyncio
import gc
import json
import runpy
import signal
import sys
from pathlib import Path


def write_counts(*_):
    gc.collect()
    counts = {"tasks": len(asyncio.all_tasks()), "thousand blocks": sys.getallocatedblocks() // 1000}
    Path("counts.new").write_text(json.dumps(counts))
    Path("counts.new").replace("counts.json")


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, write_counts)
    runpy.run_module("towpath", run_name="__main__")

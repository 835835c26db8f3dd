"""The `towpath` command, which on SIGUSR1 writes what only it can see to `probe.json`."""

import asyncio
import ctypes
import gc
import json
import runpy
import signal
import sys
from pathlib import Path


def write_probe(*_):
    # A service does both by itself before long, and a look must not depend on when it last did.
    gc.collect()
    ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(0))
    tasks = [list(_calls_of(task)) for task in asyncio.all_tasks()]
    Path("probe.new").write_text(json.dumps({"tasks": tasks, "blocks": sys.getallocatedblocks()}))
    Path("probe.new").replace("probe.json")


def _calls_of(task):
    coroutine = task.get_coro()
    while hasattr(coroutine, "cr_code"):
        yield coroutine.cr_code.co_qualname
        coroutine = coroutine.cr_await


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, write_probe)
    runpy.run_module("towpath", run_name="__main__")

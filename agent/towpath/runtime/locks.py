"""File locks between tasks and processes. They are the kernel's, so a crash releases them."""

import asyncio
import contextlib
import fcntl
from collections.abc import AsyncIterator, Callable
from pathlib import Path

POLL_SECONDS = 0.02


@contextlib.asynccontextmanager
async def locked(file: Path, on_wait: Callable[[], object] = lambda: None) -> AsyncIterator[None]:
    with file.open("a") as handle:
        if not try_lock(handle.fileno()):
            on_wait()
        while not try_lock(handle.fileno()):
            await asyncio.sleep(POLL_SECONDS)
        yield


def try_lock(descriptor: int, mode: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True

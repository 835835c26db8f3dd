"""Runs a process's main coroutine, so that a signal unwinds it and its clean-ups run."""

import asyncio
import asyncio.sslproto
import gc
import signal
import sys
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from towpath.model.errors import TowpathError
from towpath.model.text.wording import harmless

T = TypeVar("T")

_TRIM_SECONDS = 10
_M_ARENA_MAX = -8
# asyncio keeps 256 KiB for each TLS connection, and an agent has one for each watch. A record has at most 16.
_TLS_BUFFER_BYTES = 32 * 1024


def run_main(
    main: Coroutine[Any, Any, T],
    *,
    is_service: bool = False,
    loop_factory: Callable[[], asyncio.AbstractEventLoop] | None = None,
) -> T:
    """Being told to stop is a service's normal end; for a command it is the shell's 128 + signal.

    A note on the cancellation says what the interruption left behind, and is shown.
    """
    received: list[int] = []
    gc.freeze()
    # A command ends before its garbage matters.
    gc.set_threshold(10_000 if is_service else 100_000)

    async def interruptible() -> T:
        task = asyncio.ensure_future(main)
        if is_service:
            asyncio.sslproto.SSLProtocol.max_size = _TLS_BUFFER_BYTES
            _keep_heap_small()

        def stop(number: int) -> None:
            if not received:
                task.cancel()
            received.append(number)

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, stop, number)
        return await task

    try:
        with asyncio.Runner(loop_factory=loop_factory) as runner:
            return runner.run(interruptible())
    except asyncio.CancelledError as cancellation:
        if not received:
            raise
        for note in getattr(cancellation, "__notes__", ()):
            sys.stderr.write(f"interrupted; {harmless(note)}\n")
        raise SystemExit(0 if is_service else 128 + received[0]) from None
    except ExceptionGroup as group:
        raise first_cause(group) from None


def _keep_heap_small() -> None:
    """glibc gives each thread a heap, and keeps the gaps in each, so a service would grow with every peak."""
    import ctypes

    libc = ctypes.CDLL(None)

    def trim() -> None:
        libc.malloc_trim(ctypes.c_size_t(0))
        asyncio.get_running_loop().call_later(_TRIM_SECONDS, trim)

    if hasattr(libc, "malloc_trim"):
        libc.mallopt(_M_ARENA_MAX, 1)
        trim()


def first_cause(error: Exception) -> Exception:
    """What made a task group fail, if it is one of ours. Anything else keeps its whole traceback."""
    if not isinstance(error, ExceptionGroup) or error.split(TowpathError)[1] is not None:
        return error
    return first_cause(error.exceptions[0])

"""The process around the `towpath` command."""

import atexit
import gc
import os
import sys
from contextlib import suppress


def run() -> None:
    """Leaves without taking every module apart, which is a twentieth of a short command's time."""
    # Imports make much that lives on and little that is cyclic, so collecting is futile. See `run_main`.
    gc.set_threshold(1_000_000)
    from towpath.cli.main import main

    code: object = None

    # Registered first, so that it runs last: threads have been joined, and other clean-ups have run.
    @atexit.register
    def leave() -> None:
        # The interpreter reports a crash, or a stream that cannot be flushed, in its usual way.
        with suppress(OSError, ValueError):
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            if isinstance(code, int):
                os._exit(code)

    try:
        main()
    except SystemExit as ending:
        code = ending.code
        raise


if __name__ == "__main__":
    run()

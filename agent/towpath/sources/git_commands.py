"""Git through GitPython, made cancellable.

A `Repo` is not thread-safe and keeps child processes, so each command gets a `Git` and a thread of its own.
"""

import asyncio
import contextlib
import os
import signal
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from towpath.model.errors import PermanentError, TemporaryError

Variables = Mapping[str, str]

WITHOUT_USER_CONFIGURATION: Variables = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_COUNT": "0",
}
"""For all that does not talk to a server, so that no filter or line-ending setting changes a file."""

_ALWAYS = (
    "-c",
    f"core.hooksPath={os.devnull}",
    "-c",
    "gc.autoDetach=false",
    "-c",
    "maintenance.autoDetach=false",
)


class GitFailed(Exception):
    """Git's own words. Callers know what they mean, and translate."""


async def run_git(
    repository: Path, *arguments: str, timeout: float, env: Variables = WITHOUT_USER_CONFIGURATION
) -> str:
    try:
        from git import Git
    except ImportError:
        raise PermanentError("git is not installed") from None
    running = Git().execute(
        ["git", f"--git-dir={repository}", *_ALWAYS, *arguments],
        as_process=True,
        env=dict(env),
        start_new_session=True,
    )
    process = running.proc
    assert process is not None
    with ThreadPoolExecutor(1) as thread:
        try:
            async with asyncio.timeout(timeout):
                stdout, stderr = await asyncio.wrap_future(thread.submit(process.communicate))
        except BaseException as error:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            if isinstance(error, TimeoutError):
                raise TemporaryError(f"git did not finish within {timeout:g}s") from None
            raise
    if process.returncode:
        raise GitFailed(stderr.decode(errors="replace").strip())
    return os.fsdecode(stdout)

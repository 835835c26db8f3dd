"""Running outside programs: no shell, a time limit, and nothing left behind on cancellation."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from towpath.model.errors import PermanentError, TemporaryError


@dataclass(frozen=True)
class Finished:
    code: int
    stdout: bytes
    stderr: str


async def run_program(
    command: Sequence[str | Path],
    *,
    timeout: float,
    stdin: bytes = b"",
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> Finished:
    """`env` is the child's whole environment, by default ours. The caller judges the exit code."""
    name = Path(command[0]).name
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            *command, stdin=pipe, stdout=pipe, stderr=pipe, cwd=cwd, env=env, start_new_session=True
        )
    except OSError as error:
        raise PermanentError(f"cannot run {name}: {error.strerror}") from None
    try:
        async with asyncio.timeout(timeout):
            stdout, stderr = await process.communicate(stdin)
    except BaseException as error:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
        if isinstance(error, TimeoutError):
            raise TemporaryError(f"{name} did not finish within {timeout:g}s") from None
        raise
    return Finished(await process.wait(), stdout, stderr.decode(errors="replace").strip())

"""Running outside programs: no shell, a time limit, and nothing left behind on cancellation."""

import asyncio
import contextlib
import os
import resource
import signal
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from towpath.model.errors import PermanentError, TemporaryError

MAX_OUTPUT_BYTES = 64 * 2**20


class Overran(TemporaryError):
    """A program was ended because its time was up."""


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
    megabytes: int | None = None,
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
            if megabytes:
                _bound_memory(process.pid, megabytes)
            stdout, stderr = await _communicate(process, stdin, name)
    except BaseException as error:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        # Until its pipes have been emptied, it does not count as ended.
        await process.communicate()
        if isinstance(error, TimeoutError):
            raise Overran(f"{name} did not finish within {timeout:g}s") from None
        raise
    return Finished(await process.wait(), stdout, stderr.decode(errors="replace").strip())


def _bound_memory(pid: int, megabytes: int) -> None:
    if sys.platform == "linux":
        # Not the address space, of which Go reserves far more than it uses.
        with contextlib.suppress(OSError):
            resource.prlimit(pid, resource.RLIMIT_DATA, (megabytes * 2**20,) * 2)


async def _communicate(process: asyncio.subprocess.Process, stdin: bytes, name: str) -> tuple[bytes, bytes]:
    assert process.stdin and process.stdout and process.stderr

    async def read(stream: asyncio.StreamReader) -> bytes:
        try:
            await stream.readexactly(MAX_OUTPUT_BYTES + 1)
        except asyncio.IncompleteReadError as ended:
            return ended.partial
        raise PermanentError(f"{name} printed more than {MAX_OUTPUT_BYTES // 2**20} MiB")

    process.stdin.write(stdin)
    process.stdin.close()
    try:
        async with asyncio.TaskGroup() as group:
            stdout, stderr = group.create_task(read(process.stdout)), group.create_task(read(process.stderr))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    await process.wait()
    return stdout.result(), stderr.result()

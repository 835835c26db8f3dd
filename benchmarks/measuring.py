"""Contenders take turns, so that whatever else the machine does falls on all of them."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

from benchmarks.results import Series
from towpath.cli.terminal.output import tell

Contender = Callable[[int], Awaitable[float]]
"""Given the round's number, it sets up, does the work, checks that it was done, and gives its figure."""


async def interleave(
    contenders: Mapping[str, Contender], rounds: int, *, warm_ups: int = 1, unit: str = "s", rest: float = 0.3
) -> list[Series]:
    """Another one goes first in each round. The first `warm_ups` rounds are not counted."""
    labels = list(contenders)
    values: dict[str, list[float]] = {label: [] for label in labels}
    for number in range(warm_ups + rounds):
        first = number % len(labels)
        for label in labels[first:] + labels[:first]:
            # For what the last one set going, such as an agent's first look at what it has applied.
            await asyncio.sleep(rest)
            values[label].append(await contenders[label](number))
        figures = ", ".join(f"{label} {values[label][-1]:.4g} {unit}" for label in labels)
        tell(f"  {'warm-up' if number < warm_ups else f'round {number - warm_ups + 1}'}: {figures}")
    return [Series(label, values[label][warm_ups:], unit) for label in labels]


def peak_memory(pid: int) -> float:
    """In MiB, since the process began. It needs Linux."""
    [kilobytes] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kilobytes) / 1024


async def timed(work: Awaitable[object]) -> float:
    started = time.perf_counter()
    await work
    return time.perf_counter() - started

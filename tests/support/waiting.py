"""Waiting for a condition. It holds when the function gives something true without failing an assertion."""

import asyncio
import inspect
import time
from concurrent.futures import ThreadPoolExecutor

from towpath.runtime.lifetime import first_cause

PATIENCE = 180
"""Seconds. Only a test that fails waits so long, and a busy machine can be five times as slow."""
_PAUSE, _LONGEST_PAUSE = 0.05, 1


def until(condition, timeout=PATIENCE):
    """Gives the condition's first true value."""
    give_up = time.monotonic() + timeout
    while True:
        began = time.monotonic()
        try:
            if outcome := condition():
                return outcome
        except AssertionError as error:
            outcome = error
        _fail_if_late(condition, outcome, give_up, timeout)
        time.sleep(_pause_after(began, give_up - timeout))


async def eventually(condition, timeout=PATIENCE):
    """As `until`, while other tasks run. The condition may be async."""
    give_up = time.monotonic() + timeout
    while True:
        began = time.monotonic()
        try:
            outcome = condition()
            if outcome := await outcome if inspect.isawaitable(outcome) else outcome:
                return outcome
        except AssertionError as error:
            outcome = error
        _fail_if_late(condition, outcome, give_up, timeout)
        await asyncio.sleep(_pause_after(began, give_up - timeout))


def complete(coroutine):
    """Runs it to its end on a loop of its own, so that plain and async tests can call the same helpers."""
    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(asyncio.run, coroutine).result()
        except ExceptionGroup as group:
            raise first_cause(group) from None


def _pause_after(began, first_began):
    """A condition that runs a program must leave the cores to others, and the more so the longer it waits."""
    cost, waited = time.monotonic() - began, began - first_began
    return min(max(_PAUSE, cost, min(cost * waited, waited / 5)), _LONGEST_PAUSE)


def _fail_if_late(condition, outcome, give_up, timeout):
    if time.monotonic() > give_up:
        name = getattr(condition, "__qualname__", condition)
        cause = outcome if isinstance(outcome, AssertionError) else None
        raise AssertionError(f"{name} did not hold within {timeout}s; it last gave {outcome!r}") from cause

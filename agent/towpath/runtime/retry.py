"""The one way to wait between attempts."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from towpath.model.errors import TemporaryError

T = TypeVar("T")


def backoff(first: float = 0.2, longest: float = 10.0) -> Iterator[float]:
    """Doubling delays with jitter, so that a fleet does not come back in step."""
    delay = first
    while True:
        yield delay * random.uniform(0.5, 1.0)
        delay = min(delay * 2, longest)


async def retry(
    attempt: Callable[[], Awaitable[T]],
    *,
    seconds: float = float("inf"),
    on_error: Callable[[TemporaryError], object] = lambda _: None,
) -> T:
    """Repeats `attempt` on temporary errors. After `seconds`, the last one is raised."""
    now = asyncio.get_running_loop().time
    give_up = now() + seconds
    delays = backoff()
    while True:
        try:
            return await attempt()
        except TemporaryError as error:
            left = give_up - now()
            if left <= 0:
                raise
            on_error(error)
        await asyncio.sleep(min(next(delays), left))

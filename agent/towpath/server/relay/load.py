"""How much the relay takes on at once, from all callers together."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from towpath.server.errors import HttpError

MOST_CALLS = 4000
"""Heartbeats wait half a second for their batch, so 10,000 idle agents have about 500 under way."""
MOST_BYTES = 64_000_000
RETRY_SECONDS = 2
MOST_TURNS = 250
TURN_SECONDS = 2


class Busy(HttpError):
    """Nothing is wrong. The caller pauses for a random time, and may then reach another server."""

    def __init__(self, cause: str) -> None:
        headers = {"retry-after": str(RETRY_SECONDS)}
        super().__init__(HTTPStatus.SERVICE_UNAVAILABLE, f"the server is busy: {cause}", headers)


class Load:
    """The calls that are being worked on. A read that waits for news is not."""

    def __init__(self) -> None:
        self._calls = self._bytes = 0

    def require_room(self) -> None:
        """Ask before a call is read or verified, so that turning it away costs little."""
        if self._calls >= MOST_CALLS or self._bytes >= MOST_BYTES:
            raise Busy("it is working off other calls")

    @contextmanager
    def carrying(self, size: int) -> Iterator[None]:
        self._calls, self._bytes = self._calls + 1, self._bytes + size
        try:
            yield
        finally:
            self._calls, self._bytes = self._calls - 1, self._bytes - size


class Turns:
    """Hands out orders no faster than agents come back for more.

    A release wakes all of a fleet's reads at once. If all were answered at once, their statuses would wait
    behind each other until they timed out and were sent again.
    """

    def __init__(self) -> None:
        self._free = asyncio.Semaphore(MOST_TURNS)
        self._taken: dict[str, asyncio.TimerHandle] = {}

    async def take(self, cluster: str) -> None:
        """The turn ends by itself, since its agent may have gone, or go on at another server."""
        await self._free.acquire()
        self.end(cluster)
        self._taken[cluster] = asyncio.get_running_loop().call_later(TURN_SECONDS, self.end, cluster)

    def end(self, cluster: str) -> None:
        if timer := self._taken.pop(cluster, None):
            timer.cancel()
            self._free.release()

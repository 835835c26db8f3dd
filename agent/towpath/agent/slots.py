"""Bounds how many orders are worked on at once, and with that the agent's memory."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

PATIENCE_SECONDS = 10.0


class Slots:
    """Work that drags on stops counting, so stuck apps hold up no other."""

    def __init__(self, count: int) -> None:
        self._shared = asyncio.Semaphore(count)
        self._most_per_app = max(1, count // 2)
        self._per_app: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def acquire(self, within: float | None = None) -> Callable[[], None]:
        """Gives the function that frees the slot. It may be called again.

        If none is free `within` so many seconds, the caller goes ahead without one.
        """
        try:
            async with asyncio.timeout(within):
                await self._shared.acquire()
        except TimeoutError:
            return lambda: None
        is_counted = True

        def give_back() -> None:
            nonlocal is_counted
            if is_counted:
                is_counted = False
                timer.cancel()
                self._shared.release()

        timer = asyncio.get_running_loop().call_later(PATIENCE_SECONDS, give_back)
        return give_back

    @asynccontextmanager
    async def take(self, app: str) -> AsyncIterator[None]:
        """An app gets at most half."""
        async with self._per_app.setdefault(app, asyncio.Semaphore(self._most_per_app)):
            give_back = await self.acquire()
            try:
                yield
            finally:
                give_back()

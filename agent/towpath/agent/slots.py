"""Bounds how much is fetched, rendered and imported at once."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

PATIENCE_SECONDS = 10.0


class Slots:
    """An app takes at most half, and work that drags on stops counting, so stuck apps hold up no other."""

    def __init__(self, count: int) -> None:
        self._shared = asyncio.Semaphore(count)
        self._per_app: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(max(1, count // 2))
        )

    @asynccontextmanager
    async def take(self, app: str) -> AsyncIterator[None]:
        async with self._per_app[app]:
            await self._shared.acquire()
            is_counted = True

            def give_back() -> None:
                nonlocal is_counted
                if is_counted:
                    is_counted = False
                    self._shared.release()

            timer = asyncio.get_running_loop().call_later(PATIENCE_SECONDS, give_back)
            try:
                yield
            finally:
                timer.cancel()
                give_back()

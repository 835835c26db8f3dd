"""The one way to keep results in memory."""

import asyncio
import math
import threading
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from cachetools import LRUCache

from towpath.model.errors import TemporaryError

T = TypeVar("T")

_RENEWAL_PAUSE_SECONDS = 30


class MemoryCache(Generic[T]):
    """An LRU cache that threads may share, and whose callers say how large each value is."""

    def __init__(self, megabytes: float) -> None:
        self._cache: LRUCache[Hashable, tuple[T, int]] = LRUCache(megabytes * 2**20, itemgetter(1))
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> T | None:
        with self._lock:
            return self._cache[key][0] if key in self._cache else None

    def put(self, key: Hashable, value: T, size: int) -> None:
        if size <= self._cache.maxsize:
            with self._lock:
                self._cache[key] = value, size

    def forget(self, key: Hashable) -> None:
        with self._lock:
            self._cache.pop(key, None)


@dataclass(frozen=True)
class Token:
    text: str = field(repr=False)
    seconds: float
    """How long it lasts."""
    renew_after: float = math.inf
    """To renew it sooner than halfway."""


@dataclass
class _KeptToken:
    token: Token
    renew_at: float
    drop_at: float


class TokenCache:
    """Renews a token halfway through its life, and makes do with it for longer while its issuer is away."""

    # The wall clock, because the monotonic one stands still while a machine sleeps.
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._kept: dict[Hashable, _KeptToken] = {}
        self._issuing: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    async def get(self, key: Hashable, issue: Callable[[], Awaitable[Token]]) -> str:
        async with self._issuing.setdefault((asyncio.get_running_loop(), key), asyncio.Lock()):
            kept, now = self._kept.get(key), self._clock()
            if kept and now < kept.renew_at:
                return kept.token.text
            try:
                token = await issue()
            except TemporaryError:
                if not kept or (now := self._clock()) >= kept.drop_at:
                    raise
                kept.renew_at = min(now + _RENEWAL_PAUSE_SECONDS, kept.drop_at)
                return kept.token.text
            renew_at = now + min(token.renew_after, token.seconds * 0.5)
            self._kept[key] = _KeptToken(token, renew_at, now + token.seconds * 0.9)
            return token.text

    def __contains__(self, key: Hashable) -> bool:
        return key in self._kept

    def forget(self, key: Hashable, refused: str | None = None) -> None:
        """With `refused`, only that token: another caller may have replaced it meanwhile."""
        if (kept := self._kept.get(key)) and refused in (None, kept.token.text):
            del self._kept[key]

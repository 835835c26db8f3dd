"""The one way to keep results in memory."""

import threading
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """Drops what was used longest ago until the sizes fit. Threads may share it."""

    def __init__(self, megabytes: float) -> None:
        self._room = megabytes * 2**20
        self._entries: dict[Hashable, tuple[T, int]] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> T | None:
        with self._lock:
            if key not in self._entries:
                return None
            entry = self._entries[key] = self._entries.pop(key)
            return entry[0]

    def put(self, key: Hashable, value: T, size: int) -> None:
        with self._lock:
            self._drop(key)
            self._entries[key] = value, size
            self._room -= size
            while self._room < 0:
                self._drop(next(iter(self._entries)))

    def forget(self, key: Hashable) -> None:
        with self._lock:
            self._drop(key)

    def _drop(self, key: Hashable) -> None:
        if key in self._entries:
            self._room += self._entries.pop(key)[1]

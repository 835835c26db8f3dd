"""Spares one order from reading a target's record and inventory again for each of its parts.

Every order reads them anew, and again after a hold or two seconds. Whatever this agent writes counts at once
for all orders. So only an edit by someone else can be missed, and only as if it had come a moment later.
"""

import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

_FRESH_SECONDS = 2.0


@dataclass(eq=False)
class _Reader:
    is_open: bool = True


@dataclass(eq=False)
class _Known:
    reader: _Reader
    content: bytes | None = None
    fresh_until: float = 0.0


_reader: ContextVar[_Reader | None] = ContextVar("reader", default=None)


class RecentReads:
    """One for a cluster. Its keys are the Secrets' paths."""

    def __init__(self) -> None:
        self._known: dict[str, _Known] = {}

    @contextmanager
    def reading_once(self) -> Iterator[None]:
        """Outside this, every read is a request."""
        reader = _Reader()
        token = _reader.set(reader)
        try:
            yield
        finally:
            # Tasks that began in here, such as watches, keep a copy of the variable.
            reader.is_open = False
            self.forget()
            _reader.reset(token)

    def forget(self) -> None:
        """All that the caller has read or written."""
        reader = _reader.get()
        for path in [path for path, known in self._known.items() if known.reader is reader]:
            del self._known[path]

    async def read(self, path: str, request: Callable[[], Awaitable[bytes | None]]) -> bytes | None:
        if not (reader := _reader.get()) or not reader.is_open:
            return await request()
        known = self._known.get(path)
        if known and known.reader is reader and time.monotonic() < known.fresh_until:
            return known.content
        # A write that overlaps the request takes this entry out.
        known = self._known[path] = _Known(reader)
        known.content = await request()
        known.fresh_until = time.monotonic() + _FRESH_SECONDS
        return known.content

    @contextmanager
    def changing(self, path: str) -> Iterator[None]:
        """Around a write, which may have landed even if it fails."""
        self._known.pop(path, None)
        try:
            yield
        finally:
            self._known.pop(path, None)

    def note_written(self, path: str, content: bytes) -> None:
        if (reader := _reader.get()) and reader.is_open:
            self._known[path] = _Known(reader, content, time.monotonic() + _FRESH_SECONDS)

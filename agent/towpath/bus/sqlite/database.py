"""Connections to the file. Each lives in a thread of its own, so that the event loop never waits on it."""

import asyncio
import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from towpath.bus.sqlite.tables import ensure_format, grown_topics, touch
from towpath.model.errors import PermanentError, TemporaryError
from towpath.runtime.retry import retry
from towpath.runtime.room import lacks_room

T = TypeVar("T")

_WATCH_SECONDS = 0.01
_FAILURE_SECONDS = 10
_OPENING_SECONDS = 2
_LASTING = (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_READONLY)


class _Lane:
    """One connection, which does its work in the order in which it was asked."""

    def __init__(self, path: Path, timeout: float) -> None:
        self._path = path
        self._timeout = timeout
        self._thread = ThreadPoolExecutor(1, "sqlite")
        self._connection: sqlite3.Connection | None = None
        self._failure, self._failure_until = "", 0.0

    @property
    def recent_failure(self) -> str:
        return self._failure if time.monotonic() < self._failure_until else ""

    async def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        return await asyncio.wrap_future(self._thread.submit(self._run, work))

    async def close(self) -> None:
        closed = self._thread.submit(self._close)
        self._thread.shutdown(wait=False)
        await asyncio.shield(asyncio.wrap_future(closed))

    def _close(self) -> None:
        if self._connection is not None:
            self._connection.close()

    def _run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            if self._connection is None:
                self._connection = sqlite3.connect(self._path, self._timeout, isolation_level=None)
            return work(self._connection)
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            # SQLite says so only if it is the database itself or its log that cannot grow.
            is_full = code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN) and lacks_room(
                self._path.parent
            )
            self._failure = f"the bus at {self._path}: {'the disk is full' if is_full else error}"
            self._failure_until = time.monotonic() + _FAILURE_SECONDS
            raise (PermanentError if code in _LASTING else TemporaryError)(self._failure) from None


class Database:
    def __init__(self, writing: _Lane, reading: _Lane) -> None:
        self._writing = writing
        self._reading = reading
        self._waiting: defaultdict[str, set[asyncio.Event]] = defaultdict(set)

    async def read(self, work: Callable[[sqlite3.Connection], T]) -> T:
        return await self._reading.run(_in_transaction("BEGIN", work))

    async def write(self, work: Callable[[sqlite3.Connection], T]) -> T:
        return await self._writing.run(_in_transaction("BEGIN IMMEDIATE", work))

    async def require_writable(self) -> None:
        # On a full disk, the one page of a trial may fit where a commit does not.
        if failure := self._writing.recent_failure:
            raise TemporaryError(failure)
        await self._writing.run(_in_transaction("BEGIN IMMEDIATE", touch))

    @contextmanager
    def growth_of(self, topics: Collection[str]) -> Iterator[asyncio.Event]:
        """Set whenever any process has added to one of them."""
        grown = asyncio.Event()
        for topic in topics:
            self._waiting[topic].add(grown)
        try:
            yield grown
        finally:
            for topic in topics:
                self._waiting[topic].remove(grown)

    def note_growth(self, topics: Collection[str] | None) -> None:
        """None is any of them."""
        for topic in self._waiting if topics is None else topics:
            for grown in self._waiting.get(topic, ()):
                grown.set()


def _in_transaction(begin: str, work: Callable[[sqlite3.Connection], T]) -> Callable[[sqlite3.Connection], T]:
    def transaction(connection: sqlite3.Connection) -> T:
        with connection:
            connection.execute(begin)
            return work(connection)

    return transaction


@asynccontextmanager
async def open_database(path: Path, timeout: float) -> AsyncIterator[Database]:
    if not path.parent.is_dir():
        raise TemporaryError(f"the bus at {path}: its folder does not exist")
    async with AsyncExitStack() as stack:
        writing, reading, watching = lanes = [_Lane(path, timeout) for _ in range(3)]
        for lane in lanes:
            stack.push_async_callback(lane.close)
        # SQLite does not wait for the lock that a new file's switch to WAL needs.
        await retry(
            lambda: writing.run(lambda connection: ensure_format(connection, path)), seconds=_OPENING_SECONDS
        )
        database = Database(writing, reading)
        await stack.enter_async_context(_watching(watching, database.note_growth))
        yield database


@asynccontextmanager
async def _watching(lane: _Lane, on_growth: Callable[[set[str] | None], None]) -> AsyncIterator[None]:
    """SQLite tells no process of another's commit, so a thread looks, and wakes only whom it concerns."""
    loop = asyncio.get_running_loop()
    stop = threading.Event()

    def watch(connection: sqlite3.Connection) -> None:
        seen, last_row = None, None
        while not stop.wait(_WATCH_SECONDS):
            # Readers meet the same error and report it.
            with suppress(sqlite3.Error):
                if (version := connection.execute("PRAGMA data_version").fetchall()) != seen:
                    grown, last_row = grown_topics(connection, last_row)
                    seen = version
                    loop.call_soon_threadsafe(on_growth, grown)

    watcher = asyncio.create_task(lane.run(watch))
    try:
        yield
    finally:
        stop.set()
        await watcher

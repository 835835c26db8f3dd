"""The last record of each key in the shared topic of orders, found by cluster.

It is a temporary database: SQLite keeps what exceeds its cache in a file that has no name, and so is gone
with the process. Every call is over in milliseconds, so none leaves the event loop.
"""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from pydantic_core import from_json, to_json

from towpath.bus import topics
from towpath.bus.interface import Partition, Record
from towpath.model.errors import TemporaryError

CACHE_KIB = 32 * 1024
PAGE_BYTES = 250_000
TOMBSTONE_SECONDS = 24 * 3600
"""As long as the bus keeps them."""

_TABLES = """
PRAGMA journal_mode = OFF;
CREATE TABLE orders (
    position INTEGER PRIMARY KEY, cluster TEXT NOT NULL, key TEXT NOT NULL, deleted_at REAL,
    headers BLOB NOT NULL, value BLOB, UNIQUE (cluster, key));
CREATE INDEX by_cluster ON orders (cluster, position, deleted_at);
CREATE INDEX tombstones ON orders (deleted_at) WHERE deleted_at IS NOT NULL;
"""


class OrderStore:
    def __init__(self) -> None:
        with _translated():
            self._database = sqlite3.connect("")
            self._database.executescript(f"PRAGMA cache_size = -{CACHE_KIB};{_TABLES}")

    def close(self) -> None:
        self._database.close()

    def add(self, records: Sequence[Record]) -> set[str]:
        """Gives the clusters that they are for. After an error the store is of no use."""
        now = time.monotonic()
        rows = [
            (
                one.offset,
                *topics.split_shared_key(one.key),
                now if one.value is None else None,
                to_json(one.headers),
                one.value,
            )
            for one in records
        ]
        with _translated(), self._database:
            self._database.executemany("INSERT OR REPLACE INTO orders VALUES (?, ?, ?, ?, ?, ?)", rows)
            self._database.execute("DELETE FROM orders WHERE deleted_at < ?", (now - TOMBSTONE_SECONDS,))
        return {cluster for _, cluster, *_ in rows}

    def has_news(self, cluster: str, start: int) -> bool:
        query = "SELECT 1 FROM orders WHERE cluster = ? AND position >= ? LIMIT 1"
        with _translated():
            return bool(self._database.execute(query, (cluster, start)).fetchall())

    def page(self, cluster: str, start: int) -> list[Record]:
        """As they would stand in a topic of the cluster's own, but with the shared topic's offsets."""
        query = (
            "SELECT position, key, value, headers FROM orders WHERE cluster = ? AND position >= ? ORDER BY 1"
        )
        partition, records, size = Partition(topics.promotions(cluster)), [], 0
        with _translated(), closing(self._database.execute(query, (cluster, start))) as rows:
            for offset, key, value, headers in rows:
                records.append(Record(partition, offset, key, value, from_json(headers)))
                if (size := size + len(key) + len(value or b"")) >= PAGE_BYTES:
                    break
        return records

    def end(self, cluster: str) -> int:
        """Not beyond a last tombstone: another server may have dropped it, and would never get there."""
        query = "SELECT max(position) + 1 FROM orders WHERE cluster = ? AND deleted_at IS NULL"
        with _translated():
            [(end,)] = self._database.execute(query, (cluster,))
        return end or 0


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise TemporaryError(
            f"the server cannot keep its copy of the orders: {error}; give it room in /tmp, or set TMPDIR"
        ) from None

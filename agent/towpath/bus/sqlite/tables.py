"""The file's format, and every statement on it. Callers hold the transaction."""

import json
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from sqlite3 import Connection
from typing import NamedTuple

from towpath.bus.interface import Message, MissingTopic, Offsets, Partition, Record, Topic, missing_partition
from towpath.model.errors import PermanentError, check_format

FORMAT = 1

_TABLES = """
CREATE TABLE topics (name TEXT PRIMARY KEY, partitions INTEGER NOT NULL, config TEXT NOT NULL);
CREATE TABLE logs (
    id INTEGER PRIMARY KEY, topic TEXT NOT NULL, number INTEGER NOT NULL,
    next_offset INTEGER NOT NULL DEFAULT 0, swept_at INTEGER NOT NULL DEFAULT 0,
    consumed INTEGER NOT NULL DEFAULT 0,
    UNIQUE (topic, number));
CREATE TABLE records (
    log INTEGER NOT NULL, position INTEGER NOT NULL, stored_at INTEGER NOT NULL,
    key TEXT NOT NULL, headers TEXT NOT NULL, value BLOB,
    UNIQUE (log, position));
CREATE TABLE writers (name TEXT PRIMARY KEY, epoch INTEGER NOT NULL)
"""

_BATCH_RECORDS = 500
_BATCH_BYTES = 4_000_000
_SWEEP_MILLISECONDS = 60_000
_TOMBSTONE_MILLISECONDS = 86_400_000


def ensure_format(connection: Connection, path: Path) -> None:
    if _is_new(connection, path):
        connection.execute("PRAGMA journal_mode = WAL").fetchall()
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            if _is_new(connection, path):
                for statement in _TABLES.split(";"):
                    connection.execute(statement)
                connection.execute(f"PRAGMA user_version = {FORMAT}")
    connection.execute("PRAGMA synchronous = FULL")
    # A large compaction would sort in a temporary file, for which a pod with a read-only root has no place.
    connection.execute("PRAGMA temp_store = MEMORY")


def touch(connection: Connection) -> None:
    """Writes a page, and changes nothing."""
    [(version,)] = connection.execute("PRAGMA user_version")
    connection.execute(f"PRAGMA user_version = {version}")


def grown_topics(connection: Connection, since: int | None) -> tuple[set[str] | None, int]:
    """Those with records after that row, or None if that is not known, and the last row now.

    Row numbers only grow, because a sweep never deletes the newest record.
    """
    [(last,)] = connection.execute("SELECT coalesce(max(rowid), 0) FROM records")
    if since is None or last < since:
        return None, last
    grown = "SELECT topic FROM logs WHERE id IN (SELECT log FROM records NOT INDEXED WHERE rowid > ?)"
    return {topic for (topic,) in connection.execute(grown, (since,))}, last


def _is_new(connection: Connection, path: Path) -> bool:
    [(version, tables, ours)] = connection.execute(
        "SELECT user_version, (SELECT count(*) FROM sqlite_master),"
        " (SELECT count(*) FROM sqlite_master WHERE name = 'logs') FROM pragma_user_version"
    )
    check_format(f"the bus at {path}", version, FORMAT)
    if tables and not (version and ours):
        raise PermanentError(f"the bus at {path}: the file is another program's database")
    return not tables


class _Log(NamedTuple):
    """One partition of one topic."""

    id: int
    next_offset: int
    swept_at: int
    consumed: int


class Tables:
    """The topics of one installation. Names come and go without the prefix."""

    def __init__(self, connection: Connection, prefix: str) -> None:
        self._execute = connection.execute
        self._prefix = prefix

    def describe(self, names: Iterable[str]) -> dict[str, Topic]:
        return {
            name: Topic(name, partitions, json.loads(config))
            for name in names
            for partitions, config in self._execute(
                "SELECT partitions, config FROM topics WHERE name = ?", (self._prefix + name,)
            )
        }

    def create(self, topics: Iterable[Topic]) -> None:
        for topic in topics:
            name = self._prefix + topic.name
            row = (name, topic.partitions, json.dumps(dict(topic.config)))
            if self._execute("INSERT OR IGNORE INTO topics VALUES (?, ?, ?)", row).rowcount:
                for number in range(topic.partitions):
                    self._execute("INSERT INTO logs (topic, number) VALUES (?, ?)", (name, number))

    def ends(self, partitions: Iterable[Partition]) -> Offsets:
        return {partition: self._log(partition).next_offset for partition in partitions}

    def append(self, messages: Sequence[Message]) -> list[int]:
        now = time.time_ns() // 1_000_000
        topics = self.describe({message.topic for message in messages})
        logs: dict[Partition, _Log] = {}
        offsets = []
        for message in messages:
            if message.topic not in topics:
                raise MissingTopic(message.topic)
            partition = message.destination(topics[message.topic].partitions)
            log = logs.get(partition) or self._log(partition)
            self._execute(
                "INSERT INTO records VALUES (?, ?, ?, ?, ?, ?)",
                (log.id, log.next_offset, now, message.key, json.dumps(dict(message.headers)), message.value),
            )
            offsets.append(log.next_offset)
            logs[partition] = log._replace(next_offset=log.next_offset + 1)
        for partition, log in logs.items():
            self._execute("UPDATE logs SET next_offset = ? WHERE id = ?", (log.next_offset, log.id))
            self._sweep(log, topics[partition.topic].config, now)
        return offsets

    def fetch(self, positions: Offsets) -> tuple[list[Record], Offsets]:
        """A bounded batch from each partition, and the positions after it."""
        records = []
        after = {}
        for partition, position in positions.items():
            log = self._log(partition)
            batch, is_all = (
                self._batch(partition, log, position) if position < log.next_offset else ([], True)
            )
            records += batch
            after[partition] = log.next_offset if is_all else batch[-1].offset + 1
        return records, after

    def begin_epoch(self, writer: int) -> int:
        self._execute(
            "INSERT INTO writers VALUES (?, 1) ON CONFLICT (name) DO UPDATE SET epoch = epoch + 1",
            (f"{self._prefix}{writer}",),
        )
        return self.epoch(writer)

    def epoch(self, writer: int) -> int:
        [(epoch,)] = self._execute("SELECT epoch FROM writers WHERE name = ?", (f"{self._prefix}{writer}",))
        return int(epoch)

    def consumed(self, partitions: Iterable[Partition]) -> Offsets:
        return {partition: self._log(partition).consumed for partition in partitions}

    def note_consumed(self, offsets: Offsets) -> None:
        for partition, offset in offsets.items():
            self._execute("UPDATE logs SET consumed = ? WHERE id = ?", (offset, self._log(partition).id))

    def _log(self, partition: Partition) -> _Log:
        rows = self._execute(
            "SELECT id, next_offset, swept_at, consumed FROM logs WHERE topic = ? AND number = ?",
            (self._prefix + partition.topic, partition.number),
        ).fetchall()
        if rows:
            return _Log(*rows[0])
        raise (
            missing_partition(partition)
            if self.describe([partition.topic])
            else MissingTopic(partition.topic)
        )

    def _batch(self, partition: Partition, log: _Log, position: int) -> tuple[list[Record], bool]:
        rows = self._execute(
            "SELECT position, key, value, headers FROM records"
            " WHERE log = ? AND position >= ? ORDER BY position",
            (log.id, position),
        )
        records: list[Record] = []
        size = 0
        for offset, key, value, headers in rows:
            if len(records) == _BATCH_RECORDS or size > _BATCH_BYTES:
                rows.close()
                return records, False
            records.append(Record(partition, offset, key, value, json.loads(headers)))
            size += len(value or b"")
        return records, True

    def _sweep(self, log: _Log, config: Mapping[str, str], now: int) -> None:
        """Compaction and retention. Writers do it in passing, because only writing makes a log grow."""
        period = min(int(config.get("segment.ms", _SWEEP_MILLISECONDS)), _SWEEP_MILLISECONDS)
        if abs(now - log.swept_at) < period:
            return
        self._execute("UPDATE logs SET swept_at = ? WHERE id = ?", (now, log.id))
        if config.get("cleanup.policy") == "compact":
            self._compact(
                log, now - period, now - int(config.get("delete.retention.ms", _TOMBSTONE_MILLISECONDS))
            )
        elif (retention := int(config.get("retention.ms", -1))) >= 0:
            self._execute(
                "DELETE FROM records WHERE log = :log AND position < (SELECT position FROM records"
                " WHERE log = :log AND stored_at >= :oldest ORDER BY position LIMIT 1)",
                {"log": log.id, "oldest": now - retention},
            )

    def _compact(self, log: _Log, settled: int, oldest_tombstone: int) -> None:
        # Only a settled record replaces others: a reader on its way to an earlier end must not miss the key.
        self._execute(
            "DELETE FROM records WHERE log = :log AND stored_at <= :settled AND ("
            " (value IS NULL AND stored_at < :oldest) OR position NOT IN ("
            "  SELECT max(position) FROM records WHERE log = :log AND stored_at <= :settled GROUP BY key))",
            {"log": log.id, "settled": settled, "oldest": oldest_tombstone},
        )

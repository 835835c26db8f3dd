"""The bus in one SQLite file, shared by the processes of a single host."""

from towpath.bus.sqlite.bus import open_sqlite

__all__ = ["open_sqlite"]

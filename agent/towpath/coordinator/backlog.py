"""How far a partition's owner is behind its input while it works.

Heartbeats and the clock do not queue up as statuses do. Without this, a deadline would pass while the success
waits in the topic, and a soak would be earned while the loss of health does.
"""

from datetime import UTC, datetime, timedelta

from towpath.bus.interface import Offsets, Reader

LARGE_BATCH = 20
_NEGLIGIBLE = timedelta(seconds=1)


class Backlog:
    def __init__(self) -> None:
        self.read_until: datetime | None = None
        """All that came before it has been taken. None while the owner keeps up."""
        self._ends: Offsets = {}
        self._ends_at: datetime | None = None

    async def note_batch(self, reader: Reader, size: int, polled: datetime) -> None:
        """Once it has been taken. An owner that keeps up with small batches never asks the bus."""
        if self._is_behind(reader):
            return
        now, reached = datetime.now(UTC), self._ends_at or polled
        may_be_behind = size >= LARGE_BATCH or now - reached > _NEGLIGIBLE
        self._ends = await reader.ends() if may_be_behind else {}
        self.read_until, self._ends_at = (reached, now) if self._is_behind(reader) else (None, None)

    def _is_behind(self, reader: Reader) -> bool:
        return any(reader.positions[partition] < end for partition, end in self._ends.items())

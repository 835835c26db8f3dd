"""One partition of the index's topic: a signed head at its end, and before that what the head names."""

import asyncio
import io
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from typing import NamedTuple, TypeVar

from pydantic_core import from_json

from towpath.bus import topics
from towpath.bus.interface import Partition, Reader, Record
from towpath.bus.signatures import KEY_HEADER, Signer, Unacceptable
from towpath.client.installation import BusInstallation
from towpath.model.base import content_hash
from towpath.model.errors import PermanentError
from towpath.model.events.index import INDEX_FORMAT, IndexPart
from towpath.model.events.storage import pieces_of, text_in
from towpath.views.history.segments import IndexHead, Stored
from towpath.views.history.snapshots import Snapshot

T = TypeVar("T")
Pause = Callable[[], Awaitable[None]]
"""Awaited after each small piece of work, to let other tasks run."""

HEAD = "_head"
_MOST_AFTER_THE_HEAD = 4096
_COMPRESSION = 6
"""Harder than a checkpoint, since it is kept for ever and nothing waits for it."""


class IndexDamaged(PermanentError):
    """The index cannot be relied on. The journal can."""


class FoundHead(NamedTuple):
    head: IndexHead
    signer: str


class IndexStore:
    def __init__(self, installation: BusInstallation, number: int, closing: AsyncExitStack) -> None:
        self._installation, self._partition = installation, Partition(topics.INDEX, number)
        self._closing = closing
        self._reader: Reader | None = None
        self._end = 0
        self._fetched: dict[int, Record] = {}

    async def head(self) -> FoundHead | None:
        """None if there is none that this Towpath can use. Raises if the topic cannot be read."""
        # Unlike a read, this does not wait for a topic that is missing.
        if self._partition not in await self._installation.bus.partitions(topics.INDEX):
            return None
        self._end = end = (await self._installation.bus.ends([self._partition]))[self._partition]
        span = 1
        while span <= _MOST_AFTER_THE_HEAD and span < 8 * end:
            await self._fetch(max(0, end - span), end)
            pieces: dict[int, str] = {}
            for record in (one for one in reversed(self._fetched.values()) if one.key.startswith(HEAD)):
                try:
                    part = self._installation.open(record, [IndexPart]).data
                except Unacceptable:
                    continue
                if (part.format, part.partition, part.name) != (INDEX_FORMAT, self._partition.number, HEAD):
                    return None
                # The first parts of a head that was never finished have no later one after them.
                if part.index + len(pieces) + 1 == part.count:
                    pieces[part.index] = part.content
                if 0 in pieces:
                    content = [pieces[index] for index in sorted(pieces)]
                    head = _parsed(content, IndexHead.model_validate_json)
                    return FoundHead(head, record.headers[KEY_HEADER])
            span *= 8
        return None

    async def load(self, stored: Stored, parse: Callable[[bytes], T]) -> T:
        return _parsed(await self.pieces(stored), parse)

    async def snapshot(self, stored: Stored, pause: Pause) -> Snapshot:
        pieces = await self.pieces(stored)
        with _reading():
            lines = io.BytesIO(await asyncio.to_thread(text_in, pieces))
            snapshot = Snapshot.model_validate_json(lines.readline())
            for line in lines:
                await pause()
                snapshot.add_line(line)
        return snapshot

    async def pieces(self, stored: Stored) -> list[str]:
        pieces = []
        try:
            for offset in stored.offsets:
                if offset not in self._fetched:
                    await self._fetch(offset, offset + 1)
                pieces.append(from_json(self._fetched[offset].value or b"")["data"]["content"])
            is_intact = _hash_of(pieces) == stored.hash
        except (KeyError, ValueError, TypeError):
            is_intact = False
        if not is_intact:
            place = f"partition {self._partition.number}, offset {stored.offsets[0]}"
            raise IndexDamaged(f"the index has lost what it had at {place}")
        return pieces

    async def save(self, signer: Signer, name: str, text: bytes | bytearray) -> Stored:
        """Compaction drops what was saved under that name before."""
        number, pieces = self._partition.number, await asyncio.to_thread(pieces_of, text, _COMPRESSION)
        parts = [
            IndexPart(partition=number, name=name, index=index, count=len(pieces), content=piece)
            for index, piece in enumerate(pieces)
        ]
        offsets = await self._installation.bus.publish_all(
            [signer.message(topics.INDEX, f"{name}/{one.index}", one, number) for one in parts]
        )
        return Stored(offsets=offsets, hash=_hash_of(pieces), size=sum(map(len, pieces)))

    async def _fetch(self, start: int, end: int) -> None:
        self._fetched = {}
        if self._reader is None:
            reading = self._installation.bus.reader({self._partition: start})
            self._reader = await self._closing.enter_async_context(reading)
        if end > self._end:
            self._end = (await self._reader.ends())[self._partition]
        if end <= self._end:
            self._reader.seek(self._partition, start)
            self._fetched = {one.offset: one async for one in self._reader.drain({self._partition: end})}


def _hash_of(pieces: list[str]) -> str:
    return content_hash("".join(pieces).encode())


def _parsed(pieces: list[str], parse: Callable[[bytes], T]) -> T:
    with _reading():
        return parse(text_in(pieces))


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except ValueError:
        raise IndexDamaged("the index holds something that this Towpath cannot read") from None

"""A journal entry that is too large for one record is stored in parts, and read as the record it would be.

Only the bus holds parts. The entry's own signature and its link in the chain cover the whole, so whoever
opens a joined record checks it like any other. Each part is signed as well: a stranger's cannot spoil an
entry, and a reader from before there were parts stops at the first.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

from towpath.bus import topics
from towpath.bus.interface import MAX_RECORD_BYTES, Message, Offsets, Partition, Reader, Record
from towpath.bus.signatures import KEY_HEADER, SIGNATURE_HEADER, Signer, Unacceptable, open_event
from towpath.client.installation import BusInstallation
from towpath.client.journal.links import linked
from towpath.model.errors import PermanentError
from towpath.model.events.storage import LARGEST_ENTRY, EntryPart, pieces_of, text_in

_TYPE = f'"type":"{EntryPart.event_type}"'.encode()
_TYPE_IS_WITHIN = 200


def stored_as(entry: Message, signer: Signer) -> list[Message]:
    """Commit them in one transaction, so that whoever sees the first finds the others."""
    if entry.size <= MAX_RECORD_BYTES:
        return [entry]
    if entry.size > LARGEST_ENTRY:
        raise PermanentError(f"an entry of {entry.key} has {entry.size} bytes; the limit is {LARGEST_ENTRY}")
    pieces, key, signature = (
        pieces_of(entry.value or b""),
        entry.headers[KEY_HEADER],
        entry.headers[SIGNATURE_HEADER],
    )
    parts = (
        EntryPart(key=key, signature=signature, index=index, count=len(pieces), content=piece)
        for index, piece in enumerate(pieces)
    )
    return [signer.message(topics.JOURNAL, entry.key, part) for part in parts]


@asynccontextmanager
async def journal_reader(installation: BusInstallation, starts: Offsets) -> AsyncIterator[Reader]:
    """Gives an entry in parts as one record, at the offset of the first. Other topics pass as they are.

    So that offset finds the entry again, the next one skips it, and `positions` never lie within it.
    """
    async with installation.bus.reader(starts) as reader:
        yield _JoiningReader(reader, installation)


@dataclass
class _Unfinished:
    first: Record
    contents: list[str] = field(default_factory=list)
    due_by: int | None = None
    """The partition's end once the first part had been read. What is unfinished there will stay so."""


class _JoiningReader(Reader):
    def __init__(self, reader: Reader, installation: BusInstallation) -> None:
        self._reader, self._installation = reader, installation
        self._unfinished: dict[tuple[Partition, str, str, str], _Unfinished] = {}
        self.positions = reader.positions

    async def poll(self, timeout: float) -> list[Record]:
        # Before the poll and not after it, where a cancellation would lose its records.
        if undated := [one for one in self._unfinished.values() if one.due_by is None]:
            ends = await self.ends()
            for one in undated:
                one.due_by = ends[one.first.partition]
            if self._note_positions():
                return []
        records = [whole for record in await self._reader.poll(timeout) if (whole := self._joined(record))]
        self._note_positions()
        return linked(records, self._installation.coordinator_keys)

    def seek(self, partition: Partition, offset: int) -> None:
        self._unfinished = {name: one for name, one in self._unfinished.items() if name[0] != partition}
        self._reader.seek(partition, offset)
        self._note_positions()

    async def ends(self) -> Offsets:
        return await self._reader.ends()

    def may_have_been_replaced(self) -> bool:
        return self._reader.may_have_been_replaced()

    def _note_positions(self) -> bool:
        """Says whether it gave up on an entry."""
        read, waiting = self._reader.positions, len(self._unfinished)
        self._unfinished = {
            name: one
            for name, one in self._unfinished.items()
            if one.due_by is None or read[one.first.partition] < one.due_by
        }
        held = {one.first.partition: one.first.offset for one in reversed(self._unfinished.values())}
        self.positions = read | held if held else read
        return len(self._unfinished) < waiting

    def _joined(self, record: Record) -> Record | None:
        if record.partition.topic != topics.JOURNAL or _TYPE not in (record.value or b"")[:_TYPE_IS_WITHIN]:
            return record
        signer = record.headers.get(KEY_HEADER, "")
        try:
            # Whom to believe is decided on the whole.
            part = open_event(record, self._installation.name, [signer], [EntryPart]).data
        except Unacceptable:
            return record
        name = (record.partition, record.key, signer, part.signature)
        if part.index == 0:
            self._unfinished.setdefault(name, _Unfinished(record))
        if (begun := self._unfinished.get(name)) is None or part.index != len(begun.contents):
            return None
        begun.contents.append(part.content)
        if len(begun.contents) < part.count:
            return None
        del self._unfinished[name]
        try:
            value = text_in(begun.contents, LARGEST_ENTRY)
        except ValueError:
            return begun.first
        headers = {**record.headers, KEY_HEADER: part.key, SIGNATURE_HEADER: part.signature}
        return replace(begun.first, value=value, headers=headers)

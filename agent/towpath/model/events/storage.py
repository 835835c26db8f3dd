"""What checkpoints, exports and imports add to the journal's entries."""

import base64
import zlib
from collections.abc import Iterable
from typing import ClassVar

from towpath.model.base import Model
from towpath.model.events.envelope import Payload

CHECKPOINT_FORMAT = 1
ROUTED_CHECKPOINT_FORMAT = 2
"""Of a state that has routes. A Towpath that knows none would drop them, and send orders astray."""
PART_SIZE = 700_000
LARGEST_ENTRY = 256_000_000


def pieces_of(text: bytes | bytearray, level: int = 1) -> list[str]:
    """Each fits into a record."""
    content = base64.b64encode(zlib.compress(text, level)).decode()
    return [content[start : start + PART_SIZE] for start in range(0, len(content), PART_SIZE)]


def text_in(pieces: Iterable[str], most_bytes: int = 0) -> bytes:
    """Raises ValueError if they are damaged. What is beyond `most_bytes` is cut off."""
    try:
        return zlib.decompressobj().decompress(base64.b64decode("".join(pieces)), most_bytes)
    except zlib.error as error:
        raise ValueError(str(error)) from None


class Head(Model):
    """The last entry of a chain."""

    position: int
    hash: str


class ImportBegun(Payload):
    """An import's first record. No coordinator starts until a checkpoint follows it."""

    event_type: ClassVar[str] = "towpath.import.begun.v1"


class ExportSealed(Payload):
    """An export's last line. Without it, a cut tail or a missing chain would look like a shorter journal."""

    event_type: ClassVar[str] = "towpath.export.sealed.v1"

    heads: dict[str, Head]
    """By app, or `_system`."""


class EntryPart(Payload):
    """A piece of an entry that is too large for one record. Join the pieces to get that entry's event."""

    event_type: ClassVar[str] = "towpath.entry.part.v1"

    key: str
    signature: str
    """With `key`, what the entry's own record would have had in its headers."""
    index: int
    count: int
    content: str
    """All of them in a row are the entry's signed text, compressed with zlib, in base64."""


class CheckpointPart(Payload):
    """A piece of one partition's state, as zlib-compressed JSON in base64. The journal can rebuild it."""

    event_type: ClassVar[str] = "towpath.checkpoint.saved.v1"

    format: int = CHECKPOINT_FORMAT
    partition: int
    offset: int
    """The journal offset at which replay goes on."""
    index: int
    count: int
    content: str

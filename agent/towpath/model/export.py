"""What exporting and importing the journal add to its entries."""

from typing import ClassVar

from towpath.model.base import Model
from towpath.model.event import Payload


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

"""The records of the journal's index."""

from typing import ClassVar

from towpath.model.events.envelope import Payload

INDEX_FORMAT = 1
"""Raise it when the same entries would give other snapshots or terms. Coordinators then build it anew."""


class IndexPart(Payload):
    """A piece of the journal's index, as zlib-compressed JSON in base64. The journal can rebuild it."""

    event_type: ClassVar[str] = "towpath.index.part.v1"

    format: int = INDEX_FORMAT
    partition: int
    name: str
    index: int
    count: int
    content: str

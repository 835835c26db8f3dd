from typing import ClassVar

from towpath.model.event import Payload

CHECKPOINT_FORMAT = 1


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

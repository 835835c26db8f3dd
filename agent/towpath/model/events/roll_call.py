"""What the heartbeats add up to, so that no reader has to go through them all."""

from datetime import datetime
from typing import ClassVar

from towpath.model.base import Model
from towpath.model.events.discovery import FeedChecked
from towpath.model.events.envelope import Payload
from towpath.model.events.status import Heartbeat

ROLL_CALL_KEYS = "_roll_call/"
"""Followed by a part's index."""


class RollCall(Model):
    """The last word of everyone, as a coordinator has verified it."""

    heartbeats: list[Heartbeat]
    """Without `cluster` and `boot`. Most of a fleet says the same."""
    senders: dict[str, tuple[int, int | None, datetime]]
    """By the key of each heartbeat: its place in `heartbeats`, its `boot` and its time."""
    feeds: list[tuple[FeedChecked, datetime]]


class RollCallPart(Payload):
    """A piece of everyone's last heartbeat, as zlib-compressed JSON in base64. Its pieces have one `time`."""

    event_type: ClassVar[str] = "towpath.rollcall.taken.v1"

    offset: int
    """It sums up the records before this one."""
    index: int
    count: int
    content: str

"""The calls that `bus.https` makes and `server.relay` answers.

Each is one POST with one whole answer, which any proxy can pass and any replica can give. Records travel as
they are stored, signatures and all.
"""

import hashlib
import os
from typing import Annotated, NamedTuple, Self

from pydantic import ConfigDict, Field

from towpath.bus.interface import MAX_RECORD_BYTES, Copies, Message, Offsets, Partition, Record, Topic
from towpath.bus.keys import PrivateKey, is_signed_by
from towpath.model.base import Model

INSTANCE_HEADER = "towpath-instance"
"""On every answer of the relay, and on none of a proxy. It changes with each start of a server."""
TIME_HEADER = "towpath-time"
"""On a refusal for the time in a proof: the server's own, which the caller then goes by."""
LONGEST_WAIT_SECONDS = 45
"""Most proxies let a request be idle for a minute."""
LARGEST_CALL = 2 * MAX_RECORD_BYTES
MOST_MESSAGES = 200
OFFSETS_PER_ROUTE = 2**40
"""When a cluster's orders move to another topic, their offsets go on from a higher multiple of this."""
_SCHEME = "Towpath-Key"

Place = tuple[Annotated[str, Field(max_length=249)], Annotated[int, Field(ge=0, lt=2**31)], int]
"""A topic, a partition's number and an offset."""


class Proof(NamedTuple):
    """That the holder of a key has made this very call, just now."""

    key: str
    time: int
    nonce: str
    signature: str

    @classmethod
    def of(cls, key: PrivateKey, operation: str, body: bytes, time: int) -> Self:
        unsigned = cls(key.public, time, os.urandom(12).hex(), "")
        return unsigned._replace(signature=key.sign(unsigned._statement(operation, body)))

    @classmethod
    def parse(cls, header: str) -> Self | None:
        match header.split(" "):
            case [scheme, key, time, nonce, signature] if scheme == _SCHEME and len(header) < 300:
                return cls(key, int(time), nonce, signature) if time.isdecimal() else None
        return None

    @property
    def header(self) -> str:
        return " ".join(map(str, (_SCHEME, *self)))

    def covers(self, operation: str, body: bytes) -> bool:
        return is_signed_by(self.key, self.signature, self._statement(operation, body))

    def _statement(self, operation: str, body: bytes) -> bytes:
        # It is not JSON, so it can never pass for an event.
        digest = hashlib.sha256(body).hexdigest()
        return f"towpath bus call\n{operation}\n{self.time}\n{self.nonce}\n{digest}".encode()


class _Body(Model):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class TopicsCall(_Body):
    """For `describe`, `copies` and `partitions`."""

    names: list[Annotated[str, Field(max_length=249)]]


class TopicsAnswer(_Body):
    topics: dict[str, Topic] = Field(default_factory=dict)
    copies: dict[str, Copies] = Field(default_factory=dict)
    partitions: dict[str, int] = Field(default_factory=dict)


class PublishCall(_Body):
    messages: list[Message] = Field(min_length=1, max_length=MOST_MESSAGES)


class PublishAnswer(_Body):
    offsets: list[int]


class ReadCall(_Body):
    """For `read` and `ends`."""

    positions: list[Place] = Field(max_length=4096)
    wait: float = Field(default=0, ge=0, le=LONGEST_WAIT_SECONDS)


class ReadAnswer(_Body):
    positions: list[Place]
    records: list[Record] = Field(default_factory=list)
    ends: list[Place] | None = None
    """What a call of `ends` would now answer, if the server can tell that cheaply."""


def as_places(offsets: Offsets) -> list[Place]:
    return [(topic, number, offset) for (topic, number), offset in offsets.items()]


def as_offsets(places: list[Place]) -> Offsets:
    return {Partition(topic, number): offset for topic, number, offset in places}

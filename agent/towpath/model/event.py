"""The CloudEvents 1.0 envelope around everything on the bus."""

from datetime import datetime
from typing import ClassVar, Generic, Literal, TypeVar

from towpath.model.base import Model, Name
from towpath.model.tracing import Traceparent


class Payload(Model):
    """The `data` of an event."""

    event_type: ClassVar[str]


P = TypeVar("P", bound=Payload, covariant=True)


class Event(Model, Generic[P]):
    specversion: Literal["1.0"] = "1.0"
    id: str
    source: str
    type: str
    time: datetime
    subject: str | None = None
    datacontenttype: Literal["application/json"] = "application/json"
    installation: str
    """Signed with the rest, so that an event cannot be replayed into another installation."""
    expirytime: datetime | None = None
    """Requests: after this, it is refused."""
    onbehalfof: Name | None = None
    """Requests: the identity that the signer speaks for."""
    traceparent: Traceparent = None
    """The W3C trace context of the build. Given with a release, it is on every event about that release."""
    position: int | None = None
    """Journal entries: the place in the subject's chain, from 1."""
    previous: str | None = None
    """Journal entries: the SHA-256 of the entry before it in the chain."""
    revision: int | None = None
    """Journal entries: the revision of the configuration that it was decided under."""
    data: P

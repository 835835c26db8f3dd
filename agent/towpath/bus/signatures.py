"""Events to signed messages, and back. The signature covers the record's exact value."""

import os
from collections import Counter
from collections.abc import Container, Iterable
from datetime import UTC, datetime
from typing import Any, TypeVar, cast

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from towpath.bus.interface import Message, Record
from towpath.bus.keys import PrivateKey, is_signed_by
from towpath.model.documents.validation import mistakes_in
from towpath.model.errors import PermanentError
from towpath.model.events.envelope import Event, Payload

KEY_HEADER = "towpath-key"
SIGNATURE_HEADER = "towpath-signature"
CONTENT_TYPE = "application/cloudevents+json"

P = TypeVar("P", bound=Payload)

_EVENTS: dict[type[Payload], Any] = {}


class Unacceptable(PermanentError):
    """A record that must not be acted on. `kind` is one word from a small set, for counting."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class Signer:
    def __init__(self, key: PrivateKey, installation: str, source: str) -> None:
        self.key = key
        self._installation = installation
        self._source = source

    def event(self, data: P, subject: str | None = None, **attributes: Any) -> Event[P]:
        if "id" not in attributes:
            attributes["id"] = os.urandom(16).hex()
        if "time" not in attributes:
            attributes["time"] = datetime.now(UTC)
        return event_of(type(data))(
            source=self._source,
            type=data.event_type,
            subject=subject,
            installation=self._installation,
            data=data,
            **attributes,
        )

    def seal(self, topic: str, key: str, event: Event[Payload], partition: int | None = None) -> Message:
        value = event.__pydantic_serializer__.to_json(event, exclude_none=True)
        headers = {
            "content-type": CONTENT_TYPE,
            KEY_HEADER: self.key.public,
            SIGNATURE_HEADER: self.key.sign(value),
        }
        return Message(topic, key, value, headers, partition)

    def message(
        self,
        topic: str,
        key: str,
        data: Payload,
        partition: int | None = None,
        *,
        traceparent: str | None = None,
    ) -> Message:
        return self.seal(topic, key, self.event(data, key, traceparent=traceparent), partition)


def event_of(payload: type[P]) -> type[Event[P]]:
    if payload not in _EVENTS:
        _EVENTS[payload] = Event[payload]  # type: ignore[valid-type]
    return cast("type[Event[P]]", _EVENTS[payload])


def open_event(
    record: Record,
    installation: str,
    trusted_keys: Container[str],
    expected: Iterable[type[P]],
    *,
    is_verified: bool = False,
) -> Event[P]:
    """Nothing is parsed before the signature has been checked. `is_verified` says that the caller has."""
    key, signature = record.headers.get(KEY_HEADER), record.headers.get(SIGNATURE_HEADER)
    if record.value is None:
        raise Unacceptable("empty", "it has no value")
    if not key or not signature:
        raise Unacceptable("unsigned", "it is not signed")
    if key not in trusted_keys:
        raise Unacceptable("unknown-key", f"it is signed with {key[:60]}, which is not a known key")
    if not (is_verified or is_signed_by(key, signature, record.value)):
        raise Unacceptable("bad-signature", "its signature does not match its bytes")
    event = _parse(record.value, expected)
    if event.installation != installation:
        raise Unacceptable(
            "other-installation", f"it is meant for the installation {event.installation}, not {installation}"
        )
    return event


def _parse(value: bytes, expected: Iterable[type[P]]) -> Event[P]:
    try:
        # Unlike json.loads, it refuses what could not be written again: lone surrogates, deep nesting.
        fields = from_json(value, allow_inf_nan=False)
        event_type = fields["type"]
    except (ValueError, TypeError, KeyError):
        raise Unacceptable("malformed", "it is not a CloudEvent in JSON") from None
    payload = next((payload for payload in expected if payload.event_type == event_type), None)
    if payload is None:
        raise Unacceptable("unknown-type", f"its type {str(event_type)[:80]} is not known here")
    model = event_of(payload)
    try:
        event = model.model_validate(fields)
    except ValidationError as error:
        raise Unacceptable("malformed", "; ".join(map(str, mistakes_in(error, model)[:5]))[:1000]) from None
    # Such a time would fail only later, when it is compared or added to.
    if _has_a_bad_time(event):
        raise Unacceptable("malformed", "a time in it has no time zone, or is out of range")
    return event


def _has_a_bad_time(event: BaseModel) -> bool:
    values: list[Any] = [event]
    for value in values:
        kind = type(value)
        if value is None or kind is str or kind is int:
            continue
        if kind is list or kind is tuple:
            values += value
        elif kind is dict:
            values += value.values()
        elif kind is datetime:
            if value.tzinfo is None or not 1970 <= value.year < 9000:
                return True
        elif isinstance(value, BaseModel):
            values += vars(value).values()
    return False


class Refusals:
    """Counts refused records, and logs a sample that thins out, so that a flood cannot fill the log."""

    ALWAYS_LOGGED = 20

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()

    def note(self, record: Record, refusal: Unacceptable) -> None:
        self.counts[refusal.kind] += 1
        count = self.counts[refusal.kind]
        if count <= self.ALWAYS_LOGGED or count.bit_count() == 1:
            import structlog  # Commands rarely get here, and start sooner without it.

            structlog.get_logger().warning(
                "refused a record",
                topic=record.partition.topic,
                partition=record.partition.number,
                offset=record.offset,
                kind=refusal.kind,
                count=count,
                cause=str(refusal),
            )

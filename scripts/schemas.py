"""Writes JSON Schemas, AsyncAPI and OpenAPI from the models: `python -m scripts.schemas DIR`."""

import inspect
import json
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from towpath.bus import topics
from towpath.bus.signatures import CONTENT_TYPE, KEY_HEADER, SIGNATURE_HEADER, event_of
from towpath.model.documents.kinds import WRITTEN_KINDS, Document, PipelineSet
from towpath.model.documents.notification import Bookmark, Notice, SenderClaim
from towpath.model.events.catalog import FACTS
from towpath.model.events.discovery import FeedChecked
from towpath.model.events.envelope import Payload
from towpath.model.events.index import IndexPart
from towpath.model.events.plans import PlanReported
from towpath.model.events.promotion import Promotion
from towpath.model.events.request_catalog import REQUEST_EVENTS
from towpath.model.events.requests import Reply, RequestTaken, RevisionAdopted
from towpath.model.events.roll_call import RollCallPart
from towpath.model.events.status import Heartbeat, Status
from towpath.model.events.storage import CheckpointPart, EntryPart, ExportSealed, ImportBegun
from towpath.model.state.app import CurrentVersions
from towpath.model.state.product import Bulletin
from towpath.runtime.settings.bus import BusSettings
from towpath.runtime.settings.process import Settings
from towpath.server.api.openapi import describe

_PREFIX = BusSettings.model_fields["prefix"].default


class Channel(NamedTuple):
    topic: str
    description: str
    payloads: Sequence[type[Payload]]
    written_by_coordinator: bool


CHANNELS = [
    Channel(
        topics.REQUESTS, "From people and builds. The key is the app, or `_system`.", REQUEST_EVENTS, False
    ),
    Channel(
        topics.REPLIES,
        "The key of a reply is the request's id.",
        [Reply, RequestTaken, RevisionAdopted, PlanReported],
        True,
    ),
    Channel(topics.promotions("{cluster}"), "Orders to one cluster's agent.", [Promotion], True),
    Channel(
        topics.SHARED_ORDERS,
        "Orders to the clusters that come over HTTPS. The key begins with the cluster.",
        [Promotion],
        True,
    ),
    Channel(topics.STATUS, "Agents' reports. The key is the app.", [Status], False),
    Channel(
        topics.HEARTBEATS,
        "The key is the cluster, `CLUSTER/standby`, `_coordinator`, `_discovery/IDENTITY/HASH` "
        "or `_roll_call/INDEX`.",
        [Heartbeat, FeedChecked, RollCallPart],
        False,
    ),
    Channel(
        topics.JOURNAL,
        "Every decision, in a hash chain per key: the app, or `_system`.",
        [*FACTS, EntryPart],
        True,
    ),
    Channel(topics.INDEX, "Where in the journal each app's times and releases are.", [IndexPart], True),
    Channel(
        topics.CHECKPOINTS,
        "Shortcuts into the journal. The key is the partition.",
        [CheckpointPart, ImportBegun],
        True,
    ),
    Channel(
        topics.VERSIONS,
        "What each app runs, for `dependsOn`, and what products and their members tell each other. "
        "The key is the app, or `NAME/bulletin`.",
        [CurrentVersions, Bulletin],
        True,
    ),
    Channel(
        topics.NOTIFICATIONS,
        "What the servers have yet to send. A notice is also a webhook's body.",
        [Notice, Bookmark, SenderClaim],
        False,
    ),
]
# A seal ends an export file and is never on the bus.
EVENTS: list[type[Payload]] = [
    *(payload for channel in CHANNELS for payload in channel.payloads),
    ExportSealed,
]


class _Plain(GenerateJsonSchema):
    """Without the titles that only repeat a field's name, or defaults that say nothing."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        generated = super().default_schema(schema)
        if generated.get("default") is None or isinstance(generated["default"], dict):
            generated.pop("default", None)
        return generated


class _AsWritten(_Plain):
    """For editors: what people write has no unknown fields, and a number may stand for text."""

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        return {**super().model_schema(schema), "additionalProperties": False}

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        generated = super().generate_inner(schema)
        if generated.get("type") == "string" and not generated.keys() & {"enum", "const"}:
            return {**generated, "type": ["string", "number"]}
        return generated


@cache
def generate() -> dict[str, str]:
    """The text of every file, by its path."""
    schemas = {
        "settings.json": _schema(Settings, _AsWritten),
        "document.json": _schema(Document | PipelineSet, _AsWritten),
        **{f"documents/{name}.json": _schema(kind, _AsWritten) for name, kind in WRITTEN_KINDS.items()},
        **{_file(payload): _event_schema(payload) for payload in EVENTS},
        "asyncapi.json": _async_api(),
        "openapi.json": describe(),
    }
    return {path: json.dumps(schema, indent=1, ensure_ascii=False) + "\n" for path, schema in schemas.items()}


def _schema(model: Any, generator: type[GenerateJsonSchema]) -> dict[str, Any]:
    return {"$schema": generator.schema_dialect, **TypeAdapter(model).json_schema(schema_generator=generator)}


def _file(payload: type[Payload]) -> str:
    return f"events/{payload.event_type}.json"


def _event_schema(payload: type[Payload]) -> dict[str, Any]:
    schema = _schema(event_of(payload), _Plain)
    schema["properties"]["type"] = {"const": payload.event_type}
    return {**schema, "title": payload.event_type, "description": inspect.getdoc(payload)}


def _async_api() -> dict[str, Any]:
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "Towpath coordinator",
            "version": "1",
            "description": f"Signed CloudEvents. `{_PREFIX}` is the default of the setting `bus.prefix`.",
        },
        "defaultContentType": CONTENT_TYPE,
        "channels": {_name(channel): _channel(channel) for channel in CHANNELS},
        "operations": {
            _name(channel): {
                "action": "send" if channel.written_by_coordinator else "receive",
                "channel": {"$ref": f"#/channels/{_name(channel)}"},
            }
            for channel in CHANNELS
            if channel.topic != topics.NOTIFICATIONS
        },
        "components": {"schemas": {"headers": _headers()}},
    }


def _name(channel: Channel) -> str:
    return channel.topic.partition(".")[0]


def _channel(channel: Channel) -> dict[str, Any]:
    messages = {
        payload.__name__: {
            "name": payload.event_type,
            "summary": (inspect.getdoc(payload) or "").partition("\n")[0],
            "headers": {"$ref": "#/components/schemas/headers"},
            "payload": {"$ref": _file(payload)},
        }
        for payload in channel.payloads
    }
    described = {"address": _PREFIX + channel.topic, "description": channel.description, "messages": messages}
    if "{cluster}" in channel.topic:
        return {**described, "parameters": {"cluster": {"description": "The name of a Cluster."}}}
    return described


def _headers() -> dict[str, Any]:
    return {
        "type": "object",
        "required": [KEY_HEADER, SIGNATURE_HEADER],
        "properties": {
            "content-type": {"const": CONTENT_TYPE},
            KEY_HEADER: {"type": "string", "description": "`ed25519:` and the public key in base64."},
            SIGNATURE_HEADER: {"type": "string", "description": "Of the record's exact value, in base64."},
        },
    }


def write(folder: Path) -> None:
    files = {folder / path: text for path, text in generate().items()}
    for stale in {*folder.glob("events/towpath.*.json"), *folder.glob("documents/*.json")} - files.keys():
        stale.unlink()
    for file, text in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit("usage: python -m scripts.schemas DIR")
    write(Path(sys.argv[1]))

"""The OpenAPI document: the routes as FastAPI sees them, and the events that they read for themselves."""

from functools import cache
from typing import Any

from fastapi import FastAPI
from pydantic.json_schema import models_json_schema

from towpath.bus.signatures import CONTENT_TYPE
from towpath.model.base import Model
from towpath.model.events import api
from towpath.model.events.request_catalog import API_REQUESTS
from towpath.server.api.envelopes import Envelope
from towpath.server.api.routers import ROUTERS

_REFERENCE = "#/components/schemas/{model}"
_BODIES: tuple[type[Model], ...] = (Envelope, api.SignInCode, *API_REQUESTS)
_CDEVENT = {
    "type": "object",
    "required": ["context", "subject"],
    "description": "A CDEvent 0.4 or 0.5. Only `artifact.published` starts a release.",
}


@cache
def describe() -> dict[str, Any]:
    application = FastAPI(
        title="Towpath",
        version="1",
        description="Requests in, and the state and the journal out.",
        separate_input_output_schemas=False,
        generate_unique_id_function=lambda route: route.name,
    )
    for router in ROUTERS:
        application.include_router(router)
    document = application.openapi()
    _drop_unused_422(document)
    schemas = document["components"]["schemas"]
    _, bodies = models_json_schema([(model, "validation") for model in _BODIES], ref_template=_REFERENCE)
    document["components"]["schemas"] = dict(
        sorted({**bodies["$defs"], "CdEvent": _CDEVENT, **schemas}.items())
    )
    operation = document["paths"][api.EVENTS]["post"]
    operation["requestBody"] = _event_body()
    operation["parameters"] += [
        {"name": f"ce-{name}", "in": "header", "description": "In binary mode.", "schema": {"type": "string"}}
        for name in Envelope.model_fields
        if name != "data"
    ]
    return document


def _drop_unused_422(document: dict[str, Any]) -> None:
    """FastAPI documents its own answer to a bad parameter. Ours is 400."""
    for path, operations in document["paths"].items():
        for operation in operations.values() if path != api.EVENTS else ():
            operation["responses"].pop("422", None)
    for name in ("HTTPValidationError", "ValidationError"):
        document["components"]["schemas"].pop(name, None)


def _event_body() -> dict[str, Any]:
    types = {request.__name__: {"const": request.event_type} for request in API_REQUESTS}
    types["CdEvent"] = {"pattern": r"^dev\.cdeventsx?\."}
    structured = [{"properties": {"type": kind, "data": _reference(name)}} for name, kind in types.items()]
    return {
        "required": True,
        "content": {
            CONTENT_TYPE: {"schema": {"allOf": [_reference("Envelope"), {"oneOf": structured}]}},
            "application/json": {"schema": {"anyOf": list(map(_reference, types))}},
        },
    }


def _reference(name: str) -> dict[str, str]:
    return {"$ref": _REFERENCE.format(model=name)}

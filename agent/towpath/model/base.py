"""The base of every model, and the field types they share."""

import ast
import hashlib
import inspect
import json
import re
import textwrap
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import cache
from itertools import pairwise
from typing import Annotated, Any, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    GetJsonSchemaHandler,
    PlainSerializer,
    PlainValidator,
    WithJsonSchema,
)
from pydantic.alias_generators import to_camel
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema

from towpath.model.text.durations import format_duration, parse_duration
from towpath.model.text.scalars import typed_unless_lossy

KubeObject = dict[str, Any]
_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False)
# pydantic asks each factory for its signature, which for a built-in type means tokenizing its docstring.
_PLAIN_FACTORIES: dict[object, Callable[[], object]] = {list: lambda: [], dict: lambda: {}}  # noqa: PIE807


class Mutable(BaseModel):
    """camelCase outside, snake_case inside. Unknown fields are ignored, so that versions can mix."""

    model_config = ConfigDict(
        alias_generator=cache(to_camel),
        validate_by_name=True,
        serialize_by_alias=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        for field in cls.model_fields.values():
            field.default_factory = _PLAIN_FACTORIES.get(field.default_factory, field.default_factory)

    @classmethod
    def model_rebuild(cls, **options: Any) -> bool | None:
        """Parts first. pydantic reuses a part that is built, and builds any other anew in each whole."""
        for field in cls.model_fields.values():
            for part in models_in(field.annotation):
                if not part.__pydantic_complete__:
                    part.model_rebuild()
        return super().model_rebuild(**options)

    @classmethod
    def __get_pydantic_json_schema__(
        cls, core_schema: CoreSchema, handler: GetJsonSchemaHandler, /
    ) -> JsonSchemaValue:
        schema = handler(core_schema)
        properties = handler.resolve_ref_schema(schema).get("properties", {})
        for name, doc in _field_docs(cls).items():
            if (described := properties.get(cls.model_fields[name].alias)) is not None:
                described["description"] = doc
        return schema

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)


class Model(Mutable):
    model_config = ConfigDict(frozen=True)


def models_in(annotation: object) -> Iterator[type[Mutable]]:
    if isinstance(annotation, type) and issubclass(annotation, Mutable):
        yield annotation
    for argument in get_args(annotation):
        yield from models_in(argument)


def content_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def canonical_json(value: object) -> bytes:
    return _CANONICAL.encode(value).encode()


def text_like(pattern: str, expected: str) -> tuple[AfterValidator, WithJsonSchema]:
    """Annotations for text of one shape, with an error in words instead of the pattern."""
    return AfterValidator(_matcher(pattern, expected)), WithJsonSchema(
        {"type": "string", "pattern": f"^({pattern})$"}
    )


def _matcher(pattern: str, expected: str) -> Callable[[str], str]:
    compiled = cache(lambda: re.compile(pattern))

    def check(text: str) -> str:
        if not compiled().fullmatch(text):
            raise ValueError(f"{text!r} is not {expected}")
        return text

    return check


NAME_PATTERN = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
SHARED = "_shared"
"""Stands for all clusters that come over HTTPS in the name of a topic. No cluster can be called so."""

Name = Annotated[
    str, *text_like(NAME_PATTERN, "a name: up to 63 lower-case letters, digits and inner dashes")
]
Version = Annotated[
    str, *text_like(r"[A-Za-z0-9][-A-Za-z0-9._+]{0,127}", "a version: up to 128 letters, digits and . _ + -")
]
_REVISION = r"[^-\x00-\x20\x7f~^:?*\[\\][^\x00-\x20\x7f~^:?*\[\\]*"
Revision = Annotated[str, *text_like(_REVISION, "a Git ref or commit")]
SourceRevision = Annotated[
    str,
    *text_like(_REVISION + r"|sha256:[0-9a-f]{64}", "a Git ref or commit, or an artifact's tag or digest"),
]
PublicKey = Annotated[
    str, *text_like(r"ed25519:[A-Za-z0-9+/]{43}=", "a public key, as `towpath keygen` prints it")
]
Duration = Annotated[
    timedelta,
    PlainValidator(parse_duration),
    PlainSerializer(format_duration, return_type=str, when_used="json"),
    WithJsonSchema({"type": "string", "examples": ["90s", "10m", "1h30m", "2d"]}),
]
Values = Annotated[dict[str, Any], BeforeValidator(typed_unless_lossy)]
Value = Annotated[Any, BeforeValidator(typed_unless_lossy)]


def _field_docs(model: type[BaseModel]) -> dict[str, str]:
    """The docstrings under a model's fields, for its schema.

    pydantic's `use_attribute_docstrings` parses every model's source on import, which slows each start.
    """
    docs: dict[str, str] = {}
    for ancestor in reversed(model.__mro__):
        if ancestor.__module__.startswith("towpath.") and inspect.get_annotations(ancestor):
            docs |= _declared_by(ancestor)
    return {name: doc for name, doc in docs.items() if doc and name in model.model_fields}


@cache
def _declared_by(ancestor: type) -> dict[str, str]:
    body = ast.parse(textwrap.dedent(inspect.getsource(ancestor))).body[0]
    assert isinstance(body, ast.ClassDef)
    docs = {}
    for statement, following in pairwise([*body.body, None]):
        if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
            match following:
                case ast.Expr(value=ast.Constant(value=str(text))):
                    docs[statement.target.id] = inspect.cleandoc(text)
                case _:
                    docs[statement.target.id] = ""
    return docs

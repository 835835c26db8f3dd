"""Strict reading of what people write, with errors in their words."""

import difflib
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from towpath.model.base import Model, Name
from towpath.model.errors import InputError
from towpath.model.yaml_text import FieldPath

M = TypeVar("M", bound=BaseModel)

_WORDING = {
    "missing": "is required",
    "model_type": "should be a mapping",
    "dict_type": "should be a mapping",
    "list_type": "should be a list",
    "string_type": "should be text",
    "int_parsing": "should be a whole number",
    "bool_parsing": "should be true or false",
    "too_short": "should not be empty",
}


class Mistake(Model):
    path: FieldPath
    message: str

    def __str__(self) -> str:
        dotted = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.path)
        return f"{dotted.removeprefix('.')}: {self.message}" if dotted else self.message


class Invalid(InputError):
    def __init__(self, mistakes: list[Mistake]) -> None:
        super().__init__("\n".join(map(str, mistakes)))
        self.mistakes = mistakes


def validate_strictly(model: type[M], data: object, context: object = None) -> M:
    try:
        written = _without_empty_fields(data, [model])
        return model.model_validate(written, extra="forbid", by_name=False, context=context)
    except ValidationError as error:
        raise Invalid(mistakes_in(error, model)) from None


def mistakes_in(error: ValidationError, model: type[BaseModel]) -> list[Mistake]:
    return [
        Mistake(
            path=tuple(part for part in detail["loc"] if part != "[key]"), message=_explain(detail, model)
        )
        for detail in error.errors()
    ]


def checked_name(flag: str, text: str) -> str:
    try:
        return TypeAdapter(Name).validate_python(text)
    except ValidationError as error:
        raise InputError(f"{flag}: {mistakes_in(error, Model)[0]}") from None


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """The tail of a message about an unknown name."""
    names = sorted(known)
    if near := difflib.get_close_matches(wrong, names, n=1):
        return f"; did you mean {near[0]}?"
    return f"; known: {', '.join(names[:12])}{', …' if len(names) > 12 else ''}" if names else ""


def _explain(detail: ErrorDetails, model: type[BaseModel]) -> str:
    if detail["type"] == "extra_forbidden":
        *parents, name = detail["loc"]
        for part in parents:
            model = next(_models_in(_fields(model).get(str(part))), model)
        return "unknown field" + suggestion(str(name), _fields(model))
    return _WORDING.get(detail["type"], detail["msg"].removeprefix("Value error, ").removeprefix("Input "))


def _fields(model: type[BaseModel]) -> dict[str, Any]:
    return {field.alias or name: field.annotation for name, field in model.model_fields.items()}


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _without_empty_fields(data: Any, models: list[type[BaseModel]]) -> Any:
    """A field with nothing after its colon, as left by commenting out its lines, counts as absent."""
    if not models:
        return data
    if isinstance(data, list):
        return [_without_empty_fields(item, models) for item in data]
    if not isinstance(data, dict):
        return data
    fields = _fields(models[0])
    return {
        key: _without_empty_fields(value, list(_models_in(fields[key])) if key in fields else models)
        for key, value in data.items()
        if value is not None or key not in fields
    }

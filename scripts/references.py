"""Writes the manual's references from the models and commands: `python -m scripts.references DIR`."""

import inspect
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import typer

from scripts.schemas import CHANNELS
from towpath.cli.main import build
from towpath.model.base import Mutable, models_in
from towpath.model.documents.kinds import WRITTEN_KINDS, Metadata
from towpath.runtime.settings.process import Settings

_NOTICE = "<!-- `make schemas` writes this page from the code. -->"
_TYPE_NAMES = {"string": "text", "integer": "whole number", "object": "mapping", "null": ""}

Titles = dict[type[Mutable], str]
"""The models of one page, in order, with their headings."""


def generate() -> dict[str, str]:
    """The text of every page, by its name."""
    pages = {"documents": _documents(), "settings": _settings(), "commands": _commands(), "events": _events()}
    return {f"{name}.md": "\n\n".join([_NOTICE, *blocks]) + "\n" for name, blocks in pages.items()}


def _documents() -> Iterator[str]:
    yield "# Documents"
    yield "Each has `apiVersion: towpath/v1`, a `kind`, [`metadata`](#metadata) and a `spec`."
    titles: Titles = {}
    for name, kind in WRITTEN_KINDS.items():
        [spec] = models_in(kind.model_fields["spec"].annotation)
        titles |= {part: part.__name__ for _, part in _parts(spec, "") if part not in titles} | {spec: name}
    yield from _sections(titles | {Metadata: "Metadata"})


def _settings() -> Iterator[str]:
    yield "# Settings"
    yield "The fields of `towpath.yaml`. [Configuration](configuration.md#settings) says how it is found."
    titles: Titles = {}
    for path, part in _parts(Settings, ""):
        titles.setdefault(part, path or "The top level")
    yield from _sections(titles)


def _parts(model: type[Mutable], path: str) -> Iterator[tuple[str, type[Mutable]]]:
    yield path, model
    for field in model.model_fields.values():
        for part in models_in(field.annotation):
            yield from _parts(part, f"{path}.{field.alias}".removeprefix("."))


def _sections(titles: Titles) -> Iterator[str]:
    links = {model.__name__: f"[{title}](#{_anchor(title)})" for model, title in titles.items()}
    for model, title in titles.items():
        yield f"## {title}"
        if about := WRITTEN_KINDS.get(title, model).__doc__:
            yield inspect.cleandoc(about)
        schema = model.model_json_schema()
        defaults = model.model_construct().model_dump(mode="json", warnings=False)
        yield _table(
            ("field", "type", "default", "meaning"),
            (
                (
                    f"`{name}`",
                    _type(field, links),
                    "required" if name in schema.get("required", ()) else _default(field, defaults.get(name)),
                    field.get("description", ""),
                )
                for name, field in schema["properties"].items()
            ),
        )


def _type(schema: dict[str, Any], links: dict[str, str]) -> str:
    if "$ref" in schema:
        return links[schema["$ref"].rpartition("/")[2]]
    if choices := schema.get("anyOf"):
        return " or ".join(dict.fromkeys(filter(None, (_type(one, links) for one in choices))))
    if words := schema.get("enum"):
        return ", ".join(f"`{word}`" for word in words)
    if "items" in schema:
        return f"list of {_type(schema['items'], links)}"
    values = next(iter(schema.get("patternProperties", {}).values()), schema.get("additionalProperties"))
    if isinstance(values, dict):
        return f"mapping to {_type(values, links)}"
    if named := schema.get("format"):
        return {"path": "path", "password": "secret text"}.get(named, "text")
    return "duration" if "examples" in schema else _TYPE_NAMES.get(kind := schema.get("type", "any"), kind)


def _default(schema: dict[str, Any], value: object) -> str:
    """A part that has a section of its own shows its defaults there."""
    if "$ref" in json.dumps(schema) or value in (None, "", [], {}):
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _commands() -> Iterator[str]:
    yield "# Commands"
    yield "[Using the command line](cli.md) has the exit codes and examples."
    for words, command in _every_command(typer.main.get_command(build()), "towpath"):
        parameters = [one for one in command.params if not one.hidden]
        yield f"## {words}"
        yield inspect.cleandoc(command.help)
        yield _table(
            ("takes", "meaning"), ((_usage(one, typer.Context(command)), _meaning(one)) for one in parameters)
        )


def _every_command(command: Any, words: str) -> Iterator[tuple[str, Any]]:
    for name, inner in getattr(command, "commands", {}).items():
        yield from _every_command(inner, f"{words} {name}")
    if not hasattr(command, "commands"):
        yield words, command


def _usage(parameter: Any, context: typer.Context) -> str:
    if parameter.param_type_name == "argument":
        is_plain = parameter.required or parameter.metavar.startswith("[")
        return f"`{parameter.metavar}`" if is_plain else f"`[{parameter.metavar}]`"
    return f"`{parameter.get_help_record(context)[0]}`"


def _meaning(parameter: Any) -> str:
    is_option = parameter.param_type_name == "option"
    default = f" By default `{parameter.default}`." if parameter.default else ""
    return str(parameter.help + (" Required." if parameter.required and is_option else default))


def _events() -> Iterator[str]:
    yield "# Events"
    yield "Each links to its JSON Schema. [The bus](bus.md) says how they are signed."
    for channel in CHANNELS:
        yield f"## {channel.topic}"
        yield channel.description
        yield _table(
            ("type", "meaning"),
            (
                (f"[`{one.event_type}`](../../schemas/events/{one.event_type}.json)", one.__doc__ or "")
                for one in channel.payloads
            ),
        )


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ([" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in (heading, *rows))
    first, *rest = (f"| {' | '.join(cells)} |" for cells in lines)
    return "\n".join([first, "|" + "---|" * len(heading), *rest])


def _anchor(title: str) -> str:
    return title.lower().replace(".", "").replace(" ", "-")


if __name__ == "__main__":
    for name, text in generate().items():
        Path(sys.argv[1], name).write_text(text, encoding="utf-8")

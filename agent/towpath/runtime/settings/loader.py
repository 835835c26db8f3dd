"""Finds the settings file and lays TOWPATH_* variables over it.

pydantic-settings cannot read our variables, in which `_` stands both between sections and within names.
"""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, get_origin

from pydantic import BaseModel

from towpath.model.documents.validation import Invalid, is_model, plain_type, validate_strictly
from towpath.model.errors import InputError
from towpath.model.text.scalars import deferred_scalar
from towpath.model.text.yaml import YamlDocument, read_yaml
from towpath.runtime.files import read_file
from towpath.runtime.settings.base import with_home
from towpath.runtime.settings.client import ClientSettings
from towpath.runtime.settings.logins import read_logins

if TYPE_CHECKING:
    from towpath.runtime.settings.process import Settings

S = TypeVar("S", bound=ClientSettings)

DEFAULT_FILE = Path("towpath.yaml")


def load_settings(file: Path | None, variables: Mapping[str, str] = os.environ) -> "Settings":
    return _validated(_whole_model(), *_find(file, variables))


def load_client_settings(file: Path | None, variables: Mapping[str, str] = os.environ) -> ClientSettings:
    """The services' sections are loaded only to check a file that has more than a client reads."""
    document, folder, variables = _find(file, variables)
    is_enough = document.data.keys() <= {field.alias for field in ClientSettings.model_fields.values()}
    return _validated(ClientSettings if is_enough else _whole_model(), document, folder, variables)


def _whole_model() -> "type[Settings]":
    from towpath.runtime.settings.process import Settings

    return Settings


def _find(file: Path | None, variables: Mapping[str, str]) -> tuple[YamlDocument, Path, Mapping[str, str]]:
    """What is written, the folder where its paths start, and the variables to lay over it."""
    if file is None and variables.get("TOWPATH_CONFIG"):
        file = Path(variables["TOWPATH_CONFIG"])
    if file is None and DEFAULT_FILE.exists():
        file = DEFAULT_FILE
    if file is None and not (variables.get("TOWPATH_BUS_URL") or variables.get("TOWPATH_SERVER_URL")):
        if (url := read_logins(variables).current) is None:
            raise InputError(
                "no settings: pass --config, set TOWPATH_CONFIG or TOWPATH_SERVER_URL, "
                f"write ./{DEFAULT_FILE}, or run `towpath login URL`"
            )
        variables = {**variables, "TOWPATH_SERVER_URL": url}
    document = _read(file) if file else YamlDocument("the environment", 0, {})
    return document, file.absolute().parent if file else Path.cwd(), variables


def _validated(model: type[S], document: YamlDocument, folder: Path, variables: Mapping[str, str]) -> S:
    set_by = _overlay(model, document.data, variables)
    try:
        settings = validate_strictly(model, document.data, context={"folder": folder})
    except Invalid as error:
        places = [
            next((name for path, name in set_by.items() if mistake.path[: len(path)] == path), None)
            or document.place(mistake.path)
            for mistake in error.mistakes
        ]
        raise InputError("\n".join(map("{}: {}".format, places, error.mistakes))) from None
    if not settings.bus.url.startswith("sqlite:"):
        return settings
    start = Path.cwd() if ("bus", "url") in set_by else folder
    database = start / _database_in(settings.bus.url)
    return settings.model_copy(update={"bus": settings.bus.model_copy(update={"url": f"sqlite:{database}"})})


def _database_in(url: str) -> Path:
    try:
        return with_home(Path(url.removeprefix("sqlite:").removeprefix("//")))
    except ValueError as error:
        raise InputError(f"bus.url: {error}") from None


def _read(file: Path) -> YamlDocument:
    documents = read_yaml(read_file(file), str(file), deferred_scalar, with_lines=True)
    if len(documents) > 1 or (documents and not isinstance(documents[0].data, dict)):
        raise InputError(f"{documents[-1].place()}: settings are one mapping")
    return documents[0] if documents else YamlDocument(str(file), 1, {})


def _overlay(
    model: type[BaseModel], data: dict[str, Any], variables: Mapping[str, str]
) -> dict[tuple[str, ...], str]:
    set_by = {}
    for name, path, kind in _variables(model, "TOWPATH", ()):
        if not (text := variables.get(name)):
            continue
        section = data
        for part in path[:-1]:
            if not isinstance(section.get(part), dict):
                section[part] = {}
            section = section[part]
        section[path[-1]] = _parse(name, text, kind)
        set_by[path] = name
    return set_by


def _parse(name: str, text: str, kind: object) -> object:
    if kind is Path and not text.startswith("~"):
        return str(Path(text).absolute())
    if kind is list and not text.startswith("["):
        return [item.strip() for item in text.split(",")]
    if kind in (list, dict):
        return next((document.data for document in read_yaml(text.encode(), name, deferred_scalar)), None)
    return text


def _variables(
    model: type[BaseModel], prefix: str, at: tuple[str, ...]
) -> Iterator[tuple[str, tuple[str, ...], object]]:
    for name, field in model.model_fields.items():
        variable, path = f"{prefix}_{name.upper()}", (*at, field.alias or name)
        kind = plain_type(field.annotation)
        if is_model(kind):
            yield from _variables(kind, variable, path)
        else:
            yield variable, path, get_origin(kind) or kind

"""Reads generated parameters back from the objects that they went into."""

import base64
import contextlib
import re
from collections.abc import Iterator
from typing import Any

from towpath.model.base import KubeObject
from towpath.render.request import LiveTarget
from towpath.render.templates.processing import Template, process

# No template holds this character, so it can stand in for a value that is not known yet.
_MARK = "\0"
_WHOLE_FIELD = re.compile(rf"{_MARK}\w+{_MARK}")


async def live_values(
    live: LiveTarget,
    template: Template,
    known: dict[str, str],
    wanted: set[str],
    namespace: str,
    *,
    secrets: bool,
) -> dict[str, str]:
    """Looks in the template's Secrets, or else in its other objects."""
    found: dict[str, str] = {}
    for expected in process(template, known | {name: f"{_MARK}{name}{_MARK}" for name in wanted}):
        match expected:
            case {"apiVersion": str(version), "kind": str(kind), "metadata": {"name": str(name)} as metadata}:
                findable = (
                    _MARK not in version + kind + name and metadata.get("namespace", namespace) == namespace
                )
                if findable and (kind == "Secret") == secrets and _holds_mark(expected):
                    actual = await live.read(version, kind, name)
                    found = dict(_read_back(expected, _as_written(actual or {}))) | found
    return found


def _holds_mark(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_holds_mark, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and _MARK in value


def _as_written(actual: KubeObject) -> KubeObject:
    """The server folds a Secret's stringData into its data."""
    if actual.get("kind") != "Secret":
        return actual
    texts = {}
    for key, encoded in (actual.get("data") or {}).items():
        with contextlib.suppress(ValueError):
            texts[key] = base64.b64decode(encoded).decode()
    return actual | {"stringData": texts}


def _read_back(expected: Any, actual: Any) -> Iterator[tuple[str, str]]:
    """Values that fill a whole field come last, so that they win over those cut from a longer text."""
    texts = sorted(_marked_texts(expected, actual), key=lambda pair: bool(_WHOLE_FIELD.fullmatch(pair[0])))
    for marked, text in texts:
        parts = marked.split(_MARK)
        literals, names = parts[0::2], parts[1::2]
        # Two values with nothing between them could be cut anywhere.
        if all(literals[1:-1]) and (
            found := re.fullmatch("(.+?)".join(map(re.escape, literals)), text, re.DOTALL)
        ):
            yield from zip(names, found.groups(), strict=True)


def _marked_texts(expected: Any, actual: Any) -> Iterator[tuple[str, str]]:
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key in expected:
            yield from _marked_texts(expected[key], actual.get(key))
    elif isinstance(expected, list) and isinstance(actual, list):
        by_name = {str(item.get("name")): item for item in actual if isinstance(item, dict)}
        for index, item in enumerate(expected):
            if isinstance(item, dict) and "name" in item:
                yield from _marked_texts(item, by_name.get(str(item["name"])))
            elif len(actual) == len(expected):
                yield from _marked_texts(item, actual[index])
    elif isinstance(expected, str) and _MARK in expected and isinstance(actual, str | int):
        yield expected, str(actual)

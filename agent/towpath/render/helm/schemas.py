"""Tells whether a chart's schemas reject anything besides a plan's decoys."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from towpath.render.helm.archives import ChartFiles, description, subcharts
from towpath.render.values.target import SecretValue

_HEADING = re.compile(r"^([^\s-]\S*):$", re.MULTILINE)
_REJECTED_VALUE = re.compile(
    r"^ *- at '(.*?)': (validation failed|'?(all|any|one)Of'? failed)?", re.MULTILINE
)
DECRYPTED = object()
"""Stands for a value of an encrypted file."""


def rejects_only_decoys(report: str, files: ChartFiles, name: str, values: dict[str, Any]) -> bool:
    """`values` has `DECRYPTED` or a SecretValue for each decoy.

    Helm's report has a section for each chart, with JSON pointers that start at that chart's own values.
    """
    decoys, roots = set(_decoy_pointers(values)), defaultdict(list)
    for chart, root in _charts_with_schemas(files, name):
        roots[chart].append(root)

    def is_decoy(root: tuple[str, ...], place: str) -> bool:
        depths = range(len(root) + 1) if place.startswith("/global/") else [len(root)]
        return any("".join(map(_segment, root[:depth])) + place in decoys for depth in depths)

    _, *parts = _HEADING.split(report)
    sections = [(roots[chart], _places(text)) for chart, text in zip(parts[::2], parts[1::2], strict=True)]
    # A heading does not say which of several charts with its name is meant, so it must hold for all.
    return bool(sections) and all(
        candidates and places and all(is_decoy(root, place) for root in candidates for place in places)
        for candidates, places in sections
    )


def _places(section: str) -> list[str]:
    lines = _REJECTED_VALUE.findall(section)
    choices = tuple(f"{place}/" for place, _, keyword in lines if keyword in ("any", "one"))
    # A line about a mapping may only head those about its values, or be about an alternative to them.
    return [
        place
        for place, heading, _ in lines
        if not (heading or f"{place}/".startswith(choices))
        or not any(other.startswith(f"{place}/") for other, *_ in lines)
    ]


def _charts_with_schemas(
    files: ChartFiles, name: str, root: tuple[str, ...] = ()
) -> Iterator[tuple[str, tuple[str, ...]]]:
    """What Helm calls each, and the keys that lead to its values."""
    about = description(files, "Chart.yaml", name)
    if files.get("values.schema.json"):
        yield root[-1] if root else str(about.get("name")), root
    listed = (description(files, "requirements.yaml", name) or about).get("dependencies") or []
    for own_name, subchart in subcharts(files, name):
        entries = (one for one in listed if isinstance(one, dict) and str(one.get("name")) == own_name)
        for alias in {str(one.get("alias") or own_name) for one in entries} or [own_name]:
            yield from _charts_with_schemas(subchart, name, (*root, alias))


def _decoy_pointers(value: Any, at: str = "") -> Iterator[str]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _decoy_pointers(item, at + _segment(key))
    elif value is DECRYPTED or isinstance(value, SecretValue):
        yield at


def _segment(key: object) -> str:
    return "/" + str(key).replace("~", "~0").replace("/", "~1")

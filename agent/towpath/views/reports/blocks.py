"""A document's layout, in no format yet. Every string in it is plain text, which each format escapes."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from towpath.views.reports.documents import Verdict

SIGNS: dict[Verdict, str] = {
    "passed": "✓",
    "failed": "✗",
    "rolled-back": "↩",
    "unproven": "?",
    "overridden": "!",
}


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Aside:
    """Shown smaller."""

    text: str


@dataclass(frozen=True)
class Badge:
    verdict: Verdict
    words: str

    @property
    def text(self) -> str:
        return f"{SIGNS[self.verdict]} {self.words}"


Span = str | Code | Aside | Badge
Cell = Span | list[Span]
"""A list is one line each."""


@dataclass(frozen=True)
class Paragraph:
    content: Cell


@dataclass(frozen=True)
class Fields:
    """Those with an empty value are left out."""

    rows: Sequence[tuple[str, Cell]]

    @property
    def filled(self) -> list[tuple[str, Cell]]:
        return [(label, value) for label, value in self.rows if value]


@dataclass(frozen=True)
class Table:
    columns: dict[str, int]
    """Each heading, and its share of the width."""
    rows: Sequence[Sequence[Cell]]
    caption: str = ""
    if_empty: str = ""


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence["Block"]
    badge: Badge | None = None


Block = Paragraph | Fields | Table | Section


@dataclass(frozen=True)
class Layout:
    title: str
    subject: str
    badge: Badge
    conclusion: str
    sections: Sequence[Section]
    footer: str


def lines_of(cell: Cell) -> list[Span]:
    return [span for span in (cell if isinstance(cell, list) else [cell]) if span]


def pairs(values: Mapping[str, Any], prefix: str = "") -> Iterator[Span]:
    for name, value in values.items():
        if isinstance(value, dict) and value:
            yield from pairs(value, f"{prefix}{name}.")
        else:
            yield Code(
                f"{prefix}{name}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
            )

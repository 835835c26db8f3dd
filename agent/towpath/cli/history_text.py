"""Happenings for a terminal, and for a spreadsheet."""

import csv
import io
from collections.abc import Sequence

from rich.text import Text

from towpath.cli.screen import badge, line
from towpath.model.durations import moment
from towpath.views.history import EVENTS, Happening
from towpath.views.phrases import remarks_on

_EVENT_WIDTH = max(map(len, EVENTS))
_COLUMNS = ("time", "event", "app", "version", "environment", "target", "by", "reason", "approvers", "commit")
_FORMULA_SIGNS = ("=", "+", "-", "@")


def happening_line(one: Happening) -> Text:
    remarks = remarks_on(one)
    return line(
        (f"{moment(one.time)}  ", "dim"),
        badge(one.event, one.event.ljust(_EVENT_WIDTH)),
        f" {one.summary}",
        (f" ({'; '.join(remarks)})" if remarks else "", "dim"),
    )


def as_csv(happenings: Sequence[Happening]) -> str:
    """Each annotation gets a column, so that a ticket can be sorted by."""
    keys = sorted({key for one in happenings for key in one.annotations})
    rows = [[*_COLUMNS, "summary", "entry", *(f"annotation:{key}" for key in keys)]]
    for one in happenings:
        fields = one.to_json() | {"approvers": " ".join(one.approvers)}
        cells = [fields.get(column, "") for column in _COLUMNS]
        cells += [one.summary, f"{one.chain}#{one.position}", *(one.annotations.get(key, "") for key in keys)]
        rows.append([f"'{cell}" if cell.lstrip().startswith(_FORMULA_SIGNS) else cell for cell in cells])
    text = io.StringIO()
    # Quoting every cell keeps it whole in a spreadsheet that splits at semicolons or tabs too.
    csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(rows)
    return text.getvalue().removesuffix("\n")

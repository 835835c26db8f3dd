"""Pieces of text that several commands print alike."""

from collections.abc import Iterable
from datetime import datetime

from rich.text import Text

from towpath.cli.screen import line, style_of
from towpath.model.durations import roughly
from towpath.views.findings import Finding
from towpath.views.journey import SETBACKS


def ago(time: datetime, now: datetime) -> str:
    return f"{roughly(now - time)} ago"


def next_line(remedy: str, indent: int) -> Text:
    return line(("next: ", "dim"), (remedy, "bold"), indent=indent)


def finding_lines(findings: Iterable[Finding], now: datetime | None = None, indent: int = 0) -> list[Text]:
    """Given `now`, each says how old it is."""
    lines = []
    for finding in findings:
        age = ""
        if now and finding.since:
            is_over = finding.state in ("succeeded", *SETBACKS)
            age = f" ({ago(finding.since, now) if is_over else 'for ' + roughly(now - finding.since)})"
        lines.append(line((finding.headline, style_of(finding.state)), (age, "dim"), indent=indent))
        lines += [line(detail, indent=indent + 2) for detail in finding.details]
        lines += [next_line(remedy, indent + 2) for remedy in finding.next]
    return lines

"""Findings as lines. They are apart from `screen`, so that a plain request imports no view."""

from collections.abc import Iterable
from datetime import datetime

from rich.text import Text

from towpath.cli.terminal.screen import ago, badge, line, next_line, style_of
from towpath.model.text.durations import roughly
from towpath.views.why.findings import Finding, fewer_warnings, shortened
from towpath.views.why.progress import SETBACKS


def finding_lines(
    findings: Iterable[Finding],
    now: datetime | None = None,
    indent: int = 0,
    hint: str | None = "-o json has them",
) -> list[Text]:
    """Given `now`, each says how old it is. `hint` says where to find what is left out, if any may be."""
    lines = []
    for whole in findings:
        finding = shortened(whole, hint) if hint else whole
        age = ""
        if now and finding.since:
            is_over = finding.state in ("succeeded", *SETBACKS)
            age = f" ({ago(finding.since, now) if is_over else 'for ' + roughly(now - finding.since)})"
        lines.append(line((finding.headline, style_of(finding.state)), (age, "dim"), indent=indent))
        lines += [line(detail, indent=indent + 2) for detail in finding.details]
        lines += [next_line(remedy, indent + 2) for remedy in finding.next]
    return lines


def warning_lines(warnings: list[str], hint: str | None) -> list[Text]:
    shown = fewer_warnings(warnings, hint) if hint else warnings
    return [line(badge("warning", f"warning: {one}"), indent=2) for one in shown]

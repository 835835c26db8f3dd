"""`status` and `history` for a terminal, and `history` for a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from rich.text import Text

from towpath.cli.terminal.findings import finding_lines
from towpath.cli.terminal.groups import ALL, group_words, narrowing
from towpath.cli.terminal.products import product_blocks
from towpath.cli.terminal.screen import Part, ago, badge, line, paragraphs, style_of, table
from towpath.model.text.durations import moment, roughly
from towpath.model.text.wording import listing
from towpath.rules.gates.freeze import unfreeze_command
from towpath.views.grouping import Group, TargetFilter
from towpath.views.history.events import EVENTS, HistoryEvent
from towpath.views.phrases import cluster_remarks, remarks_on, target_remarks
from towpath.views.status.environments import EnvironmentStatus
from towpath.views.status.groups import (
    MOST_APPS,
    app_in_words,
    foremost_concern,
    group_apps,
    group_clusters,
    group_findings,
    group_targets,
)
from towpath.views.status.matrix import (
    by_columns,
    foremost_stop,
    pressing_findings,
    state_in_words,
    taken_back,
    versions_held,
)
from towpath.views.status.overview import AppStatus, FleetStatus
from towpath.views.status.targets import TargetStatus
from towpath.views.why.findings import Finding
from towpath.views.why.subscriptions import without_repeats

_LOOK_OF_CONCERN = {"trouble": "failed", "unknown": "unknown", "waiting": "waiting", "moving": "running"}
_EVENT_WIDTH = max(map(len, EVENTS))
_COLUMNS = ("time", "event", "app", "version", "environment", "target", "by", "reason", "approvers", "commit")
_STYLES = {"+": "green", "-": "red"}
_FORMULA_SIGNS = ("=", "+", "-", "@")


def fleet_lines(status: FleetStatus, *, everything: bool, only: TargetFilter | None = None) -> list[Text]:
    blocks = product_blocks(status.products, status.time, everything=everything)
    groups = group_apps(status.apps, everything=everything)
    listed = [one.first for one in groups if one.is_single] if len(status.apps) > MOST_APPS else status.apps
    blocks += [_matrix(apps, columns) for columns, apps in by_columns(listed).items()]
    blocks.append(table(_app_group(one) for one in groups if not one.is_single))
    owners = {id(one): app.app for app in status.apps for one in pressing_findings(app)}
    findings = without_repeats([one for app in status.apps for one in pressing_findings(app)])
    blocks.append(_findings([(owners.get(id(one), ""), one) for one in findings], status.time, everything))
    if not status.apps:
        blocks.append([line("no pipeline is configured; see: towpath configure --help")])
    return _framed(status, blocks, everything, only)


def _app_group(group: Group[AppStatus]) -> list[Part]:
    concern = foremost_concern(group.first)
    words = f"{concern or 'well'}, in other ways" if group.is_mixed else app_in_words(group.first)
    look = _LOOK_OF_CONCERN[concern] if concern else "healthy" if words == "healthy" else "empty"
    names = "" if group.is_well else f"{listing(group.names)}; "
    return [(group.title("app"), "bold"), badge(look, words), line(names, (ALL, "dim"))]


def _findings(
    found: list[tuple[str, Finding]], now: datetime, everything: bool, indent: int = 0
) -> list[Text]:
    shown = found if everything else group_findings(found, ALL)
    return finding_lines((one for _, one in shown), now, indent, None if everything else ALL)


def app_lines(status: FleetStatus, *, everything: bool, only: TargetFilter | None = None) -> list[Text]:
    (app,) = status.apps
    about = f"  latest release {app.latest}" if app.latest else "  no release yet"
    blocks = [[line((app.app, "bold"), about, "" if app.has_pipeline else ", and its pipeline was deleted")]]
    blocks.append(finding_lines(app.findings, status.time))
    rows = [_environment_rows(there, status.time, everything) for there in app.environments]
    # One table keeps the columns of all environments in line.
    lines = iter(table(row for own in rows for row in own))
    for there, own in zip(app.environments, rows, strict=True):
        findings = _findings([(app.app, one) for one in there.findings], status.time, everything, indent=2)
        blocks.append([*(next(lines) for _ in own), *findings])
    return _framed(status, blocks, everything, only)


def _framed(
    status: FleetStatus, blocks: list[list[Text]], everything: bool, only: TargetFilter | None
) -> list[Text]:
    if status.coordinator is None:
        top = [line(f"as of {moment(status.time)}, by each target's last report until then")]
    else:
        trouble = status.coordinator.trouble
        top = [badge("unknown", f"{trouble}: all that follows is as last heard")] if trouble else []
    top += narrowing(only)
    whole = [top, *blocks, finding_lines(_freezes(status), status.time), _clusters(status, everything)]
    return paragraphs(whole)


def _matrix(apps: list[AppStatus], columns: tuple[str, ...]) -> list[Text]:
    rows = []
    for app in apps:
        cells = {there.name: _cell(there) for there in app.environments}
        rows.append([line((app.app, "bold")), *(cells.get(name, Text()) for name in columns)])
    return table(rows, heading=["APP", *(name.upper() for name in columns)])


def _cell(there: EnvironmentStatus) -> Text:
    word = (
        ""
        if there.state == "healthy" or (there.state == "empty" and there.activity)
        else state_in_words(there)
    )
    words = " ".join(filter(None, (versions_held(there), word)))
    marks = [badge(there.state, words)] if words else []
    if (stop := foremost_stop(there)) and (stop.state, there.state) != ("succeeded", "partial"):
        state = "partial" if stop.state == "succeeded" else stop.state
        marks.append(badge(state, state if [stop.version] == there.holds else f"{stop.version} {state}"))
    marks += [badge("rolled-back", taken_back(there))] if there.rolled_back else []
    marks += [badge("suspended")] if there.suspensions else []
    marks += [badge("frozen")] if there.frozen else []
    return Text(" ").join(marks)


def _environment_rows(there: EnvironmentStatus, now: datetime, everything: bool) -> list[list[Part]]:
    about = [f"current for {roughly(now - there.since)}"] if there.since else []
    about += ["frozen"] if there.frozen else []
    about += ["suspended"] if there.suspensions else []
    if override := there.override:
        about.append(f"{listing(override.gates)} overridden {override.attribution.in_words}")
    about += [] if there.targets else ["it has no target"]
    rows: list[list[Part]] = [
        [
            (there.name, "bold"),
            badge(there.state, state_in_words(there)),
            (there.current or "", "bold"),
            ("; ".join(about), "dim"),
        ]
    ]
    for group in group_targets(there.targets, everything=everything):
        one = group.first
        said = () if group.is_well else (target_remarks(one), *map(str, one.problems[:1]))
        words = "; ".join(filter(None, said))
        remarks = _remarks(one, now) if group.is_single else group_words(group, words)
        holds = "" if group.is_mixed else one.holds or ""
        rows.append([f"  {group.title('target')}", badge(one.state), holds, remarks])
    return rows


def _remarks(target: TargetStatus, now: datetime) -> Text:
    words = target_remarks(target)
    is_dated = target.since and target.state in ("healthy", "updating", "failed")
    age = f"for {roughly(now - target.since)}" if target.since and is_dated else ""
    return line((age, "dim"), "; " if age and words else "", words)


def _freezes(status: FleetStatus) -> Iterator[Finding]:
    for freeze in status.freezes:
        yield Finding(
            state="frozen",
            headline=f"{freeze.scope} is frozen {freeze.attribution.lasting(freeze.until)}",
            since=freeze.attribution.at,
            next=[unfreeze_command(freeze)],
        )


def _clusters(status: FleetStatus, everything: bool) -> list[Text]:
    if status.coordinator is None:
        return []
    rows: list[list[Part]] = []
    for group in group_clusters(status.clusters, everything=everything):
        one, words = group.first, cluster_remarks(group.first)
        rows.append(
            [
                group.title("cluster"),
                badge(one.state),
                _contact(one.last_contact, status.time) if group.is_single else "",
                "" if group.is_mixed else one.agent_version or "",
                group_words(group, words, style_of(one.state)),
            ]
        )
    coordinator = status.coordinator
    contact = _contact(coordinator.last_contact, status.time)
    rows.append([("(coordinator)", "dim"), badge(coordinator.state), contact, coordinator.version or "", ""])
    return table(rows, heading=["CLUSTER", "STATE", "LAST CONTACT", "VERSION", ""])


def _contact(time: datetime | None, now: datetime) -> str:
    return ago(time, now) if time else "never"


def event_lines(events: Iterable[HistoryEvent]) -> Iterator[Text]:
    for one in events:
        yield _line(one)
        for change in one.changes or ():
            yield line((change.document, "bold"), indent=4)
            yield from (line((text, _STYLES[text[0]]), indent=4) for text in change.diff)


def _line(one: HistoryEvent) -> Text:
    remarks = remarks_on(one)
    return line(
        (f"{moment(one.time)}  ", "dim"),
        badge(one.event, one.event.ljust(_EVENT_WIDTH)),
        f" {one.summary}",
        (f" ({'; '.join(remarks)})" if remarks else "", "dim"),
    )


def as_csv(events: Sequence[HistoryEvent]) -> str:
    """Each annotation gets a column, so that a ticket can be sorted by."""
    keys = sorted({key for one in events for key in one.annotations})
    rows = [[*_COLUMNS, "summary", "entry", *(f"annotation:{key}" for key in keys), "changes"]]
    for one in events:
        fields = one.to_json() | {"approvers": " ".join(one.approvers)}
        cells = [fields.get(column, "") for column in _COLUMNS]
        cells += [one.summary, f"{one.chain}#{one.position}", *(one.annotations.get(key, "") for key in keys)]
        cells.append(
            "\n".join(text for change in one.changes or () for text in (change.document, *change.diff))
        )
        rows.append([f"'{cell}" if cell.lstrip().startswith(_FORMULA_SIGNS) else cell for cell in cells])
    text = io.StringIO()
    # Quoting every cell keeps it whole in a spreadsheet that splits at semicolons or tabs too.
    csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(rows)
    return text.getvalue().removesuffix("\n")

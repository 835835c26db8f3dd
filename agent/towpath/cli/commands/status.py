"""What is where, and what has happened."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from towpath.cli import completion
from towpath.cli.options import ConfigFile, Format, Output, parse_moment
from towpath.cli.request_flags import OnlyClusters, OnlyEnvironments, OnlyNamespaces
from towpath.cli.terminal.output import show, show_json, tell
from towpath.model.errors import InputError

if TYPE_CHECKING:
    from towpath.views.history.events import HistoryEvent, Selection

commands = typer.Typer()


class HistoryFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    CSV = "csv"


AnyApp = Annotated[
    str | None, typer.Argument(metavar="APP", help="By default every app.", autocompletion=completion.apps)
]
OnlyVersions = Annotated[
    list[str] | None,
    typer.Option(
        "--release",
        metavar="VERSION",
        help="Only this release. May be repeated.",
        autocompletion=completion.versions,
    ),
]
OnlyBy = Annotated[
    list[str] | None,
    typer.Option("--by", metavar="NAME", help="Only what this identity did. May be repeated."),
]
OnlyEvents = Annotated[
    list[str] | None,
    typer.Option("--event", metavar="NAME", help="Only these, like failed,drifted. May be repeated."),
]
Since = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="From then on, like 2h, 2026-07-01 or 2026-07-01T09:30 (UTC)."),
]


@commands.command()
def status(
    app: Annotated[
        str | None,
        typer.Argument(
            metavar="APP",
            help="Or several, like `'shop-*'`. By default every app.",
            autocompletion=completion.apps,
        ),
    ] = None,
    environments: OnlyEnvironments = None,
    clusters: OnlyClusters = None,
    namespaces: OnlyNamespaces = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="As it was then, like 2h or 2026-07-01T09:30 (UTC).")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="List every app, target, cluster and finding.")
    ] = False,
    config: ConfigFile = None,
    output: Output = Format.TEXT,
) -> None:
    """Show what is where, and what is stuck. With APP, down to its targets."""
    from towpath.cli.queries.status import read_status
    from towpath.cli.terminal.screen import print_lines
    from towpath.cli.terminal.status import app_lines, fleet_lines
    from towpath.runtime.lifetime import run_main
    from towpath.views.grouping import TargetFilter

    only, moment = TargetFilter.of(clusters, namespaces), parse_moment("--at", at, ends_a_period=True)
    view = run_main(read_status(config, app, environments or [], moment, only))
    if app and "*" in app and not (view.apps or view.products or only):
        raise InputError(f"no app matches {app}")
    targets = (one.target for each in view.apps for there in each.environments for one in there.targets)
    only.require_among(targets, app or "any app")
    if output is Format.JSON:
        show_json(view.to_json())
    else:
        lines = app_lines if app and "*" not in app and not view.products else fleet_lines
        print_lines(lines(view, everything=everything, only=only))


@commands.command()
def watch(
    app: AnyApp = None,
    environments: OnlyEnvironments = None,
    versions: OnlyVersions = None,
    event: OnlyEvents = None,
    by: OnlyBy = None,
    since: Since = None,
    everything: Annotated[
        bool, typer.Option("--all", help="A line for each target, however many do the same.")
    ] = False,
    config: ConfigFile = None,
    output: Output = Format.TEXT,
) -> None:
    """Print what happens as it happens, until interrupted. JSON comes as one object a line."""
    from towpath.cli.queries.history import follow_history_events
    from towpath.cli.terminal.screen import print_lines
    from towpath.cli.terminal.status import event_lines
    from towpath.cli.terminal.watch import EventCounter
    from towpath.runtime.lifetime import run_main

    counter = EventCounter()

    def print_some(events: "list[HistoryEvent]") -> None:
        if output is Format.TEXT:
            if shown := events if everything else list(counter.lines_for(events, datetime.now(UTC))):
                print_lines(event_lines(shown))
            return
        for one in events:
            show_json(one.to_json(), one_line=True)

    selection = _selection(app, environments, versions, by, event, since, None, with_progress=True)
    run_main(follow_history_events(config, selection, print_some), is_service=True)


@commands.command()
def history(
    app: AnyApp = None,
    environments: OnlyEnvironments = None,
    versions: OnlyVersions = None,
    event: OnlyEvents = None,
    by: OnlyBy = None,
    since: Since = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Up to then. A date is included.")] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Also each wait and each target's progress.")
    ] = False,
    config: ConfigFile = None,
    output: Annotated[
        HistoryFormat, typer.Option("--output", "-o", help="How to print the result.")
    ] = HistoryFormat.TEXT,
) -> None:
    """List who changed what, when and why, oldest first."""
    from towpath.cli.queries.history import read_history_events
    from towpath.cli.terminal.screen import print_lines
    from towpath.cli.terminal.status import as_csv, event_lines
    from towpath.cli.terminal.watch import with_counts
    from towpath.runtime.lifetime import run_main

    if everything and event:
        raise InputError("give either --all or --event")
    selection = _selection(app, environments, versions, by, event, since, until, with_progress=everything)
    events = run_main(read_history_events(config, selection))
    if output is HistoryFormat.JSON:
        show_json([one.to_json() for one in events])
    elif output is HistoryFormat.CSV:
        show(as_csv(events))
    elif events:
        print_lines(event_lines(events if everything or event else with_counts(events)))
    else:
        tell("nothing in the journal matches")


def _selection(
    app: str | None,
    environments: list[str] | None,
    versions: list[str] | None,
    by: list[str] | None,
    events: list[str] | None,
    since: str | None,
    until: str | None,
    *,
    with_progress: bool,
) -> "Selection":
    from towpath.model.documents.validation import suggestion
    from towpath.views.history.events import EVENTS, MILESTONES, Selection

    names = [name.strip() for text in events or () for name in text.split(",")]
    for name in names:
        if name not in EVENTS:
            raise InputError(f"--event: there is no event {name!r}{suggestion(name, EVENTS)}")
    begin, end = parse_moment("--since", since), parse_moment("--until", until, ends_a_period=True)
    if begin and end and begin >= end:
        raise InputError("--since is not before --until")
    events = names or list(EVENTS if with_progress else MILESTONES)
    return Selection(events, app, environments or (), versions or (), begin, end, by or ())

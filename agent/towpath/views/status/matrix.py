"""The fleet as a table of apps and environments, and a pipeline as a graph."""

from collections.abc import Sequence
from typing import Literal

from towpath.views.status.environments import EnvironmentStatus
from towpath.views.status.overview import AppStatus
from towpath.views.why.findings import Finding
from towpath.views.why.progress import Stop

Concern = Literal["trouble", "unknown", "waiting", "moving"]
"""Most pressing first."""
_MOST_COLUMNS = 6
_ROUTINE = ("manual", "succeeded", "prepared")
_CONCERNS: dict[str, Concern] = {
    **dict.fromkeys(
        ("unhealthy", "failed", "aborted", "diverged", "drifted", "behind", "partial", "exposed"), "trouble"
    ),
    **dict.fromkeys(("failing", "silent", "refused"), "trouble"),
    **dict.fromkeys(("preparing", "running", "updating"), "moving"),
    "unknown": "unknown",
    "waiting": "waiting",
    "suspended": "waiting",
}


def by_columns(apps: Sequence[AppStatus]) -> dict[tuple[str, ...], list[AppStatus]]:
    """Apps share a table for as long as it stays narrow. In each, they keep their order."""
    place = {one.app: number for number, one in enumerate(apps)}
    tables: list[tuple[list[str], list[AppStatus]]] = []
    for app in sorted(apps, key=lambda one: -len(one.environments)):
        names = [there.name for there in app.environments]
        for columns, members in tables:
            if len({*columns, *names}) <= max(_MOST_COLUMNS, len(columns)):
                columns += [name for name in names if name not in columns]
                members.append(app)
                break
        else:
            tables.append((names, [app]))
    return {tuple(columns): sorted(members, key=lambda one: place[one.app]) for columns, members in tables}


def versions_held(there: EnvironmentStatus) -> str:
    return "/".join(there.holds) if len(there.holds) <= 2 else f"{len(there.holds)} versions"


def state_in_words(there: EnvironmentStatus) -> str:
    return f"partial, {there.partial}" if there.state == "partial" else there.state


def taken_back(there: EnvironmentStatus) -> str:
    mark = there.rolled_back
    others = [version for version in mark.left if version != mark.to] if mark else []
    return " ".join([*others[:1], "rolled back"])


def foremost_stop(there: EnvironmentStatus) -> Stop | None:
    """The one that a cell has room for, unless the environment's own state already tells of it."""
    stops = [stop for stop in there.activity if stop.state == "running"] or there.activity
    if not stops or (stops[-1].version in there.holds and there.state in ("updating", "failed")):
        return None
    return stops[-1]


def pressing_findings(app: AppStatus) -> list[Finding]:
    findings = (one for there in app.environments for one in there.findings)
    return [*app.findings, *(one for one in findings if one.state not in _ROUTINE)]


def concern_of(state: str) -> Concern | None:
    return _CONCERNS.get(state)


def concerns_of(app: AppStatus) -> set[Concern]:
    states: list[str] = [there.state for there in app.environments]
    states += [stop.state for there in app.environments for stop in there.activity]
    states += ["suspended" for there in app.environments if there.suspensions]
    states += [one.state for there in app.environments for one in there.findings if one.state == "exposed"]
    states += [one.state for one in app.findings]
    concerns = set(filter(None, map(concern_of, states)))
    # Between two waves it is partial, and that is no trouble.
    is_only_partial = all(concern_of(one) != "trouble" or one == "partial" for one in states)
    return concerns - {"trouble"} if is_only_partial and "running" in states else concerns

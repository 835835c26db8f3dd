"""The fleet as a table of apps and environments."""

from collections.abc import Iterable
from typing import Literal

from towpath.views.findings import Finding
from towpath.views.journey import Stop
from towpath.views.status import AppStatus, EnvironmentStatus

Concern = Literal["trouble", "unknown", "waiting", "moving"]
"""Most pressing first."""

_MOST_COLUMNS = 6
_ROUTINE = ("manual", "succeeded", "prepared")
_CONCERNS: dict[str, Concern] = {
    **dict.fromkeys(("unhealthy", "failed", "aborted", "diverged", "drifted", "behind"), "trouble"),
    **dict.fromkeys(("preparing", "running", "updating"), "moving"),
    "unknown": "unknown",
    "waiting": "waiting",
}


def by_columns(apps: Iterable[AppStatus]) -> dict[tuple[str, ...], list[AppStatus]]:
    """Apps share a table for as long as it stays narrow."""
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
    return {tuple(columns): sorted(members, key=lambda one: one.app) for columns, members in tables}


def versions_held(there: EnvironmentStatus) -> str:
    return "/".join(there.holds) if len(there.holds) <= 2 else f"{len(there.holds)} versions"


def foremost_stop(there: EnvironmentStatus) -> Stop | None:
    """The one that a cell has room for, unless the environment's own state already tells of it."""
    stops = [stop for stop in there.activity if stop.state == "running"] or there.activity
    if not stops or (stops[-1].version in there.holds and there.state in ("updating", "failed")):
        return None
    return stops[-1]


def pressing_findings(app: AppStatus) -> list[Finding]:
    return [one for there in app.environments for one in there.findings if one.state not in _ROUTINE]


def concern_of(state: str) -> Concern | None:
    return _CONCERNS.get(state)


def concerns_of(app: AppStatus) -> set[Concern]:
    states: list[str] = [there.state for there in app.environments]
    states += [stop.state for there in app.environments for stop in there.activity]
    return set(filter(None, map(concern_of, states)))

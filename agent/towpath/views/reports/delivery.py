"""How often, how fast and how safely releases arrive. docs/reference/delivery.md defines each figure."""

import math
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from statistics import median

from towpath.model.base import Model
from towpath.model.events.envelope import Event
from towpath.model.text.durations import roughly
from towpath.rules.evolve import evolve
from towpath.views.history.deliveries import Change
from towpath.views.history.snapshots import Replayed, Snapshot

DEFAULT_PERIOD = timedelta(days=30)
_MOST_BARS = 62
_MOST_WAITS = 10
_SHORTEST_WAIT = timedelta(seconds=1)


class Durations(Model):
    count: int
    median_seconds: float
    p90_seconds: float
    total_seconds: float

    @classmethod
    def of(cls, lengths: Iterable[timedelta]) -> "Durations | None":
        if not (seconds := sorted(one.total_seconds() for one in lengths)):
            return None
        ninetieth = seconds[math.ceil(len(seconds) * 9 / 10) - 1]
        return cls(
            count=len(seconds),
            median_seconds=median(seconds),
            p90_seconds=ninetieth,
            total_seconds=sum(seconds),
        )


class Interval(Model):
    since: datetime
    good: int
    failed: int

    @property
    def total(self) -> int:
        return self.good + self.failed


class EnvironmentFigures(Model):
    environment: str
    changes: int
    """The rollouts that began in the period, and have an outcome."""
    deployments: int
    """Those of them that succeeded."""
    deployments_per_week: float
    lead_time: Durations | None
    failures: int
    change_failure_rate: float
    time_to_restore: Durations | None
    unrestored: int
    intervals: list[Interval]


class Waiting(Model):
    environment: str
    gate: str
    waits: Durations


class DeliveryReport(Model):
    app: str | None
    since: datetime
    until: datetime
    interval_days: int
    environments: list[EnvironmentFigures]
    longest_waits: list[Waiting]


class DeliveryMeter:
    """Give it each app's chain in order, from its start or from a snapshot before the period."""

    def __init__(self) -> None:
        self._apps: dict[str, Snapshot] = {}

    def take(self, item: Replayed) -> None:
        if isinstance(item, Snapshot):
            self._apps[item.chain] = item
        elif isinstance(item, Event):
            if (name := item.subject or "") not in self._apps:
                self._apps[name] = Snapshot.empty(name)
            app = self._apps[name]
            app.deliveries.before(app.state, item)
            evolve(app.state, item.data, item.time)
            app.deliveries.after(app.state, item)

    def report(
        self, app: str | None, since: datetime, until: datetime, environments: Collection[str] = ()
    ) -> DeliveryReport:
        changes: dict[str, list[Change]] = {}
        places = (one for _, known in sorted(self._apps.items()) for one in known.deliveries.places.items())
        for name, place in places:
            decided = (one for one in place.changes if one.has_succeeded or one.has_failed)
            if name in (environments or [name]) and (
                own := [one for one in decided if since <= one.started < until]
            ):
                changes.setdefault(name, []).extend(own)
        days = (until - since) / timedelta(days=1)
        interval = 1 if days <= _MOST_BARS else 7 * math.ceil(days / 7 / _MOST_BARS)
        waits = [
            Waiting(environment=name, gate=gate, waits=lengths)
            for name, own in changes.items()
            for gate in sorted({gate for one in own for gate in one.waits})
            if (
                lengths := Durations.of(
                    one.waits[gate] for one in own if one.waits.get(gate, timedelta()) >= _SHORTEST_WAIT
                )
            )
        ]
        return DeliveryReport(
            app=app,
            since=since,
            until=until,
            interval_days=interval,
            environments=[_figures(*one, since, until, timedelta(days=interval)) for one in changes.items()],
            longest_waits=sorted(waits, key=lambda one: -one.waits.total_seconds)[:_MOST_WAITS],
        )


def _figures(
    name: str, changes: list[Change], since: datetime, until: datetime, interval: timedelta
) -> EnvironmentFigures:
    deployments, failures = sum(one.has_succeeded for one in changes), sum(one.has_failed for one in changes)
    outages = [one for one in changes if one.opens_outage]
    by_interval: list[list[bool]] = [[] for _ in range(math.ceil((until - since) / interval))]
    for one in changes:
        by_interval[(one.started - since) // interval].append(one.has_failed)
    return EnvironmentFigures(
        environment=name,
        changes=len(changes),
        deployments=deployments,
        deployments_per_week=deployments / ((until - since) / timedelta(weeks=1)),
        lead_time=Durations.of(one.lead_time for one in changes if one.lead_time is not None),
        failures=failures,
        change_failure_rate=failures / len(changes),
        time_to_restore=Durations.of(one.restored - one.started for one in outages if one.restored),
        unrestored=sum(one.restored is None for one in outages),
        intervals=[
            Interval(since=since + number * interval, good=failed.count(False), failed=failed.count(True))
            for number, failed in enumerate(by_interval)
        ],
    )


def length_in_words(seconds: float) -> str:
    return roughly(timedelta(seconds=seconds))


def figures_in_words(figures: EnvironmentFigures) -> dict[str, tuple[str, str]]:
    """By title, the figure and what it rests on."""

    def spread(lengths: Durations | None, *more: str) -> tuple[str, str]:
        if lengths is None:
            return "none", ", ".join(more)
        slow = f"9 in 10 within {length_in_words(lengths.p90_seconds)}"
        return length_in_words(lengths.median_seconds), ", ".join([f"median of {lengths.count}", slow, *more])

    unrestored = [f"{figures.unrestored} not restored yet"] if figures.unrestored else []
    return {
        "Deployments a week": (f"{figures.deployments_per_week:.1f}", f"{figures.deployments} in all"),
        "Lead time": spread(figures.lead_time),
        "Change failure rate": (
            f"{figures.change_failure_rate:.0%}",
            f"{figures.failures} of {figures.changes}",
        ),
        "Time to restore": spread(figures.time_to_restore, *unrestored),
    }

"""`watch` for many targets: the first few of each kind of event have a line, and the rest are counted."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from towpath.views.grouping import MOST_LISTED, likeness
from towpath.views.history.events import HistoryEvent

_COUNT_EVERY = timedelta(seconds=5)
_FORGET_AFTER = timedelta(minutes=1)


@dataclass
class _Run:
    """Events that are alike, with no long pause between them."""

    last: HistoryEvent
    heard: datetime
    told: datetime
    named: int = 0
    untold: int = 0

    def count(self, now: datetime) -> Iterator[HistoryEvent]:
        if self.untold:
            more = f" (and {self.untold - 1} more like it; --all lists them)" if self.untold > 1 else ""
            yield self.last.model_copy(update={"summary": self.last.summary + more})
        self.untold, self.told = 0, now


class EventCounter:
    def __init__(self) -> None:
        self._runs: dict[Hashable, _Run] = {}

    def lines_for(self, events: list[HistoryEvent], now: datetime) -> Iterator[HistoryEvent]:
        """Call it also when nothing has happened, so that the last count is told."""
        for one in events:
            if one.target is None:
                # What a rollout's targets did comes before its end.
                for run in (run for run in self._runs.values() if run.last.app == one.app):
                    yield from run.count(now)
                yield one
                continue
            key = one.app, one.version, one.environment, one.event, likeness(one.summary)
            run = self._runs.setdefault(key, _Run(one, now, now))
            run.last, run.heard = one, now
            if run.named < MOST_LISTED:
                run.named += 1
                yield one
            else:
                run.untold += 1
        for run in self._runs.values():
            yield from run.count(now) if now - run.told >= _COUNT_EVERY else ()
        self._runs = {key: run for key, run in self._runs.items() if now - run.heard < _FORGET_AFTER}

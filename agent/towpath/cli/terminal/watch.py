"""`watch` and `history` for many targets: the first few events of a kind are named, the rest counted."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from towpath.views.grouping import MOST_LISTED, likeness
from towpath.views.history.events import HistoryEvent, order_of

_COUNT_EVERY = timedelta(seconds=5)
_FORGET_AFTER = timedelta(minutes=1)


@dataclass
class _Run:
    """Events that are alike, with no long pause between them."""

    last: HistoryEvent
    heard: datetime
    named: int = 0
    untold: int = 0


class EventCounter:
    def __init__(self, hint: str = "--all lists them") -> None:
        self._hint = hint
        self._runs: dict[Hashable, _Run] = {}
        self._counting: dict[int, _Run] = {}
        """Those with untold events, in the order of their last ones."""
        self._since: datetime | None = None

    def lines_for(self, events: list[HistoryEvent], now: datetime) -> Iterator[HistoryEvent]:
        """Call it also when nothing has happened, so that the last count is told."""
        for one in events:
            if one.target is None or not self._is_counted(one, now):
                # No count may follow later news of the target that it quotes, or of its whole app.
                yield from self.counts(one)
                yield one
        self._since = (self._since or now) if self._counting else None
        if self._since and now - self._since >= _COUNT_EVERY:
            self._since = None
            yield from self.counts()
        self._runs = {key: run for key, run in self._runs.items() if now - run.heard < _FORGET_AFTER}

    def _is_counted(self, one: HistoryEvent, now: datetime) -> bool:
        key = one.app, one.version, one.environment, one.event, one.by, one.reason, likeness(one.summary)
        run = self._runs.get(key)
        if run is None or one.time - run.last.time >= _FORGET_AFTER:
            run = self._runs[key] = _Run(one, now)
        run.last, run.heard = one, now
        if run.named < MOST_LISTED:
            run.named += 1
            return False
        run.untold += 1
        self._counting[id(run)] = self._counting.pop(id(run), run)
        return True

    def counts(self, before: HistoryEvent | None = None) -> Iterator[HistoryEvent]:
        """All that are untold, or those that must be told before this event."""
        for key, run in list(self._counting.items()):
            last = run.last
            if before is None or (before.app == last.app and before.target in (None, last.target)):
                more = f" (and {run.untold - 1} more like it; {self._hint})" if run.untold > 1 else ""
                run.untold = 0
                del self._counting[key]
                yield last.model_copy(update={"summary": last.summary + more})


def with_counts(events: list[HistoryEvent]) -> list[HistoryEvent]:
    """For a history that is complete, and not empty."""
    counter = EventCounter("--event lists them")
    return sorted([*counter.lines_for(events, events[-1].time), *counter.counts()], key=order_of)

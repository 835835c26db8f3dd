"""The installation as the journal had it at a past moment."""

from collections.abc import Iterable
from datetime import datetime

from towpath.model.event import Event
from towpath.model.facts import Fact
from towpath.model.promotion import Target
from towpath.model.state import AppState
from towpath.rules.ledger import Ledger
from towpath.rules.world import World


class _Past(World):
    """Heartbeats are not kept, so each target is taken at its last word."""

    def silence(self, cluster: str) -> None:
        return None

    def absence(self, target: Target) -> None:
        return None


def as_of(events: Iterable[Event[Fact]], time: datetime) -> tuple[dict[str, AppState], World]:
    ledger, ended = Ledger(), set[str]()
    for event in events:
        key = event.subject or ""
        # A chain is cut at its first later entry, even if a clock that was set back dated the next earlier.
        if key in ended or event.time > time:
            ended.add(key)
        else:
            ledger.apply(key, event.data, event.time)
    versions = {
        app: {name: one.current.version for name, one in state.environments.items() if one.current}
        for app, state in ledger.apps.items()
    }
    return ledger.apps, _Past(time, ledger.configuration, versions=versions)

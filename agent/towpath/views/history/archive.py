"""Brings archived releases back into view. The state keeps neither them nor their rollouts."""

from collections.abc import Collection, Iterable

from towpath.model.events.envelope import Event
from towpath.model.events.facts import ReleaseArchived
from towpath.model.state.app import AppState, Archived
from towpath.rules.evolve import evolve
from towpath.views.history.snapshots import Replayed, Snapshot


def with_archived(state: AppState, versions: Collection[str], chain: Iterable[Replayed]) -> AppState:
    """A copy of the state that has these releases again. `chain` has the entries that archived them."""
    past = AppState(app=state.app)
    releases, rollouts = dict(state.releases), dict(state.rollouts)
    for item in chain:
        if isinstance(item, Snapshot):
            past = item.state
        elif isinstance(item, Event):
            if (
                isinstance(item.data, ReleaseArchived)
                and (version := item.data.state.release.version) in versions
            ):
                releases[version] = item.data.state
                rollouts |= {number: one for number, one in past.rollouts.items() if one.version == version}
            evolve(past, item.data, item.time)
    return state.model_copy(update={"releases": releases, "rollouts": dict(sorted(rollouts.items()))})


def restore_archive(past: AppState, now: AppState) -> None:
    """A snapshot leaves out which releases were archived by then. A later state knows them all."""
    unarchived = {version: Archived.of(one) for version, one in now.releases.items()}
    past.archived = {
        version: one
        for version, one in (now.archived | unarchived).items()
        if one.number <= past.last_release and version not in past.releases
    }

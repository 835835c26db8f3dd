"""Replays one chain for the index: what each segment is about, and the snapshot after it."""

from collections import defaultdict
from typing import NamedTuple

from towpath.model.events import facts
from towpath.model.events.envelope import Event
from towpath.model.events.requests import SYSTEM
from towpath.rules.evolve import evolve
from towpath.views.history.commits import CommitStep
from towpath.views.history.narrator import Narrator, events_of
from towpath.views.history.snapshots import Snapshot, Unarchived
from towpath.views.history.terms import Kind, Term


class Summary(NamedTuple):
    terms: list[Term]
    commit_steps: list[CommitStep]
    snapshot: Snapshot
    """It changes with the next entry."""


class Summarizer:
    def __init__(self, snapshot: Snapshot) -> None:
        self._now = snapshot
        self._narrator = Narrator({}, snapshot.deleted | snapshot.configuration.documents)
        self._terms: dict[Kind, set[str | None]] = defaultdict(set)
        self._steps: list[CommitStep] = []

    def take(self, item: Event[facts.Fact] | Unarchived) -> None:
        now, terms = self._now, self._terms
        if isinstance(item, Unarchived):
            now.trails.renders.setdefault(item.version, item.renders)
            return
        fact = item.data
        if now.chain == SYSTEM:
            events = self._narrator.tell(item)
            now.configuration = now.configuration.after(fact, item.time)
        else:
            events = events_of(now.state, item)
            now.deliveries.before(now.state, item)
            evolve(now.state, fact, item.time)
            now.has_state |= not isinstance(fact, facts.RequestAnswered)
            now.deliveries.after(now.state, item)
            self._steps += now.trails.take(now.state, item)
        if isinstance(fact, facts.ReleaseArchived):
            terms["archived"].add(fact.state.release.version)
        for one in events:
            terms["event"].add(one.event)
            terms["release"].update((one.version, *(one.undone or ())))
            terms["environment"].update(one.environments or [one.environment])
            terms["by"].add(one.by)

    def cut(self, position: int, head: str | None) -> Summary:
        now, terms, steps = self._now, self._terms, self._steps
        self._terms, self._steps = defaultdict(set), []
        now.position, now.head = position, head
        now.state.archived.clear()
        # A release that comes back gets its renders from the snapshot after its archiving.
        targets = (there for one in now.state.environments.values() for there in one.targets.values())
        held = (there.holds.version for there in targets if there.holds)
        now.trails.keep_only({*now.state.releases, *held, *filter(None, terms["archived"])})
        now.trails.commits.start_anew()
        now.deliveries.keep_only(now.state.releases)
        standing = now.configuration.documents
        now.deleted = {title: one for title, one in self._narrator.documents.items() if title not in standing}
        return Summary([(kind, name) for kind, names in terms.items() for name in names if name], steps, now)

"""Replays an app's chain and keeps all that concerns one release. The state forgets earlier attempts."""

from bisect import insort
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import reduce

from towpath.model.events import facts
from towpath.model.events.envelope import Event
from towpath.model.events.promotion import Action, Stage, promotion_id
from towpath.model.events.status import Change, Report
from towpath.model.state.app import AppState, ReleaseState, Visit
from towpath.model.state.rollout import Rollout, Wait, has_begun
from towpath.rules.config.configuration import Configuration
from towpath.rules.evolve import evolve
from towpath.rules.gates.gate import Candidate, Terms
from towpath.rules.gates.table import terms_before_start
from towpath.rules.world import World
from towpath.views.history.events import HistoryEvent
from towpath.views.history.narrator import Narrator, events_of
from towpath.views.why.changes import Comparison, view_changes

Entry = Event[facts.Fact]


def position(entry: Entry) -> int:
    return entry.position or 0


class Renames:
    """A report follows an environment through its renames, whichever of its names was asked for."""

    def __init__(self, entries: Iterable[Entry], moment_of: Callable[[Entry], float], since: float) -> None:
        self._renames = sorted(
            (moment_of(one), one.data.former, one.data.environment)
            for one in entries
            if isinstance(one.data, facts.TargetsTransferred) and one.data.is_rename
            if moment_of(one) >= since
        )

    def today(self, name: str, then: float | None = None) -> str:
        """Of the environment that had this name then, or else of the last one that had it."""
        if then is None:
            then = max((at for at, *names in self._renames if name in names), default=0)
        for at, former, new in self._renames:
            name = new if at >= then and name == former else name
        return name

    def all_names(self, names: Collection[str]) -> set[str]:
        meant = set(map(self.today, names))
        return {*names, *meant, *(one for at, one, _ in self._renames if self.today(one, at) in meant)}


@dataclass
class Sent:
    """One order, and what was heard of it until it had a result and its rollout had ended."""

    action: Action
    stage: Stage
    target: str
    ordered: Entry
    heard: Entry | None = None
    report: Report | None = None
    changes: list[Change] = field(default_factory=list)
    ended: datetime | None = None
    expired: Entry | None = None

    @property
    def phase(self) -> str:
        return self.report.phase if self.report else "ordered"

    @property
    def has_begun(self) -> bool:
        return self.report is not None and has_begun(self.report)


@dataclass
class RolloutEvidence:
    rollout: Rollout
    opened: Entry
    started: Entry | None = None
    waited: Entry | None = None
    ended: Entry | None = None
    orders: list[Sent] = field(default_factory=list)
    waits: list[Wait] = field(default_factory=list)
    """What held it last. The rollout itself forgets that when it ends."""
    terms: dict[str, Terms | None] | None = None
    """Of its gates, as they were when it started, or ended without a start."""
    comparisons: list[Comparison] | None = None
    """At the same moment."""
    _last: dict[tuple[str, Action, Stage], Sent] = field(default_factory=dict)

    def last(self, target: str, action: Action, stage: Stage = "target") -> Sent | None:
        return self._last.get((target, action, stage))

    def add(self, sent: Sent) -> None:
        self.orders.append(sent)
        self._last[sent.target, sent.action, sent.stage] = sent


def _accepted_at(chain: list[Entry], version: str) -> int:
    accepted = (
        one
        for one in chain
        if isinstance(one.data, facts.ReleaseAccepted) and one.data.release.version == version
    )
    return next(map(position, accepted), 0)


class ReleaseEvidence:
    def __init__(
        self,
        version: str,
        environments: Collection[str],
        chain: list[Entry],
        system: Iterable[Entry],
        revision: int,
        start: AppState | None = None,
    ) -> None:
        self.version, self.environments = version, environments
        self.state = start or AppState(app=chain[0].subject or "")
        self.runs: dict[int, RolloutEvidence] = {}
        """The release's rollouts, and those that undid it."""
        self.approvals: list[Entry] = []
        """With the entries that voided them."""
        self.events: list[HistoryEvent] = []
        self.imports: list[Entry] = []
        """Those that may have lost entries about it."""
        self.overtaken: dict[str, int] = {}
        """By environment, the revision under which a newer release went in."""
        self._release: ReleaseState | None = None
        self._system = list(system)
        self._configurations: dict[int, Configuration] = {}
        self._sent: dict[str, tuple[RolloutEvidence, Sent]] = {}
        self._listed: dict[str, list[Change]] = {}
        # What came before the release is left out, since a chain that the index has shortened lacks it.
        self._renames = Renames(chain, position, since=_accepted_at(chain, version))
        self._meant, self._names = set(map(self.today, environments)), self._renames.all_names(environments)
        for entry in chain:
            told = events_of(self.state, entry)
            self._keep_terms(entry)
            evolve(self.state, entry.data, entry.time)
            self._release = self.state.releases.get(version, self._release)
            if self._release:
                self._take(entry)
                self.events += filter(self._concerns, told)
        for told_of_image in self._image_recalls(revision) if self._release else ():
            insort(self.events, told_of_image, key=lambda one: one.time)

    @property
    def is_known(self) -> bool:
        return self._release is not None

    @property
    def release(self) -> ReleaseState:
        assert self._release is not None
        return self._release

    def configuration(self, revision: int) -> Configuration:
        if revision not in self._configurations:
            # An entry is decided under the revision before the one that it makes.
            earlier = (one for one in self._system if (one.revision or 0) < revision)
            self._configurations[revision] = reduce(
                lambda so_far, one: so_far.after(one.data, one.time), earlier, Configuration()
            )
        return self._configurations[revision]

    def runs_in(self, environment: str) -> list[RolloutEvidence]:
        meant, runs = self.today(environment), self.runs.values()
        return [run for run in runs if self.today(run.rollout.environment, run.opened) == meant]

    def today(self, environment: str, entry: Entry | None = None) -> str:
        """What it is called at the end of the chain."""
        return self._renames.today(environment, position(entry) if entry else None)

    def annotations(self, environment: str) -> dict[str, str]:
        """Those given with `promote`."""
        return self.release.visits.get(self.today(environment), Visit()).annotations

    def at_gates(self, name: str, rollout: Rollout | None, revision: int) -> Candidate | None:
        """None if the pipeline has no such environment. Its world knows neither the time nor the agents."""
        configuration = self.configuration(revision)
        environment = configuration.environments(self.state.app).get(name)
        world = World(self.release.release.at, configuration)
        return Candidate(self.state, self.release, environment, world, rollout) if environment else None

    def _image_recalls(self, revision: int) -> Iterator[HistoryEvent]:
        """They are in the installation's chain, so they cite no entry of the app's."""
        orders = (sent for run in self.runs.values() if run.rollout.moves_forward for sent in run.orders)
        prepared = [sent.report.preparation for sent in orders if sent.report and sent.report.preparation]
        digests = {use.digest for one in prepared for use in one.images} or set(self.release.pins.values())
        entries = [
            (entry, entry.data)
            for entry in self._system
            if isinstance(entry.data, facts.RecallIssued | facts.RecallLifted)
            if entry.data.recall.digest in digests and (entry.revision or 0) < revision
        ]
        accepted, narrator = self.release.release.at, Narrator({})
        past = [
            one.recall for at, one in entries if isinstance(one, facts.RecallLifted) and at.time < accepted
        ]
        for entry in (entry for entry, fact in entries if fact.recall not in past):
            yield from (told.model_copy(update={"position": 0}) for told in narrator.tell(entry))

    def _keep_terms(self, entry: Entry) -> None:
        if not isinstance(fact := entry.data, facts.RolloutStarted | facts.RolloutEnded):
            return
        if (run := self.runs.get(fact.rollout)) and run.terms is None and run.rollout.moves_forward:
            gates = self.at_gates(fact.environment, run.rollout, entry.revision or 0)
            run.terms = terms_before_start(gates) if gates else {}
            run.comparisons = view_changes(gates).comparisons if gates else []

    def _concerns(self, told: HistoryEvent) -> bool:
        if told.rollout is not None:
            return told.rollout in self.runs
        if told.event in ("suspended", "resumed") and told.environment in self._names:
            targets = self.state.environment(told.environment or "").targets.values()
            return any(one.holds and one.holds.version == self.version for one in targets)
        if told.environment is None:
            commit = self.release.release.origin.commit
            is_vouched = told.event == "trusted" and commit is not None and commit in told.summary
            return is_vouched or told.version == self.version
        return told.version == self.version and told.environment in self._names

    def _take(self, entry: Entry) -> None:
        match fact := entry.data:
            case facts.RolloutOpened() if self.today(fact.environment, entry) in self._meant:
                if fact.kind != "dry-run" and (fact.version == self.version or self._undoes(fact)):
                    self.runs[fact.rollout] = RolloutEvidence(self.state.rollouts[fact.rollout], entry)
            case facts.RolloutFact() if fact.rollout in self.runs:
                self._take_progress(self.runs[fact.rollout], entry)
            case facts.RolloutStarted():
                if self.state.environment(fact.environment).newest > self.release.release.number:
                    self.overtaken.setdefault(self.today(fact.environment, entry), entry.revision or 0)
            case facts.JournalRestored() if self._meant - self.overtaken.keys():
                self.imports.append(entry)
            case facts.ChangesListed() if fact.promotion in self._sent:
                self._listed[fact.promotion] = fact.changes
            case facts.TargetReported() if fact.promotion in self._sent:
                self._take_report(entry, fact)

    def _undoes(self, fact: facts.RolloutOpened) -> bool:
        targets = self.state.environment(fact.environment).targets
        there = [targets[name] for name in fact.returns if name in targets]
        return fact.kind != "restore" and any(
            one.holds and one.holds.version == self.version for one in there
        )

    def _take_progress(self, run: RolloutEvidence, entry: Entry) -> None:
        match fact := entry.data:
            case facts.RolloutStarted():
                run.started, run.waits = entry, []
            case facts.RolloutWaited():
                run.waited, run.waits = entry, fact.waits
            case facts.RolloutEnded():
                run.ended = entry
                # What a running rollout waited for at its end is in its outcome, and no gate was shut.
                run.waits = [] if run.started else run.waits
            case facts.RolloutApproved(kind="release") | facts.ApprovalsVoided(kind="release"):
                self.approvals.append(entry)
            case facts.TargetsOrdered():
                for sequence, target in enumerate(fact.targets, fact.sequence):
                    run.add(Sent(fact.action, fact.stage, target, entry))
                    self._sent[promotion_id(fact.epoch, sequence)] = run, run.orders[-1]
            case facts.OrdersExpired():
                for target in fact.targets:
                    if sent := run.last(target, "apply", fact.stage):
                        sent.expired = entry

    def _take_report(self, entry: Entry, fact: facts.TargetReported) -> None:
        run, sent = self._sent[fact.promotion]
        changes = self._listed.pop(fact.promotion, None)
        # Later reports tell of health and drift, which are events of their own and rewrite no result.
        if run.ended is None or sent.ended is None:
            sent.heard, sent.report, sent.changes = entry, fact.report, changes or sent.changes
        if sent.ended is None and sent.phase in ("succeeded", "failed", "void"):
            sent.ended = entry.time

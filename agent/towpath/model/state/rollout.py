"""One release's way through one environment, as the journal has it so far.

    preparing ──▶ running ──▶ succeeded
        └────────────┴──────▶ failed, superseded, aborted, rejected

While it is `preparing` it changes nothing, waits at gates and follows the configuration. Once it is
`running` its definition is fixed. Rollbacks and restores start at once, and a dry run never does.
"""

from datetime import datetime
from typing import Literal

from pydantic import Field

from towpath.model.base import Model, Mutable
from towpath.model.compact import Compact, CompactMutable
from towpath.model.documents.pipeline import RolloutPolicy, count_of
from towpath.model.events.promotion import Action, DryRun, Recipe, Stage, Target, promotion_id
from towpath.model.events.status import Effect, Preparation, Problem, Report
from towpath.model.state.actor import Actor
from towpath.model.state.risk import Waiver
from towpath.model.text.durations import moment

Kind = Literal["release", "catch-up", "rollback", "restore", "remove", "dry-run"]
Outcome = Literal["succeeded", "failed", "superseded", "aborted", "rejected"]


class Definition(Model):
    """What the configuration says a rollout does, and where."""

    recipe: Recipe
    targets: list[Target]
    policy: RolloutPolicy

    def shared_with(self, other: "Definition") -> set[str]:
        """The targets that both would send the same order."""
        theirs = {one.name: one for one in other.targets} if self.recipe == other.recipe else {}
        return {one.name for one in self.targets if theirs.get(one.name) == one}


class Attribution(Actor):
    """Who asked for something, when and why."""

    at: datetime
    reason: str = ""

    @property
    def in_words(self) -> str:
        return f"by {self.by}" + (f": {self.reason}" if self.reason else "")

    def lasting(self, until: datetime | None) -> str:
        return (f"until {moment(until)}, " if until else "") + self.in_words


class Wait(Model):
    """A shut gate. Its text stays the same for as long as its cause does."""

    gate: str
    cause: str
    remedy: str = ""
    """The command or event that would open it."""
    needs_person: bool = False
    """Time alone will not end it, so `--wait` gives up at once."""
    until: datetime | None = None
    checks: tuple[str, ...] | None = None
    """The outside checks that have yet to pass."""


class CheckResult(Model):
    """The last word on one outside check of a release in an environment."""

    passed: bool
    url: str | None = None
    attribution: Attribution

    @property
    def in_words(self) -> str:
        link = f" ({self.url})" if self.url else ""
        return f"{'passed' if self.passed else 'failed'} {self.attribution.in_words}{link}"


class Return(Compact):
    """What one target is taken back to, or has removed."""

    version: str
    render: str | None = None
    order: tuple[int, int] = (0, 0)
    """The epoch and sequence of the order that chose it. A restore chooses nothing, and keeps this."""
    no_hooks: bool = False
    exact: bool = False
    """No other render of the version will do."""


class RolledBack(Model):
    """Marks what a rollback took away."""

    rollout: int | None = None
    """None for one that a cluster's admin made."""
    to: str
    left: list[str]
    """The versions that it took away. `to` is among them if an earlier rollout of it came back."""
    clusters: list[str] = Field(default_factory=list)
    """Those that it was narrowed to."""
    attribution: Attribution


class Suspension(Model):
    """A stop of repair and rollouts for one app in one environment."""

    id: int
    clusters: list[str] = Field(default_factory=list)
    """By default all."""
    until: datetime | None = None
    attribution: Attribution

    def covers(self, cluster: str) -> bool:
        return not self.clusters or cluster in self.clusters


class Shown(Compact):
    """What a target's plan was made against, and what it listed."""

    render_there: str | None = None
    changes: str | None = None


class Changes(Compact):
    """Cites the entry that lists a promotion's changes, which is too large to keep in memory."""

    near: int
    """The entry is at or soon after this journal offset."""
    effects: dict[Effect, int]
    digest: str | None = None
    kinds: list[str] | None = None
    """Of the objects that a plan would touch. None unless the plan came whole."""


def has_begun(report: Report) -> bool:
    return report.phase in ("applying", "succeeded", "failed")


class Order(CompactMutable):
    """A promotion that was sent, and the last word on it."""

    epoch: int
    sequence: int
    action: Action
    stage: Stage
    at: datetime
    deadline: datetime | None = None
    withdrawn: bool = False
    """It may not begin, or not begin again."""
    pins_given: int = 0
    """The lock only grows, so its length says which entries the order carried."""
    render_there: str | None = None
    """What the target held when it was ordered."""
    mark: tuple[int, int] = (-1, -1)
    """The boot and counter of the last status taken."""
    moved_after: datetime | None = None
    """On a new bus boots begin anew. So the mark may go down once, for a status that was sent after this."""
    report: Report | None = None
    reported: datetime | None = None
    changes: Changes | None = None
    expired: bool = False
    """No result came in time. A later one no longer counts for the rollout."""

    @property
    def id(self) -> str:
        return promotion_id(self.epoch, self.sequence)

    @property
    def rank(self) -> tuple[int, int]:
        return self.epoch, self.sequence

    @property
    def phase(self) -> str:
        return "failed" if self.expired else report.phase if (report := self.report) else "ordered"

    @property
    def has_begun(self) -> bool:
        return self.report is not None and has_begun(self.report)

    @property
    def has_ended(self) -> bool:
        return self.phase in ("prepared", "succeeded", "failed", "void")

    @property
    def is_good(self) -> bool:
        return self.phase == "succeeded" and self.report is not None and self.report.healthy is not False


class Leg(CompactMutable):
    """One target's part in a rollout."""

    target: Target
    prepare: Order | None = None
    applies: dict[Stage, Order] = Field(default_factory=dict)
    returns_to: Return | None = None
    """In a rollback, restore or removal. In a release, what a restore would return to."""
    dropped: str = ""
    """Why it was taken out of the running rollout."""

    @property
    def preparation(self) -> Preparation | None:
        report = prepare.report if (prepare := self.prepare) else None
        return report.preparation if report and report.phase == "prepared" else None

    @property
    def shown(self) -> Shown:
        if self.prepare is None:
            return Shown()
        changes = self.prepare.changes if self.preparation else None
        return Shown(render_there=self.prepare.render_there, changes=changes.digest if changes else None)

    @property
    def is_good(self) -> bool:
        return "target" in self.applies and self.applies["target"].is_good

    @property
    def orders(self) -> list[Order]:
        return [*([self.prepare] if self.prepare else []), *self.applies.values()]


class Rollout(Mutable):
    id: int
    kind: Kind
    version: str
    """For a restore, the release that is being undone."""
    environment: str
    definition: Definition
    legs: dict[str, Leg]
    """By `cluster/namespace`."""
    partial: bool = False
    """It covers only some targets, so its success is not the environment's."""
    clusters: list[str] = Field(default_factory=list)
    """Those that it was narrowed to."""
    requested: Attribution | None = None
    dry_run_of: Literal["rollback", "remove"] | None = None
    restores: int | None = None
    """For a rollback to an earlier rollout of a release than its last, that one."""
    approvals: list[Attribution] | None = None
    """Of a removal. A release's outlast its rollout, so they are in its visit."""
    prepare_only: bool = False
    override: bool = False
    passed_freezes: list[int] = Field(default_factory=list)
    """The revisions of those that stood when the override was given. Later ones stop it."""
    phase: Literal["preparing", "running"] | Outcome = "preparing"
    opened: datetime
    started: datetime | None = None
    ended: datetime | None = None
    waits: list[Wait] = Field(default_factory=list)
    waiting_since: datetime | None = None
    waves: list[list[str]] = Field(default_factory=list)
    overridden: list[str] = Field(default_factory=list)
    """The gates that were shut when an override started it."""
    waiver: Waiver | None = None
    window_opened: datetime | None = None
    """When it last stopped waiting for a window, since it started."""
    first_order: tuple[int, int] = (0, 0)
    """Orders from this epoch and sequence on were given after it started."""
    message: str = ""
    problems: dict[str, list[Problem]] = Field(default_factory=dict)
    """By target."""
    would_recur: bool = False
    notes: list[str] = Field(default_factory=list)

    @property
    def is_open(self) -> bool:
        return self.phase in ("preparing", "running")

    @property
    def has_taken_effect(self) -> bool:
        """Going back counts even if it missed targets, which must not catch up to what was undone."""
        is_going_back = self.kind in ("rollback", "remove")
        return not self.partial and (self.phase == "succeeded" or (is_going_back and self.phase == "failed"))

    @property
    def moves_forward(self) -> bool:
        return self.kind in ("release", "catch-up")

    @property
    def dry_run(self) -> DryRun | None:
        """What its prepares rehearse, unless that is a release."""
        if self.moves_forward:
            return None
        return DryRun(rollout=self.id, of=self.dry_run_of or "remove")

    def version_at(self, leg: Leg) -> str:
        """The release that this target is ordered to."""
        return leg.returns_to.version if leg.returns_to and not self.moves_forward else self.version

    @property
    def needed(self) -> int:
        """How many targets must be healthy. Never none: an empty list is not a success."""
        total = len([leg for leg in self.legs.values() if not leg.dropped])
        by_quorum = self.kind == "release" and not self.partial
        return max(1, count_of(self.definition.policy.quorum, total) if by_quorum else total)

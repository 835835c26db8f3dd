"""The journal in words: who changed what, when and why."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, get_args

from pydantic import Field

from towpath.model.base import Model
from towpath.model.events.requests import SYSTEM
from towpath.model.state.rollout import Attribution, CheckResult

Milestone = Literal[
    "released",
    "promoted",
    "approved",
    "waived",
    "checked",
    "voided",
    "trusted",
    "started",
    "overridden",
    "succeeded",
    "failed",
    "superseded",
    "aborted",
    "rejected",
    "rollback",
    "rolled-back",
    "removal",
    "removed",
    "forgotten",
    "transferred",
    "unhealthy",
    "recovered",
    "drifted",
    "repaired",
    "edited",
    "skipped",
    "suspended",
    "resumed",
    "held",
    "unheld",
    "frozen",
    "unfrozen",
    "recalled",
    "unrecalled",
    "configured",
    "invited",
    "joined",
    "imported",
    "diverged",
    "refused",
]
Progress = Literal["preparing", "waiting", "soaked", "target"]
MILESTONES: tuple[str, ...] = get_args(Milestone)
EVENTS: tuple[str, ...] = (*MILESTONES, *get_args(Progress))
EVERYWHERE = ("frozen", "unfrozen", "recalled", "unrecalled")
"""These concern every environment, unless they name one."""


class DocumentChange(Model):
    document: str
    diff: list[str]
    """Each field's old value behind a `-`, and its new one behind a `+`."""


class CheckView(Model):
    name: str
    state: Literal["passed", "failed", "pending"]
    url: str | None = None
    attribution: Attribution | None = None

    @classmethod
    def of(cls, name: str, result: CheckResult | None) -> "CheckView":
        if result is None:
            return cls(name=name, state="pending")
        state: Literal["passed", "failed"] = "passed" if result.passed else "failed"
        return cls(name=name, state=state, url=result.url, attribution=result.attribution)


class HistoryEvent(Model):
    time: datetime
    event: Milestone | Progress
    summary: str
    app: str | None = None
    version: str | None = None
    environment: str | None = None
    target: str | None = None
    by: str | None = None
    """For a rollout, whoever ended or promoted it, or else made the release."""
    reason: str = ""
    approvers: list[str] = Field(default_factory=list)
    check: CheckView | None = None
    annotations: dict[str, str] = Field(default_factory=dict)
    """The release's, and those given with `promote`."""
    commit: str | None = None
    """Of the pipeline's source, once it is locked."""
    rollout: int | None = None
    pipelines: list[str] | None = None
    """For a hold, or a change of configuration that concerns only some apps, these."""
    environments: list[str] | None = None
    """Those that a hold or a change of configuration concerns."""
    changes: list[DocumentChange] | None = None
    undone: list[str] | None = None
    """For a rollback, the releases that it takes away."""
    chain: str
    position: int
    """With `chain`, names the journal entry."""


def order_of(event: HistoryEvent) -> tuple[datetime, str, int]:
    """Of those at one moment, `_system`'s come first, since they may have caused the others."""
    return event.time, "" if event.chain == SYSTEM else event.chain, event.position


@dataclass(frozen=True)
class Selection:
    events: Collection[str]
    app: str | None = None
    environments: Collection[str] = ()
    versions: Collection[str] = ()
    since: datetime | None = None
    until: datetime | None = None
    by: Collection[str] = ()
    by_parts: bool = False
    """A name fits whatever it is a part of, in any case."""

    def takes(self, one: HistoryEvent) -> bool:
        is_anywhere = one.environment is None and one.event in EVERYWHERE
        apps = [one.app] if one.app else one.pipelines
        return (
            one.event in self.events
            and (self.app is None or apps is None or self._fits([self.app], apps))
            and (is_anywhere or self._fits(self.environments, one.environments or [one.environment]))
            and self._fits(self.versions, [one.version, *(one.undone or ())])
            and self._fits(self.by, [one.by])
            and (self.since is None or one.time >= self.since)
            and (self.until is None or one.time < self.until)
        )

    def _fits(self, wanted: Collection[str], names: Iterable[str | None]) -> bool:
        if not wanted:
            return True
        if self.by_parts:
            return any(part.lower() in name.lower() for name in names if name for part in wanted)
        return any(name in wanted for name in names)

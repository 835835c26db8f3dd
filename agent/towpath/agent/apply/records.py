"""What the agent keeps in the cluster about one target, so that it can be killed at any moment."""

from typing import Literal, Self

from pydantic import Field

from towpath.model.compact import Compact
from towpath.model.documents.handover import FormerOwner
from towpath.model.documents.objects import FieldSelector
from towpath.model.documents.steps import HealthRuleSpec
from towpath.model.events.promotion import DriftPolicy, Mode, Promotion
from towpath.model.events.status import (
    Change,
    Holding,
    LocalRollback,
    Preparation,
    Problem,
    StepResult,
    rollback_behind,
)
from towpath.model.state.release import Irreversible, crossed
from towpath.model.work import Tally

Rank = tuple[int, int]

_MOST_GOOD = 20
_MOST_RENDERS = 6


def rank(order: "Promotion | Attempt | Holding | LocalRollback") -> Rank:
    return order.epoch, order.sequence


class Attempt(Compact):
    """How far one order has come. Its texts have been through the redactor."""

    epoch: int
    sequence: int
    phase: Literal["applying", "succeeded", "failed"] = "applying"
    problems: list[Problem] = Field(default_factory=list)
    bad_image: str | None = None
    steps: list[StepResult] = Field(default_factory=list)
    unchecked: list[str] = Field(default_factory=list)
    changes: list[Change] = Field(default_factory=list)
    tally: Tally | None = None
    """Of the step that is running, if that is an analysis."""


class Installed(Compact):
    """One render of one release, and how to watch it."""

    version: str
    preparation: Preparation
    drift: DriftPolicy = "repair"
    ignore_fields: list[FieldSelector] = Field(default_factory=list)
    health_rules: list[HealthRuleSpec] = Field(default_factory=list)
    take_from: list[FormerOwner] | None = None
    no_pruning: Literal[True] | None = None


class TargetRecord(Compact):
    """Each stage has its own. Only that of the stage `target` holds anything."""

    attempt: Attempt | None = None
    holds: Holding | None = None
    installed: Installed | None = None
    """What `holds` names."""
    complete: bool = False
    """Every step of `holds` succeeded."""
    generated: dict[str, dict[str, str]] = Field(default_factory=dict)
    """Template parameters that were made here, by step. They are secret."""
    good: list[str] = Field(default_factory=list)
    """The latest versions that succeeded here, oldest first, without those that a rollback undid."""
    good_renders: list[str] = Field(default_factory=list)
    """The same for the renders of the last of those versions."""
    went_back: bool = False
    """The last thing that succeeded here was a rollback."""
    irreversible: dict[str, Irreversible] = Field(default_factory=dict)
    """By version, as in its release."""
    local_rollbacks: list[LocalRollback] = Field(default_factory=list)

    def in_mode(self, mode: Mode) -> Self:
        """For watching. Drift at a suspended target is only reported."""
        if mode != "suspended" or self.installed is None or self.installed.drift != "repair":
            return self
        return self.model_copy(update={"installed": self.installed.model_copy(update={"drift": "report"})})

    def crossed_by_going_to(self, version: str) -> Irreversible | None:
        held = self.irreversible.get(self.holds.version) if self.holds else None
        return crossed(held, self.irreversible.get(version))

    @property
    def rolled_back_locally(self) -> LocalRollback | None:
        return rollback_behind(self.holds, self.local_rollbacks)

    def is_older_than(self, order: Promotion) -> bool:
        """The coordinator has heard of more than this knows, as after a restore from a backup."""
        return self.holds is not None and order.reached is not None and rank(self.holds) < order.reached

    def with_rollbacks_ended(self, sparing: int | None = None) -> Self:
        """For when something else begins here."""
        cut_short = {"outcome": "failed", "problems": [Problem(message="it was overtaken before it ended")]}
        rollbacks = [
            one.model_copy(update=cut_short) if one.outcome == "applying" and one.id != sparing else one
            for one in self.local_rollbacks
        ]
        return self.model_copy(update={"local_rollbacks": rollbacks})

    def local_rollback(self, request: int) -> LocalRollback | None:
        return next((one for one in self.local_rollbacks if one.id == request), None)

    def completed(self, *, is_rollback: bool) -> Self:
        """Once every step of what it holds has succeeded."""
        if self.holds is None:
            return self.model_copy(update={"complete": True})
        version, good = self.holds.version, self.good
        renders = self.good_renders if good[-1:] == [version] else []
        return self.model_copy(
            update={
                "complete": True,
                "good": _ending_with(good, version, is_rollback)[-_MOST_GOOD:],
                "good_renders": _ending_with(renders, self.holds.render, is_rollback)[-_MOST_RENDERS:],
                "went_back": is_rollback,
            }
        )


def _ending_with(earlier: list[str], last: str, is_rollback: bool) -> list[str]:
    earlier = earlier[: earlier.index(last)] if is_rollback and last in earlier else earlier
    return [*(one for one in earlier if one != last), last]


def describe_old_state(record: TargetRecord) -> str:
    version = record.holds.version if record.holds else "nothing"
    return f"its state in the cluster is older than its orders, and names {version}, as a backup's would"

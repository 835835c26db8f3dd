"""A plan: a dry run of a commit that is no release. Nothing here is journaled, and `replies` forgets it."""

from typing import ClassVar

from pydantic import Field

from towpath.model.base import Model, Name
from towpath.model.events.envelope import Payload
from towpath.model.events.status import Change, Report

PLAN_EPOCH = -1
"""Of a plan's orders. No rollout has it, so their statuses can count for none."""
MOST_TARGETS = 10_000
MOST_PLANS = 2**39
"""With `MOST_TARGETS`, it keeps a sequence within what any reader of JSON holds exactly."""
MOST_REPORT_BYTES = 250_000
"""Every command that waits for an answer reads the replies."""


def plan_sequence(plan: int, position: int) -> int:
    """Of the order to a plan's nth target. The coordinator remembers no plan, so the order's id names it."""
    return plan * MOST_TARGETS + position


def plan_of(promotion: str) -> int | None:
    """The plan that an order with this id belongs to."""
    epoch, _, sequence = promotion.rpartition("-")
    is_plan = epoch == str(PLAN_EPOCH) and sequence.isdecimal() and len(sequence) < 20
    return int(sequence) // MOST_TARGETS if is_plan else None


def plan_version(plan: int) -> str:
    """Stands for the version in the keys of its orders."""
    return f"plan-{plan}"


def plan_key(app: str, plan: int) -> str:
    return f"_plan/{app}/{plan}"


class PlanReported(Payload):
    """What one target said of a plan. The coordinator passes it on, and keeps nothing."""

    event_type: ClassVar[str] = "towpath.plan.reported.v1"

    app: Name
    plan: int
    environment: Name
    target: str
    report: Report
    """`prepared`: it would take the commit. `failed`: it would refuse. Otherwise it has no verdict."""
    changes: list[Change] = Field(default_factory=list)

    @property
    def key(self) -> str:
        return plan_key(self.app, self.plan)

    @property
    def is_final(self) -> bool:
        return self.report.phase != "preparing"


class PlanReports(Model):
    """What has been reported of a plan since an offset."""

    reports: list[PlanReported]
    since: int
    """Pass it to get what comes next."""

"""What plans and reports hold, as `-o json` prints it. An `entry` is a position in the app's chain."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal, get_args

from pydantic import Field

from towpath.model.base import Model
from towpath.model.documents.pipeline import RolloutPolicy
from towpath.model.events.promotion import Stage
from towpath.model.events.status import Effect, ImageUse
from towpath.model.state.release import Release
from towpath.model.state.rollout import Attribution, Kind
from towpath.views.why.changes import Comparison

Verdict = Literal["failed", "rolled-back", "unproven", "overridden", "passed"]
"""Worst first. `unproven`: the journal holds no evidence either way."""
_VERDICTS = get_args(Verdict)


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """Of none, `unproven`: having checked nothing is not a pass."""
    return min(verdicts, key=severity, default="unproven")


def severity(verdict: Verdict) -> int:
    """The worst is 0."""
    return _VERDICTS.index(verdict)


class Check(Model):
    name: str
    expected: str
    actual: str
    verdict: Verdict
    details: list[str] = Field(default_factory=list)
    entry: int | None = None
    """The evidence."""


class JournalPosition(Model):
    """The last entry that the document reflects."""

    installation: str
    chain: str
    position: int
    hash: str
    time: datetime
    revision: int
    """Of the configuration."""


class Component(Model):
    kind: Literal["source", "image", "chart"]
    name: str
    location: str
    """A source's repository and path, or the reference of an image or chart."""
    pinned: str | None = None
    """The commit or digest. None while nothing has resolved it."""
    resolved_by: str | None = None


class InstalledObject(Model):
    api_version: str
    kind: str
    namespace: str | None = None
    name: str
    step: str
    effect: Effect
    note: str = ""


class Contents(Model):
    """What one target was given."""

    render: str | None = None
    files: list[str] = Field(default_factory=list)
    values: dict[str, Any] = Field(default_factory=dict)
    """The pipeline's, with placeholders as written."""
    images: list[ImageUse] = Field(default_factory=list)
    objects: list[InstalledObject] = Field(default_factory=list)


class Remark(Model):
    """One line of the deviations, or of the course of events."""

    time: datetime
    entry: int
    """0 for the recall of an image, which is not in the app's chain."""
    kind: str
    environment: str | None = None
    target: str | None = None
    text: str
    by: str | None = None
    reason: str = ""


class Approval(Model):
    environment: str
    attribution: Attribution
    entry: int
    renders: dict[str, str | None]
    """What the approver saw, by target."""
    warnings: list[str] = Field(default_factory=list)
    voided: str | None = None
    """Why it no longer counted."""


class Instruction(Model):
    stage: Stage
    name: str
    use: str
    params: dict[str, Any] = Field(default_factory=dict)
    expected: str


class PlannedTarget(Model):
    target: str
    labels: dict[str, str]
    wave: int | None = None
    preparation: Check
    contents: Contents
    returns_to: str | None = None
    """The release that was last good there."""


class PlannedEnvironment(Model):
    name: str
    verdict: Verdict
    annotations: dict[str, str]
    prerequisites: list[Check]
    policy: RolloutPolicy | None
    """None if the pipeline does not have the environment, and the release never entered it."""
    changes: list[Comparison] = Field(default_factory=list)
    """Against what ran there when it started, or runs there now."""
    instructions: list[Instruction]
    targets: list[PlannedTarget]


class InstallationAttempt(Model):
    """One rollout's part at one target."""

    rollout: int
    kind: Kind
    verdict: Verdict
    ended: datetime | None = None
    checks: list[Check]


class InstalledTarget(Model):
    target: str
    labels: dict[str, str]
    verdict: Verdict
    summary: str
    decided_by: int | None = None
    """The rollout whose attempt gives the verdict and the contents."""
    attempts: list[InstallationAttempt]
    contents: Contents
    holds: str | None = None
    """The release that its agent last reported there."""


class RolloutRecord(Model):
    rollout: int
    kind: Kind
    version: str
    targets: list[str]
    outcome: str
    message: str
    requested: Attribution | None = None
    started: datetime | None = None
    ended: datetime | None = None
    plan_entry: int | None = None
    """The entry that fixed its plan."""
    revision: int | None = None
    """The configuration that it started under."""
    prerequisites: list[Check]
    checks: list[Check]
    """Of the steps that run once, before and after."""


class InstalledEnvironment(Model):
    name: str
    verdict: Verdict
    summary: str
    annotations: dict[str, str]
    rollouts: list[RolloutRecord]
    targets: list[InstalledTarget]


class Document(Model):
    title: str
    verdict: Verdict
    conclusion: str
    release: Release
    journal: JournalPosition
    components: list[Component]
    approvals: list[Approval]
    deviations: list[Remark]


class InstallationPlan(Document):
    """Its verdict says whether every target has prepared the release."""

    environments: list[PlannedEnvironment]


class InstallationReport(Document):
    environments: list[InstalledEnvironment]
    events: list[Remark]

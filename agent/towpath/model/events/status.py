"""What agents report."""

from datetime import datetime
from typing import ClassVar, Literal

from pydantic import Field

from towpath.model.base import Duration, Model, Name
from towpath.model.compact import Compact
from towpath.model.events.envelope import Payload
from towpath.model.state.release_inputs import Pins, Tags
from towpath.model.text.wording import listing

Phase = Literal["preparing", "prepared", "waiting", "applying", "succeeded", "failed", "void"]
Effect = Literal[
    "created", "changed", "recreated", "adopted", "unchanged", "pruned", "kept", "run", "uncompared"
]
"""Only a plan says `uncompared`, of an object whose values it may not look at."""


class Problem(Model):
    subject: str = ""
    """Like `Deployment/web`."""
    message: str
    details: list[str] = Field(default_factory=list)
    """Evidence, a line each, like `pod web-x2k: container web exited with code 1, 4 times`."""

    def __str__(self) -> str:
        return f"{self.subject}: {self.message}" if self.subject else self.message


class Change(Compact):
    """What happens, or happened, to one object."""

    step: str
    api_version: str
    kind: str
    namespace: str | None = None
    name: str
    effect: Effect
    diff: str = ""
    """Unified, with secret values masked."""
    note: str = ""


class ImageUse(Compact):
    name: str
    """What it is called across environments: its `--image` or pipeline name, or else its repository."""
    reference: str
    """Where it came from, normalised."""
    digest: str
    runs_as: str
    """The reference that the objects hold."""
    choice: str | None = None
    """The name of the `--image` choice that put it there."""


class GitFindings(Model):
    """What the coordinator must know of a release's sources, and only an agent can see."""

    newer: list[str] = Field(default_factory=list)
    """The versions, among the release's `earlier`, that are of later commits of its branch."""
    replaced: dict[str, Tags] = Field(default_factory=dict)
    """By the name of each `--image` choice, what the objects would hold without it."""


class Commit(Model):
    id: str
    author: str
    time: datetime
    message: str
    """Its first line."""


class CommitLog(Model):
    """How a source differs from what the target runs. The latest commits come first."""

    source: str
    old: str
    new: str
    descends: bool
    added: list[Commit]
    removed: list[Commit]
    is_cut: bool = False


class Preparation(Compact):
    render: str
    """A keyed hash of everything that would be applied."""
    pins: Pins
    """Every pin that was used, whether the order gave it or the agent resolved it."""
    images: list[ImageUse] = Field(default_factory=list)
    files: list[str] = Field(default_factory=list)
    """The values and parameter files that were read, in order, as `SOURCE:PATH`."""
    notes: list[str] = Field(default_factory=list)
    """What a reader of the plan should know, such as what the dry run could not check."""
    warnings: list[str] = Field(default_factory=list)
    """What an approver must see, such as a commit that does not descend from the running one."""
    git: GitFindings | None = None
    commits: list[CommitLog] | None = None
    """The journal leaves out one that another target of the rollout has told."""


class StepResult(Compact):
    name: str
    outcome: Literal["running", "succeeded", "failed"]
    expected: str = ""
    actual: str = ""
    started: datetime
    ended: datetime | None = None


class Drift(Model):
    subject: str
    fields: list[str] = Field(default_factory=list)
    """Paths only, never values. Empty if the object was deleted."""
    managers: list[str] = Field(default_factory=list)
    repaired: bool = False
    at: datetime


class Addition(Model):
    """Fields that no release declares, and that someone has added to an object by hand."""

    subject: str
    fields: list[str]
    """Paths only, never values."""
    managers: list[str]

    def __str__(self) -> str:
        return f"{self.subject}: {listing(self.fields)} (by {listing(self.managers)})"


class Holding(Compact):
    """What a target's inventory says is there: the last apply that began, or what was put in its place."""

    epoch: int
    sequence: int
    version: str
    render: str


class LocalRollback(Model):
    """One that a cluster's own admin asked its agent for, without the coordinator."""

    id: int
    epoch: int
    sequence: int
    """With `epoch`, names the apply that it undid."""
    left: str
    to: str
    by: str
    """The Kubernetes user that the request names. Only the cluster's own audit log proves it."""
    reason: str = ""
    at: datetime
    outcome: Literal["applying", "succeeded", "failed", "refused"]
    problems: list[Problem] = Field(default_factory=list)

    @property
    def summary(self) -> str:
        why = f": {self.reason}" if self.reason else ""
        return f"{self.by} rolled it back from {self.left} to {self.to} in its cluster{why}"


def rollback_behind(holds: Holding | None, rollbacks: list[LocalRollback]) -> LocalRollback | None:
    """The one that put there what is held, if no order has begun since."""
    rank = holds and (holds.epoch, holds.sequence)
    begun = (one for one in reversed(rollbacks) if one.outcome != "refused")
    return next((one for one in begun if (one.epoch, one.sequence) == rank), None)


class Report(Compact):
    """The state of one promotion. Each report is whole and replaces the one before."""

    phase: Phase
    """`waiting`: it has not begun yet. `void`: it was withdrawn, or too late, and never began here."""
    message: str = ""
    """What is being done or waited for."""
    retrying: bool = False
    """`message` is a temporary error."""
    problems: list[Problem] = Field(default_factory=list)
    """Why it failed, what is not healthy yet, or what is no longer healthy."""
    bad_image: str | None = None
    """The `--image` choice that does not exist, so that later releases do not carry it over."""
    preparation: Preparation | None = None
    whole_plan: bool | None = None
    """With `prepared`: nothing was cut from the status's `changes`. Older agents do not say."""
    git: GitFindings | None = None
    """What a prepare had found when it failed."""
    steps: list[StepResult] = Field(default_factory=list)
    unchecked: list[str] = Field(default_factory=list)
    """Objects that passed because their health could not be judged."""
    holds: Holding | None = None
    """Always given for the `desired` order, unless nothing is installed."""
    healthy: bool | None = None
    """Whether what it holds is healthy now, once the order has ended."""
    drift: list[Drift] = Field(default_factory=list)
    """Differences that still stand, and those repaired since the last report."""
    additions: list[Addition] = Field(default_factory=list)
    amendment: int | None = None
    """That of the order, once the agent obeys its `mode`."""
    local_rollbacks: list[LocalRollback] | None = None
    """The latest ones. They are repeated until the second order after them begins."""
    diverged: str | None = None
    """Why the state that is stored in the cluster is not that of the last rollout. Nothing is then judged
    or repaired, and `holds` may be out of date."""
    drift_unknown: str | None = None
    """Why drift is not followed."""

    @property
    def git_findings(self) -> GitFindings | None:
        return self.preparation.git if self.preparation else self.git


class Status(Payload):
    """An agent's report on a promotion."""

    event_type: ClassVar[str] = "towpath.status.reported.v1"

    app: Name
    environment: Name
    cluster: Name
    namespace: Name
    promotion: str
    boot: int
    """The offset of the agent's first heartbeat, which rises with each start whatever its clock says."""
    counter: int
    """Rises with each status since that start."""
    report: Report
    changes: list[Change] = Field(default_factory=list)
    """With `prepared`, what would change. With the end of an apply or remove, what did."""


class Hold(Model):
    """A stop that a cluster's own operator has set."""

    namespace: str | None = None
    """None for the whole cluster."""
    reason: str = ""
    remedy: str = "lift the hold in that cluster"
    """The command that lifts it."""


class Heartbeat(Payload):
    """A sign of life from an agent or a coordinator."""

    event_type: ClassVar[str] = "towpath.heartbeat.sent.v1"

    cluster: Name | None = None
    """None for a coordinator."""
    boot: int | None = None
    """As in the agent's statuses. Its first heartbeat cannot know it yet."""
    version: str
    interval: Duration
    trouble: str = ""
    """Why the agent cannot see its cluster. Its last reports are then not to be trusted."""
    holds: list[Hold] = Field(default_factory=list)
    stands_by_for: str | None = None
    """The holder of the cluster's Lease, if that is another agent."""
    is_on_bus: bool | None = None
    """True if the agent does not come through a server, and so reads only its cluster's own topic."""

    @property
    def key(self) -> str:
        """One that stands by must not replace the word of the one that works."""
        return standby_key(self.cluster or "") if self.stands_by_for else self.cluster or ""


def standby_key(cluster: str) -> str:
    return f"{cluster}/standby"

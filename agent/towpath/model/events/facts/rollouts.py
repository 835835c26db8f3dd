"""What happens to one rollout."""

from datetime import datetime
from typing import Any, ClassVar, Literal, Self

from pydantic import Field

from towpath.model.events.facts.installation import Fact
from towpath.model.events.promotion import Action, Stage
from towpath.model.events.status import Problem
from towpath.model.state.app import UnwantedImage
from towpath.model.state.risk import Waiver
from towpath.model.state.rollout import (
    Attribution,
    Definition,
    Kind,
    Outcome,
    Return,
    Rollout,
    Shown,
    Wait,
)

ENVIRONMENT_HAS_LEFT = "the environment has left the pipeline"
"""The message with which its waiting rollouts end."""


class RolloutFact(Fact):
    """Names its release and environment, so that each entry can be read alone."""

    rollout: int
    kind: Kind
    version: str
    environment: str

    @classmethod
    def of(cls, rollout: "Rollout | RolloutFact", **fields: Any) -> Self:
        number = rollout.id if isinstance(rollout, Rollout) else rollout.rollout
        return cls(
            rollout=number,
            kind=rollout.kind,
            version=rollout.version,
            environment=rollout.environment,
            **fields,
        )


class RolloutOpened(RolloutFact):
    """A rollout came into being."""

    event_type: ClassVar[str] = "towpath.rollout.opened.v1"

    definition: Definition
    partial: bool = False
    clusters: list[str] = Field(default_factory=list)
    prepare_only: bool = False
    requested: Attribution | None = None
    returns: dict[str, Return] = Field(default_factory=dict)
    restores: int | None = None
    dry_run_of: Literal["rollback", "remove"] | None = None
    passed_freezes: list[int] = Field(default_factory=list)
    """By revision, for a removal with an override."""
    notes: list[str] = Field(default_factory=list)


class RolloutPromoted(RolloutFact):
    """Someone asked for this rollout to start."""

    event_type: ClassVar[str] = "towpath.rollout.promoted.v1"

    attribution: Attribution
    override: bool = False
    passed_freezes: list[int] = Field(default_factory=list)
    """By revision."""
    annotations: dict[str, str] = Field(default_factory=dict)


class RolloutRedefined(RolloutFact):
    """The configuration changed before the rollout started."""

    event_type: ClassVar[str] = "towpath.rollout.redefined.v1"

    definition: Definition


class ImageChoiceDropped(RolloutFact):
    """Git has changed an image since the `--image` that was carried over. The targets prepare again."""

    event_type: ClassVar[str] = "towpath.choice.dropped.v1"

    choice: str
    change: str
    message: str


class RolloutWaited(RolloutFact):
    """What the rollout waits for has changed."""

    event_type: ClassVar[str] = "towpath.rollout.waited.v1"

    waits: list[Wait]


class RolloutApproved(RolloutFact):
    """Someone approved what the rollout has prepared."""

    event_type: ClassVar[str] = "towpath.rollout.approved.v1"

    attribution: Attribution
    renders: dict[str, str | None]
    shown: dict[str, Shown] = Field(default_factory=dict)
    warnings: list[str] = Field(default_factory=list)


class ApprovalsVoided(RolloutFact):
    """What would be applied is no longer what was approved."""

    event_type: ClassVar[str] = "towpath.approvals.voided.v1"

    cause: str


class RolloutStarted(RolloutFact):
    """The gates were open, and the definition is now fixed."""

    event_type: ClassVar[str] = "towpath.rollout.started.v1"

    epoch: int
    waves: list[list[str]]
    overridden: list[str] = Field(default_factory=list)
    waiver: Waiver | None = None
    """Why it needed no approval, where the environment asks for one."""
    notes: list[str] = Field(default_factory=list)


class TargetsOrdered(RolloutFact):
    """Promotions were sent, with consecutive sequence numbers."""

    event_type: ClassVar[str] = "towpath.targets.ordered.v1"

    action: Action
    stage: Stage = "target"
    targets: list[str]
    epoch: int
    sequence: int
    deadline: datetime | None = None
    outside_window: list[str] | None = None
    """Those of the targets whose shut window an override passed, if it passed none at the start."""


class OrdersWithdrawn(RolloutFact):
    """A freeze, or the end of a window, stopped the orders that had not begun."""

    event_type: ClassVar[str] = "towpath.orders.withdrawn.v1"

    stage: Stage
    targets: list[str]


class OrdersExpired(RolloutFact):
    """No result came by the deadline."""

    event_type: ClassVar[str] = "towpath.orders.expired.v1"

    stage: Stage
    targets: list[str]


class TargetsDropped(RolloutFact):
    """Their cluster was deleted or suspended while the rollout ran."""

    event_type: ClassVar[str] = "towpath.targets.dropped.v1"

    causes: dict[str, str]


class RolloutEnded(RolloutFact):
    """Its orders that have not begun are withdrawn."""

    event_type: ClassVar[str] = "towpath.rollout.ended.v1"

    outcome: Outcome
    message: str = ""
    problems: dict[str, list[Problem]] = Field(default_factory=dict)
    notes: list[str] = Field(default_factory=list)
    would_recur: bool = False
    """The release or the configuration is at fault, so the same promotion would fail again."""
    bad_images: list[str] = Field(default_factory=list)
    images: list[UnwantedImage] = Field(default_factory=list)
    attribution: Attribution | None = None
    revision: int = 0
    """The configuration's, with a success."""

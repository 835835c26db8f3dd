"""What happens to an app's releases, and in its environments."""

from datetime import datetime
from typing import ClassVar

from pydantic import Field

from towpath.model.base import Duration
from towpath.model.events.facts.installation import Fact
from towpath.model.events.promotion import Mode
from towpath.model.events.status import Change, Report
from towpath.model.state.actor import Person
from towpath.model.state.app import ReleaseState, UnwantedImage
from towpath.model.state.release import ChoiceState, LockEntry, Release
from towpath.model.state.release_inputs import Pins
from towpath.model.state.rollout import (
    Attribution,
    Changes,
    RolledBack,
    Suspension,
)


class ReleaseAccepted(Fact):
    """A release came into being."""

    event_type: ClassVar[str] = "towpath.release.accepted.v1"

    release: Release
    request: str
    line: str | None = None
    carried_from: str | None = None
    lock: dict[str, LockEntry] = Field(default_factory=dict)
    choices: dict[str, ChoiceState] = Field(default_factory=dict)
    """For the image choices that it carries over, by name."""
    revision: int = 0
    person: Person | None = None
    """Who made it, if a person did."""


class LockExtended(Fact):
    """A cluster was the first to resolve some of a release's references."""

    event_type: ClassVar[str] = "towpath.lock.extended.v1"

    version: str
    pins: Pins
    by: str


class ReleaseArchived(Fact):
    """A finished release left the coordinator's memory. This entry holds what was known of it."""

    event_type: ClassVar[str] = "towpath.release.archived.v1"

    state: ReleaseState
    near: int


class ReleaseUnarchived(Fact):
    """A request needed an archived release."""

    event_type: ClassVar[str] = "towpath.release.recalled.v1"

    state: ReleaseState


class CommitTrusted(Fact):
    """Someone vouched for an origin commit."""

    event_type: ClassVar[str] = "towpath.commit.trusted.v1"

    commit: str
    attribution: Attribution
    revision: int = 0


class ReleaseSkipped(Fact):
    """A change of configuration opened an environment to several releases. This one needs `promote`."""

    event_type: ClassVar[str] = "towpath.release.skipped.v1"

    version: str
    environment: str
    newest: str


class AppSuspended(Fact):
    """Repair and rollouts were stopped in one environment."""

    event_type: ClassVar[str] = "towpath.app.suspended.v1"

    environment: str
    suspension: Suspension


class AppResumed(Fact):
    """A suspension ended."""

    event_type: ClassVar[str] = "towpath.app.resumed.v1"

    environment: str
    suspension: Suspension
    attribution: Attribution | None = None
    """None if it ran out."""


class ModesChanged(Fact):
    """Agents were told to repair these targets, only to watch them, or to leave them alone."""

    event_type: ClassVar[str] = "towpath.modes.changed.v1"

    environment: str
    modes: dict[str, Mode]


class SoakEarned(Fact):
    """A release has been current and healthy in an environment for this long."""

    event_type: ClassVar[str] = "towpath.soak.earned.v1"

    version: str
    environment: str
    duration: Duration


class EnvironmentBarred(Fact):
    """After a rollback or removal, releases accepted so far need `promote` to start here."""

    event_type: ClassVar[str] = "towpath.environment.barred.v1"

    environment: str
    rolled_back: list[str] = Field(default_factory=list)
    """The releases that go no further by themselves anywhere."""
    rollback: RolledBack | None = None
    images: list[UnwantedImage] = Field(default_factory=list)


class TargetsForgotten(Fact):
    """Targets that were left behind are no longer shown or repaired. Nothing was deleted."""

    event_type: ClassVar[str] = "towpath.targets.forgotten.v1"

    environment: str
    targets: list[str]
    vacates: bool = False
    """They were the last of an environment that has left the pipeline, so nothing is current there."""
    attribution: Attribution


class TargetsTransferred(Fact):
    """Targets that one environment no longer names passed to another that does. Nothing is applied."""

    event_type: ClassVar[str] = "towpath.targets.transferred.v1"

    environment: str
    former: str
    targets: list[str]
    is_rename: bool
    """The environment is the former one under a new name, and has its history."""
    epoch: int


class TargetReported(Fact):
    """An agent's status was taken."""

    event_type: ClassVar[str] = "towpath.target.reported.v1"

    version: str
    environment: str
    target: str
    promotion: str
    mark: tuple[int, int]
    time_there: datetime
    report: Report
    changes: Changes | None = None


class ChangesListed(Fact):
    """What a promotion would change or did change, object by object."""

    event_type: ClassVar[str] = "towpath.changes.listed.v1"

    version: str
    environment: str
    target: str
    promotion: str
    changes: list[Change]

"""What an app's chain in the journal adds up to. Only `rules.evolve` changes it."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import ClassVar, Literal

from pydantic import Field

from towpath.model.base import Duration, Model, Mutable, Name, Values
from towpath.model.compact import CompactMutable
from towpath.model.documents.customization import Customization
from towpath.model.events.envelope import Payload
from towpath.model.events.promotion import FormerName, Mode, Recipe, Target
from towpath.model.events.status import Addition, Holding, LocalRollback, Preparation, rollback_behind
from towpath.model.state.actor import Actor, Person
from towpath.model.state.discovery import SubscriptionState
from towpath.model.state.product import Membership, ProductState
from towpath.model.state.recall import Recall, RecallOverride
from towpath.model.state.release import ChoiceState, EarlierRelease, LockEntry, Release
from towpath.model.state.release_inputs import ImageChoice, Pins
from towpath.model.state.rollout import (
    Attribution,
    CheckResult,
    Definition,
    Kind,
    Order,
    Outcome,
    Return,
    RolledBack,
    Rollout,
    Shown,
    Suspension,
)
from towpath.model.state.rollout_index import Rendered, RolloutIndex

Doubt = Literal["unconfirmed", "diverged"]


class Pass(Mutable):
    """A release's success in an environment. Once earned, it is kept."""

    at: datetime
    recipe: Recipe
    renders: dict[str, str]
    """By target."""
    images: dict[str, list[str]]
    """The digests that ran, by image name."""
    soaked: Duration = timedelta()
    values: dict[str, Values] | None = None
    """Of the targets that had their own. None if the journal does not say."""
    customizations: dict[str, Customization] | None = None
    """Of the targets that had their own."""
    other_images: dict[str, list[str]] | None = None
    """By target, the digests that a rollback would apply there and that `images` lacks."""

    @property
    def digests(self) -> set[str]:
        return {digest for digests in self.images.values() for digest in digests}

    def digests_at(self, target: str) -> set[str]:
        return self.digests.union((self.other_images or {}).get(target, ()))


class Visit(Mutable):
    """One release in one environment, over all its rollouts."""

    outcome: Outcome | None = None
    """Of the last whole rollout that ended."""
    passed: Pass | None = None
    replaced: dict[int, Pass] = Field(default_factory=dict)
    """By rollout, oldest first: those with other objects that led straight up to `passed`."""
    rolled_back: RolledBack | None = None
    approvals: list[Attribution] = Field(default_factory=list)
    approved: dict[str, str | None] = Field(default_factory=dict)
    """The render that the approvers saw at each target, or None where it had not prepared."""
    approved_under: Definition | None = None
    approved_in: int | None = None
    """The rollout whose plan they saw."""
    shown: dict[str, Shown] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)


class ReleaseState(Mutable):
    release: Release
    request: str
    """A hash of what was asked for, to tell a repeat from a contradiction."""
    line: str | None = None
    """Later releases of the same line carry its image choices over."""
    carried_from: str | None = None
    lock: dict[str, LockEntry] = Field(default_factory=dict)
    visits: dict[str, Visit] = Field(default_factory=dict)
    """By environment."""
    matched_images: list[str] = Field(default_factory=list)
    bad_images: list[str] = Field(default_factory=list)
    """Choices that do not exist or match nothing."""
    rolled_back_in: str | None = None
    """It then goes no further by itself."""
    choices: dict[str, ChoiceState] = Field(default_factory=dict)
    """By the name of the image choice."""
    behind: list[EarlierRelease] = Field(default_factory=list)
    """Those that are of later commits of its branch, first accepted first. It starts nowhere by itself."""
    found_late_after: int | None = None
    """The number of the last release that was accepted before this one was known to be late."""
    revision: int = 0
    """The configuration's, when it was accepted, was vouched for, or last passed an environment."""
    skipped: dict[str, str] = Field(default_factory=dict)
    """By environment, the newer release that a change of configuration let in instead."""
    person: Person | None = None
    """Who made it, if a person did."""
    checks: dict[str, dict[str, CheckResult]] = Field(default_factory=dict)
    """By environment and name. They are not in its visits, because one may be given before it gets there."""

    @property
    def maker(self) -> Actor:
        return Actor(by=self.release.by, person=self.person)

    @property
    def precedence(self) -> int:
        """It is newer than the releases whose numbers are below this."""
        return self.behind[0].number if self.behind else self.release.number

    @property
    def is_held_as_late(self) -> bool:
        """It is a late build, and nobody has promoted it with success."""
        return bool(self.behind) and not any(map(self.passed, self.visits))

    def as_ordered_in(self, environment: str) -> Release:
        """Without the image choices that gave way to Git there."""
        if not (dropped := {name for name, one in self.choices.items() if environment in one.dropped}):
            return self.release
        kept = [one for one in self.release.images if one.name not in dropped]
        return self.release.model_copy(update={"images": kept})

    @property
    def pins(self) -> Pins:
        return {key: entry.value for key, entry in self.lock.items()}

    def passed(self, environment: str) -> Pass | None:
        return visit.passed if (visit := self.visits.get(environment)) else None


# One stays for every release, and a model would take several times the room.
@dataclass(frozen=True, slots=True, kw_only=True)
class Archived:
    """What is left in memory of a finished release. The rest is in the journal, at or soon after `near`."""

    number: int
    request: str
    line: str | None = None
    near: int

    @classmethod
    def of(cls, whole: ReleaseState, near: int = 0) -> "Archived":
        return cls(number=whole.release.number, request=whole.request, line=whole.line, near=near)


class TargetState(CompactMutable):
    """The last apply or remove that a target was sent, and what its agent says is there."""

    target: Target
    order: Order
    version: str
    """That order's."""
    rollout: int = 0
    """The one that gave that order, or that made current the release which a catch-up or restore brings."""
    kind: Kind = "release"
    """Of the one that gave that order."""
    going_back: bool = False
    """It holds something that a rollback or restore was meant to undo."""
    holds: Holding | None = None
    good: Return | None = None
    """What a restore returns to: the last thing that succeeded there, or that it was sent back to."""
    left: Return | None = None
    """What last succeeded there, once a rollback has replaced it in `good`. The next success clears it."""
    healthy_since: datetime | None = None
    healthy_since_there: datetime | None = None
    """The same moment by the agent's clock."""
    doubt: Doubt | None = None
    """Since the journal was restored, it has not said what it holds, or has said something else."""
    local_rollbacks: list[LocalRollback] = Field(default_factory=list)
    emptied: tuple[int, int] | None = None
    """What `reached` was when it last came to hold nothing."""
    formerly: list[FormerName] = Field(default_factory=list)
    is_newcomer: bool = False
    """It came from another environment, and has had no order from this one."""
    additions: list[Addition] = Field(default_factory=list)
    """As last seen. Reports say nothing of them during a rollout."""
    mode: Mode = "managed"
    amendment: int = 0
    """How often its mode has changed."""

    @property
    def has_confirmed_mode(self) -> bool:
        report = self.order.report
        return ((report and report.amendment) or 0) >= self.amendment

    @property
    def reached(self) -> tuple[int, int] | None:
        """The last apply that is known to have begun there, or removal to have succeeded."""
        return (self.holds.epoch, self.holds.sequence) if self.holds else self.emptied

    @property
    def divergence(self) -> str | None:
        """Why its agent does not trust the state that is stored in the cluster."""
        return self.order.report.diverged if self.order.report else None

    @property
    def rolled_back_locally(self) -> LocalRollback | None:
        return rollback_behind(self.holds, self.local_rollbacks)

    @property
    def has_succeeded(self) -> bool:
        """Its last order has, or the local rollback that followed it."""
        local = self.rolled_back_locally
        return self.order.phase == "succeeded" or (local is not None and local.outcome == "succeeded")

    @property
    def is_removed(self) -> bool:
        return self.order.action == "remove" and self.order.phase == "succeeded"


class Current(Model):
    version: str
    since: datetime
    rollout: int = 0
    definition: Definition
    first_order: tuple[int, int]
    """A target that has begun nothing from this epoch and sequence on is behind."""
    is_rolled_back: bool = False
    """On some targets. It then goes to no others by itself."""

    @classmethod
    def made_by(cls, rollout: Rollout, at: datetime) -> "Current":
        return cls(
            version=rollout.version,
            since=at,
            rollout=rollout.id,
            definition=rollout.definition,
            first_order=rollout.first_order,
        )


class EnvironmentState(Mutable):
    current: Current | None = None
    removed: Current | None = None
    """What was current until the app was removed from here, while nothing else is."""
    history: list[str] = Field(default_factory=list)
    """The versions that were current, oldest first, without those that a rollback undid."""
    targets: dict[str, TargetState] = Field(default_factory=dict)
    newest: int = 0
    """The number of the newest release that has gone in."""
    newest_version: str = ""
    barrier: int = 0
    """Releases up to this number were accepted before a rollback or removal, and need `promote`."""
    former_names: dict[str, datetime] = Field(default_factory=dict)
    """When it was renamed from each, oldest first."""
    rollback: RolledBack | None = None
    """The last one, until a release starts here."""
    suspensions: list[Suspension] = Field(default_factory=list)

    @property
    def last_current(self) -> Current | None:
        """The last good rollout. A removal does not change which that is."""
        return self.current or self.removed

    def suspensions_of(self, cluster: str) -> list[Suspension]:
        return [one for one in self.suspensions if one.covers(cluster)]


class UnwantedImage(Model):
    """An `--image` that went with a release which people took back or turned down."""

    choice: ImageChoice
    version: str
    environment: str
    how: Literal["rolled back", "rejected"]

    @property
    def in_words(self) -> str:
        return f"{self.how} in {self.environment} with {self.version}"


class Restoration(Model):
    epoch: int
    last_release: int
    """Releases up to this number may have been rejected or rolled back in entries that were lost."""


class AppState(Mutable):
    app: str
    releases: dict[str, ReleaseState] = Field(default_factory=dict)
    """The one that was accepted or unarchived last comes last."""
    archived: dict[str, Archived] = Field(default_factory=dict)
    environments: dict[str, EnvironmentState] = Field(default_factory=dict)
    rollouts: dict[int, Rollout] = Field(default_factory=dict)
    """Oldest first: those that are open, and the last that ended of each kind, release and environment.
    To drop one, replace the dictionary, which `index` notices."""
    trusted: dict[str, list[str]] = Field(default_factory=dict)
    """Who vouched, by origin commit."""
    trusting_people: dict[str, list[Actor]] = Field(default_factory=dict)
    """Those of them who are persons."""
    unwanted_images: list[UnwantedImage] = Field(default_factory=list)
    subscriptions: dict[str, SubscriptionState] = Field(default_factory=dict)
    recalls: list[Recall] = Field(default_factory=list)
    """Of its releases. Those of images are part of the configuration."""
    recall_overrides: list[RecallOverride] = Field(default_factory=list)
    last_suspension: int = 0
    last_release: int = 0
    last_rollout: int = 0
    last_sequence: int = 0
    restoration: Restoration | None = None
    memberships: dict[str, Membership] = Field(default_factory=dict)
    """Its latest part in each product's rollouts, by `product/environment`."""
    product: ProductState | None = None
    """If the chain is a product's."""

    def preparations(self, version: str) -> Iterator[tuple[str, str, str, Preparation]]:
        """What targets have rendered of a release, with the environment, the target and the kind."""
        for rollout in (one for one in self.rollouts.values() if one.version == version):
            for name, leg in rollout.legs.items():
                # A rollback prepares nothing, so only its result tells what it has rendered anew.
                for order in leg.orders if rollout.version_at(leg) == version else ():
                    if order.report and order.report.preparation:
                        yield rollout.environment, name, rollout.kind, order.report.preparation
        for environment, known in self.environments.items():
            for name, there in known.targets.items():
                if there.version == version and (report := there.order.report) and report.preparation:
                    yield environment, name, there.kind, report.preparation

    @property
    def index(self) -> RolloutIndex:
        known: RolloutIndex | None = self.__dict__.get("_index")
        if known is None or not known.is_of(self.rollouts):
            known = self.__dict__["_index"] = RolloutIndex(self.rollouts)
        return known

    def digests_reported(self, version: str) -> set[str]:
        """At least those of `preparations`. It only spares walking them."""
        if version not in (known := self.index.digests):
            known[version] = {use.digest for *_, made in self.preparations(version) for use in made.images}
        return known[version]

    def rendered(self, version: str) -> Rendered:
        """Walks `preparations` once, for the rules that ask about each target in turn."""
        if (found := self.index.rendered.get(version)) is None:
            found = self.index.rendered[version] = Rendered({}, {})
            for environment, name, _, made in self.preparations(version):
                found.digests.setdefault(environment, set()).update(use.digest for use in made.images)
                found.preparations[name, made.render] = made
        return found

    def summary_of(self, version: str) -> Archived | None:
        """What is known of a release whether or not it is archived."""
        return Archived.of(one) if (one := self.releases.get(version)) else self.archived.get(version)

    def vouchers(self, commit: str) -> list[Actor]:
        people = self.trusting_people.get(commit, [])
        others = set(self.trusted.get(commit, ())) - {one.by for one in people}
        return [*people, *(Actor(by=name) for name in sorted(others))]

    def environment(self, name: str) -> EnvironmentState:
        """For reading: an environment that nothing has entered is empty."""
        return self.environments.get(name) or EnvironmentState()

    def is_unsettled(self, environment: str) -> bool:
        """The journal was restored, and no release has become current there since."""
        if self.restoration is None:
            return False
        current = self.environment(environment).current
        return (current.first_order[0] if current else 0) < self.restoration.epoch

    def open_rollouts(self, environment: str | None = None) -> list[Rollout]:
        return [
            rollout
            for rollout in self.index.unended()
            if (environment is None or environment == rollout.environment) and rollout.kind != "dry-run"
        ]

    def open_dry_runs(self) -> list[Rollout]:
        return [one for one in self.index.unended() if one.kind == "dry-run"]

    def open_memberships(self, environment: str | None = None) -> list[Membership]:
        if not (known := self.memberships.values()):
            return []
        return [one for one in known if not one.has_left and environment in (None, one.environment)]

    def waiting_removal(self, environment: str) -> Rollout | None:
        removals = (one for one in self.open_rollouts(environment) if one.kind == "remove")
        return next((one for one in removals if one.phase == "preparing"), None)

    def unwanted(self, choice: ImageChoice) -> UnwantedImage | None:
        return next((one for one in reversed(self.unwanted_images) if one.choice == choice), None)

    def rollout_of(self, version: str, environment: str) -> Rollout | None:
        """The release's own last rollout there, also under a name that the environment had before."""
        renamed = self.environments[environment].former_names if environment in self.environments else {}
        for one in reversed(self.index.others):
            if one.version == version and one.kind == "release":
                until = renamed.get(one.environment)
                if one.environment == environment or (until and one.ended and one.ended <= until):
                    return one
        return None

    def applying(self, environment: str) -> Rollout | None:
        """The one rollout that has the environment. Catch-ups give way to it."""
        for one in self.index.others:
            if one.phase == "running" and one.environment == environment:
                return one
        return None


class CurrentVersions(Payload):
    """An app's current version in each environment, for the `dependsOn` of apps in other partitions."""

    event_type: ClassVar[str] = "towpath.versions.changed.v1"

    app: Name
    versions: dict[str, str]

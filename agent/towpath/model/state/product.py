"""A product's releases and rollouts, and each app's part in them.

A product has a chain of its own, and its members may lie in other partitions. So neither side reads the
other's state: each posts a bulletin, which `World` carries. docs/internals/products.md has the protocol.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import ClassVar, Literal, Self

from pydantic import Field

from towpath.model.base import Model, Mutable, Name, Version
from towpath.model.documents.pipeline import Window
from towpath.model.events.envelope import Payload
from towpath.model.state.actor import Actor
from towpath.model.state.rollout import Attribution, Outcome, Wait

ProductRolloutKind = Literal["release", "rollback", "restore"]
MemberOutcome = Literal["unchanged", "succeeded", "failed"]


class ProductRelease(Model):
    version: Version
    members: dict[str, str]
    """Each app's version."""
    taken_from: str
    """The environment in which they were current."""
    annotations: dict[str, str] = Field(default_factory=dict)
    attribution: Attribution


class ProductRequest(Model):
    """The `promote` or `rollback` behind a rollout, which each member carries out as its own."""

    number: int = 1
    attribution: Attribution
    prepare_only: bool = False
    override: bool = False
    revision: int = 0
    """The configuration's. An override passes no later freeze."""
    annotations: dict[str, str] = Field(default_factory=dict)


class ProductApproval(Model):
    number: int
    attribution: Attribution
    plan: str
    """The digest of the whole."""
    plans: dict[str, str]
    """By app, the digest of each plan that it covers."""
    apps: list[str]
    """Those for which the approver's roles and groups count."""


class MemberResult(Model):
    outcome: MemberOutcome
    message: str = ""
    rollout: int | None = None
    """The member's own."""
    warnings: list[str] | None = None
    """What it took away or brought back, as `promote` warns of it."""


class ProductRollout(Mutable):
    id: int
    kind: ProductRolloutKind
    version: str
    """For a rollback or restore, the release that is being undone."""
    environment: str
    members: dict[str, str]
    """The version that each app is to have."""
    to: str | None = None
    """The release of the product that a rollback makes current, if there is one."""
    request: ProductRequest
    serial: int = 1
    """Goes up with whatever members must act on. Their word counts once it names this number."""
    approvals: list[ProductApproval] = Field(default_factory=list)
    called: datetime | None = None
    """When the members, which all seemed ready, were asked to confirm that."""
    turns: dict[str, str | None] = Field(default_factory=dict)
    """The apps that have been told to start, each with the version that it had."""
    results: dict[str, MemberResult] = Field(default_factory=dict)
    phase: Literal["preparing", "running"] | Outcome = "preparing"
    opened: datetime
    started: datetime | None = None
    ended: datetime | None = None
    waits: list[Wait] = Field(default_factory=list)
    waiting_since: datetime | None = None
    message: str = ""
    notes: list[str] = Field(default_factory=list)

    @property
    def is_open(self) -> bool:
        return self.ended is None

    @property
    def is_binding(self) -> bool:
        """No other release of a member may start."""
        return self.kind != "release" or self.called is not None or self.started is not None


class WayBack(Mutable):
    """What the members had before the product last changed them."""

    version: str
    """The release that changed them."""
    to: str | None = None
    members: dict[str, str | None]
    is_complete: bool = False
    """That release has succeeded. Until one does, each further attempt adds to this."""


class ProductEnvironment(Mutable):
    current: str | None = None
    since: datetime | None = None
    history: list[str] = Field(default_factory=list)
    """The releases that have succeeded here, the latest last."""
    way_back: WayBack | None = None
    first_way_back: WayBack | None = None
    """That of the current release, while `way_back` is of later attempts."""
    former_names: dict[str, int] = Field(default_factory=dict)
    """With each, the product's last rollout before it was given up."""


class ProductState(Mutable):
    releases: dict[str, ProductRelease] = Field(default_factory=dict)
    environments: dict[str, ProductEnvironment] = Field(default_factory=dict)
    rollouts: dict[int, ProductRollout] = Field(default_factory=dict)
    """Oldest first: those that are open, and the last that ended of each kind, release and environment."""
    last_rollout: int = 0

    def environment(self, name: str) -> ProductEnvironment:
        return self.environments.get(name) or ProductEnvironment()

    def open_rollouts(self) -> list[ProductRollout]:
        return [one for one in self.rollouts.values() if one.is_open]

    def open_in(self, environment: str) -> ProductRollout | None:
        return next((one for one in self.open_rollouts() if one.environment == environment), None)

    def rollouts_in(self, environment: str) -> list[ProductRollout]:
        """Also under the names that it had before."""
        former = self.environment(environment).former_names
        rollouts = self.rollouts.values()
        return [
            one
            for one in rollouts
            if one.environment == environment or one.id <= former.get(one.environment, 0)
        ]

    def with_renames(self, renames: Mapping[str, str]) -> Self:
        """`renames` has the new name for each former one."""
        environments = dict(self.environments)
        for former, name in renames.items():
            there = environments.pop(former)
            names = there.former_names | {former: self.last_rollout}
            environments[name] = there.model_copy(update={"former_names": names})
        return self.model_copy(update={"environments": environments})

    def rollouts_of(self, version: str, environment: str) -> list[ProductRollout]:
        """The release's last rollout there, and then those that undid it."""
        own = [one for one in self.rollouts_in(environment) if one.version == version]
        first = next((one.id for one in own if one.kind == "release"), 0)
        return [one for one in own if one.id >= first]


class Membership(Model):
    """An app's part in one rollout of a product."""

    product: str
    product_version: str
    product_rollout: int
    kind: ProductRolloutKind
    environment: str
    version: str
    """The app's own."""
    serial: int = 0
    request: int = 0
    approvals: list[int] = Field(default_factory=list)
    """By number, the product's approvals that it has taken over."""
    is_bound: bool = False
    has_turn: bool = False
    rollout: int | None = None
    """The app's own."""
    warnings: list[str] | None = None
    """Those of its `promote`."""
    result: MemberResult | None = None
    overtaken: str = ""
    """What else has changed the app there since it joined."""
    has_left: bool = False

    @property
    def key(self) -> str:
        return f"{self.product}/{self.environment}"

    @property
    def title(self) -> str:
        return ("" if self.kind == "release" else f"the {self.kind} of ") + (
            f"{self.product} {self.product_version}"
        )


class Standing(Model):
    """What a member tells its product."""

    product: str
    product_rollout: int
    serial: int
    state: Literal["preparing", "waiting", "ready", "running", "ended"]
    before: str | None = None
    """What is current. The product notes it when it gives the turn."""
    waits: list[Wait] = Field(default_factory=list)
    windows: tuple[tuple[Window, ...], ...] = ()
    """Until it starts, those of each target that would come first. It needs one of them open."""
    rests_at_window: bool = False
    """It applies nothing now, and waits for a window."""
    hotfix: str | None = None
    """A promoted release of its own, which lacks nothing but the product's end and a window."""
    plan: str | None = None
    """The digest of what it has prepared, until it starts."""
    maker: Actor | None = None
    """Of its release."""
    result: MemberResult | None = None
    is_overtaken: bool = False


class Bulletin(Payload):
    """What a product asks of its members, or what an app tells its products."""

    event_type: ClassVar[str] = "towpath.bulletin.posted.v1"

    app: Name
    """Or the product."""
    mark: tuple[int, int] = (0, 0)
    """The epoch, and the position in its chain. An earlier one never replaces a later one."""
    rollouts: list[ProductRollout] = Field(default_factory=list)
    """A product's open ones."""
    last_rollout: int = 0
    """Any up to this number that is not listed has ended."""
    current: dict[str, str] = Field(default_factory=dict)
    """A member's versions, by environment."""
    former_names: dict[str, dict[str, datetime]] | None = None
    """By environment, when it was renamed from each."""
    unsettled: dict[str, str] = Field(default_factory=dict)
    """By environment, why that version is not all that runs there, or must not run at all."""
    standings: list[Standing] = Field(default_factory=list)
    revision: int = 0
    """Of the configuration, under which the standings hold."""

    @property
    def key(self) -> str:
        return f"{self.app}/bulletin"

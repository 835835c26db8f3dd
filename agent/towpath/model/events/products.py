"""The entries in a product's chain, and the one that its members add to theirs."""

from typing import Any, ClassVar, Self

from pydantic import Field

from towpath.model.events.facts import Fact
from towpath.model.state.product import (
    MemberResult,
    Membership,
    ProductApproval,
    ProductRelease,
    ProductRequest,
    ProductRollout,
    ProductRolloutKind,
)
from towpath.model.state.rollout import Attribution, Outcome, Wait


class ProductReleased(Fact):
    """A version of each member was fixed as a release of the product."""

    event_type: ClassVar[str] = "towpath.product.released.v1"

    release: ProductRelease


class MembershipChanged(Fact):
    """An app joined a product's rollout, followed it a step, or left it. It is in the app's chain."""

    event_type: ClassVar[str] = "towpath.membership.changed.v1"

    version: str
    environment: str
    membership: Membership

    @classmethod
    def to(cls, membership: Membership, **changes: Any) -> Self:
        changed = membership.model_copy(update=changes)
        return cls(version=changed.version, environment=changed.environment, membership=changed)


class ProductRolloutFact(Fact):
    rollout: int
    kind: ProductRolloutKind
    version: str
    environment: str

    @classmethod
    def of(cls, rollout: ProductRollout, **fields: Any) -> Self:
        return cls(
            rollout=rollout.id,
            kind=rollout.kind,
            version=rollout.version,
            environment=rollout.environment,
            **fields,
        )


class ProductOpened(ProductRolloutFact):
    """A rollout of a product came into being."""

    event_type: ClassVar[str] = "towpath.product.opened.v1"

    members: dict[str, str]
    to: str | None = None
    request: ProductRequest
    notes: list[str] = Field(default_factory=list)
    renames: dict[str, str] | None = None
    """The new name of each environment that the members have renamed since the product's last rollout."""


class ProductPromoted(ProductRolloutFact):
    """Someone asked again for a product's open rollout."""

    event_type: ClassVar[str] = "towpath.product.promoted.v1"

    request: ProductRequest


class ProductApproved(ProductRolloutFact):
    """Someone approved the plans of all members at once."""

    event_type: ClassVar[str] = "towpath.product.approved.v1"

    approval: ProductApproval


class ProductApprovalsVoided(ProductRolloutFact):
    """A member's plan is no longer the one that was approved, or an approver's Identity was deleted."""

    event_type: ClassVar[str] = "towpath.product.voided.v1"

    cause: str


class ProductWaited(ProductRolloutFact):
    """What the members wait for has changed. It ends a roll call."""

    event_type: ClassVar[str] = "towpath.product.waited.v1"

    waits: list[Wait]


class ProductCalled(ProductRolloutFact):
    """All members seemed ready, and were asked to confirm that."""

    event_type: ClassVar[str] = "towpath.product.called.v1"


class ProductAdvanced(ProductRolloutFact):
    """Some members were told to start."""

    event_type: ClassVar[str] = "towpath.product.advanced.v1"

    turns: dict[str, str | None]
    """Each with the version that it had."""


class MembersReported(ProductRolloutFact):
    """Some members have a result."""

    event_type: ClassVar[str] = "towpath.product.reported.v1"

    results: dict[str, MemberResult]


class ProductEnded(ProductRolloutFact):
    """A product's rollout ended. Its members abort what they still do for it."""

    event_type: ClassVar[str] = "towpath.product.ended.v1"

    outcome: Outcome
    message: str = ""
    notes: list[str] = Field(default_factory=list)
    attribution: Attribution | None = None

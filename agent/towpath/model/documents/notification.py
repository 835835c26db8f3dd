"""Who is told what, and what they are told."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from towpath.model.base import Model, Name
from towpath.model.documents.credentials import web_address
from towpath.model.events.envelope import Payload

Occasion = Literal[
    "approval",
    "check",
    "failed",
    "rollback",
    "rolled-back",
    "unhealthy",
    "drifted",
    "repaired",
    "silent",
    "recovered",
    "heard",
    "released",
    "approved",
    "waived",
    "checked",
    "rejected",
    "started",
    "overridden",
    "succeeded",
    "aborted",
    "removed",
    "frozen",
    "unfrozen",
    "recalled",
    "unrecalled",
    "suspended",
    "resumed",
]
TROUBLE: tuple[Occasion, ...] = (
    "approval",
    "failed",
    "rollback",
    "rolled-back",
    "unhealthy",
    "drifted",
    "repaired",
    "silent",
    "recalled",
)


class Webhook(Model):
    url: Annotated[str, AfterValidator(web_address)]
    """Whoever may read the configuration sees it. `serve.notifications.origins` must allow it."""
    secret: Name
    """The one in `serve.notifications.secrets` that holds the signing key."""


class Apprise(Model):
    secret: Name
    """The one in `serve.notifications.secrets` that holds an Apprise URL, like `slack://…`."""


class NotificationSpec(Model):
    events: list[Occasion] = Field(default_factory=lambda: list(TROUBLE), min_length=1)
    """By default waiting approvals, failures, rollbacks, recalls, ill health, drift and silence."""
    apps: list[str] = Field(default_factory=lambda: ["*"], min_length=1)
    """`*` matches any text."""
    environments: list[str] = Field(default_factory=lambda: ["*"], min_length=1)
    """`*` matches any text."""
    checks: list[str] | None = Field(default=None, min_length=1)
    """For the events `check` and `checked`, only these checks. `*` matches any text."""
    webhook: Webhook | None = None
    """Either this or `apprise`."""
    apprise: Apprise | None = None
    """Chat, mail and the like."""

    @model_validator(mode="after")
    def _has_one_receiver(self) -> Self:
        if (self.webhook is None) == (self.apprise is None):
            raise ValueError("needs either webhook or apprise; for two receivers, write two documents")
        return self


class Notice(Payload):
    """Something that a Notification asked to be told of. All text in it is plain text."""

    event_type: ClassVar[str] = "towpath.notice.given.v1"

    event: Occasion
    summary: str
    details: list[str] = Field(default_factory=list)
    next: list[str] = Field(default_factory=list)
    """Commands, or things to do."""
    app: str | None = None
    version: str | None = None
    environment: str | None = None
    target: str | None = None
    cluster: str | None = None
    """For `silent` and `heard`, unless they are about the coordinator."""
    check: str | None = None
    """For `check` and `checked`, its name."""
    by: str | None = None
    reason: str = ""
    chain: str | None = None
    position: int | None = None
    """With `chain`, names the journal entry."""
    others: int | None = None
    """How many more of this event, about other targets or clusters, it stands for."""


class Bookmark(Payload):
    """How far the journal has been read. The notices before it on the topic may be sent."""

    event_type: ClassVar[str] = "towpath.bookmark.moved.v1"

    offsets: dict[int, int]
    """The next to read, by partition of the journal."""
    silent: list[str] = Field(default_factory=list)
    """The clusters, or `_coordinator`, whose silence has been told."""


class SenderClaim(Payload):
    """A server takes, keeps or gives up the sending of notifications. The first claim of a term wins it."""

    event_type: ClassVar[str] = "towpath.sender.claimed.v1"

    term: int
    holder: str
    released: bool = False

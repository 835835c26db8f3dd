"""Requests, configuration, freezes, recalls, and the journal itself."""

from datetime import datetime, timedelta
from typing import ClassVar

from pydantic import Field

from towpath.model.base import Model
from towpath.model.documents.kinds import Document
from towpath.model.events.envelope import Payload
from towpath.model.events.requests import Answer
from towpath.model.events.status import Hold
from towpath.model.state.actor import Person
from towpath.model.state.recall import Recall, RecallOverride
from towpath.model.state.rollout import (
    Attribution,
)


class Fact(Payload):
    pass


class RequestAnswered(Fact):
    """A known identity's request was accepted or refused. A duplicate gets this answer until it expires."""

    event_type: ClassVar[str] = "towpath.request.answered.v1"

    by: str
    via: str | None = None
    """The identity that signed the request, if it spoke for `by`."""
    person: Person | None = None
    """If `by` is a person's name, and not an Identity's."""
    id: str
    type: str
    request: str
    reason: str = ""
    version: str | None = None
    environment: str | None = None
    """With `version`, what the request named."""
    expires: datetime
    answer: Answer


class ConfigurationChanged(Fact):
    """Documents were added, updated or deleted."""

    event_type: ClassVar[str] = "towpath.configuration.changed.v1"

    documents: list[Document]
    deleted: list[str] = Field(default_factory=list)
    set: str | None = None
    attribution: Attribution
    invitation: str | None = None
    """The one with which a cluster joined. `attribution` then names who invited it."""


class Invitation(Model):
    key: str
    cluster: str
    labels: dict[str, str] = Field(default_factory=dict)
    replace: bool = False
    expires: datetime
    attribution: Attribution
    used_by: str | None = None
    """The key that joined with it."""

    def is_remembered(self, now: datetime) -> bool:
        """For a while longer than it is good, so that a refusal can say why."""
        return now < self.expires + timedelta(days=1)


class ClusterInvited(Fact):
    """A cluster may join. Earlier invitations of that name are no longer good."""

    event_type: ClassVar[str] = "towpath.cluster.invited.v1"

    invitation: Invitation


class Freeze(Model):
    app: str | None = None
    environment: str | None = None
    until: datetime | None = None
    attribution: Attribution
    revision: int = 0
    """The one that it made, which tells it from others whatever the clock said."""

    def stands_at(self, now: datetime) -> bool:
        return self.until is None or now < self.until

    def covers(self, app: str, environment: str) -> bool:
        return self.app in (None, app) and self.environment in (None, environment)

    @property
    def scope_key(self) -> tuple[str | None, str | None]:
        return self.app, self.environment

    @property
    def scope(self) -> str:
        if self.app and self.environment:
            return f"{self.app} in {self.environment}"
        return self.app or self.environment or "everything"


class FreezeSet(Fact):
    """Rollouts in a scope were stopped."""

    event_type: ClassVar[str] = "towpath.freeze.set.v1"

    freeze: Freeze
    replaces: list[int] | None = None
    """By revision, the freezes of its scope that it makes needless. If this is absent, all of them."""


class FreezeLifted(Fact):
    """A freeze was ended by hand."""

    event_type: ClassVar[str] = "towpath.freeze.lifted.v1"

    freeze: Freeze
    attribution: Attribution


class RecallIssued(Fact):
    """A release was recalled, or on the chain of `_system` an image."""

    event_type: ClassVar[str] = "towpath.recall.issued.v1"

    recall: Recall


class RecallLifted(Fact):
    """A recall was ended."""

    event_type: ClassVar[str] = "towpath.recall.lifted.v1"

    recall: Recall
    attribution: Attribution


class RecallOverridden(Fact):
    """Someone let a release run in spite of a recall."""

    event_type: ClassVar[str] = "towpath.recall.overridden.v1"

    override: RecallOverride


class HoldsChanged(Fact):
    """A cluster's heartbeat told of other holds than before."""

    event_type: ClassVar[str] = "towpath.holds.changed.v1"

    cluster: str
    placed: list[Hold] = Field(default_factory=list)
    lifted: list[Hold] = Field(default_factory=list)
    affected: dict[str, dict[str, list[str]]] = Field(default_factory=dict)
    """By app and environment, the namespaces that it has under one of those."""


class SessionEnded(Fact):
    """A person signed out. No server accepts that session again."""

    event_type: ClassVar[str] = "towpath.session.ended.v1"

    session: str
    name: str
    until: datetime
    """When it would have expired."""


class JournalRestored(Fact):
    """The chain up to here came from an export, and what followed it then is lost. It is in every chain."""

    event_type: ClassVar[str] = "towpath.journal.restored.v1"

    epoch: int
    """Of all orders from now on."""
    exported: datetime
    attribution: Attribution


class JournalMoved(Fact):
    """The chain goes on, whole, on another bus. Agents number their starts anew there."""

    event_type: ClassVar[str] = "towpath.journal.moved.v1"

    last_reports: dict[str, datetime]
    """By target, when its agent sent the last status that was taken, by the agent's clock."""

"""A chain as it was after some entry, with all that a view needs to go on from there."""

from collections.abc import Iterator

from pydantic import Field

from towpath.model.base import Model, Mutable
from towpath.model.documents.kinds import Document
from towpath.model.events.envelope import Event
from towpath.model.events.facts import Fact, ReleaseUnarchived, TargetReported
from towpath.model.events.requests import SYSTEM
from towpath.model.state.app import AppState, EnvironmentState
from towpath.model.state.rollout import Rollout
from towpath.rules.auth.visibility import Visibility
from towpath.rules.config.configuration import Configuration
from towpath.views.history.commits import CommitStep
from towpath.views.history.deliveries import Deliveries
from towpath.views.history.trails import Renders, Trails


class _Piece(Model):
    """Of a snapshot."""

    rollouts: dict[int, Rollout] = Field(default_factory=dict)
    environments: dict[str, EnvironmentState] = Field(default_factory=dict)
    renders: dict[str, Renders] = Field(default_factory=dict)


class Snapshot(Mutable):
    """Whoever is given one owns it, and may change it."""

    chain: str
    position: int = 0
    """0 means that the chain is told anew from its start, so forget what was told of it."""
    head: str | None = None
    state: AppState
    """Its `archived` is empty, or each snapshot would be larger than the one before."""
    has_state: bool = False
    """A chain that has only answers to requests makes no app."""
    trails: Trails = Field(default_factory=Trails)
    deliveries: Deliveries = Field(default_factory=Deliveries)
    configuration: Configuration = Field(default_factory=Configuration)
    """Of `_system`."""
    deleted: dict[str, Document] = Field(default_factory=dict)
    """The documents that the configuration no longer has, as they last were."""
    commit_steps: list[CommitStep] = Field(default_factory=list)
    """Those up to here that bear on the commit which was asked for. They are stored apart."""

    @classmethod
    def empty(cls, chain: str) -> "Snapshot":
        return cls(chain=chain, state=AppState(app=chain))

    def lines(self) -> Iterator[bytes]:
        """As it is stored. With thousands of targets, one JSON text would stall a process for seconds."""
        apart = {"state": {"rollouts", "environments"}, "trails": {"renders"}}
        yield self.model_dump_json(exclude=apart, exclude_none=True).encode()
        pieces = [
            *(_Piece(rollouts={number: one}) for number, one in self.state.rollouts.items()),
            *(_Piece(environments={name: one}) for name, one in self.state.environments.items()),
            *(_Piece.model_construct(renders={name: one}) for name, one in self.trails.renders.items()),
        ]
        yield from (one.model_dump_json(exclude_none=True).encode() for one in pieces)

    def add_line(self, line: bytes) -> None:
        """Any but the first, which is the snapshot itself."""
        piece = _Piece.model_validate_json(line)
        self.state.rollouts |= piece.rollouts
        self.state.environments |= piece.environments
        self.trails.renders |= piece.renders


class Unarchived(Model):
    """Comes before the entry that brings back a release which snapshots have dropped."""

    chain: str
    version: str
    renders: Renders


Replayed = Event[Fact] | Snapshot | Unarchived
"""Entries follow each other without a gap, unless a snapshot comes between them."""


def returning_release(fact: Fact) -> str | None:
    """One that may have been archived. A target can go back to it before the coordinator brings it back."""
    if isinstance(fact, TargetReported) and (holds := fact.report.holds) and holds.version != fact.version:
        return holds.version
    return fact.state.release.version if isinstance(fact, ReleaseUnarchived) else None


def chain_of(item: Replayed) -> str:
    return (item.subject or "") if isinstance(item, Event) else item.chain


def shown_to(visibility: Visibility, item: Replayed) -> Replayed | None:
    """Of a snapshot, what the entries that it may see would have added up to."""
    if isinstance(item, Event):
        return visibility.entry(item)
    if visibility.is_total:
        return item
    if item.chain != SYSTEM or not isinstance(item, Snapshot):
        return item if visibility.shows_app(item.chain) else None

    def shown(documents: dict[str, Document]) -> dict[str, Document]:
        return {one.title: one for one in map(visibility.document, documents.values()) if one}

    whole = item.configuration
    part = Configuration.model_construct(
        revision=whole.revision,
        epoch=whole.epoch,
        documents=shown(whole.documents),
        freezes=list(filter(visibility.shows_freeze, whole.freezes)),
        recalls=whole.recalls,
        retired={app: names for app, names in whole.retired.items() if visibility.shows_app(app)},
    )
    return item.model_copy(update={"configuration": part, "deleted": shown(item.deleted)})

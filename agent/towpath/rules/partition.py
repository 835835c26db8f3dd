"""What one partition of the journal adds up to. A checkpoint is this, as JSON."""

from datetime import UTC, datetime, timedelta

from pydantic import Field

from towpath.model.base import Model, Mutable
from towpath.model.compact import CompactMutable
from towpath.model.events.facts import Fact, HoldsChanged, RequestAnswered, SessionEnded
from towpath.model.events.requests import SYSTEM, Answer
from towpath.model.events.status import Hold
from towpath.model.state.app import AppState
from towpath.rules.config.configuration import Configuration
from towpath.rules.evolve import evolve


class Answered(Model):
    answer: Answer
    expires: datetime


class Chain(CompactMutable):
    position: int = 0
    head: str | None = None
    """The SHA-256 of the last entry."""
    answers: dict[str, Answered] = Field(default_factory=dict)
    """By `identity/request id`, until the request expires."""
    forgotten_until: datetime = datetime.min.replace(tzinfo=UTC)
    """The latest expiry of a dropped answer. If the clock is set back, such requests stay expired."""

    def first_answer(self, identity: str, request_id: str) -> Answered | None:
        return self.answers.get(f"{identity}/{request_id}")


class PartitionState(Mutable):
    offset: int = 0
    """The next journal offset to read."""
    chains: dict[str, Chain] = Field(default_factory=dict)
    apps: dict[str, AppState] = Field(default_factory=dict)
    configuration: Configuration = Field(default_factory=Configuration)
    """Empty but in the partition of `_system`."""
    holds: dict[str, list[Hold]] = Field(default_factory=dict)
    """By cluster, as the chain of `_system` has them. Decisions go by heartbeats, which are sooner."""
    ended_sessions: dict[str, datetime] = Field(default_factory=dict)
    """Those that were signed out, each with the time when it would have expired."""
    signers: dict[str, int] = Field(default_factory=dict)
    """Each coordinator key that has signed here, and the offset where its entries end. The latest is last."""
    orders_moved: int = 0
    """The configuration's `last_move` that this partition's orders have followed."""

    def note_signer(self, key: str, until: int) -> None:
        self.signers.pop(key, None)
        self.signers[key] = until

    def chain(self, key: str) -> Chain:
        if key not in self.chains:
            self.chains[key] = Chain()
        return self.chains[key]

    def app(self, name: str) -> AppState:
        """For reading: an app without releases is empty."""
        return self.apps.get(name) or AppState(app=name)

    def apply(self, key: str, fact: Fact, at: datetime) -> None:
        if isinstance(fact, RequestAnswered):
            chain = self.chain(key)
            for name in [name for name, answered in chain.answers.items() if answered.expires <= at]:
                chain.forgotten_until = max(chain.forgotten_until, chain.answers.pop(name).expires)
            chain.answers[f"{fact.by}/{fact.id}"] = Answered(answer=fact.answer, expires=fact.expires)
        elif isinstance(fact, HoldsChanged):
            kept = [one for one in self.holds.pop(fact.cluster, []) if one not in fact.lifted]
            self.holds |= {fact.cluster: kept + fact.placed} if kept or fact.placed else {}
        elif isinstance(fact, SessionEnded):
            # A day longer, since a server's clock may be behind.
            recent = {
                one: until for one, until in self.ended_sessions.items() if at - until < timedelta(days=1)
            }
            self.ended_sessions = recent | {fact.session: fact.until}
        elif key == SYSTEM:
            self.configuration = self.configuration.after(fact, at)
        else:
            self.apps[key] = state = self.app(key)
            evolve(state, fact, at)

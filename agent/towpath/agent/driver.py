"""What the order logic needs from the world. It knows nothing else of Git, registries or Kubernetes."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, Self

from towpath.agent.apply.records import Installed, TargetRecord
from towpath.model.events.promotion import Promotion, Recipe, Stage
from towpath.model.events.status import Change, Hold, Preparation
from towpath.model.text.redaction import Redactor
from towpath.model.work import Observation, OnProgress, Outcome, TallyStore


class Address(NamedTuple):
    """A target within this cluster, and which of its records is meant."""

    app: str
    environment: str
    namespace: str
    stage: Stage

    @classmethod
    def of(cls, order: Promotion) -> Self:
        return cls(order.release.app, order.environment, order.target.namespace, order.stage)


@dataclass(frozen=True)
class Operation:
    """What the apply path must know of an order, or of a local rollback, which has none."""

    id: str
    version: str
    recipe: Recipe
    deadline: datetime | None
    rollback: bool
    render: str | None
    exact: bool
    no_hooks: bool = False

    @classmethod
    def of(cls, order: Promotion) -> Self:
        fields = order.recipe, order.deadline, order.rollback, order.render, order.exact, order.no_hooks
        return cls(order.id, order.release.version, *fields)


@dataclass(frozen=True)
class Task:
    """A step that is ready to run. It is run again after a temporary error or a restart."""

    name: str
    expected: str
    run: Callable[[OnProgress, TallyStore], Awaitable[Outcome]]


@dataclass(frozen=True)
class Work:
    """All that one apply or remove does."""

    tasks: list[Task]
    tidy: Callable[[], Awaitable[list[Change]]]
    """Deletes what earlier orders left and this one does not need. It runs once every task has succeeded."""
    installed: Installed | None = None
    generated: dict[str, dict[str, str]] = field(default_factory=dict)


class TargetDriver(ABC):
    """One target. Every call is a single attempt, and may be cancelled."""

    redactor: Redactor
    """Learns every secret that the site comes across."""

    def reading_once(self) -> AbstractContextManager[None]:
        """Within it, state that was read or written a moment ago need not be read again."""
        return nullcontext()

    @abstractmethod
    async def recover(self, order: Promotion) -> None:
        """Finds what `read_record` misses: state under a former name, and objects to remove without any."""

    @abstractmethod
    async def read_record(self) -> TargetRecord | None:
        """None if nothing of this target is in the cluster."""

    @abstractmethod
    async def remember(self, record: TargetRecord) -> None:
        """Durable when it returns. After an error, it may or may not have been written."""

    @abstractmethod
    async def forget(self) -> None:
        """Deletes the record."""

    @abstractmethod
    async def hold(self) -> Hold | None:
        """As the cluster has it now."""

    @abstractmethod
    async def hold_released(self) -> None:
        """Returns once there is no hold."""

    @abstractmethod
    async def prepare(self, order: Promotion) -> tuple[Preparation, list[Change]]:
        """Changes no object."""

    @abstractmethod
    async def load(self, order: Promotion) -> Work:
        """Changes no object."""

    @abstractmethod
    async def load_stored(self, rollback: Operation) -> Work | None:
        """As `load` for a rollback, but only from what is kept in the cluster."""

    @abstractmethod
    async def observe(self, record: TargetRecord, report: Callable[[Observation], object]) -> None:
        """Reports after a first whole look at what the record holds, then at each change, until cancelled."""

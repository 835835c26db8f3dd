"""What work at a target gives back: while it runs, when it ends, and afterwards."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from towpath.model.base import Model
from towpath.model.errors import PermanentError
from towpath.model.events.status import Addition, Change, Drift, Problem


@dataclass(frozen=True)
class Outcome:
    """Of a step that succeeded."""

    actual: str
    changes: list[Change] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    """Objects that passed because their health could not be judged."""


class Failure(PermanentError):
    """A lasting error with more to report than one line."""

    def __init__(
        self, *problems: Problem, changes: Sequence[Change] = (), bad_image: str | None = None
    ) -> None:
        super().__init__("; ".join(map(str, problems)))
        self.problems = list(problems)
        self.changes = list(changes)
        self.bad_image = bad_image


@dataclass(frozen=True)
class Progress:
    """A step keeps no deadline of its own. When the order's passes, its last progress says why it failed."""

    message: str
    problems: list[Problem] = field(default_factory=list)
    """What is not healthy yet."""
    retrying: bool = False
    """`message` is a temporary error."""
    changes: list[Change] = field(default_factory=list)
    """What it has done. It need only say so when it is cancelled."""
    failed: list[Problem] = field(default_factory=list)
    """Why it has failed already, if it is only cleaning up."""
    is_busy: bool = False
    """The agent itself is at work, and waits for nothing in the cluster."""

    def overdue(self) -> Failure:
        late = [one.model_copy(update={"message": f"{one.message} at the deadline"}) for one in self.problems]
        if self.retrying or not late:
            late.append(Problem(message=f"the time ran out: {self.message}"))
        return Failure(*self.failed, *late, changes=self.changes)


OnProgress = Callable[[Progress], object]


class Tally(Model):
    """How far an analysis has come."""

    taken: int = 0
    failed: int = 0
    message: str = ""
    """What the last failed measurement saw."""


async def _forget(tally: Tally) -> None:
    pass


@dataclass(frozen=True)
class TallyStore:
    """Keeps the running step's tally in the cluster, for an agent that restarts."""

    saved: Tally = field(default_factory=Tally)
    save: Callable[[Tally], Awaitable[None]] = _forget


@dataclass(frozen=True)
class Observation:
    healthy: bool
    problems: list[Problem] = field(default_factory=list)
    drift: list[Drift] = field(default_factory=list)
    """Differences that still stand, and those repaired since the last observation."""
    diverged: str | None = None
    """Why the stored state is not that of the last rollout. Nothing is then judged or repaired."""
    drift_unknown: str | None = None
    """Why drift is not followed."""
    additions: list[Addition] = field(default_factory=list)

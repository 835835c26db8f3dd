"""Which targets have a commit.

A commit stays from release to release, and no state lists all that a release has. So entries are reduced to
the few steps that move commits, whichever one is searched for, and a search follows those.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field

from towpath.model.base import Model, Mutable
from towpath.model.events.status import Preparation
from towpath.model.state.app import AppState, ReleaseState, TargetState
from towpath.model.state.release import source_pin
from towpath.views.history.arrivals import Arrival


class SourceMove(Model):
    """A plan's commit log, with ids only."""

    old: str
    added: list[str]
    removed: list[str]
    descends: bool
    is_cut: bool


class Prepared(Model):
    step: Literal["prepared"] = "prepared"
    version: str
    commits: list[str]
    """What was built, and then each source's."""
    replaces: str | None = None
    """The release that the target held."""
    only_built: str | None = None
    """The commit that was built for that one, unless a source has it too."""
    moves: list[SourceMove] = Field(default_factory=list)
    has_unlisted_move: bool = False


class Held(Model):
    step: Literal["held"] = "held"
    target: str
    version: str | None = None
    has_succeeded: bool = False
    arrival: Arrival | None = None
    """None where no commit can have arrived since the target's last step."""


CommitStep = Annotated[Prepared | Held, Field(discriminator="step")]


class _Repeats:
    """What was last said, so that saying it again can be left out. Forgetting it changes no answer."""

    def __init__(self) -> None:
        self.prepared: Prepared | None = None
        self.held: dict[str, tuple[str | None, bool]] = {}


class CommitRecorder(Mutable):
    logs: dict[str, dict[str, SourceMove]] = Field(default_factory=dict)
    """By the version that was planned, and `source old new`. Not every target's plan has its own."""

    @cached_property
    def _said(self) -> _Repeats:
        return _Repeats()

    def prepared(
        self, state: AppState, release: ReleaseState, made: Preparation, there: TargetState | None
    ) -> Iterator[Prepared]:
        version = release.release.version
        for log in made.commits or ():
            self.logs.setdefault(version, {})[f"{log.source} {log.old} {log.new}"] = SourceMove(
                old=log.old,
                added=[one.id for one in log.added],
                removed=[one.id for one in log.removed],
                descends=log.descends,
                is_cut=log.is_cut,
            )
        commits = {name: made.pins.get(source_pin(name), "") for name in release.release.sources}
        held = state.releases.get(there.holds.version) if there and there.holds else None
        pins, built = (held.pins, held.release.origin.commit) if held else ({}, None)
        moves, has_unlisted_move = [], False
        for name, commit in commits.items() if held else ():
            old = pins.get(source_pin(name), "")
            if move := self._log(version, f"{name} {old} {commit}"):
                moves.append(move)
            elif held and old != commit:
                source = held.release.sources.get(name)
                has_unlisted_move |= not (source and source.artifact)
        step = Prepared(
            version=version,
            commits=list(filter(None, [release.release.origin.commit, *commits.values()])),
            replaces=held.release.version if held else None,
            only_built=None if built in pins.values() else built,
            moves=moves,
            has_unlisted_move=has_unlisted_move,
        )
        if step != self._said.prepared:
            self._said.prepared, self._said.held = step, {}
            yield step

    def held(self, there: TargetState, has_succeeded: bool, arrive: Callable[[], Arrival]) -> Iterator[Held]:
        target, version = there.target.name, there.holds.version if there.holds else None
        last = self._said.held.get(target)
        if last != (version, has_succeeded):
            self._said.held[target] = version, has_succeeded
            arrival = arrive() if version and not (last and last[0] == version) else None
            yield Held(target=target, version=version, has_succeeded=has_succeeded, arrival=arrival)

    def start_anew(self) -> None:
        """The next steps rest on none before them."""
        vars(self).pop("_said", None)

    def forget(self, version: str) -> None:
        self.logs.pop(version, None)

    def _log(self, version: str, name: str) -> SourceMove | None:
        known = (self.logs.get(version, {}), *self.logs.values())
        return next((logs[name] for logs in known if name in logs), None)


@dataclass
class CommitStay:
    commit: str
    arrival: Arrival
    is_held: bool = True


class CommitFinder:
    """Give it an app's steps in order, from the first that names the commit or from any before it."""

    def __init__(self, digits: str) -> None:
        self.stays: dict[str, CommitStay] = {}
        """By target."""
        self._digits = digits
        self._found: dict[str, str] = {}
        """By version. A target that gets a release as its first has no log that would show it."""

    def take(self, step: Prepared | Held) -> None:
        if isinstance(step, Prepared):
            if found := self._among(step.commits) or self._inherited(step):
                self._found[step.version] = found
            return
        stay = self.stays.pop(step.target, None)
        if found := self._found.get(step.version or ""):
            arrival = stay.arrival if stay and stay.commit == found else step.arrival
            assert arrival
            self.stays[step.target] = CommitStay(found, arrival)
        elif stay and step.version and not step.has_succeeded:
            self.stays[step.target] = CommitStay(stay.commit, stay.arrival, is_held=False)

    def _among(self, commits: Iterable[str]) -> str | None:
        return next((one for one in commits if one.startswith(self._digits)), None)

    def _inherited(self, step: Prepared) -> str | None:
        """A commit comes with the later ones of its source, and stays until a release goes back behind it."""
        found = self._found.get(step.replaces or "")
        # Nobody lists the commits of what was built.
        stays = found != step.only_built and not step.has_unlisted_move
        for move in step.moves:
            if added := self._among(move.added):
                return added
            stays &= move.descends or not (move.is_cut or found == move.old or self._among(move.removed))
        return found if stays else None

"""Where an image or a commit runs, since when, and how it got there."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, Self

from pydantic import Field

from towpath.model.base import Model
from towpath.model.errors import InputError
from towpath.model.events.status import ImageUse
from towpath.model.state.app import AppState, TargetState
from towpath.model.text.image_reference import ImageReference
from towpath.model.text.patterns import fits
from towpath.model.text.wording import PARTIAL_NOTE
from towpath.rules.evolve import evolve
from towpath.rules.recalls.coverage import digests_of
from towpath.rules.world import World
from towpath.views.history.arrivals import Arrival
from towpath.views.history.commits import CommitFinder, CommitStep
from towpath.views.history.snapshots import Replayed, Snapshot, Unarchived
from towpath.views.history.terms import Term, hex_term, image_term
from towpath.views.history.trails import Trails, image_name

_HEX = re.compile(r"(sha(?:256|512):)?([0-9a-f]{7,128})")
COMMIT_NOTE = (
    "a commit is found where a release was made of it or a plan listed it, "
    "so one from before an app's first release is not"
)


@dataclass(frozen=True)
class Search:
    text: str
    repository: str | None = None
    """As it was typed, so that it may leave out the host and leading folders."""
    tag: str | None = None
    digest: str | None = None
    """The first hex digits."""
    commit: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        text = text.strip()
        if found := _HEX.fullmatch(text.lower().removeprefix("@")):
            return cls(text, digest=found[2], commit=None if found[1] else found[2])
        name, has_digest, digest = text.partition("@")
        if name.lower().startswith(("sha256:", "sha512:")) or (has_digest and not _HEX.fullmatch(digest)):
            raise InputError(f"{text!r} is no digest: give at least its first 7 hex digits")
        try:
            reference = ImageReference.parse(name.replace("*", "x"))
        except InputError:
            raise InputError(
                f"{text!r} is neither an image, a digest, nor 7 or more digits of a commit"
            ) from None
        if has_digest:
            # The same bits count under any name.
            return cls(text, digest=digest.rpartition(":")[2])
        tag = name.rpartition(":")[2] if name.replace("*", "x").endswith(f":{reference.tag}") else None
        return cls(text, repository=name.removesuffix(f":{tag}") if tag else name, tag=tag)

    @property
    def terms(self) -> list[Term]:
        """An app that has it has one of these. There are none if any app may."""
        if self.repository:
            last = self.repository.rpartition("/")[2]
            return [] if "*" in last else [image_term(last)]
        terms = [hex_term("digest", self.digest)] if self.digest else []
        return terms + ([hex_term("commit", self.commit)] if self.commit else [])

    def may_be_in(self, state: AppState) -> bool:
        """Whether the app's chain is worth reading for what runs now. Any may have had a commit before."""
        if self.commit or self.repository:
            return True
        # Not only what is held: the pods of the release before it may run on.
        digests = (digest for one in state.releases.values() for digest in digests_of(state, one))
        return any(f":{self.digest}" in digest for digest in digests)

    def finds(self, use: ImageUse) -> bool:
        if self.digest:
            return use.digest.partition(":")[2].startswith(self.digest)
        try:
            source, imported = (
                ImageReference.parse(one.partition("@")[0]) for one in (use.reference, use.runs_as)
            )
        except InputError:
            return False  # One agent's nonsense must not end the search of a fleet.
        is_named = self.repository == use.name or any(
            one.matches(self.repository or "") for one in (source, imported)
        )
        # One that is named by digest alone has no tag, and not `latest`.
        has_tag = f":{source.tag}" in use.reference
        return is_named and (self.tag is None or (has_tag and fits(source.tag or "", self.tag)))


class Placement(Model):
    cluster: str
    namespace: str
    app: str
    environment: str
    version: str
    found: str
    """The image with its digest, or the commit."""
    arrival: Arrival
    """It has been there without a break since then."""
    remark: str = ""


class Whereabouts(Model):
    search: str
    time: datetime
    placements: list[Placement]
    notes: list[str] = Field(default_factory=list)


class _Found(NamedTuple):
    what: str
    arrival: Arrival
    is_held: bool


@dataclass
class _App:
    state: AppState
    trails: Trails
    commits: CommitFinder | None
    has_ended: bool = False


class Tracker:
    """Give it each app's chain in order, from its start or from a snapshot."""

    def __init__(self, search: Search, at: datetime | None = None) -> None:
        self._search, self._at = search, at
        self._apps: dict[str, _App] = {}

    def take(self, item: Replayed) -> None:
        if isinstance(item, Snapshot):
            self._begin(item)
            return
        name = item.chain if isinstance(item, Unarchived) else item.subject or ""
        app = self._apps.get(name) or self._begin(Snapshot.empty(name))
        if isinstance(item, Unarchived):
            app.trails.renders.setdefault(item.version, item.renders)
        elif app.has_ended or (self._at and item.time > self._at):
            app.has_ended = True
        else:
            evolve(app.state, item.data, item.time)
            self._follow(app, app.trails.take(app.state, item))

    def _begin(self, snapshot: Snapshot) -> _App:
        commits = CommitFinder(self._search.commit) if self._search.commit else None
        app = self._apps[snapshot.chain] = _App(snapshot.state, snapshot.trails, commits)
        self._follow(app, snapshot.commit_steps)
        return app

    def _follow(self, app: _App, steps: Iterable[CommitStep]) -> None:
        for step in steps:
            if app.commits:
                app.commits.take(step)

    def view(self, world: World) -> Whereabouts:
        placements = [
            Placement(
                cluster=there.target.cluster,
                namespace=there.target.namespace,
                app=app.state.app,
                environment=name,
                version=there.holds.version,
                found=found.what,
                arrival=found.arrival,
                remark=self._remark(None if found.is_held else there.holds.version, there, world),
            )
            for _, app in sorted(self._apps.items())
            for name, environment in app.state.environments.items()
            for target, there in sorted(environment.targets.items())
            if there.holds and (found := self._found(app, target))
        ]
        notes = (
            [COMMIT_NOTE] if self._search.commit and not any("@" in one.found for one in placements) else []
        )
        notes += [PARTIAL_NOTE] if world.configuration.is_partial else []
        return Whereabouts(
            search=self._search.text, time=self._at or world.now, placements=placements, notes=notes
        )

    def _found(self, app: _App, target: str) -> _Found | None:
        finds = self._search.finds
        if stay := next((one for one in app.trails.stays.get(target, ()) if finds(one.use)), None):
            return _Found(image_name(stay.use), stay.arrival_among(finds), stay.is_held)
        if app.commits and (commit := app.commits.stays.get(target)):
            return _Found(commit.commit, commit.arrival, commit.is_held)
        return None

    def _remark(self, successor: str | None, there: TargetState, world: World) -> str:
        silence = None if self._at else world.silence(there.target.cluster)
        remarks = (
            successor and f"{successor} lacks it, but has not succeeded there, so its old pods may run on",
            there.doubt and "the journal was restored, and may not know what is there",
            f"as last heard: {silence.cause}" if silence else None,
        )
        return "; ".join(filter(None, remarks))

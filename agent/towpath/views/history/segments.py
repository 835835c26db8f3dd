"""How the index divides a chain, and which of the pieces a question needs."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal, Self

from pydantic import AwareDatetime, Field

from towpath.model.base import Model, Mutable
from towpath.model.events.index import INDEX_FORMAT
from towpath.model.events.requests import SYSTEM
from towpath.views.history.events import EVERYWHERE, Selection
from towpath.views.history.terms import Kind, Term

_FIRST, _LAST = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
_SKIPPED_WITHIN_A_RANGE = 200
"""Reading past so many records of other chains costs less than asking anew."""

Range = tuple[int, int]
"""The offsets of its first and its last record."""


class Stored(Model):
    """Where something is in the index's topic. The hash makes it as trustworthy as what names it."""

    offsets: list[int]
    hash: str
    size: int


class Segment(Mutable):
    """Consecutive records of one chain, or a group of segments."""

    start: int = 0
    """The position of the entry before it."""
    end: int | None = None
    """That of its last entry. None while it is open: then it has only the terms that need no replay."""
    earliest: datetime = _LAST
    latest: datetime = _FIRST
    """Neither need be of its first or last entry, since clocks jump."""
    ranges: list[Range] = Field(default_factory=list)
    records: int = 0
    """How many in `ranges` have the chain's key."""
    size: int = 0
    full_at: int = 0
    """The size from which an open one is worth a snapshot."""
    terms: dict[Kind, set[str]] = Field(default_factory=dict)
    last_hash: str | None = None
    """While it is open, the hash that the next record must name as its `previous`."""
    before: Stored | None = None
    after: Stored | None = None
    """Both are snapshots."""
    commit_steps: Stored | None = None
    """A group has none if they would be too many."""
    members: Stored | None = None
    level: int = 0

    @property
    def is_open(self) -> bool:
        return self.end is None

    @property
    def is_doubted(self) -> bool:
        return self.latest == _LAST

    def doubt(self) -> None:
        """Its times and terms may be false or short, so no question passes it over."""
        self.earliest, self.latest = _FIRST, _LAST

    def add(self, offset: int, size: int) -> None:
        if self.ranges and offset - self.ranges[-1][1] <= _SKIPPED_WITHIN_A_RANGE:
            self.ranges[-1] = self.ranges[-1][0], offset
        else:
            self.ranges.append((offset, offset))
        self.records += 1
        self.size += size

    def date(self, time: datetime) -> None:
        self.earliest, self.latest = min(self.earliest, time), max(self.latest, time)

    def note(self, terms: Iterable[Term]) -> None:
        for kind, name in terms:
            self.terms.setdefault(kind, set()).add(name)

    def has(self, kind: Kind, name: str) -> bool:
        return name in self.terms.get(kind, ())

    @classmethod
    def group_of(cls, segments: Sequence["Segment"], members: Stored, commit_steps: Stored | None) -> Self:
        kinds = {kind for one in segments for kind in one.terms}
        return cls(
            start=segments[0].start,
            end=segments[-1].end,
            earliest=min(one.earliest for one in segments),
            latest=max(one.latest for one in segments),
            terms={kind: {name for one in segments for name in one.terms.get(kind, ())} for kind in kinds},
            size=sum(one.size for one in segments),
            commit_steps=commit_steps,
            members=members,
            level=segments[0].level + 1,
        )


class Anchor(Model):
    """The last record that was indexed. Another journal does not have it there."""

    offset: int
    hash: str


class IndexHead(Mutable):
    """Of one partition."""

    anchor: Anchor | None = None
    chains: dict[str, list[Segment]] = Field(default_factory=dict)
    """In order, so the largest groups come first. The last is always open."""


def merged(ranges: Iterable[Range]) -> list[Range]:
    result: list[Range] = []
    for first, last in sorted(ranges):
        if result and first - result[-1][1] <= _SKIPPED_WITHIN_A_RANGE:
            result[-1] = result[-1][0], max(last, result[-1][1])
        else:
            result.append((first, last))
    return result


class Wanted(Model):
    """What a question needs of each chain. It gets that, and may get any more."""

    format: int = INDEX_FORMAT
    take: Literal["each", "first", "onwards"] = "each"
    """Each segment that may match, only the first, or all from the first on. For the last two, the open
    segment stands in if none does."""
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None
    releases: list[str] = Field(default_factory=list)
    """Without `events`, only the entries that have one as their own version."""
    events: list[str] = Field(default_factory=list)
    environments: list[str] = Field(default_factory=list)
    by: list[str] = Field(default_factory=list)
    """Any part of a name, in any case."""
    any_of: list[Term] = Field(default_factory=list)
    """A chain that has never had one of these may be left out."""
    commit: str | None = None
    """The first snapshot then has the steps that bear on it."""

    @classmethod
    def by_selection(cls, selection: Selection) -> Self:
        return cls(
            since=selection.since,
            until=selection.until,
            releases=list(selection.versions),
            events=list(selection.events),
            environments=list(selection.environments),
            by=list(selection.by),
        )

    @classmethod
    def at(cls, time: datetime | None, commit: str | None = None, any_of: Iterable[Term] = ()) -> Self:
        """Up to the first entry after that time, from the snapshot before. Without a time, the end."""
        since = time + timedelta.resolution if time else _LAST
        return cls(take="first", since=since, commit=commit, any_of=list(any_of))

    def concerns(self, chain: Sequence[Segment]) -> bool:
        return not self.any_of or any(
            one.is_doubted or one.has(*term) for one in chain for term in self.any_of
        )

    def ends_with(self, time: datetime) -> bool:
        return self.take == "first" and self.since is not None and time >= self.since

    def may_match(self, chain: str, segment: Segment) -> bool:
        if segment.is_doubted:
            return True
        if (self.since and segment.latest < self.since) or (self.until and segment.earliest >= self.until):
            return False
        has_release = not self.releases or any(segment.has("release", one) for one in self.releases)
        if segment.is_open:
            return segment.records > 0 and (has_release or bool(self.events))
        # What a change of configuration concerns depends on how much of it the reader is shown.
        is_anywhere = chain == SYSTEM or any(segment.has("event", one) for one in EVERYWHERE)
        return (
            has_release
            and (not self.events or any(one in self.events for one in segment.terms.get("event", ())))
            and (is_anywhere or _has_part(self.environments, segment.terms.get("environment", ())))
            and _has_part(self.by, segment.terms.get("by", ()))
        )


def _has_part(parts: Sequence[str], names: Iterable[str]) -> bool:
    return not parts or any(part.lower() in name.lower() for name in names for part in parts)

"""Long lists for readers: the most urgent first, and what is alike as one line with a count.

Only the terminal and the page group. The views, and so `-o json` and the API, keep every item.
"""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from towpath.model.errors import InputError
from towpath.model.text.patterns import fits_any
from towpath.model.text.wording import counted

T = TypeVar("T")

MOST_LISTED = 12
_WORD = re.compile(r"[\w-]+(?::\d+)*")
_DIGIT = re.compile(r"\d")
_TARGET = re.compile(r"(?<![\w./-])([a-z0-9-]+)/([a-z0-9-]+)(?![\w/-])")


class Traits(NamedTuple):
    name: str
    urgency: int
    """The lowest comes first."""
    state: Hashable
    """Items in different states never share a line."""
    likeness: Hashable
    is_well: bool = False


@dataclass(frozen=True)
class Group(Generic[T]):
    members: list[T]
    names: list[str]
    is_well: bool = False
    is_mixed: bool = False
    """Its members have only their state in common."""

    @property
    def first(self) -> T:
        return self.members[0]

    @property
    def is_single(self) -> bool:
        return len(self.members) == 1

    def title(self, noun: str) -> str:
        return self.names[0] if self.is_single else counted(len(self.members), noun)

    def remark(self, words: str) -> str:
        """`words` are about its first member, and are not passed off as true of the others."""
        if self.is_single:
            return words
        example = f"{'not alike; one is' if self.is_mixed else 'such as'} {self.names[0]}"
        return f"{example}: {words}" if words else example


def grouped(
    items: Sequence[T], traits_of: Callable[[T], Traits], *, everything: bool = False, most: int = MOST_LISTED
) -> list[Group[T]]:
    """Every item is in one group, and each state takes at most `most` lines, so none crowds another out.

    A list that is no longer than that is left as it is.
    """
    described = [(traits_of(one), one) for one in items]
    if len(items) <= most:
        return [_group([one]) for one in described]
    described.sort(key=lambda one: (one[0].is_well, one[0].urgency))
    if everything:
        return [_group([one]) for one in described]
    groups: list[Group[T]] = []
    for same_state in alike(described, lambda one: (one[0].is_well, one[0].state)):
        if len(same_state) <= most and not same_state[0][0].is_well:
            groups += [_group([one]) for one in same_state]
            continue
        parts = sorted(alike(same_state, lambda one: one[0].likeness), key=len, reverse=True)
        if len(parts) <= most:
            groups += map(_group, parts)
        else:
            rest = [one for part in parts[most - 1 :] for one in part]
            groups += [*map(_group, parts[: most - 1]), _group(rest, is_mixed=True)]
    return groups


def _group(described: list[tuple[Traits, T]], *, is_mixed: bool = False) -> Group[T]:
    names = [traits.name for traits, _ in described]
    return Group([one for _, one in described], names, described[0][0].is_well, is_mixed)


def alike(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """In the order of their first members."""
    found: dict[Hashable, list[T]] = {}
    for one in items:
        found.setdefault(key(one), []).append(one)
    return list(found.values())


def likeness(text: str, *own: str) -> str:
    """A message without what differs by place: these names, targets, times, and generated names of pods."""
    if not text:
        return ""
    names = {*own, *(part for target in _TARGET.findall(text) for part in target)}
    words = (one for one in _WORD.findall(text) if one not in names)
    return " ".join(one for one in words if one.isdigit() or not _DIGIT.search(one))


def urgency(state: str, worst_first: Sequence[str]) -> int:
    """A state that is not known here may be bad, so it comes first."""
    return worst_first.index(state) if state in worst_first else -1


@dataclass(frozen=True)
class TargetFilter:
    """The targets that a reader has asked for."""

    patterns: tuple[str, ...] = ()
    """For `cluster/namespace`. With none, it takes all."""

    @classmethod
    def of(cls, clusters: Sequence[str] | None, namespaces: Sequence[str] | None) -> "TargetFilter":
        if not (clusters or namespaces):
            return cls()
        return cls(tuple(f"{one}/{other}" for one in clusters or ["*"] for other in namespaces or ["*"]))

    @classmethod
    def searching(cls, words: str) -> "TargetFilter":
        """Part of a name is enough, but what stands before a slash is a cluster's whole name."""
        cluster, slash, namespace = words.lower().partition("/")
        if not words:
            return cls()
        return cls((f"{cluster or '*'}/{namespace}*" if slash else f"*{cluster}*",))

    def takes(self, target: str) -> bool:
        return not self.patterns or fits_any(target, self.patterns)

    def require_among(self, targets: Iterable[str], what: str) -> None:
        """A misspelt name must not pass for a place where all is well."""
        if self and not any(map(self.takes, targets)):
            raise InputError(f"no target of {what} matches {self}")

    def __bool__(self) -> bool:
        return bool(self.patterns)

    def __str__(self) -> str:
        return " or ".join(self.patterns)

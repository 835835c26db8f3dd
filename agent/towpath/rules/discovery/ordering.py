"""Which tags and versions a subscription takes, and which of two is the newer."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from towpath.model.text.patterns import fits
from towpath.rules.gates.depends_on import parse_range

if TYPE_CHECKING:
    from semantic_version import NpmSpec, Version

# A bare number is a date, a build or a moving alias, and would outrank every version.
_VERSION = re.compile(r"v?(\d+)\.(\d+)(?:\.(\d+))?(-[-.0-9A-Za-z]+)?(\+[-.0-9A-Za-z]+)?")
_NUMBER = re.compile(r"\d+([-._]\d+)*")
# What cosign and importing agents put beside an image.
_NO_IMAGE = re.compile(r"latest|(sha256|sha512|towpath)-[0-9a-f]{64}.*")


@dataclass(frozen=True)
class Ordering:
    kind: str
    """`semver`, `numerical` or `alphabetical`."""
    patterns: Sequence[str] = ("*",)
    range: str = "*"

    def rank(self, tag: str) -> Any:
        """Higher is newer. None if the order has no place for it; the range plays no part."""
        pattern = next((one for one in self.patterns if fits(tag, one)), None)
        if pattern is None or _NO_IMAGE.fullmatch(tag):
            return None
        text = _last_wildcard(tag, pattern)
        if self.kind == "semver":
            return _version(text)
        if self.kind == "numerical":
            return [int(part) for part in re.findall(r"\d+", text)] if _NUMBER.fullmatch(text) else None
        return text

    def takes(self, tag: str) -> bool:
        rank = self.rank(tag)
        return rank is not None and (self.kind != "semver" or _is_within(rank, self.range))

    def newest(self, tags: Iterable[str]) -> str | None:
        """Of `1.2` and `1.2.0`, the longer one is less likely to move."""
        return max(filter(self.takes, tags), key=lambda tag: (self.rank(tag), len(tag), tag), default=None)

    def is_newer(self, tag: str, than: str | None) -> bool:
        other = self.rank(than) if than else None
        return other is None or bool(self.rank(tag) > other)

    def __str__(self) -> str:
        fitting = "" if list(self.patterns) == ["*"] else f" that fits {' or '.join(self.patterns)}"
        return (f"in {self.range}" if self.kind == "semver" else f"in {self.kind} order") + fitting


@lru_cache(maxsize=256)
def version_range(text: str) -> "NpmSpec":
    """Raises ValueError."""
    try:
        return parse_range(re.sub(r"\bv(?=\d)", "", text))
    except AttributeError:
        # What the library makes of a hyphen range with a bad end.
        raise ValueError(text) from None


def _last_wildcard(tag: str, pattern: str) -> str:
    if "*" not in pattern:
        return tag
    *before, literal, tail = pattern.split("*")
    rest = tag.removesuffix(tail)
    return rest.rpartition(literal)[2] if before and literal else rest.removeprefix(literal)


@lru_cache(maxsize=20_000)
def _version(text: str) -> "Version | None":
    from semantic_version import Version

    if not (found := _VERSION.fullmatch(text)):
        return None
    try:
        return Version(f"{int(found[1])}.{int(found[2])}.{int(found[3] or 0)}{found[4] or ''}")
    except ValueError:
        return None


def _is_within(version: "Version", wanted: str) -> bool:
    """As for Helm, a range that names a pre-release takes those of any version in it."""
    spec, core = version_range(wanted), version.truncate()
    takes_any = re.search(r"\d-[0-9A-Za-z]", wanted) and f"{core}-" not in wanted
    return bool(spec.match(core if takes_any else version))

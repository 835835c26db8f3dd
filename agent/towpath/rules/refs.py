"""Origin refs. They are stored in full, so that a branch can never pass for a tag."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

ANY_REF = "*"


def full_ref(ref: str) -> str:
    if ref.startswith("refs/"):
        return ref
    return f"refs/{ref}" if ref.startswith(("tags/", "heads/")) else f"refs/heads/{ref}"


def short_ref(ref: str) -> str:
    short = ref.removeprefix("refs/heads/") if ref.startswith("refs/heads/") else ref.removeprefix("refs/")
    return short if full_ref(short) == ref else ref


def ref_matches(ref: str | None, patterns: Iterable[str]) -> bool:
    return ref is not None and any(one == ANY_REF or fnmatchcase(ref, full_ref(one)) for one in patterns)

"""What the index notes of a segment, so that a search can pass it over."""

from collections.abc import Iterator
from typing import Any, Literal

Kind = Literal["release", "archived", "commit", "digest", "image", "event", "environment", "by"]
Term = tuple[Kind, str]
_DIGITS = 7


def hex_term(kind: Literal["commit", "digest"], digits: str) -> Term:
    return kind, digits[:_DIGITS]


def image_term(name: str) -> Term:
    """Only the last part of its repository, since each cluster may have a registry of its own."""
    return "image", name.partition("@")[0].rpartition("/")[2].partition(":")[0].lower()


def terms_in(fact: Any) -> Iterator[Term]:
    """Those that need no replay, from an entry's `data` as JSON. If it is no entry's, this may raise."""
    if release := fact.get("release") or fact.get("state", {}).get("release"):
        yield "release", str(release["version"])
        if commit := release.get("origin", {}).get("commit"):
            yield hex_term("commit", str(commit))
    if version := fact.get("version"):
        yield "release", str(version)
    if made := fact.get("report", {}).get("preparation"):
        commits = [pin for key, pin in made["pins"].items() if key.startswith("source:")]
        commits += [one["id"] for log in made.get("commits", ()) for one in log["added"]]
        yield from (hex_term("commit", str(one)) for one in commits)
        for use in made.get("images", ()):
            yield hex_term("digest", use["digest"].partition(":")[2])
            yield from (image_term(use[field]) for field in ("name", "reference", "runsAs"))

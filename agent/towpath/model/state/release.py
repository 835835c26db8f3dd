"""A release, and the lock that pins what it left floating."""

from datetime import datetime

from pydantic import Field

from towpath.model.base import Model, Mutable, Name, Version
from towpath.model.compact import Compact
from towpath.model.documents.source import Source
from towpath.model.events.envelope import Traceparent
from towpath.model.state.release_inputs import ImageChoice, Origin, Tags
from towpath.model.text.image_reference import ImageReference

BY_REQUEST = "_request"
DEFAULT_LINE = ""
"""Of the releases of the default branch, and those that name no ref."""


def source_pin(name: str) -> str:
    """Its value is a full commit id."""
    return f"source:{name}"


def image_pin(reference: ImageReference) -> str:
    """Its value is a digest."""
    return f"image:{reference}"


def chart_pin(repo: str, name: str, version: str) -> str:
    """Its value is `VERSION@sha256:…`, the chart's version and the hash of its archive."""
    return f"chart:{repo.rstrip('/')}/{name}:{version}"


class LockEntry(Model):
    value: str
    by: str
    """The cluster that resolved it, or `_request`."""


MOST_FIELDS = 50
"""In one `Tags`. A Job that is named anew in each release would make it grow without end."""


class ChoiceState(Mutable):
    """What is known of the tags that one of a release's image choices replaces. Each is by environment."""

    before: dict[str, Tags] = Field(default_factory=dict)
    """In the releases that it was carried over from."""
    added: dict[str, Tags] = Field(default_factory=dict)
    """In this release, for the fields that those did not have."""
    dropped_before: dict[str, str] = Field(default_factory=dict)
    """The change in Git that it gave way to in one of those releases."""
    dropped: dict[str, str] = Field(default_factory=dict)
    """The same for this release, whose orders leave it out there."""


class EarlierRelease(Model):
    """One of the same branch that was accepted before, and yet may be of a later commit."""

    version: Version
    number: int
    origin: str | None = None
    """The commit that was built."""
    commits: dict[str, str] = Field(default_factory=dict)
    """By source, for those in which both releases have a commit to compare."""


class Irreversible(Model):
    """A release after which earlier ones cannot run, such as one that migrates a database."""

    version: Version
    number: int


class Release(Compact):
    app: Name
    version: Version
    number: int
    """The order of acceptance. It decides what is newer, unless Git says otherwise of one of `earlier`."""
    sources: dict[str, Source]
    revisions: dict[str, str] = Field(default_factory=dict)
    """By source, where the request named one."""
    images: list[ImageChoice] = Field(default_factory=list)
    origin: Origin = Field(default_factory=Origin)
    annotations: dict[str, str] = Field(default_factory=dict)
    based_on: Version | None = None
    earlier: list[EarlierRelease] = Field(default_factory=list)
    irreversible: Irreversible | None = None
    """The latest such release among itself and those that it builds on."""
    by: str
    reason: str = ""
    at: datetime
    traceparent: Traceparent = None
    """Of the request that made it."""


def crossed(left: Irreversible | None, reached: Irreversible | None) -> Irreversible | None:
    """The one that going from a release to another would undo. Give each release's `irreversible`."""
    return left if left and (reached is None or reached.number < left.number) else None

"""A release, and the lock that pins what it left floating."""

from datetime import datetime

from pydantic import Field

from towpath.model.base import Model, Name, Version
from towpath.model.image_reference import ImageReference
from towpath.model.source import Source
from towpath.model.tracing import Traceparent

Pins = dict[str, str]
"""What floating references resolved to, by the keys that the functions below make."""

BY_REQUEST = "_request"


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


class Origin(Model):
    """What was built."""

    ref: str | None = None
    """In full, like `refs/heads/main`."""
    commit: str | None = None
    build_url: str | None = None


class ImageChoice(Model):
    """One `--image`."""

    name: str
    """What it replaces: a name from the pipeline's `images`, or a repository."""
    reference: str
    chosen_in: Version
    """The release that made the choice. Later ones carry it over."""

    @property
    def as_flag(self) -> str:
        is_named = self.name != ImageReference.parse(self.reference).repository
        return f"{self.name}={self.reference}" if is_named else self.reference


class Release(Model):
    app: Name
    version: Version
    number: int
    """The order of acceptance, which alone decides what is newer."""
    sources: dict[str, Source]
    revisions: dict[str, str] = Field(default_factory=dict)
    """By source, where the request named one."""
    images: list[ImageChoice] = Field(default_factory=list)
    origin: Origin = Field(default_factory=Origin)
    annotations: dict[str, str] = Field(default_factory=dict)
    based_on: Version | None = None
    by: str
    reason: str = ""
    at: datetime
    traceparent: Traceparent = None
    """Of the request that made it."""

"""Which build's trace a journal entry belongs to."""

from towpath.model.event import Payload
from towpath.model.facts import ReleaseAccepted, ReleaseArchived, ReleaseRecalled
from towpath.model.release import Release
from towpath.model.state import AppState


def release_in(state: AppState, about: Payload) -> Release | None:
    """The release that a fact or a request names."""
    if isinstance(about, ReleaseAccepted):
        return about.release
    if isinstance(about, ReleaseArchived | ReleaseRecalled):
        return about.state.release
    known = state.releases.get(getattr(about, "version", None) or "")
    return known.release if known else None


def trace_of(state: AppState, about: Payload) -> str | None:
    return release.traceparent if (release := release_in(state, about)) else None

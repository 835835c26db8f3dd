"""An app's releases, and how far each has come."""

from collections.abc import Collection

from towpath.model.base import Model
from towpath.model.errors import InputError
from towpath.model.state.app import AppState
from towpath.model.text.wording import listing
from towpath.rules.world import World
from towpath.views.why.progress import RollbackView, StopState, entries_of, stop_at
from towpath.views.why.provenance import ReleaseView, view_release


class ReleaseOutcome(Model):
    state: StopState
    is_current: bool
    rolled_back: RollbackView | None


class ReleaseSummary(ReleaseView):
    environments: dict[str, ReleaseOutcome]


def view_releases(state: AppState, world: World) -> list[ReleaseSummary]:
    """The newest comes first."""
    summaries = []
    for version, release in sorted(state.releases.items(), key=lambda item: -item[1].release.number):
        standings = {}
        for name, entry in entries_of(state, version, world).items():
            stop, current = stop_at(entry, with_targets=False), state.environment(name).current
            is_current = current is not None and current.version == version
            standings[name] = ReleaseOutcome(
                state=stop.state, is_current=is_current, rolled_back=stop.rolled_back
            )
        summaries.append(ReleaseSummary(**dict(view_release(release)), environments=standings))
    return summaries


def releases_under_way(state: AppState, environments: Collection[str]) -> list[str]:
    """The newest comes last."""
    rollouts = (
        one for one in state.open_rollouts() if one.environment in (environments or [one.environment])
    )
    versions = {one.version for one in rollouts if one.kind == "release"}
    return sorted(versions, key=lambda one: state.releases[one].release.number)


def release_under_way(state: AppState, environments: Collection[str]) -> str:
    """For a command that names none. With none under way it is the latest."""
    versions = releases_under_way(state, environments)
    if len(versions) > 1:
        raise InputError(f"VERSION: name one, since {listing(versions)} are under way")
    if not state.releases:
        raise InputError(f"{state.app} has no release yet")
    return (
        versions[0] if versions else max(state.releases, key=lambda one: state.releases[one].release.number)
    )

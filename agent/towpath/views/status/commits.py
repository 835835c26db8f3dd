"""Where each released commit stands in each environment, in the few words that a forge shows.

Anyone who can read the repository sees these, so they hold nothing that a cluster or a person wrote.
"""

from collections.abc import Callable
from datetime import datetime
from typing import Literal, NamedTuple

from towpath.model.state.app import AppState, ReleaseState
from towpath.model.state.release import source_pin
from towpath.model.text.wording import listing
from towpath.rules.world import World
from towpath.views.why.progress import Stop, entries_of, stop_at

CommitState = Literal["pending", "running", "success", "failure", "error", "superseded"]
_WORDS: dict[str, tuple[CommitState, str]] = {
    "upcoming": ("pending", "has not passed the environments before"),
    "manual": ("pending", "waits to be promoted"),
    "prepared": ("pending", "waits to be promoted"),
    "waiting": ("pending", "is waiting"),
    "preparing": ("pending", "is being prepared"),
    "running": ("running", "is rolling out"),
    "succeeded": ("success", "succeeded"),
    "failed": ("failure", "failed"),
    "aborted": ("failure", "was aborted"),
    "rejected": ("failure", "was rejected"),
    "rolled-back": ("failure", "was rolled back"),
    "superseded": ("superseded", "was superseded by a newer release"),
}


class CommitStanding(NamedTuple):
    repo: str
    commit: str
    environment: str
    version: str
    state: CommitState
    description: str


def view_commits(
    state: AppState, world: World, since: datetime, is_wanted: Callable[[str], object]
) -> list[CommitStanding]:
    """For the commits in wanted repositories to whose releases something has happened `since`.

    Several releases can share a commit. The newest one that has got into an environment speaks there.
    """
    releases: dict[tuple[str, str], list[ReleaseState]] = {}
    for one in sorted(state.releases.values(), key=lambda one: -one.release.number):
        for place in dict.fromkeys(_commits_of(one)):
            if is_wanted(place[0]):
                releases.setdefault(place, []).append(one)
    standings = []
    for (repo, commit), sharing in releases.items():
        if not any(_has_moved(state, one, since) for one in sharing):
            continue
        stops: dict[str, list[Stop]] = {}
        for one in sharing:
            for name, entry in entries_of(state, one.release.version, world).items():
                if (stop := stop_at(entry, with_targets=False)).state != "never":
                    stops.setdefault(name, []).append(stop)
        for name, there in stops.items():
            stop = next((one for one in there if _words(one)[0] not in ("pending", "superseded")), there[0])
            standing, words = _words(stop)
            standings.append(
                CommitStanding(repo, commit, name, stop.version, standing, f"{stop.version} {words}")
            )
    return standings


def _commits_of(release: ReleaseState) -> list[tuple[str, str]]:
    """One that fails before any agent has pinned it is known by what its request named."""
    pins, named = release.pins, release.release.revisions
    found = (
        (source.repo, pins.get(source_pin(name)) or named.get(name, ""))
        for name, source in release.release.sources.items()
    )
    return [(repo, one) for repo, one in found if len(one) in (40, 64) and not one.strip("0123456789abcdef")]


def _has_moved(state: AppState, release: ReleaseState, since: datetime) -> bool:
    own = [one for one in state.rollouts.values() if one.version == release.release.version]
    undone = [one.rolled_back.attribution.at for one in release.visits.values() if one.rolled_back]
    return any(at is None or at >= since for at in (release.release.at, *undone, *(one.ended for one in own)))


def _words(stop: Stop) -> tuple[CommitState, str]:
    state, words = _WORDS.get(stop.state, ("pending", f"is {stop.state}"))
    gates = dict.fromkeys(wait.gate for wait in stop.waits) if stop.state == "waiting" else ()
    return state, f"{words}: {listing(gates)}" if gates else words

"""What is known of releases, apart from their rollouts."""

from towpath.model import facts
from towpath.model.release import LockEntry
from towpath.model.state import AppState, Archived, ReleaseState

REMEMBERED_TRUSTS = 500


def accept(state: AppState, fact: facts.ReleaseAccepted) -> None:
    state.last_release = fact.release.number
    state.releases[fact.release.version] = ReleaseState(
        release=fact.release,
        request=fact.request,
        line=fact.line,
        carried_from=fact.carried_from,
        lock=dict(fact.lock),
    )


def extend_lock(state: AppState, fact: facts.LockExtended) -> None:
    for key, value in fact.pins.items():
        state.releases[fact.version].lock.setdefault(key, LockEntry(value=value, by=fact.by))


def archive(state: AppState, fact: facts.ReleaseArchived) -> None:
    version = fact.state.release.version
    gone = state.releases.pop(version)
    state.archived[version] = Archived(
        number=gone.release.number, request=gone.request, line=gone.line, near=fact.near
    )
    state.rollouts = {number: one for number, one in state.rollouts.items() if one.version != version}


def recall(state: AppState, fact: facts.ReleaseRecalled) -> None:
    version = fact.state.release.version
    del state.archived[version]
    state.releases[version] = fact.state.model_copy(deep=True)


def trust(state: AppState, fact: facts.CommitTrusted) -> None:
    state.trusted[fact.commit] = [*state.trusted.pop(fact.commit, []), fact.attribution.by]
    state.trusted = dict(list(state.trusted.items())[-REMEMBERED_TRUSTS:])


def credit_soak(state: AppState, fact: facts.SoakEarned) -> None:
    if passed := state.releases[fact.version].passed(fact.environment):
        passed.soaked = fact.duration

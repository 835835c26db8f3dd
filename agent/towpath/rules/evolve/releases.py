"""What is known of releases, apart from their rollouts."""

from collections.abc import Iterator
from datetime import datetime

from towpath.model.events import facts
from towpath.model.events.discovery import SubscriptionAdvanced
from towpath.model.state.actor import Actor
from towpath.model.state.app import AppState, Archived, ReleaseState
from towpath.model.state.discovery import MOST_PASSED, SubscriptionState
from towpath.model.state.release import ChoiceState, LockEntry
from towpath.model.state.rollout import Rollout

REMEMBERED_TRUSTS = 500


def accept(state: AppState, fact: facts.ReleaseAccepted) -> None:
    state.last_release = fact.release.number
    state.releases[fact.release.version] = ReleaseState(
        release=fact.release,
        request=fact.request,
        line=fact.line,
        carried_from=fact.carried_from,
        lock=dict(fact.lock),
        revision=fact.revision,
        person=fact.person,
        choices={name: one.model_copy(deep=True) for name, one in fact.choices.items()},
    )


def advance_subscription(state: AppState, fact: SubscriptionAdvanced, at: datetime) -> None:
    last = state.subscriptions.get(fact.subscription)
    known = last if last and last.basis == fact.basis else None
    highest = known.highest if known else None
    state.subscriptions[fact.subscription] = SubscriptionState(
        **fact.model_dump(by_alias=False, exclude={"subscription", "passed"}),
        number=last.number + 1 if last else 1,
        at=at,
        last_release=state.last_release,
        highest=fact.value if fact.verdict in ("released", "present") else highest,
        passed=[*(known.passed if known else ()), *fact.passed][-MOST_PASSED:],
    )


def extend_lock(state: AppState, fact: facts.LockExtended) -> None:
    for key, value in fact.pins.items():
        state.releases[fact.version].lock.setdefault(key, LockEntry(value=value, by=fact.by))


def take_git_findings(state: AppState, fact: facts.TargetReported) -> None:
    found, release = fact.report.git_findings, state.releases.get(fact.version)
    if found is None or release is None:
        return
    newer = {*found.newer, *(one.version for one in release.behind)}
    release.behind = [one for one in release.release.earlier if one.version in newer]
    if release.behind and release.found_late_after is None:
        release.found_late_after = state.last_release
    # The tags of an older commit are no measure for later ones.
    for choice in () if release.behind else release.release.images:
        own = release.choices.setdefault(choice.name, ChoiceState())
        known = own.before.get(fact.environment, {})
        if new := {at: tags for at, tags in found.replaced.get(choice.name, {}).items() if at not in known}:
            for record in (own.added, *(one.before for one in _heirs(state, release, choice.name))):
                there = record.setdefault(fact.environment, {})
                there |= {at: sorted({*there.get(at, ()), *tags}) for at, tags in new.items()}


def drop_choice(state: AppState, rollout: Rollout, fact: facts.ImageChoiceDropped) -> None:
    release = state.releases[fact.version]
    release.choices.setdefault(fact.choice, ChoiceState()).dropped[fact.environment] = fact.change
    for heir in _heirs(state, release, fact.choice):
        heir.dropped_before.setdefault(fact.environment, fact.change)
    rollout.notes = [*rollout.notes, fact.message]
    for leg in rollout.legs.values():
        leg.prepare = None


def _heirs(state: AppState, release: ReleaseState, name: str) -> Iterator[ChoiceState]:
    """The same choice, in the releases that have carried it over from this one already."""
    choice = next(one for one in release.release.images if one.name == name)
    line = {release.release.version}
    for later in sorted(state.releases.values(), key=lambda one: one.release.number):
        if later.carried_from in line:
            line.add(later.release.version)
            if choice in later.release.images:
                yield later.choices.setdefault(name, ChoiceState())


def archive(state: AppState, fact: facts.ReleaseArchived) -> None:
    version = fact.state.release.version
    state.archived[version] = Archived.of(state.releases.pop(version), fact.near)
    state.rollouts = {number: one for number, one in state.rollouts.items() if one.version != version}


def unarchive(state: AppState, fact: facts.ReleaseUnarchived) -> None:
    version = fact.state.release.version
    # A replay from one of the index's snapshots knows of no earlier archiving.
    state.archived.pop(version, None)
    state.releases[version] = fact.state.model_copy(deep=True)


def trust(state: AppState, fact: facts.CommitTrusted) -> None:
    name, person, people = fact.attribution.by, fact.attribution.person, state.trusting_people
    state.trusted[fact.commit] = list(dict.fromkeys([*state.trusted.pop(fact.commit, []), name]))
    state.trusted = dict(list(state.trusted.items())[-REMEMBERED_TRUSTS:])
    if person:
        people[fact.commit] = [*people.get(fact.commit, []), Actor(by=name, person=person)]
    state.trusting_people = {commit: some for commit, some in people.items() if commit in state.trusted}
    for release in state.releases.values():
        if release.release.origin.commit == fact.commit:
            release.revision = fact.revision


def credit_soak(state: AppState, fact: facts.SoakEarned) -> None:
    if passed := state.releases[fact.version].passed(fact.environment):
        passed.soaked = fact.duration

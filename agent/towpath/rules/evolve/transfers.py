"""What goes with the targets that pass from one environment to another."""

from copy import deepcopy
from datetime import datetime
from typing import Any

from towpath.model.events import facts
from towpath.model.events.promotion import FormerName
from towpath.model.state.app import AppState, EnvironmentState, ReleaseState, Visit


def transfer(state: AppState, fact: facts.TargetsTransferred, at: datetime) -> None:
    giver = state.environments[fact.former]
    if fact.is_rename:
        _inherit(state, fact, at)
    taker = state.environments.setdefault(fact.environment, EnvironmentState())
    for name in fact.targets:
        there = taker.targets[name] = giver.targets.pop(name)
        there.formerly = [*there.formerly, former_name(state, fact)]
        there.is_newcomer |= not fact.is_rename
    clusters = {taker.targets[name].target.cluster for name in fact.targets}
    taker.suspensions += [
        one for one in giver.suspensions if any(map(one.covers, clusters)) and one not in taker.suspensions
    ]
    if fact.is_rename and not giver.targets:
        giver.current = giver.removed = giver.rollback = None
        giver.history, giver.suspensions = [], []


def former_name(state: AppState, fact: facts.TargetsTransferred) -> FormerName:
    return FormerName(environment=fact.former, until=(fact.epoch, state.last_sequence))


def _inherit(state: AppState, fact: facts.TargetsTransferred, at: datetime) -> None:
    giver = state.environments[fact.former]
    earlier = {name: then for name, then in giver.former_names.items() if name != fact.environment}
    own = {
        "targets": {},
        "history": list(giver.history),
        "former_names": earlier | {fact.former: at},
        "suspensions": state.environment(fact.environment).suspensions,
    }
    state.environments[fact.environment] = giver.model_copy(update=own)
    state.unwanted_images = [
        one.model_copy(update={"environment": fact.environment}) if one.environment == fact.former else one
        for one in state.unwanted_images
    ]
    for version, release in state.releases.items():
        if release.rolled_back_in == fact.former:
            release.rolled_back_in = fact.environment
        _copy_entry(release.skipped, fact.former, fact.environment)
        for choice in release.choices.values():
            for by_environment in (choice.before, choice.added, choice.dropped, choice.dropped_before):
                _copy_entry(by_environment, fact.former, fact.environment)
        if (visit := release.visits.get(fact.former)) and not _was_waiting(state, version, fact.former):
            _carry_over(visit, release.visits.setdefault(fact.environment, Visit()))


def _was_waiting(state: AppState, version: str, environment: str) -> bool:
    """Only the rename ended its first turn, so it may come to the gates again by itself."""
    rollout = state.rollout_of(version, environment)
    return (
        rollout is not None
        and (rollout.phase, rollout.message) == ("aborted", facts.ENVIRONMENT_HAS_LEFT)
        and not (rollout.partial or rollout.prepare_only)
        and state.releases[version].visits[environment].passed is None
    )


def with_inherited_visits(state: AppState, release: ReleaseState) -> ReleaseState:
    """A copy of an archived release, as it would be had it been in the state at each rename."""
    release = release.model_copy(deep=True)
    for name, environment in state.environments.items():
        for former, renamed in environment.former_names.items():
            visit, own = release.visits.get(former), release.visits.get(name)
            # The former name may have been given to another environment since.
            is_later = own and own.passed and visit and visit.passed and own.passed.at >= visit.passed.at
            is_passed = visit and visit.passed and visit.passed.at <= renamed and not is_later
            # What was rejected or has failed must not get another turn by itself.
            is_spent = visit and not (visit.passed or own) and release.release.at <= renamed
            if visit and (is_passed or is_spent):
                _carry_over(visit, release.visits.setdefault(name, Visit()))
    return release


def _carry_over(visit: Visit, heir: Visit) -> None:
    """Not approvals: they were given for what was rendered under the other name."""
    heir.outcome = visit.outcome or heir.outcome
    heir.passed = visit.passed.model_copy(deep=True) if visit.passed else heir.passed
    heir.replaced, heir.rolled_back = deepcopy(visit.replaced), visit.rolled_back
    heir.annotations = visit.annotations | heir.annotations


def _copy_entry(entries: dict[str, Any], former: str, name: str) -> None:
    if former in entries:
        entries[name] = deepcopy(entries[former])

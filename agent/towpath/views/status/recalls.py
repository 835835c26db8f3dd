"""Who still runs something that is recalled, and what a recall would do."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from pydantic import Field

from towpath.model.base import Model
from towpath.model.events.facts import EnvironmentBarred, RecallIssued, RolloutEnded
from towpath.model.state.app import AppState, TargetState
from towpath.model.state.recall import Recall
from towpath.model.text.wording import PARTIAL_NOTE, listing
from towpath.rules.auth.access import Refusal
from towpath.rules.evolve import evolve
from towpath.rules.recalls.coverage import Coverage, concerns, digests_of, recalls_of
from towpath.rules.recalls.enforcement import (
    due_to_go_back,
    enforce_recalls,
    go_back,
    is_worth_waiting,
)
from towpath.rules.requests.rollback import reachable_targets, would_accept
from towpath.rules.rollout.lag import targets_behind
from towpath.rules.rollout.removal import installed
from towpath.rules.world import World
from towpath.views.why.findings import Finding


class Exposure(Model):
    """Targets that still run it, all for one cause."""

    app: str
    environment: str
    version: str
    targets: list[str]
    is_leaving: bool
    """A rollout is taking it away there."""
    cause: str
    next: list[str] = Field(default_factory=list)


class StoppedRollout(Model):
    app: str
    environment: str
    version: str


class RecallView(Model):
    recall: Recall
    exposed: list[Exposure]
    releases: list[str]
    """As `APP VERSION`, the recent ones that it keeps from going anywhere."""
    stops: list[StoppedRollout] = Field(default_factory=list)
    """For one that has not been made yet."""
    notes: list[str] = Field(default_factory=list)


class Recalls(Model):
    time: datetime
    recalls: list[RecallView]


class _Outlook(NamedTuple):
    cause: str
    next: tuple[str, ...] = ()
    is_leaving: bool = False


def view_recalls(states: Mapping[str, AppState], world: World) -> Recalls:
    standing = [*world.configuration.recalls, *(one for state in states.values() for one in state.recalls)]
    return Recalls(time=world.now, recalls=[_view(one, states.values(), world) for one in standing])


def preview_recall(recall: Recall, states: Mapping[str, AppState], world: World) -> RecallView:
    """Runs the coordinator's own rule, on copies."""
    issued, stops, notes = RecallIssued(recall=recall), [], list[str]()
    touched = [one.model_copy(deep=True) for one in states.values() if _may_concern(recall, one)]
    if recall.digest:
        world = replace(world, configuration=world.configuration.after(issued, world.now))
    for state in touched:
        if recall.version:
            evolve(state, issued, world.now)
        while facts := enforce_recalls(state, world):
            for fact in facts:
                if isinstance(fact, RolloutEnded) and fact.outcome == "aborted" and fact.kind != "dry-run":
                    stops.append(
                        StoppedRollout(app=state.app, environment=fact.environment, version=fact.version)
                    )
                if isinstance(fact, EnvironmentBarred):
                    notes += _held_by_going_back(state, fact.environment)
                evolve(state, fact, world.now)
    view = _view(recall, touched, world)
    return view.model_copy(update={"stops": stops, "notes": [*view.notes, *dict.fromkeys(notes)]})


def _held_by_going_back(state: AppState, environment: str) -> Iterator[str]:
    """A rollback keeps out what was accepted before it, and that may be the fix."""
    memberships = [one for one in state.open_memberships(environment) if one.kind == "release"]
    for membership in memberships:
        yield f"{membership.title} will end in {environment}, because {state.app} goes back there"
    for one in state.open_rollouts(environment):
        is_waiting = (one.kind, one.phase) == ("release", "preparing")
        if is_waiting and all(one.id != each.rollout for each in memberships):
            promote = f"towpath promote {state.app} {one.version} --env {environment}"
            yield f"{state.app} {one.version} is waiting in {environment}, and will then need: {promote}"


def _releases(recall: Recall, state: AppState) -> list[str]:
    if recall.app not in (None, state.app):
        return []
    return [
        version for version, one in state.releases.items() if concerns(recall, one, digests_of(state, one))
    ]


def _may_concern(recall: Recall, state: AppState) -> bool:
    targets = (there for one in state.environments.values() for there in one.targets.values())
    return bool(_releases(recall, state)) or any(_is_unknown(state, there, recall) for there in targets)


def _is_unknown(state: AppState, there: TargetState, recall: Recall) -> bool:
    """Since the journal was restored, it has not answered, or holds something whose images were lost."""
    if there.doubt is None or recall.app not in (None, state.app):
        return False
    if there.doubt == "unconfirmed":
        return True
    if not (recall.digest and (holds := there.holds)):
        return False
    release = state.releases.get(holds.version)
    passes = (visit.passed for visit in release.visits.values()) if release else ()
    renders = {made.render for *_, made in state.preparations(holds.version)}
    return holds.render not in renders.union(*(one.renders.values() for one in passes if one))


def _view(recall: Recall, states: Iterable[AppState], world: World) -> RecallView:
    concerned = sorted((one for one in states if _may_concern(recall, one)), key=lambda one: one.app)
    return RecallView(
        recall=recall,
        notes=[PARTIAL_NOTE] if recall.digest and world.configuration.is_partial else [],
        releases=[f"{one.app} {version}" for one in concerned for version in _releases(recall, one)],
        exposed=[
            exposure
            for state in concerned
            for name in state.environments
            for exposure in _exposures(state, name, recall, world)
        ],
    )


def findings_of_recalls(state: AppState, environment: str, world: World) -> Iterator[Finding]:
    for recall in recalls_of(state, world.configuration):
        for one in _exposures(state, environment, recall, world):
            place = f"in {environment} on {listing(one.targets)}"
            yield Finding(
                state="exposed",
                headline=f"{one.app} {one.version} is still exposed {place}: {one.cause}",
                since=recall.attribution.at,
                details=[recall.in_words],
                next=one.next,
            )


def _exposures(state: AppState, environment: str, recall: Recall, world: World) -> list[Exposure]:
    coverage = Coverage(state, environment, world.configuration, only=recall)
    exposed = {
        name: version
        for name, there in installed(state, environment).items()
        if (version := _recalled_version(there, coverage) or _unknown_version(state, there, recall))
    }
    if not exposed:
        return []
    outlooks, groups = _Outlooks(state, environment, world), dict[tuple[str, _Outlook], list[str]]()
    for name, version in exposed.items():
        groups.setdefault((version, outlooks.of(name, version, recall)), []).append(name)
    return [
        Exposure(app=state.app, environment=environment, version=version, targets=names, **outlook._asdict())
        for (version, outlook), names in groups.items()
    ]


def _recalled_version(there: TargetState, coverage: Coverage) -> str | None:
    if running := coverage.running_at(there):
        return running.version
    # An order may have begun although no word of it has come.
    is_unanswered = there.order.report is None or there.order.report.phase == "waiting"
    if there.order.action == "apply" and is_unanswered:
        return there.version if coverage.of_render(there.version, there.target.name, None) else None
    return None


def _unknown_version(state: AppState, there: TargetState, recall: Recall) -> str | None:
    held = there.holds.version if there.holds else there.version
    return held if _is_unknown(state, there, recall) else None


def after_local_rollback(state: AppState, environment: str, version: str, world: World) -> str:
    """The environment follows the target to `version`. If that is recalled, the target returns instead."""
    current = state.environment(environment).current
    is_recalled = Coverage(state, environment, world.configuration).suspects(version)
    for one in (version, *([current.version] if current and is_recalled else [])):
        if would_accept(state, environment, one, world):
            return f"towpath rollback {state.app} --env {environment} --to {one}"
    return f"release a corrected version of {state.app}, and promote that"


class _Outlooks:
    def __init__(self, state: AppState, environment: str, world: World) -> None:
        self._state, self._environment, self._world = state, environment, world
        configuration, self._there = world.configuration, state.environment(environment)
        is_defined = environment in configuration.environments(state.app)
        self._active = {one.name for one in reachable_targets(state, environment, configuration)}
        self._behind = (
            {one.name for one in targets_behind(state, environment, configuration)} if is_defined else ()
        )
        self._coverage = Coverage(state, environment, configuration)
        self._due, self._obstacle = due_to_go_back(state, environment, self._coverage, world), None
        if self._due and not is_worth_waiting(state, environment, self._due):
            try:
                go_back(state, environment, self._due, world)
            except Refusal as refusal:
                hints = [
                    one.removeprefix("next: ") for one in refusal.details if "--despite-recall" not in one
                ]
                fix = f"release a version of {state.app} without it, and promote that"
                self._obstacle = _Outlook(f"it cannot go back, since {refusal}", (*hints, fix))

    def of(self, name: str, version: str, recall: Recall) -> _Outlook:
        app, environment, there = self._state.app, self._environment, self._there.targets[name]
        rollouts = (one for one in self._state.open_rollouts(environment) if name in one.legs)
        running = next((one for one in rollouts if one.phase == "running"), None)
        again = (f"towpath rollback {app} --env {environment}",)
        for one in self._coverage.overrides_of(version):
            if recall.id in one.recalls:
                return _Outlook(f"the recall was overridden {one.attribution.in_words}")
        if name not in self._active:
            return _Outlook("its cluster is suspended, or the pipeline no longer names it")
        if self._obstacle and name in self._due:
            return self._obstacle
        if absence := self._world.absence(there.target):
            return _Outlook(f"{absence.cause}; it is dealt with when that ends", (absence.remedy,))
        if running:
            coming = running.version_at(running.legs[name])
            cause = f"{coming} is replacing it" if running.moves_forward else f"it goes back to {coming}"
            return _Outlook("it is being removed" if running.kind == "remove" else cause, is_leaving=True)
        if local := there.rolled_back_locally:
            remains = "" if version == local.to else ", and its old pods may run on until that succeeds"
            hint = after_local_rollback(self._state, environment, local.to, self._world)
            return _Outlook(local.summary + remains, (hint,))
        if there.doubt:
            return _Outlook("the journal was restored, and may not know what is there", again)
        if there.order.report is None:
            return _Outlook("it was ordered there, and its agent has yet to say whether that began")
        if there.holds and there.holds.version != version and there.order.phase == "failed":
            cause = f"{there.holds.version} has failed there, so the old pods may run on"
            return _Outlook(cause, (f"towpath why {app} {there.holds.version} --env {environment}",))
        if name in self._behind and self._there.current:
            return _Outlook(f"it has yet to catch up to {self._there.current.version}", again)
        if name in self._due:
            return _Outlook("it goes back once the rollout that is running has ended")
        return _Outlook("going back did not take there", again)

"""What a release would change at each target, with the targets that change alike grouped."""

import re
from collections import Counter
from collections.abc import Mapping
from datetime import datetime

from pydantic import Field

from towpath.model.base import Model
from towpath.model.rollout import Leg, Order, Rollout
from towpath.model.state import AppState
from towpath.model.status import Change, Effect, ImageUse, Preparation
from towpath.rules.gates.entry import Entry
from towpath.rules.inspection import warnings_for
from towpath.rules.world import World
from towpath.views.journey import Stop, entries_of, stop_at
from towpath.views.rollouts import TargetProgress

REGISTRY = "<registry>"
NAMESPACE = "<namespace>"


class Plan(Model):
    changes: list[Change]
    images: list[ImageUse]
    files: list[str]
    notes: list[str]


class PlanGroup(Plan):
    """Where its targets' own namespaces or registries differ, they read `<namespace>` and `<registry>`."""

    targets: list[str]
    effects: dict[Effect, int]


class EnvironmentDiff(Model):
    environment: str
    state: str
    prepared: datetime | None = None
    """When the oldest of the plans was made."""
    started: datetime | None = None
    """If set, the plans are those from before the rollout."""
    warnings: list[str] = Field(default_factory=list)
    groups: list[PlanGroup] = Field(default_factory=list)
    unprepared: list[TargetProgress] = Field(default_factory=list)
    next: list[str] = Field(default_factory=list)


class Diff(Model):
    app: str
    version: str
    environments: list[EnvironmentDiff]


def hunk_lines(unified: str) -> list[str]:
    """Without the two that name files."""
    lines = unified.split("\n") if unified else []
    return lines[2:] if unified.startswith("--- ") else lines


def plans_cited(state: AppState, version: str, world: World, environment: str | None) -> list[Order]:
    """The prepares whose changes `view_diff` needs from the journal."""
    names = [environment] if environment else world.configuration.environments(state.app)
    legs = (leg for name in names if (one := state.rollout_of(version, name)) for leg in one.legs.values())
    return [leg.prepare for leg in legs if leg.prepare and leg.preparation and leg.prepare.changes]


def view_diff(
    state: AppState, version: str, world: World, changes: Mapping[str, list[Change]], environment: str | None
) -> Diff:
    """`changes` are by promotion id."""
    entries = [
        entry for name, entry in entries_of(state, version, world).items() if environment in (None, name)
    ]
    return Diff(app=state.app, version=version, environments=[_view(entry, changes) for entry in entries])


def _view(entry: Entry, changes: Mapping[str, list[Change]]) -> EnvironmentDiff:
    stop, rollout = stop_at(entry), entry.state.rollout_of(entry.version, entry.environment.name)
    if rollout is None or stop.rollout is None:
        return EnvironmentDiff(environment=stop.environment, state=stop.state, next=_next(entry, stop))
    times = [leg.prepare.reported for leg in rollout.legs.values() if leg.prepare and leg.preparation]
    return EnvironmentDiff(
        environment=stop.environment,
        state=stop.state,
        prepared=min(filter(None, times), default=None),
        started=rollout.started,
        warnings=warnings_for(entry, rollout) if entry.after.names else _agents_warnings(rollout),
        groups=_groups(rollout, changes),
        unprepared=[one for one in stop.rollout.targets if not rollout.legs[one.target].preparation],
        next=_next(entry, stop),
    )


def _agents_warnings(rollout: Rollout) -> list[str]:
    """That no earlier environment ran an image is no news in the first."""
    preparations = (leg.preparation for leg in rollout.legs.values())
    return list(dict.fromkeys(warning for one in preparations if one for warning in one.warnings))


def _next(entry: Entry, stop: Stop) -> list[str]:
    if stop.rollout is None:
        return (
            []
            if stop.state in ("never", "succeeded")
            else [f"{entry.command('promote')} --prepare-only --wait"]
        )
    return list(dict.fromkeys(wait.remedy for wait in stop.waits if wait.needs_person and wait.remedy))


def _groups(rollout: Rollout, changes: Mapping[str, list[Change]]) -> list[PlanGroup]:
    alike: dict[str, list[tuple[Leg, Preparation, list[Change]]]] = {}
    for leg in rollout.legs.values():
        if leg.prepare and (preparation := leg.preparation):
            member = (leg, preparation, changes.get(leg.prepare.id, []))
            alike.setdefault(_plan(*member, registry=True, namespace=True).model_dump_json(), []).append(
                member
            )
    groups = []
    for members in alike.values():
        plan = _plan(
            *members[0],
            registry=len({frozenset(_registries(preparation)) for _, preparation, _ in members}) > 1,
            namespace=len({leg.target.namespace for leg, _, _ in members}) > 1,
        )
        effects = Counter(change.effect for change in plan.changes)
        groups.append(
            PlanGroup(targets=[leg.target.name for leg, _, _ in members], effects=effects, **dict(plan))
        )
    return groups


def _registries(preparation: Preparation) -> set[str]:
    """Those that the target's images were imported into."""
    return {
        own
        for use in preparation.images
        if (own := use.runs_as.partition("/")[0]) != use.reference.partition("/")[0]
    }


def _plan(
    leg: Leg, preparation: Preparation, changes: list[Change], *, registry: bool, namespace: bool
) -> Plan:
    """Optionally with stand-ins for the target's own registry and namespace, and for nothing else."""
    own = leg.target.namespace

    def general(text: str) -> str:
        for host in _registries(preparation) if registry else ():
            text = re.sub(rf"(?<![-\w.]){re.escape(host)}/", f"{REGISTRY}/", text)
        return re.sub(rf"(\bnamespace:? ){own}(?![-\w])", rf"\1{NAMESPACE}", text) if namespace else text

    def general_change(change: Change) -> Change:
        place = NAMESPACE if namespace and change.namespace == own else change.namespace
        return change.model_copy(update={"namespace": place, "diff": general(change.diff)})

    return Plan(
        changes=list(map(general_change, changes)),
        images=[use.model_copy(update={"runs_as": general(use.runs_as)}) for use in preparation.images],
        files=preparation.files,
        notes=list(map(general, preparation.notes)),
    )

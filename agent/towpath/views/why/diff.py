"""What a release would change at each target, with the targets that change alike grouped."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Literal, NamedTuple

from pydantic import Field

from towpath.model.base import Model
from towpath.model.events.status import Change, Effect, ImageUse, Preparation
from towpath.model.state.app import AppState
from towpath.model.state.risk import Waiver
from towpath.model.state.rollout import Order, Rollout
from towpath.rules.auth.access import Principal, Refusal
from towpath.rules.gates.approval import disqualification, has_approved, waiver
from towpath.rules.gates.gate import Candidate
from towpath.rules.gates.table import ADMISSION, shut
from towpath.rules.rollout.preflight import plan_digest, warnings_for
from towpath.rules.world import World
from towpath.views.grouping import TargetFilter, alike
from towpath.views.why.progress import Stop, entries_of, stop_at, stop_of
from towpath.views.why.rollouts import TargetProgress, view_progress

Changes = Mapping[str, list[Change]]
"""By promotion id."""
_HOST = re.compile(r"(?<![-\w.])([-\w.]+(?::\d+)?)/")
_NAMESPACE = re.compile(r"(\bnamespace:? )([-\w]+)")


class TargetPlan(Model):
    changes: list[Change]
    images: list[ImageUse]
    files: list[str]
    notes: list[str]


class PlanGroup(TargetPlan):
    """The plan of its first target."""

    targets: list[str]
    effects: dict[Effect, int]
    own: list[Literal["namespace", "registry"]] = Field(default_factory=list)
    """What the other targets have of their own in place of the first one's."""


class VersionChange(Model):
    target: str
    holds: str | None
    to: str | None
    """None where the app is removed."""


class EnvironmentDiff(Model):
    environment: str
    state: str
    prepared: datetime | None = None
    """When the oldest of the plans was made."""
    started: datetime | None = None
    """If set, the plans are those from before the rollout."""
    plan: str | None = None
    """For `approve --plan`, while it waits for approval, and only if no target is left out."""
    moves: list[VersionChange] = Field(default_factory=list)
    """For a rollback or a removal."""
    warnings: list[str] = Field(default_factory=list)
    groups: list[PlanGroup] = Field(default_factory=list)
    unprepared: list[TargetProgress] = Field(default_factory=list)
    next: list[str] = Field(default_factory=list)


class Diff(Model):
    app: str
    version: str
    kind: Literal["release", "rollback", "remove"] = "release"
    environments: list[EnvironmentDiff]

    @property
    def targets(self) -> list[str]:
        planned = (name for there in self.environments for group in there.groups for name in group.targets)
        return [*planned, *(one.target for there in self.environments for one in there.unprepared)]


def hunk_lines(unified: str) -> list[str]:
    """Without the two that name files."""
    lines = unified.split("\n") if unified else []
    return lines[2:] if unified.startswith("--- ") else lines


def plans_cited(state: AppState, version: str, world: World, environments: Collection[str]) -> list[Order]:
    """The prepares whose changes `view_diff` needs from the journal."""
    names = environments or world.configuration.environments(state.app)
    return plans_of(filter(None, (state.rollout_of(version, name) for name in names)))


def plans_of(rollouts: Iterable[Rollout]) -> list[Order]:
    legs = (leg for one in rollouts for leg in one.legs.values())
    return [leg.prepare for leg in legs if leg.prepare and leg.preparation and leg.prepare.changes]


def view_diff(
    state: AppState,
    version: str,
    world: World,
    changes: Changes | None,
    environments: Collection[str] = (),
    only: TargetFilter | None = None,
) -> Diff:
    """Without `changes` it has no groups yet. With `only` it has no digest, which stands for all."""
    views = [
        _view(entry, changes, only or TargetFilter())
        for name, entry in entries_of(state, version, world).items()
        if name in (environments or [name])
    ]
    return Diff(app=state.app, version=version, environments=views)


def view_dry_run(
    state: AppState, rollout: Rollout, world: World, changes: Changes | None, only: TargetFilter | None = None
) -> Diff:
    """Of a rollback or a removal, also one that waits for approval."""
    kind, known = rollout.dry_run_of or "remove", state.environment(rollout.environment).targets
    only = only or TargetFilter()
    moves = [
        VersionChange(
            target=name,
            holds=holds.version if name in known and (holds := known[name].holds) else None,
            to=rollout.version_at(leg) if kind == "rollback" else None,
        )
        for name, leg in rollout.legs.items()
        if only.takes(name)
    ]
    entry = Candidate.of(state, rollout, world) if rollout.kind == "remove" else None
    view = _planned(entry, rollout, stop_of(state, rollout, world, with_targets=False), changes, only)
    preparations = filter(None, (leg.preparation for leg in rollout.legs.values()))
    warnings = list(dict.fromkeys(warning for one in preparations for warning in one.warnings))
    view = view.model_copy(
        update={"moves": moves, "warnings": warnings, "unprepared": _unprepared(state, rollout, world, only)}
    )
    return Diff(app=state.app, version=rollout.version, kind=kind, environments=[view])


def _view(entry: Candidate, changes: Changes | None, only: TargetFilter) -> EnvironmentDiff:
    stop = stop_at(entry, with_targets=False)
    rollout = entry.state.rollout_of(entry.version, entry.environment.name)
    if rollout is None:
        can_prepare = stop.state != "succeeded" and not shut(ADMISSION, entry)
        prepare = [f"{entry.command('promote')} --prepare-only --wait"] if can_prepare else []
        return EnvironmentDiff(environment=stop.environment, state=stop.state, next=prepare)
    warnings = warnings_for(replace(entry, rollout=rollout), rollout, only_news=True)
    found = {"warnings": warnings, "unprepared": _unprepared(entry.state, rollout, entry.world, only)}
    return _planned(entry, rollout, stop, changes, only).model_copy(update=found)


def _unprepared(state: AppState, rollout: Rollout, world: World, only: TargetFilter) -> list[TargetProgress]:
    names = (name for name, leg in rollout.legs.items() if not leg.preparation and only.takes(name))
    return view_progress(state, rollout, world, names)


def _planned(
    entry: Candidate | None, rollout: Rollout, stop: Stop, changes: Changes | None, only: TargetFilter
) -> EnvironmentDiff:
    times = [leg.prepare.reported for leg in rollout.legs.values() if leg.prepare and leg.preparation]
    remedies = {wait.gate: wait.remedy for wait in stop.waits if wait.needs_person and wait.remedy}
    is_waiting = entry and entry.environment.approval and rollout.phase == "preparing"
    plan = plan_digest(entry, rollout) if entry and is_waiting else None
    if only:
        plan = None
        remedies.pop("approval", None)
    elif entry and "approval" in remedies:
        remedies["approval"] = f"{entry.decision_command('approve')} --plan {plan}"
    return EnvironmentDiff(
        environment=stop.environment,
        state=stop.state,
        prepared=min(filter(None, times), default=None),
        started=rollout.started,
        plan=plan,
        groups=[] if changes is None else groups_of(prepared_in(rollout), changes, only),
        next=list(dict.fromkeys(remedies.values())),
    )


class Prepared(NamedTuple):
    """It stays as it is while the rollout moves on."""

    target: str
    preparation: Preparation
    promotion: str


def prepared_in(rollout: Rollout) -> list[Prepared]:
    return [
        Prepared(name, preparation, leg.prepare.id)
        for name, leg in rollout.legs.items()
        if leg.prepare and (preparation := leg.preparation)
    ]


def groups_of(prepared: Iterable[Prepared], changes: Changes, only: TargetFilter) -> list[PlanGroup]:
    return group_plans(
        (one.target, one.preparation, changes.get(one.promotion, []))
        for one in prepared
        if only.takes(one.target)
    )


class _Plan(NamedTuple):
    """A TargetPlan that costs nothing to make."""

    target: str
    changes: list[Change]
    images: list[ImageUse]
    files: list[str]
    notes: list[str]


def group_plans(prepared: Iterable[tuple[str, Preparation, list[Change]]]) -> list[PlanGroup]:
    """Each comes with its target's name."""
    plans = (_Plan(target, changes, one.images, one.files, one.notes) for target, one, changes in prepared)
    groups = []
    for same in alike(plans, lambda one: plan_likeness(one, one.target.partition("/")[2])):
        own: list[Literal["namespace", "registry"]] = []
        if len({one.target.partition("/")[2] for one in same}) > 1:
            own.append("namespace")
        if len({frozenset(_registries(one.images)) for one in same}) > 1:
            own.append("registry")
        first = same[0]
        groups.append(
            PlanGroup(
                changes=first.changes,
                images=first.images,
                files=first.files,
                notes=first.notes,
                targets=[one.target for one in same],
                effects=Counter(change.effect for change in first.changes),
                own=own,
            )
        )
    return groups


def _registries(images: list[ImageUse]) -> set[str]:
    """Those that the target's images were imported into."""
    return {
        own for use in images if (own := use.runs_as.partition("/")[0]) != use.reference.partition("/")[0]
    }


def plan_likeness(plan: _Plan | TargetPlan, namespace: str, cluster: str = "") -> Hashable:
    """The plan without the target's own registry and namespace, and any `cluster`, and with all else."""
    hosts = _registries(plan.images)

    def general(text: str) -> str:
        if any(host in text for host in hosts):
            text = _HOST.sub(lambda found: "\0/" if found[1] in hosts else found[0], text)
        if "namespace" in text:
            text = _NAMESPACE.sub(lambda found: f"{found[1]}\0" if found[2] == namespace else found[0], text)
        return without_cluster(text)

    def without_cluster(text: str) -> str:
        return text.replace(cluster, "\1") if cluster else text

    changes = tuple(
        (
            *(one.step, one.api_version, one.kind, one.effect, one.note, without_cluster(one.name)),
            "\0" if one.namespace == namespace else one.namespace,
            one.diff and general(one.diff),
        )
        for one in plan.changes
    )
    images = tuple(
        (one.name, one.reference, one.digest, one.choice, general(one.runs_as)) for one in plan.images
    )
    return changes, images, tuple(map(without_cluster, plan.files)), tuple(map(general, plan.notes))


class ApprovalForm(Model):
    plan: str
    """A digest that changes whenever an approval would mean something else."""
    lack: str
    """The role that the viewer lacks to approve or reject, in words."""
    obstacle: str
    """Why the viewer cannot approve, if they cannot."""
    waiver: Waiver | None = None
    """Why nobody has to."""


def view_ballot(entry: Candidate, principal: Principal, shown: EnvironmentDiff) -> ApprovalForm | None:
    """None unless a release or a removal waits at the door of an environment that asks for approval.

    It approves the diff that is shown, even if that is a moment older than `entry`.
    """
    rollout = entry.rollout
    if (
        entry.environment.approval is None
        or rollout is None
        or rollout.phase != "preparing"
        or not shown.plan
    ):
        return None
    lack = ""
    try:
        principal.require("approve", entry.state.app, entry.environment.name)
    except Refusal as refusal:
        lack = str(refusal)
    obstacle = lack or disqualification(entry, principal.actor) or ""
    if not obstacle and has_approved(entry, principal.actor):
        obstacle = f"{principal.name} has approved it"
    prepared = sum(bool(leg.preparation) for leg in rollout.legs.values())
    if not obstacle and not entry.is_removal and prepared < rollout.needed:
        obstacle = "too few targets have prepared it yet"
    return ApprovalForm(plan=shown.plan, lack=lack, obstacle=obstacle, waiver=waiver(entry))

"""Why a release is where it is: each gate of each environment, and what became of its rollouts."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Literal

from towpath.model.base import Model
from towpath.model.events.envelope import Event
from towpath.model.events.facts import Fact
from towpath.model.state.app import AppState
from towpath.model.state.risk import Waiver
from towpath.model.state.rollout import Attribution, Wait
from towpath.rules.gates.approval import waiver
from towpath.rules.gates.checks import results_of
from towpath.rules.gates.gate import Candidate
from towpath.rules.gates.table import BEFORE_PROMOTE, shut, shut_before_start, terms_before_start
from towpath.rules.rollout.preflight import warnings_for
from towpath.rules.rollout.rollback import can_go_back
from towpath.rules.rollout.warnings import warnings_before_preparing
from towpath.rules.world import World
from towpath.views.grouping import TargetFilter
from towpath.views.history.events import CheckView
from towpath.views.why.findings import Finding, finding_at, usable
from towpath.views.why.progress import SETBACKS, Stop, entries_of, stop_at
from towpath.views.why.provenance import Admission, ReleaseView, last_admission, view_release
from towpath.views.why.rollouts import RolloutView
from towpath.views.why.subscriptions import SubscriptionView, view_subscriptions


class GateView(Model):
    gate: str
    state: Literal["open", "shut", "overridden", "unused"]
    """`unused`: the environment does not ask for it."""
    cause: str = ""
    remedy: str = ""
    until: datetime | None = None


class Explanation(Stop):
    finding: Finding
    gates: list[GateView]
    """Until its rollout starts. From then on, only what that waits for."""
    approvals: list[Attribution]
    """Those given for the next start."""
    waiver: Waiver | None
    """Why that start needs none."""
    checks: list[CheckView]
    """The outside checks of the next start."""
    warnings: list[str]
    admission: Admission | None


class Why(Model):
    time: datetime
    release: ReleaseView
    environments: list[Explanation]
    subscriptions: list[SubscriptionView] | None = None


def has_used_approvals(state: AppState, version: str, world: World, environments: Collection[str]) -> bool:
    """Only the app's whole chain still has those, and used checks. `view_why` needs it for nothing else."""
    return any(
        (defined.approval or defined.require_checks)
        and (rollout := state.rollout_of(version, name))
        and rollout.started
        for name, defined in world.configuration.environments(state.app).items()
        if name in (environments or [name])
    )


def view_why(
    state: AppState,
    version: str,
    world: World,
    chain: Sequence[Event[Fact]],
    environments: Collection[str] = (),
) -> Why:
    entries = entries_of(state, version, world)
    return Why(
        time=world.now,
        release=view_release(state.releases[version]),
        environments=[
            _reasons(candidate, chain)
            for name, candidate in entries.items()
            if name in (environments or entries)
        ],
        subscriptions=view_subscriptions(state, world) or None,
    )


def narrowed(why: Why, only: TargetFilter) -> Why:
    """Gates and findings are about the whole environment, and stay."""

    def part(rollout: RolloutView | None) -> RolloutView | None:
        targets = [one for one in rollout.targets if only.takes(one.target)] if rollout else []
        return rollout and rollout.model_copy(update={"targets": targets})

    environments = [
        one.model_copy(update={"rollout": part(one.rollout), "restore": part(one.restore)})
        for one in why.environments
    ]
    return why.model_copy(update={"environments": environments})


def _reasons(candidate: Candidate, chain: Sequence[Event[Fact]]) -> Explanation:
    stop, rollout = stop_at(candidate), candidate.rollout
    is_preparing = rollout is not None and rollout.phase == "preparing"
    is_at_the_door = is_preparing or (rollout is None and stop.state not in ("succeeded", *SETBACKS))
    gates = _gates(candidate) if is_at_the_door else []
    named = {gate.gate for gate in gates}
    gates += [_view_of(wait, "shut") for wait in stop.waits if wait.gate not in named]
    finding = finding_at(candidate.state.app, stop)
    if stop.state in SETBACKS:
        finding = finding.model_copy(update={"next": _ways_on(candidate, stop)})
    elif is_at_the_door:
        finding = finding.model_copy(update={"next": _ways_in(candidate, stop, gates)})
    return Explanation(
        **dict(stop),
        finding=finding,
        gates=gates,
        approvals=candidate.visit.approvals if is_at_the_door else [],
        waiver=waiver(candidate) if is_at_the_door else None,
        checks=[CheckView.of(*one) for one in results_of(candidate).items() if is_at_the_door],
        warnings=warnings_for(candidate, rollout)
        if rollout and is_preparing
        else _of_promoting(candidate, finding),
        admission=_admission(stop, chain),
    )


def _of_promoting(candidate: Candidate, finding: Finding) -> list[str]:
    """Wherever `promote` is the advice, its price is named too."""
    return warnings_before_preparing(candidate) if candidate.command("promote") in finding.next else []


def _admission(stop: Stop, chain: Sequence[Event[Fact]]) -> Admission | None:
    if stop.rollout is None or stop.rollout.started is None:
        return None
    recorded = last_admission(chain, stop.version, stop.environment)
    return Admission(
        started=stop.rollout.started,
        promoted=stop.rollout.requested,
        approvals=recorded.approvals if recorded else [],
        overridden=stop.rollout.overridden,
        waiver=stop.rollout.waiver,
        checks=recorded.checks if recorded else [],
    )


def _ways_in(candidate: Candidate, stop: Stop, gates: list[GateView]) -> list[str]:
    remedies = usable({gate.gate: gate.remedy for gate in gates if gate.state == "shut"}, stop)
    look = [candidate.command("diff")] if "approval" in remedies else []
    return list(dict.fromkeys(filter(None, [*look, *remedies.values()])))


def _ways_on(candidate: Candidate, stop: Stop) -> list[str]:
    there = candidate.state.environment(stop.environment)
    holders = [
        name for name, one in there.targets.items() if one.holds and one.holds.version == candidate.version
    ]
    is_undoable = (
        holders
        and not stop.is_restoring
        and can_go_back(candidate.state, stop.environment, candidate.world.configuration)
    )
    last = candidate.state.rollout_of(candidate.version, stop.environment)
    again = (
        "correct that first, or it fails again" if last and last.would_recur else candidate.command("promote")
    )
    remedies = dict.fromkeys(one.remedy for one in stop.rollout.targets if one.remedy) if stop.rollout else {}
    return [
        *remedies,
        *([f"towpath rollback {candidate.state.app} --env {stop.environment}"] if is_undoable else []),
        *([] if shut(BEFORE_PROMOTE, candidate) else [again]),
    ]


def _view_of(wait: Wait, state: Literal["shut", "overridden"]) -> GateView:
    remedy = wait.remedy if state == "shut" else ""
    return GateView(gate=wait.gate, state=state, cause=wait.cause, remedy=remedy, until=wait.until)


def _gates(candidate: Candidate) -> list[GateView]:
    views = {
        name: GateView(gate=name, state="open" if terms else "unused", cause=terms.met if terms else "")
        for name, terms in terms_before_start(candidate).items()
    }
    views |= {
        wait.gate: _view_of(wait, "overridden")
        for wait in shut_before_start(replace(candidate, may_override=False))
    }
    views |= {wait.gate: _view_of(wait, "shut") for wait in shut_before_start(candidate)}
    return list(views.values())

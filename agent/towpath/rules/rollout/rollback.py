"""Where a rollback leads, and what it takes away. The request, its dry run and the page all ask here."""

from collections.abc import Collection
from typing import NamedTuple

from towpath.model.base import canonical_json, content_hash
from towpath.model.state.app import AppState, Pass, TargetState
from towpath.model.state.release import crossed
from towpath.rules.config.configuration import Configuration
from towpath.rules.recalls.coverage import Coverage


class Destination(NamedTuple):
    version: str
    rollout: int | None = None
    """An earlier rollout of that release than its last good one."""
    is_repeat: bool = False
    """The last thing that happened to these targets led back to it already."""


def default_destination(state: AppState, environment: str, targets: Collection[str]) -> Destination | None:
    """The last good rollout before what the targets hold. After a way back, that is where it led."""
    there, held = state.environment(environment), _ordered(state, environment, targets)
    applying = state.applying(environment)
    going_in = applying.version if applying and applying.kind == "release" else None
    if not going_in and (back := _last_return(state, environment, held)):
        return back
    latest = next((one for one in held if one.holds), None)
    version = going_in or (latest.holds.version if latest and latest.holds else None)
    if version is None or version not in there.history:
        return Destination(there.history[-1]) if there.history else None
    if current := there.last_current:
        is_since = going_in or (latest is not None and latest.order.rank >= current.first_order)
        if version != current.version and is_since:
            return Destination(current.version)
        if version == current.version:
            if has_other_objects(state, environment, targets):
                return Destination(version)
            if replaced := state.releases[version].visits[environment].replaced:
                return Destination(version, max(replaced))
    earlier = there.history[: there.history.index(version)]
    return Destination(earlier[-1]) if earlier else None


def can_go_back(state: AppState, environment: str, configuration: Configuration) -> bool:
    """A `rollback` with no other flag would be accepted, and would change something."""
    targets = state.environment(environment).targets
    back = default_destination(state, environment, targets)
    if back is None or back.is_repeat:
        return False
    coverage = Coverage(state, environment, configuration)
    if coverage.of_pass(back.version, back.rollout, targets) or coverage.carried_into(back.version):
        return False
    reached = state.releases[back.version].release.irreversible if back.version in state.releases else None
    left = (
        state.releases[one] for one in versions_there(state, environment, targets) if one in state.releases
    )
    return not any(crossed(one.release.irreversible, reached) for one in left)


def has_other_objects(state: AppState, environment: str, targets: Collection[str]) -> bool:
    """The current release was promoted again under other values, and that has not become current."""
    current = state.environment(environment).last_current
    if current is None or (passed := state.releases[current.version].passed(environment)) is None:
        return False
    renders = {
        one.target.name: one.holds.render
        for one in _ordered(state, environment, targets)
        if one.holds and one.holds.version == current.version
        if one.kind == "release" and one.rollout != current.rollout
    }
    applying = state.applying(environment)
    if applying and (applying.kind, applying.version) == ("release", current.version):
        renders |= {name: leg.preparation.render for name, leg in applying.legs.items() if leg.preparation}
    return any(passed.renders.get(name, render) != render for name, render in renders.items())


def versions_there(state: AppState, environment: str, targets: Collection[str]) -> list[str]:
    """The one that went in last comes first."""
    applying = state.applying(environment)
    going_in = [applying.version] if applying and applying.kind in ("release", "restore") else []
    held = [one.holds.version for one in _ordered(state, environment, targets) if one.holds]
    return list(dict.fromkeys([*going_in, *held]))


def has_arrived(there: TargetState | None, version: str, passed: Pass) -> bool:
    if there is None or there.holds is None or there.holds.version != version or there.rolled_back_locally:
        return False
    is_same = there.kind != "release" or passed.renders.get(there.target.name) in (None, there.holds.render)
    return is_same and there.order.phase == "succeeded" and not there.going_back


def situation(state: AppState, environment: str) -> str:
    """A digest that changes whenever a rollback would take away or restore something else."""
    there, applying = state.environment(environment), state.applying(environment)
    held = {name: one.holds and (one.holds.version, one.holds.render) for name, one in there.targets.items()}
    parts = [held, there.history, there.current and there.current.rollout, applying and applying.id]
    return content_hash(canonical_json(parts))[:16]


def _ordered(state: AppState, environment: str, targets: Collection[str]) -> list[TargetState]:
    """The one with the latest order comes first."""
    known = state.environment(environment).targets
    return sorted((known[name] for name in targets if name in known), key=lambda one: one.order.rank)[::-1]


def _last_return(state: AppState, environment: str, held: list[TargetState]) -> Destination | None:
    mark = state.environment(environment).rollback
    # A catch-up only follows the rollout that made its release current.
    deciding = (one for one in held if one.kind != "catch-up" or (mark and one.rollout == mark.rollout))
    if (last := next(deciding, None)) is None or last.good is None:
        return None
    if last.kind not in ("rollback", "restore", "catch-up") and not last.rolled_back_locally:
        return None
    release = state.releases.get(last.good.version)
    if release is None or (visit := release.visits.get(environment)) is None or visit.passed is None:
        return None
    name, render = last.target.name, last.good.render
    earlier = [number for number, one in visit.replaced.items() if render and one.renders.get(name) == render]
    is_last = visit.passed.renders.get(name) == render
    return Destination(last.good.version, None if is_last else max(earlier, default=None), is_repeat=True)

"""Which statuses count: only for the promotion they name, from its own target, and never an older one."""

from collections import Counter
from datetime import datetime

from towpath.model.base import canonical_json, content_hash
from towpath.model.events.facts import (
    ApprovalsVoided,
    ChangesListed,
    EnvironmentBarred,
    Fact,
    LockExtended,
    TargetReported,
)
from towpath.model.events.promotion import promotion_id
from towpath.model.events.status import Change, Report, Status
from towpath.model.state.app import AppState
from towpath.model.state.release_inputs import ImageChoice
from towpath.model.state.rollout import Attribution, Changes, Order, RolledBack
from towpath.rules.evolve.targets import order_given
from towpath.rules.image_choices import images_lost
from towpath.rules.rollout.orders import order_to_prepare
from towpath.rules.world import World


def take_status(state: AppState, status: Status, time_there: datetime, world: World) -> list[Fact]:
    """The caller has checked that `status.cluster` signed it."""
    target = f"{status.cluster}/{status.namespace}"
    report, mark = status.report, (status.boot, status.counter)
    found = _order_awaiting(state, status.environment, target, status.promotion)
    if found is None:
        return []
    version, order = found
    if not _is_newer(order, mark, time_there):
        return []
    if not _fits(order, report):
        return _prepare_anew(state, status, target, world)
    about = {"version": version, "environment": status.environment, "target": target, "promotion": order.id}
    facts: list[Fact] = []
    changes = None
    if status.changes and (order.changes is None or order.phase != report.phase):
        facts.append(ChangesListed(changes=status.changes, **about))
        changes = Changes(
            near=world.journal_offset,
            effects=Counter(change.effect for change in status.changes),
            digest=_digest(status.changes) if order.action == "prepare" else None,
            kinds=_kinds_touched(status.changes) if report.whole_plan else None,
        )
    report = _without_known_commits(state, status, version)
    facts.append(TargetReported(mark=mark, time_there=time_there, report=report, changes=changes, **about))
    if report.phase == "prepared" and report.preparation and version in state.releases:
        pins, locked = report.preparation.pins, state.releases[version].pins
        new = {key: value for key, value in pins.items() if key not in locked}
        # What a target found under another commit says nothing about this release.
        if new and all(locked.get(key, value) == value for key, value in pins.items()):
            facts.append(LockExtended(version=version, pins=new, by=status.cluster))
    return facts + _make_local_rollbacks_stick(state, status, target)


def _without_known_commits(state: AppState, status: Status, version: str) -> Report:
    """A thousand targets would each tell the same."""
    report = status.report
    if not (made := report.preparation) or not made.commits:
        return report
    others = (
        leg.preparation
        for one in state.index.at(status.cluster)
        if one.is_open
        and one.kind != "dry-run"
        and (one.version, one.environment) == (version, status.environment)
        for leg in filter(None, map(one.legs.get, state.index.targets_with_commits(one)))
    )
    if not any(one and one.commits == made.commits for one in others):
        return report
    return report.model_copy(update={"preparation": made.model_copy(update={"commits": None})})


def _is_newer(order: Order, mark: tuple[int, int], time_there: datetime) -> bool:
    """Marks of two buses do not compare, so across a move the agent's own clock tells a replay."""
    return mark > order.mark or (order.moved_after is not None and time_there > order.moved_after)


def _kinds_touched(changes: list[Change]) -> list[str]:
    return sorted({change.kind for change in changes if change.effect != "unchanged"})


def _digest(changes: list[Change]) -> str:
    """Of what would happen, without the notes, in any order."""
    listed = [(one.kind, one.namespace or "", one.name, one.effect, one.diff) for one in changes]
    return content_hash(canonical_json(sorted(listed)))[:16]


def _make_local_rollbacks_stick(state: AppState, status: Status, target: str) -> list[Fact]:
    there = state.environment(status.environment).targets.get(target)
    if there is None or there.order.id != status.promotion:
        return []
    known = {one.id for one in there.local_rollbacks}
    new = [one for one in status.report.local_rollbacks or () if one.id not in known]
    if not (begun := [one for one in new if one.outcome != "refused" and one.left != one.to]):
        return []
    left, last = {one.left for one in begun}, begun[-1]
    # A cluster may only speak against a release that came to its own environment.
    undone = sorted(
        version
        for version in left & state.releases.keys()
        if status.environment in state.releases[version].visits
    )
    lost = images_lost(state, undone, state.releases.get(last.to), status.environment, "rolled back")
    attribution = Attribution(by=last.by, at=last.at, reason=last.reason)
    return [
        EnvironmentBarred(
            environment=status.environment,
            rolled_back=undone,
            rollback=RolledBack(to=last.to, left=undone, clusters=[status.cluster], attribution=attribution),
            images=[one for one in lost if not _is_also_in(state, last.to, one.choice)],
        )
    ]


def _is_also_in(state: AppState, version: str, choice: ImageChoice) -> bool:
    """An archived release had each image that its line chose before it, and that still stands."""
    archived, chooser = state.archived.get(version), state.summary_of(choice.chosen_in)
    return bool(archived and chooser and chooser.line == archived.line and chooser.number <= archived.number)


def _order_awaiting(
    state: AppState, environment: str, target: str, promotion: str
) -> tuple[str, Order] | None:
    there = state.environment(environment).targets.get(target)
    if there and there.order.id == promotion:
        return there.version, there.order
    for rollout in reversed(state.index.at(target.partition("/")[0])):
        if rollout.ended or rollout.environment != environment:
            continue
        if leg := rollout.legs.get(target):
            for order in [leg.prepare] if rollout.phase == "preparing" else leg.applies.values():
                if order and order.id == promotion:
                    return rollout.version, order
    return None


def _prepare_anew(state: AppState, status: Status, target: str, world: World) -> list[Fact]:
    """An agent that has restarted, as for an upgrade, may render otherwise. The apply would then fail."""
    given, made = order_given(state, status.environment, target, status.promotion), status.report.preparation
    if not (given and made and status.report.phase == "prepared") or given.order is not given.leg.prepare:
        return []
    rollout, leg, order = given
    is_changed = leg.preparation is not None and leg.preparation.render != made.render
    if not (is_changed and status.boot > order.mark[0] and rollout.moves_forward):
        return []
    ordered = order_to_prepare(state, rollout, [target], world)
    visit = state.releases[rollout.version].visits.get(rollout.environment)
    if rollout.kind != "release" or not visit or visit.approved.get(target) in (None, made.render):
        return [ordered]
    # Not only once it has answered: if it fell silent first, a quorum would go ahead on these approvals.
    return [ApprovalsVoided.of(rollout, cause=f"what would be applied changed on {target}"), ordered]


def _fits(order: Order, report: Report) -> bool:
    if order.action == "prepare":
        # The first result stands. Approvals and the lock rest on it.
        return not order.has_ended and report.phase in ("preparing", "prepared", "failed")
    if order.stage != "target" and order.has_ended:
        # A migration has run, whatever has become of its cluster since.
        return False
    if report.phase == "succeeded" and (order.action, order.stage) == ("apply", "target"):
        return (
            report.holds is not None and promotion_id(report.holds.epoch, report.holds.sequence) == order.id
        )
    return report.phase not in ("preparing", "prepared")

"""The Technical Installation Report: what was installed, and what the evidence says of it."""

from collections import Counter

from towpath.model.events.promotion import Target
from towpath.model.text.durations import moment
from towpath.model.text.wording import counted, listing
from towpath.views.reports.checks import check_attempt, check_once, check_prerequisites
from towpath.views.reports.common import (
    approvals_of,
    components_of,
    contents_of,
    deviations_in_result,
    expected_targets,
    remark_of,
)
from towpath.views.reports.documents import (
    Contents,
    InstallationAttempt,
    InstallationReport,
    InstalledEnvironment,
    InstalledTarget,
    JournalPosition,
    RolloutRecord,
    Verdict,
    worst,
)
from towpath.views.reports.evidence import ReleaseEvidence, RolloutEvidence, position

_FATES: dict[Verdict, str] = {
    "passed": "passed every check",
    "failed": "failed",
    "rolled-back": "rolled back",
    "unproven": "without proof of installation",
}


def view_result(evidence: ReleaseEvidence, end: JournalPosition) -> InstallationReport:
    environments = [_environment(evidence, name, end.revision) for name in evidence.environments]
    verdict, deviations = worst(one.verdict for one in environments), deviations_in_result(evidence)
    recorded = f" Deviations recorded: {len(deviations)}." if deviations else " No deviation was recorded."
    return InstallationReport(
        title="Technical Installation Report",
        verdict=verdict,
        conclusion=_conclusion(evidence, verdict, environments) + recorded,
        release=evidence.release.release,
        journal=end,
        components=list(components_of(evidence)),
        approvals=approvals_of(evidence, end.revision),
        deviations=deviations,
        environments=environments,
        events=[remark_of(told) for told in evidence.events if told.event != "target"],
    )


def _environment(evidence: ReleaseEvidence, name: str, revision: int) -> InstalledEnvironment:
    rollouts = [_record(evidence, run, revision) for run in evidence.runs_in(name)]
    targets = [_target(evidence, name, target) for target in expected_targets(evidence, name, revision)]
    deciding = {one.decided_by for one in targets}
    # A catch-up runs no step once: it rests on the rollout that did.
    deciding.update(
        [one.rollout for one in rollouts if (one.kind, one.outcome) == ("release", "succeeded")][-1:]
    )
    once = [check for one in rollouts if one.rollout in deciding for check in one.checks]
    fates = Counter(one.verdict for one in targets)
    parts = [f"{fates[verdict]} {words}" for verdict, words in _FATES.items() if fates[verdict]]
    summary = f"{counted(len(targets), 'target')}: {', '.join(parts)}" if targets else "there is no target"
    if wrong := next((check for check in once if check.verdict != "passed"), None):
        summary += f"; {wrong.name}: {wrong.actual}"
    return InstalledEnvironment(
        name=name,
        verdict=worst([worst(one.verdict for one in targets), *(check.verdict for check in once)]),
        summary=summary,
        annotations=evidence.annotations(name),
        rollouts=rollouts,
        targets=targets,
    )


def _record(evidence: ReleaseEvidence, run: RolloutEvidence, revision: int) -> RolloutRecord:
    rollout = run.rollout
    is_forward = rollout.moves_forward
    return RolloutRecord(
        rollout=rollout.id,
        kind=rollout.kind,
        version=rollout.version,
        targets=list(rollout.legs),
        outcome=rollout.phase,
        message=rollout.message or "; ".join(wait.cause for wait in rollout.waits),
        requested=rollout.requested,
        started=rollout.started,
        ended=rollout.ended,
        plan_entry=position(run.started) if run.started else None,
        revision=run.started.revision if run.started else None,
        prerequisites=check_prerequisites(evidence, rollout.environment, run, revision) if is_forward else [],
        checks=check_once(run) if rollout.kind == "release" and run.started else [],
    )


def _target(evidence: ReleaseEvidence, environment: str, target: Target) -> InstalledTarget:
    name = target.name
    there = evidence.state.environment(evidence.today(environment)).targets.get(name)
    runs = [run for run in evidence.runs_in(environment) if name in run.rollout.legs]
    attempts = {run.rollout.id: _attempt(evidence, run, name) for run in runs if run.rollout.moves_forward}
    known = InstalledTarget(
        target=name,
        labels=target.labels,
        verdict="unproven",
        summary="no rollout has reached it",
        attempts=list(attempts.values()),
        contents=Contents(),
        holds=there.holds.version if there and there.holds else None,
    )
    if not attempts:
        return known
    # A later rollout that never touched the target leaves it as the one before did.
    touching = [run for run in runs if run.rollout.id in attempts and _may_have_touched(run, name)]
    run = touching[-1] if touching else evidence.runs[max(attempts)]
    attempt, undoing = attempts[run.rollout.id], _undoing(evidence, runs, run, name)
    verdict = worst([attempt.verdict, "rolled-back"]) if undoing else attempt.verdict
    contents = contents_of(
        run.rollout.definition.recipe,
        run.rollout.legs[name].target,
        run.last(name, "prepare"),
        run.last(name, "apply"),
    )
    summary = _summary(run, attempt, name) + (f"; {undoing}" if undoing else "")
    found = {"verdict": verdict, "summary": summary, "decided_by": attempt.rollout, "contents": contents}
    return known.model_copy(update=found)


def _attempt(evidence: ReleaseEvidence, run: RolloutEvidence, target: str) -> InstallationAttempt:
    checks, sent = (
        check_attempt(run, run.rollout.legs[target], evidence.release),
        run.last(target, "apply"),
    )
    return InstallationAttempt(
        rollout=run.rollout.id,
        kind=run.rollout.kind,
        verdict=worst(check.verdict for check in checks),
        ended=sent.ended if sent else None,
        checks=checks,
    )


def _may_have_touched(run: RolloutEvidence, target: str) -> bool:
    return (sent := run.last(target, "apply")) is not None and sent.phase != "void"


def _undoing(
    evidence: ReleaseEvidence, runs: list[RolloutEvidence], undone: RolloutEvidence, target: str
) -> str:
    """How the last rollback after `undone` went at this target, if it led away from that rollout."""
    later = [
        run
        for run in runs
        if run.rollout.kind in ("rollback", "restore")
        and undone.started
        and position(run.opened) > position(undone.started)
    ]
    if not later:
        return ""
    rollout, prepared = later[-1].rollout, undone.rollout.legs[target].preparation
    if (back := rollout.legs[target].returns_to) is None:
        return ""
    is_same = back.version == evidence.version
    if is_same and not (back.exact and prepared and back.render != prepared.render):
        return ""
    to, sent = "an earlier rollout of it" if is_same else back.version, later[-1].last(target, "apply")
    asked = rollout.requested
    who = f" at {moment(asked.at)} {asked.in_words}" if asked else ""
    if sent and sent.phase == "succeeded":
        return f"rolled back to {to}{who}"
    return f"its rollback to {to} {'failed' if sent and sent.phase == 'failed' else 'has no result'}{who}"


def _summary(run: RolloutEvidence, attempt: InstallationAttempt, target: str) -> str:
    rollout = run.rollout
    if attempt.verdict == "passed" and attempt.ended:
        return f"installed at {moment(attempt.ended)}"
    if attempt.verdict == "failed" or _may_have_touched(run, target):
        check = next(one for one in attempt.checks if one.verdict == attempt.verdict)
        return f"{check.name}: {check.actual}"
    if rollout.is_open:
        return f"not installed yet: {'; '.join(wait.cause for wait in rollout.waits) or rollout.phase}"
    cause = rollout.legs[target].dropped or f"rollout {rollout.id} ended without it ({rollout.phase})"
    return f"not installed: {cause}"


def _conclusion(evidence: ReleaseEvidence, verdict: Verdict, environments: list[InstalledEnvironment]) -> str:
    title = f"{evidence.state.app} {evidence.version}"
    where = listing(one.name for one in environments if one.verdict == verdict)
    if verdict == "passed":
        count = counted(sum(len(one.targets) for one in environments), "target")
        return f"{title} was installed as planned on {count} in {where}, and passed every check."
    targets = (target for one in environments for target in one.targets)
    causes = [f"{one.target}: {one.summary}" for one in targets if one.verdict == verdict]
    cause = next(iter(causes), next(one.summary for one in environments if one.verdict == verdict))
    if verdict == "failed":
        return f"The installation of {title} failed in {where} ({cause})."
    if verdict == "rolled-back":
        return f"A rollback of {title} was ordered in {where} ({cause})."
    return f"The journal does not prove that {title} was wholly installed in {where} ({cause})."

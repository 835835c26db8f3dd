"""The Technical Installation Plan: what will be installed, where and how, and the way back."""

from collections.abc import Iterator

from towpath.model.events.promotion import Recipe, Target
from towpath.model.state.rollout import Definition
from towpath.model.text.wording import counted, listing
from towpath.rules.config.definition import define
from towpath.views.reports.checks import STAGES, check_preparation, check_prerequisites, expectation, steps_of
from towpath.views.reports.common import (
    approvals_of,
    components_of,
    contents_of,
    deviations_from_plan,
    expected_targets,
)
from towpath.views.reports.documents import (
    InstallationPlan,
    Instruction,
    JournalPosition,
    PlannedEnvironment,
    PlannedTarget,
    worst,
)
from towpath.views.reports.evidence import ReleaseEvidence, RolloutEvidence
from towpath.views.why.changes import (
    Comparison,
    view_changes,
)


def view_plan(evidence: ReleaseEvidence, end: JournalPosition) -> InstallationPlan:
    environments = [_environment(evidence, name, end.revision) for name in evidence.environments]
    planning = {
        run.rollout.id: run
        for one in environments
        for target in one.targets
        if (run := _planning(evidence, one.name, target.target))
    }
    return InstallationPlan(
        title="Technical Installation Plan",
        verdict=worst(one.verdict for one in environments),
        conclusion=_conclusion(evidence, environments),
        release=evidence.release.release,
        journal=end,
        components=list(components_of(evidence)),
        approvals=approvals_of(evidence, end.revision),
        deviations=deviations_from_plan(evidence, planning.values()),
        environments=environments,
    )


def _environment(evidence: ReleaseEvidence, name: str, revision: int) -> PlannedEnvironment:
    run = next((one for one in reversed(evidence.runs_in(name)) if one.rollout.kind == "release"), None)
    configuration, app = evidence.configuration(revision), evidence.state.app
    definition = run.rollout.definition if run else None
    if definition is None and name in configuration.environments(app):
        definition = define(configuration, app, name)
    waves = {
        (one.rollout.id, target): number
        for one in evidence.runs_in(name)
        for number, wave in enumerate(one.rollout.waves, 1)
        for target in wave
    }
    targets = [
        _target(evidence, name, one, definition, waves) for one in expected_targets(evidence, name, revision)
    ]
    return PlannedEnvironment(
        name=name,
        verdict=worst(one.preparation.verdict for one in targets),
        annotations=evidence.annotations(name),
        prerequisites=check_prerequisites(evidence, name, run, revision),
        policy=definition.policy if definition else None,
        changes=_comparisons(evidence, name, run, revision),
        instructions=list(_instructions(definition.recipe)) if definition else [],
        targets=targets,
    )


def _comparisons(
    evidence: ReleaseEvidence, name: str, run: RolloutEvidence | None, revision: int
) -> list[Comparison]:
    if run and run.comparisons is not None:
        return run.comparisons
    candidate = evidence.at_gates(name, run.rollout if run else None, revision)
    return view_changes(candidate).comparisons if candidate else []


def _planning(evidence: ReleaseEvidence, environment: str, target: str) -> RolloutEvidence | None:
    runs = reversed(evidence.runs_in(environment))
    return next((run for run in runs if run.rollout.moves_forward and target in run.rollout.legs), None)


def _target(
    evidence: ReleaseEvidence,
    environment: str,
    target: Target,
    default: Definition | None,
    waves: dict[tuple[int, str], int],
) -> PlannedTarget:
    run = _planning(evidence, environment, target.name)
    definition, prepare = (
        (run.rollout.definition, run.last(target.name, "prepare")) if run else (default, None)
    )
    there = evidence.state.environment(environment).targets.get(target.name)
    back = run.rollout.legs[target.name].returns_to if run and run.started else there.good if there else None
    return PlannedTarget(
        target=target.name,
        labels=target.labels,
        wave=waves.get((run.rollout.id, target.name)) if run else None,
        preparation=check_preparation(run, target.name),
        contents=contents_of(definition.recipe if definition else None, target, prepare, prepare),
        returns_to=back.version if back else None,
    )


def _instructions(recipe: Recipe) -> Iterator[Instruction]:
    for stage in STAGES:
        for step in steps_of(recipe, stage):
            expected = expectation(step, recipe)
            yield Instruction(
                stage=stage, name=step.title, use=step.use, params=step.params, expected=expected
            )


def _conclusion(evidence: ReleaseEvidence, environments: list[PlannedEnvironment]) -> str:
    title = f"{evidence.state.app} {evidence.version}"
    targets = [target for one in environments for target in one.targets]
    if failed := [one.target for one in targets if one.preparation.verdict == "failed"]:
        return f"{title} cannot be installed as planned: its preparation failed on {listing(failed)}."
    if empty := [one.name for one in environments if not one.targets]:
        return f"There is no target in {listing(empty)}."
    if unprepared := [one.target for one in targets if one.preparation.verdict != "passed"]:
        return (
            f"{title} has not been prepared on {listing(unprepared)}, so the objects and digests there are "
            "not known yet. To prepare ahead: towpath promote --prepare-only."
        )
    return f"{title} is prepared on {counted(len(targets), 'target')} in {listing(evidence.environments)}."

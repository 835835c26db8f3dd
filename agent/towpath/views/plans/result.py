"""A plan's verdict, from the targets that it was ordered for and what they have reported."""

from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from towpath.model.base import Model
from towpath.model.documents.source import DEFAULT_SOURCE
from towpath.model.events.plan_answer import PlannedTarget, PlanOrdered
from towpath.model.events.plans import PlanReported
from towpath.model.events.requests import Answer, PlanRequest
from towpath.model.events.status import ImageUse, Preparation, Problem
from towpath.model.state.release import source_pin
from towpath.model.text.durations import format_duration
from towpath.model.text.wording import counted, listing
from towpath.rules.rollout.preflight import image_problems, matches_no_image
from towpath.views.why.diff import PlanGroup, group_plans

Verdict = Literal["accepted", "refused", "unanswered"]
DECOYS = "Everything secret was rendered with decoys, so secret values were neither compared nor checked."


class TargetVerdict(Model):
    target: str
    verdict: Verdict
    problems: list[Problem] = Field(default_factory=list)
    """Why it would refuse, or why it did not answer."""
    commits: dict[str, str] = Field(default_factory=dict)
    """By source."""


class EnvironmentPlan(Model):
    environment: str
    verdict: Verdict
    targets: list[TargetVerdict]
    groups: list[PlanGroup]
    """What would change at the targets that would take it."""
    warnings: list[str]

    @property
    def objections(self) -> list[tuple[list[str], TargetVerdict]]:
        """The targets that would not take it, with those that say the same together."""
        alike: dict[str, list[TargetVerdict]] = {}
        for one in self.targets:
            if one.verdict != "accepted":
                alike.setdefault(one.model_dump_json(exclude={"target"}), []).append(one)
        return [([one.target for one in same], same[0]) for same in alike.values()]


class PlanResult(Model):
    app: str
    commit: str
    """In full if the targets agree on it, or else as it was asked for."""
    verdict: Verdict
    """`refused` if any target would refuse, or else `unanswered` if any did not answer."""
    summary: str
    notes: list[str]
    environments: list[EnvironmentPlan]


class Reports:
    """Each target's last word. Its first result stands."""

    def __init__(self, ordered: PlanOrdered) -> None:
        self.ordered = ordered
        self._awaited = {(one.environment, one.target) for one in ordered.targets if not one.silence}
        self._last: dict[tuple[str, str], PlanReported] = {}
        self._prepared = 0
        self.images: dict[str, set[ImageUse]] = {}
        """By environment."""

    def take(self, reports: Iterable[PlanReported]) -> None:
        for one in reports:
            if one.plan == self.ordered.id and (place := (one.environment, one.target)) in self._awaited:
                self._last[place] = one
                if one.is_final:
                    self._awaited.remove(place)
                if one.report.phase == "prepared" and (preparation := one.report.preparation):
                    self._prepared += 1
                    self.images.setdefault(one.environment, set()).update(preparation.images)

    @property
    def are_complete(self) -> bool:
        return not self._awaited

    @property
    def have_all_prepared(self) -> bool:
        return self._prepared == len(self.ordered.targets)

    def of(self, target: PlannedTarget) -> PlanReported | None:
        return self._last.get((target.environment, target.target))


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    found = set(verdicts)
    return "refused" if "refused" in found else "unanswered" if "unanswered" in found else "accepted"


def view_plan(request: PlanRequest, answer: Answer, reports: Reports) -> PlanResult:
    by_environment: dict[str, list[PlannedTarget]] = {}
    for one in reports.ordered.targets:
        by_environment.setdefault(one.environment, []).append(one)
    environments = [_environment(name, targets, reports) for name, targets in by_environment.items()]
    targets = [one for there in environments for one in there.targets]
    notes, commit = list(answer.details), request.commit or "the tip of its branch"
    for source in sorted({name for one in targets for name in one.commits}):
        found = sorted({one.commits[source] for one in targets if source in one.commits})
        if len(found) > 1:
            planned = listing(one[:12] for one in found)
            notes.append(f"source {source} moved meanwhile, so the targets planned {planned}")
        elif source == DEFAULT_SOURCE:
            commit = found[0]
    return PlanResult(
        app=request.app,
        commit=commit,
        verdict=worst(one.verdict for one in targets),
        summary=summary_of(targets),
        notes=notes,
        environments=environments,
    )


def summary_of(targets: list[TargetVerdict]) -> str:
    words: dict[Verdict, str] = {"refused": "would refuse it", "unanswered": "did not answer"}
    counts = {text: sum(one.verdict == verdict for one in targets) for verdict, text in words.items()}
    total = counted(len(targets), "target")
    parts = [f"{count} of {total} {text}" for text, count in counts.items() if count]
    return ", and ".join(parts) or f"{'all ' * (len(targets) > 1)}{total} would take it"


def short_commit(commit: str) -> str:
    is_full = len(commit) in (40, 64) and not commit.strip("0123456789abcdef")
    return commit[:12] if is_full else commit


def _environment(name: str, targets: list[PlannedTarget], reports: Reports) -> EnvironmentPlan:
    verdicts = [_target(one, reports) for one in targets]
    prepared = [
        (one.target, reported.report.preparation, reported.changes)
        for one, judged in zip(targets, verdicts, strict=True)
        if judged.verdict == "accepted" and (reported := reports.of(one)) and reported.report.preparation
    ]
    return EnvironmentPlan(
        environment=name,
        verdict=worst(one.verdict for one in verdicts),
        targets=verdicts,
        groups=group_plans(prepared),
        warnings=list(dict.fromkeys(one for _, preparation, _ in prepared for one in preparation.warnings)),
    )


def _target(target: PlannedTarget, reports: Reports) -> TargetVerdict:
    """Silence is not consent: only a preparation accepts."""
    report = reported.report if (reported := reports.of(target)) else None
    if report and report.phase == "prepared" and report.preparation:
        if problems := _image_problems(target, report.preparation, reports):
            return TargetVerdict(target=target.target, verdict="refused", problems=problems)
        prefix, pins = source_pin(""), report.preparation.pins
        commits = {key.removeprefix(prefix): one for key, one in pins.items() if key.startswith(prefix)}
        return TargetVerdict(target=target.target, verdict="accepted", commits=commits)
    if report and report.phase == "failed":
        return TargetVerdict(target=target.target, verdict="refused", problems=report.problems)
    cause = target.silence or f"no result came within {format_duration(reports.ordered.timeout)}"
    if report and report.message:
        cause = f"{cause}: {report.message}" if report.phase == "preparing" else report.message
    return TargetVerdict(target=target.target, verdict="unanswered", problems=[Problem(message=cause)])


def _image_problems(target: PlannedTarget, preparation: Preparation, reports: Reports) -> list[Problem]:
    """What would stop a rollout, although each agent by itself is content."""
    ordered, uses = reports.ordered, reports.images
    before: dict[str, dict[str, str]] = {}
    for environment in ordered.earlier.get(target.environment, ()):
        for use in sorted(uses.get(environment, ()), key=lambda use: use.digest):
            before.setdefault(use.name, {})[use.digest] = environment
    problems = list(image_problems(preparation, before, ordered.per_environment, "would run"))
    problems += [
        Problem(subject=f"image {use.reference}", message=f"{use.digest} is recalled")
        for use in preparation.images
        if use.digest in ordered.recalled
    ]
    everywhere = [use for some in uses.values() for use in some]
    unmatched = [name for name in ordered.choices if all(use.choice != name for use in everywhere)]
    if unmatched and reports.have_all_prepared:
        problems.append(Problem(message=matches_no_image(unmatched, everywhere)))
    return problems

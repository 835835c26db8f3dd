"""Every verdict on a target is made here, and only from what its agent reported."""

from collections.abc import Iterator

from towpath.model.documents.steps import DEPLOY, Step
from towpath.model.events.envelope import Event
from towpath.model.events.facts import Fact
from towpath.model.events.promotion import Recipe, Stage
from towpath.model.events.status import Preparation, Problem
from towpath.model.state.app import ReleaseState
from towpath.model.state.rollout import Leg, Wait
from towpath.model.text.wording import counted
from towpath.rules.gates.gate import Terms
from towpath.rules.gates.table import BEFORE_PREPARE, shut, terms_before_start
from towpath.views.reports.documents import Check, Verdict
from towpath.views.reports.evidence import ReleaseEvidence, RolloutEvidence, Sent, position

STAGES: tuple[Stage, ...] = ("before", "target", "after")
_UNLISTED = Terms("nothing else holds the rollout", "")


def short_render(render: str) -> str:
    """The document also gives it in full."""
    return render[:12]


def steps_of(recipe: Recipe, stage: Stage) -> list[Step]:
    return {"before": recipe.before, "target": recipe.steps, "after": recipe.after}[stage]


def expectation(step: Step, recipe: Recipe) -> str:
    """From the definition. Once a step has run, its agent's own words are used."""
    params = step.params
    if template := recipe.templates.get(step.use):
        return f"its {template.object.get('kind', 'object')} " + (
            f"meets {template.succeeded}" if template.succeeded else "is healthy"
        )
    if step.use == DEPLOY:
        return "every object is applied and healthy"
    watch = f" for {params['for']}" if "for" in params else ""
    watch += f", in all but {params['tolerate']} of the measurements" if params.get("tolerate") else ""
    if step.use == "http":
        text = f" and the text {params['contains']}" if "contains" in params else ""
        return f"{params.get('url')} answers with {params.get('status', '2xx')}{text}{watch}"
    if step.use == "prometheus":
        bounds = [
            f"at {word} {params[key]}" for key, word in (("min", "least"), ("max", "most")) if key in params
        ]
        return f"{params.get('query')} is {' and '.join(bounds) or 'answered'}{watch}"
    return "the Job completes" if step.use == "job" else "the step succeeds"


def preparation_of(sent: Sent | None) -> Preparation | None:
    return sent.report.preparation if sent and sent.report else None


def check_preparation(run: RolloutEvidence | None, target: str) -> Check:
    name, expected = "preparation", "the release renders, its images are imported and a dry run passes"
    sent = run.last(target, "prepare") if run else None
    if run and not run.started and (problems := run.rollout.problems.get(target)):
        return _blamed(name, expected, problems, run)
    if sent is None or sent.report is None:
        actual = "its agent has not answered" if sent else "not ordered"
        return Check(name=name, expected=expected, actual=actual, verdict="unproven")
    report = sent.report
    if report.phase == "prepared" and report.preparation:
        return _check(
            name, expected, f"prepared, with {counted(len(sent.changes), 'object')}", "passed", sent
        )
    verdict: Verdict = "failed" if report.phase == "failed" else "unproven"
    return _check(name, expected, _last_word(sent), verdict, sent, report.problems)


def check_attempt(run: RolloutEvidence, leg: Leg, release: ReleaseState) -> list[Check]:
    target = leg.target.name
    sent = run.last(target, "apply")
    checks = [check_preparation(run, target)]
    if sent and sent.has_begun:
        checks += [_check_render(run, sent), _check_lock(run, sent, release)]
    checks += _check_steps(run, "target", sent)
    checks.append(_check_health(run, sent))
    if sent and (failure := _failure_beyond(checks, sent)):
        checks.append(failure)
    is_blamed = target in run.rollout.problems and not _has_failed_once(run, target)
    if is_blamed and all(one.verdict != "failed" for one in checks):
        checks.append(_blamed("rollout", "the target does its part", run.rollout.problems[target], run))
    return checks


def check_once(run: RolloutEvidence) -> list[Check]:
    """The steps before and after, which run on one target for all."""
    checks: list[Check] = []
    for stage in ("before", "after"):
        sent = next((one for one in reversed(run.orders) if one.stage == stage), None)
        found = list(_check_steps(run, stage, sent))
        checks += [*found, failure] if sent and (failure := _failure_beyond(found, sent)) else found
    return checks


def _has_failed_once(run: RolloutEvidence, target: str) -> bool:
    """Whether a step before or after went wrong there, which `check_once` then tells."""
    orders = (run.last(target, "apply", stage) for stage in ("before", "after"))
    return any(one and (one.phase == "failed" or one.expired) for one in orders)


def _check_render(run: RolloutEvidence, sent: Sent) -> Check:
    planned = preparation_of(run.last(sent.target, "prepare"))
    holds = sent.report.holds if sent.report else None
    name, expected = (
        "as planned",
        f"render {short_render(planned.render)}" if planned else "the prepared render",
    )
    if planned is None or holds is None:
        return _check(name, expected, "no render was reported", "unproven", sent)
    is_same = (holds.version, holds.render) == (run.rollout.version, planned.render)
    actual = expected if is_same else f"render {holds.render} of {holds.version}"
    return _check(name, expected, actual, "passed" if is_same else "failed", sent)


def _check_lock(run: RolloutEvidence, sent: Sent, release: ReleaseState) -> Check:
    name, expected = "commits and digests", "those that the release has locked"
    used, holds = preparation_of(run.last(sent.target, "prepare")), sent.report.holds if sent.report else None
    used = preparation_of(sent) or used
    if used is None or holds is None or holds.render != used.render or not used.pins:
        return _check(name, expected, "not reported", "unproven", sent)
    locked = release.pins
    wrong = [f"{key} is {value}" for key, value in used.pins.items() if locked.get(key) != value]
    wrong += [
        f"{use.name} runs as {use.runs_as}"
        for use in used.images
        if not use.runs_as.endswith(f"@{use.digest}")
    ]
    if wrong:
        return _check(name, expected, "; ".join(wrong), "failed", sent)
    return _check(name, expected, f"{len(used.pins)} of {len(used.pins)} match", "passed", sent)


def _check_steps(run: RolloutEvidence, stage: Stage, sent: Sent | None) -> Iterator[Check]:
    recipe, report = run.rollout.definition.recipe, sent.report if sent else None
    results = {result.name: result for result in report.steps} if report else {}
    for step in steps_of(recipe, stage):
        name = f"step {step.title}" if stage == "target" else f"step {step.title}, {stage} the rollout"
        name += f", on {sent.target}" if sent and stage != "target" else ""
        result = results.get(step.title)
        if sent is None or result is None:
            actual = "no result was reported" if sent and sent.phase not in ("void", "failed") else "not run"
            yield Check(name=name, expected=expectation(step, recipe), actual=actual, verdict="unproven")
            continue
        expected = result.expected or expectation(step, recipe)
        if result.outcome == "succeeded":
            yield _check(name, expected, result.actual, "passed", sent)
        elif result.outcome == "failed":
            yield _check(name, expected, result.actual, "failed", sent, report.problems if report else [])
        else:
            yield _check(name, expected, f"still running: {_last_word(sent)}", "unproven", sent)


def _check_health(run: RolloutEvidence, sent: Sent | None) -> Check:
    name, expected = "health", "healthy when the rollout ends"
    if sent is None or sent.report is None or sent.phase != "succeeded" or sent.report.healthy is None:
        return Check(name=name, expected=expected, actual="not judged", verdict="unproven")
    report = sent.report
    if not report.healthy:
        return _check(name, expected, _last_word(sent), "failed", sent, report.problems)
    if run.ended is None:
        return _check(name, expected, "healthy so far", "unproven", sent)
    unjudged = (
        f", but {counted(len(report.unchecked), 'object')} could not be judged" if report.unchecked else ""
    )
    return _check(name, expected, f"healthy{unjudged}", "passed", sent)


def _failure_beyond(checks: list[Check], sent: Sent) -> Check | None:
    """An order can fail outside its steps, or bring its result too late to count."""
    name, expected = "completion", "the order succeeds by its deadline"
    if sent.expired:
        actual = "no result came in time" + (f"; later: {sent.phase}" if sent.report else "")
        return Check(
            name=name, expected=expected, actual=actual, verdict="failed", entry=position(sent.expired)
        )
    if sent.report and sent.phase == "failed" and all(one.verdict != "failed" for one in checks):
        return _check(name, expected, _last_word(sent), "failed", sent, sent.report.problems)
    return None


def _last_word(sent: Sent) -> str:
    report = sent.report
    if report is None:
        return "its agent has not answered"
    return str(report.problems[0]) if report.problems else report.message or report.phase


def _blamed(name: str, expected: str, problems: list[Problem], run: RolloutEvidence) -> Check:
    return Check(
        name=name,
        expected=expected,
        actual=str(problems[0]),
        verdict="failed",
        details=_evidence(problems, str(problems[0])),
        entry=position(run.ended) if run.ended else None,
    )


def _check(
    name: str, expected: str, actual: str, verdict: Verdict, sent: Sent, problems: list[Problem] | None = None
) -> Check:
    return Check(
        name=name,
        expected=expected,
        actual=actual,
        verdict=verdict,
        details=_evidence(problems or [], actual),
        entry=position(sent.heard) if sent.heard else None,
    )


def _evidence(problems: list[Problem], said: str) -> list[str]:
    return [line for one in problems for line in (str(one), *one.details) if line not in said]


def check_prerequisites(
    evidence: ReleaseEvidence, name: str, run: RolloutEvidence | None, revision: int
) -> list[Check]:
    """An environment's gates as checks. That a rollout started is the evidence that they were open.

    `revision` is the latest, which a rollout follows until it starts.
    """
    terms, waits = (run.terms, run.waits) if run else (None, [])
    if terms is None and (entry := evidence.at_gates(name, run.rollout if run else None, revision)):
        terms = terms_before_start(entry)
        waits = waits if run else shut(BEFORE_PREPARE, entry)
    used = {gate: one for gate, one in (terms or {}).items() if one}
    # Whatever the journal says held it is listed, be it a gate, an absent cluster or another rollout.
    for gate in (*(wait.gate for wait in waits), *(run.rollout.overridden if run else ())):
        used.setdefault(gate, _UNLISTED)
    return [_judged(gate, one, run, waits) for gate, one in used.items()]


def _judged(gate: str, terms: Terms, run: RolloutEvidence | None, waits: list[Wait]) -> Check:
    def check(verdict: Verdict, actual: str, evidence: Event[Fact] | None = None) -> Check:
        entry = evidence.position if evidence else None
        return Check(name=gate, expected=terms.expected, actual=actual, verdict=verdict, entry=entry)

    if causes := [wait.cause for wait in waits if wait.gate == gate]:
        state = "it ended while waiting" if run and run.ended else "waiting"
        return check("unproven", f"{state}: {'; '.join(causes)}", run.waited if run else None)
    if run and run.started:
        if gate in run.rollout.overridden and (requested := run.rollout.requested):
            return check("overridden", f"shut, and overridden {requested.in_words}", run.started)
        return check("passed", terms.met, run.started)
    # A rollout that waits lists every gate that is shut, but for those that an override passes.
    if run and waits and not (run.ended or run.rollout.override):
        return check("passed", terms.met, run.waited)
    return check("unproven", "judged when the rollout starts")

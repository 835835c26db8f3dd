"""An environment's gates as checks. That a rollout started is the evidence that they were open."""

from collections.abc import Iterator
from typing import NamedTuple

from towpath.model.durations import format_duration, moment
from towpath.model.event import Event
from towpath.model.facts import Fact
from towpath.model.pipeline import Window
from towpath.model.state import Visit
from towpath.model.wording import counted, listing
from towpath.rules.gates.entry import Entry
from towpath.rules.world import World
from towpath.views.reports.documents import Check, Verdict
from towpath.views.reports.dossier import Dossier, Run

_AT_CATCH_UP = ("freeze", "window", "dependsOn")


class _Gate(NamedTuple):
    name: str
    """As in a Wait."""
    expected: str
    found: str = ""
    """What the journal adds to the mere fact that it was open."""


def check_prerequisites(dossier: Dossier, name: str, run: Run | None, revision: int) -> list[Check]:
    """`revision` is the latest, which a rollout follows until it starts."""
    fixed = run and (run.started or run.ended)
    configuration = dossier.configuration((fixed.revision or 0) if fixed else revision)
    environment = configuration.environments(dossier.state.app).get(name)
    if environment is None:
        return []
    entry = Entry(
        dossier.state, dossier.release, environment, World(dossier.release.release.at, configuration)
    )
    gates = _gates(entry, run, run.visits if run and run.started else dossier.release.visits)
    is_catch_up = run is not None and run.rollout.kind == "catch-up"
    return [_judged(gate, run) for gate in gates if not is_catch_up or gate.name in _AT_CATCH_UP]


def _judged(gate: _Gate, run: Run | None) -> Check:
    def check(verdict: Verdict, actual: str, evidence: Event[Fact] | None = None) -> Check:
        entry = evidence.position if evidence else None
        return Check(name=gate.name, expected=gate.expected, actual=actual, verdict=verdict, entry=entry)

    if run and run.started:
        if gate.name in run.rollout.overridden and (requested := run.rollout.requested):
            return check("overridden", f"shut, and overridden {requested.in_words}", run.started)
        return check("passed", gate.found or "met when the rollout started", run.started)
    if run and (waits := run.rollout.waits):
        if causes := [wait.cause for wait in waits if wait.gate == gate.name]:
            return check("unproven", f"waiting: {'; '.join(causes)}", run.waited)
        # A rollout that waits lists every gate that is shut, but for those that an override passes.
        if not run.rollout.override:
            return check("passed", gate.found or "met so far", run.waited)
    return check("unproven", gate.found or "judged when the rollout starts")


def _gates(entry: Entry, run: Run | None, visits: dict[str, Visit]) -> Iterator[_Gate]:
    environment, rule, release = entry.environment, entry.rule, entry.release.release
    visit, after = visits.get(environment.name, Visit()), entry.after
    if rule is None or rule.when == "never":
        yield _Gate("ref", "a start rule admits the release's ref", "none does")
    elif rule.refs:
        yield _Gate("ref", f"built from {listing(rule.refs, 'or')}", f"built from {release.origin.ref}")
    if rule and rule.trust:
        yield _Gate("trust", f"a member of {listing(rule.trust, 'or')} vouches for the commit")
    if after.names:
        wanted = [*after.all, *([f"one of {', '.join(after.any)}"] if after.any else [])]
        results = (_result_in(name, visits.get(name, Visit())) for name in after.names)
        yield _Gate("after", f"it has succeeded in {' and '.join(wanted)}", "; ".join(results))
    if rule and rule.when == "manual":
        requested = run.rollout.requested if run else None
        yield _Gate("start", "someone promotes it", f"promoted {requested.in_words}" if requested else "")
    if names := environment.require_annotations:
        given = release.annotations | visit.annotations
        found = ", ".join(f"{name}={given[name]}" for name in names if name in given)
        yield _Gate("annotations", f"it is annotated with {', '.join(names)}", found)
    if approval := environment.approval:
        groups = f" from {' or '.join(approval.by)}" if approval.by else ""
        approvers = ", ".join(dict.fromkeys(one.by for one in visit.approvals))
        yield _Gate("approval", counted(approval.count, "approval") + groups, approvers and f"by {approvers}")
    if environment.soak:
        yield _Gate("soak", f"healthy for {format_duration(environment.soak)} in the environments before")
    if environment.windows:
        yield _Gate("window", "; ".join(map(_window_in_words, environment.windows)))
    if environment.depends_on:
        yield _Gate(
            "dependsOn",
            ", ".join(f"{one.app} {one.version}" for one in environment.depends_on) + " is current",
        )
    yield _Gate("freeze", "no freeze is in force")


def _result_in(name: str, visit: Visit) -> str:
    if visit.passed:
        return f"succeeded in {name} at {moment(visit.passed.at)}"
    return f"{visit.outcome or 'no result'} in {name}"


def _window_in_words(window: Window) -> str:
    side, cron = ("within", window.allow) if window.allow else ("not within", window.deny)
    return f"{side} {format_duration(window.duration)} of {cron} ({window.timezone})"

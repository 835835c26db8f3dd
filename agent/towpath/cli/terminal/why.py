"""`why` and `trace` for a terminal."""

from datetime import datetime

from rich.text import Text

from towpath.cli.terminal.findings import finding_lines, warning_lines
from towpath.cli.terminal.groups import ALL, group_words, narrowing
from towpath.cli.terminal.screen import Part, ago, badge, line, next_line, paragraphs, table
from towpath.model.state.rollout import Attribution
from towpath.model.text.durations import moment
from towpath.model.text.refs import short_ref
from towpath.model.text.wording import listing
from towpath.views.grouping import MOST_LISTED, TargetFilter
from towpath.views.phrases import target_in_words
from towpath.views.status.releases import ReleaseSummary
from towpath.views.why.findings import rollback_in_words, shortened
from towpath.views.why.gates import Explanation, Why
from towpath.views.why.progress import SETBACKS
from towpath.views.why.provenance import Admission, ReleaseView, SourceView, Trace
from towpath.views.why.rollouts import RolloutView, group_progress, wave_of
from towpath.views.why.subscriptions import SubscriptionView, Unreleased

Rows = list[tuple[str, str]]


def why_lines(
    why: Why | Unreleased, *, everything: bool = False, only: TargetFilter | None = None
) -> list[Text]:
    subscriptions = [_subscription(one, why.time) for one in why.subscriptions or ()]
    if isinstance(why, Unreleased):
        return paragraphs([[line((why.app, "bold"), " has no release yet")], *subscriptions])
    release = why.release
    rows = [*_release_rows(release), *_source_rows(release.sources)]
    for one in release.images:
        carried = "" if one.chosen_in == release.version else f" (carried over from {one.chosen_in})"
        rows.append(("image", one.reference + carried))
        dropped = release.dropped_images.get(one.name, {})
        rows += [("", f"not used in {name}: {change}") for name, change in dropped.items()]
    head = [line((f"{release.app} {release.version}", "bold")), *_facts(rows)]
    if release.rolled_back_in:
        words = f"it was rolled back in {release.rolled_back_in}, and goes no further by itself"
        head.append(line(badge("warning", words), indent=2))
    environments = (_environment(one, why.time, everything) for one in why.environments)
    return paragraphs([narrowing(only), head, *environments, *subscriptions])


def _subscription(one: SubscriptionView, now: datetime) -> list[Text]:
    looked = f"  looked {ago(one.looked_at, now)}" if one.looked_at else ""
    return [
        line("subscription ", (one.subscription, "bold"), "  ", badge(one.state), (looked, "dim")),
        *(line(text, indent=2) for text in one.lines),
        *(next_line(remedy, 2) for remedy in one.next),
    ]


def _environment(reasons: Explanation, now: datetime, everything: bool) -> list[Text]:
    finding, rollout = reasons.finding if everything else shortened(reasons.finding, ALL), reasons.rollout
    is_over = reasons.state in ("succeeded", *SETBACKS)
    since = f"  {moment(finding.since)}, {ago(finding.since, now)}" if finding.since else ""
    lines = [line((reasons.environment, "bold"), "  ", badge(reasons.state), (since, "dim"))]
    if reasons.state in SETBACKS or (finding.details and is_over):
        lines += finding_lines([finding.model_copy(update={"next": []})], indent=2, hint=None)
    lines += _gates(reasons)
    lines += _facts(
        [*(("approved", _attributed(one)) for one in reasons.approvals), *_admitted(reasons.admission)]
    )
    lines += warning_lines(reasons.warnings, None if everything else ALL)
    lines += _targets(rollout, everything) if rollout else []
    return [*lines, *(next_line(remedy, 2) for remedy in finding.next)]


def _gates(reasons: Explanation) -> list[Text]:
    # The other gates mean nothing where the release will never go.
    gates = [gate for gate in reasons.gates if reasons.state != "never" or gate.gate == "ref"]
    rows: list[list[Part]] = [
        [
            badge(gate.state),
            gate.gate,
            (
                gate.cause + (f" (until {moment(gate.until)})" if gate.until else ""),
                "dim" if gate.state == "open" else "",
            ),
        ]
        for gate in gates
        if gate.state != "unused"
    ]
    if unused := [gate.gate for gate in gates if gate.state == "unused"]:
        rows.append([badge("unused"), (", ".join(unused), "dim")])
    return table(rows, indent=2)


def _targets(rollout: RolloutView, everything: bool) -> list[Text]:
    rows: list[list[Part]] = []
    for group in group_progress(rollout.targets, everything=everything):
        one = group.first
        # The failure's own lines above have said it, unless they are about many other targets too.
        is_told = one.target in rollout.problems and len(rollout.problems) <= MOST_LISTED
        words = group_words(group, "" if is_told else target_in_words(one))
        rows.append(
            [
                group.title("target"),
                badge(one.state),
                (wave_of(group, rollout), "dim"),
                words,
            ]
        )
        for step in one.steps if len(one.steps) > 1 and one.state != "succeeded" else ():
            result = f"expected {step.expected}; got {step.actual}" if step.expected and step.actual else ""
            rows.append([f"  {step.name}", badge(step.outcome), "", (result or step.actual, "dim")])
    return table(rows, indent=2)


def release_lines(releases: list[ReleaseSummary]) -> list[Text]:
    rows: list[list[Part]] = []
    for one in releases:
        states = (
            badge(there.state, "current" if there.is_current and there.state == "succeeded" else None)
            for there in one.environments.values()
        )
        remarks = [image.reference for image in one.images if image.chosen_in == one.version]
        remarks += ["not reversible"] if one.irreversible else []
        remarks += [rollback_in_words(one.app, name, mark) for name, mark in one.rollbacks.items()]
        rows.append([(one.version, "bold"), moment(one.at), one.by, *states, ("; ".join(remarks), "dim")])
    return table(rows, heading=["RELEASE", "AT", "BY", *map(str.upper, releases[0].environments), ""])


def trace_lines(trace: Trace) -> list[Text]:
    release = trace.release
    owners = "".join(f", owned by {owner}" for owner in trace.through)
    title = f"{release.app} {release.version}"
    head = line(
        (trace.object, "bold"), f"{owners}: last changed by ", (title, "bold"), f" in {trace.environment}"
    )
    rows = [*_release_rows(release), *(("annotation", f"{k}={v}") for k, v in trace.annotations.items())]
    rows += _admitted(trace.admission)
    if mark := release.rollbacks.get(trace.environment):
        words = rollback_in_words(release.app, trace.environment, mark)
        rows.append(("rolled back", f"{moment(mark.attribution.at)} {words}"))
    alike: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for target in trace.targets:
        own = [("now on", target.holds or "no release")] if target.holds != release.version else []
        own += [*_source_rows(target.sources), *(("file", file) for file in target.files)]
        own += [("image", f"{use.reference.partition('@')[0]}@{use.digest}") for use in target.images]
        alike.setdefault(tuple(own), []).append(target.target)
    for shared, targets in alike.items():
        rows += [("target", listing(targets, "or")), *shared]
    return [head, *_facts(rows if alike else [*rows, *_source_rows(release.sources)])]


def _facts(rows: Rows) -> list[Text]:
    return table((((name, "dim"), words) for name, words in rows), indent=2)


def _attributed(attribution: Attribution) -> str:
    return f"{moment(attribution.at)} {attribution.in_words}"


def _admitted(admission: Admission | None) -> Rows:
    if admission is None:
        return []
    rows = [("promoted", _attributed(admission.promoted))] if admission.promoted else []
    rows += [("approved", _attributed(one)) for one in admission.approvals]
    rows += [("waived", f"no approval was needed, because {admission.waiver}")] if admission.waiver else []
    rows += [
        ("checked", " ".join(filter(None, (f"{one.name},", _attributed(one.attribution), one.url))))
        for one in admission.checks
        if one.attribution
    ]
    overriding = f", overriding {listing(admission.overridden)}" if admission.overridden else ""
    return [*rows, ("started", moment(admission.started) + overriding)]


def _release_rows(release: ReleaseView) -> Rows:
    origin = release.origin
    rows = [("released", _attributed(Attribution(by=release.by, at=release.at, reason=release.reason)))]
    built = " at ".join(filter(None, (origin.ref and short_ref(origin.ref), origin.commit)))
    rows += [("origin", built)] if built else []
    rows += [("irreversible", "earlier releases cannot run after it")] if release.irreversible else []
    rows += [("build", origin.build_url)] if origin.build_url else []
    return [*rows, *(("annotation", f"{key}={value}") for key, value in release.annotations.items())]


def _source_rows(sources: list[SourceView]) -> Rows:
    rows: Rows = []
    for one in sources:
        name = f"{one.name}: " if len(sources) > 1 else ""
        rows += [
            ("source", f"{name}{one.repo}, path {one.path}"),
            ("commit", one.commit or "not resolved yet"),
        ]
    return rows

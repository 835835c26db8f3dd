"""The sections of a Technical Installation Report."""

from collections.abc import Hashable

from towpath.model.text.wording import counted
from towpath.views.grouping import Group, Traits, grouped, likeness
from towpath.views.reports import sections
from towpath.views.reports.appendix import MOST_ROWS, Appendix, Shared, cohorts, contents_likeness
from towpath.views.reports.blocks import Aside, Block, Cell, Fields, Layout, Paragraph, Section, Table
from towpath.views.reports.documents import (
    InstallationReport,
    InstalledEnvironment,
    InstalledTarget,
    RolloutRecord,
    severity,
)


def lay_out_result(result: InstallationReport) -> Layout:
    environments, appendix = result.environments, Appendix()
    passed = "Passed, with deviations" if result.deviations else "Passed"
    verdict = sections.badge(result.verdict, passed=passed, unproven="Not proven")
    return sections.page(
        result,
        verdict,
        [
            sections.identification(result),
            Section("Results by location", [_locations(result)]),
            sections.remarks("Deviations", result.deviations, appendix),
            sections.components(result),
            Section("The plan that was followed", [_rollouts(one, appendix) for one in environments]),
            sections.approvals(result, appendix),
            Section(
                "Installation and checks",
                [section for one in environments for section in _target_sections(one, appendix)],
            ),
            sections.remarks("Course of events", result.events, appendix),
            Section("Conclusion", [Paragraph(result.conclusion), _conclusions(result)], verdict),
            sections.evidence(result),
            *appendix.sections,
        ],
    )


def _locations(result: InstallationReport) -> Table:
    rows: list[list[Cell]] = [
        [
            one.name,
            group.title("target"),
            group.remark(group.first.summary),
            "" if group.is_mixed else group.first.holds or "no release",
            sections.badge(group.first.verdict),
        ]
        for one in result.environments
        for group in _grouped(one.targets)
    ]
    columns = {"Environment": 15, "Cluster/namespace": 21, "Result": 35, "Last seen": 13, "Verdict": 16}
    return Table(columns, rows, if_empty="There is no target.")


def _grouped(targets: list[InstalledTarget]) -> list[Group[InstalledTarget]]:
    def traits_of(one: InstalledTarget) -> Traits:
        same = one.holds, likeness(one.summary, *one.target.split("/"))
        return Traits(one.target, severity(one.verdict), one.verdict, same, one.verdict == "passed")

    return grouped(targets, traits_of, most=MOST_ROWS)


def _rollouts(environment: InstalledEnvironment, appendix: Appendix) -> Section:
    rows: list[list[Cell]] = [
        [
            [f"{one.rollout}: {_title(one)}", Aside(appendix.names(one.targets))],
            [sections.cited(one.plan_entry), Aside(f"revision {one.revision}")] if one.plan_entry else "",
            sections.when(one.started),
            sections.when(one.ended),
            [one.outcome, *([Aside(one.message)] if one.message else [])],
        ]
        for one in environment.rollouts
    ]
    columns = {"Rollout": 28, "Plan fixed in": 14, "Started (UTC)": 14, "Ended (UTC)": 14, "Outcome": 30}
    blocks: list[Block] = [Table(columns, rows, if_empty="The release has not entered this environment.")]
    for one in environment.rollouts:
        blocks.append(
            sections.checks_table(one.prerequisites, f"Prerequisites of rollout {one.rollout}", passed="Met")
        )
        blocks.append(sections.checks_table(one.checks, f"Steps that rollout {one.rollout} runs once"))
    return Section(environment.name, blocks)


def _title(rollout: RolloutRecord) -> str:
    titles = {
        "rollback": f"rollback to {rollout.version}",
        "restore": "rollback on failure",
        "remove": "removal",
    }
    return titles.get(rollout.kind, rollout.kind)


def _target_sections(environment: InstalledEnvironment, appendix: Appendix) -> list[Section]:
    if len(environment.targets) <= MOST_ROWS:
        return [
            _target_section(environment.name, one, [Paragraph(one.summary)]) for one in environment.targets
        ]
    targets = sorted(environment.targets, key=lambda one: severity(one.verdict))
    found = cohorts(targets, list(map(_likeness, targets)), [one.verdict == "passed" for one in targets])
    return [_cohort_section(environment.name, one, appendix) for one in found]


def _likeness(target: InstalledTarget) -> Hashable:
    checks = tuple(
        (attempt.rollout, tuple((one.name, one.verdict) for one in attempt.checks))
        for attempt in target.attempts
    )
    return target.verdict, target.decided_by, checks, contents_likeness(target.contents, target.target)


def _cohort_section(environment: str, targets: list[InstalledTarget], appendix: Appendix) -> Section:
    first, names = targets[0], [one.target for one in targets]
    if len(targets) == 1:
        last_seen = Fields([("Last seen", first.holds or "no release")])
        return _target_section(environment, first, [Paragraph(first.summary), last_seen])
    shared, renders, attempts = Shared(names), [one.contents.render for one in targets], []
    for same in zip(*(one.attempts for one in targets), strict=True):
        prefix = f"rollout {same[0].rollout}, " if len(first.attempts) > 1 else ""
        checks = zip(*(one.checks for one in same), strict=True)
        merged = [shared.check(prefix + some[0].name, some, renders) for some in checks]
        attempts.append(same[0].model_copy(update={"checks": merged}))
    title = counted(len(targets), "target")
    whole = {
        "target": title,
        "attempts": attempts,
        "labels": shared.fields("label", [one.labels for one in targets]),
        "contents": shared.contents([one.contents for one in targets]),
    }
    rows: list[list[Cell]] = [
        [
            one.target,
            one.summary,
            one.holds or "no release",
            own,
            " ".join(sections.cited(check.entry) or "none" for each in one.attempts for check in each.checks),
        ]
        for one, own in zip(targets, shared.own, strict=True)
    ]
    columns = {
        "Cluster/namespace": 19,
        "Result": 20,
        "Last seen": 9,
        "Its own": 36,
        "Entry of each check": 16,
    }
    members = appendix.members(f"{environment} · {title}", names, Table(columns, rows))
    return _target_section(environment, first.model_copy(update=whole), [members])


def _target_section(environment: str, target: InstalledTarget, head: list[Block]) -> Section:
    checks = [
        sections.checks_table(
            one.checks,
            f"Checks in rollout {one.rollout}"
            + ("" if one.rollout == target.decided_by else ", not decisive"),
        )
        for one in target.attempts
    ]
    blocks = [
        *head,
        *checks,
        *sections.contents(target.contents, target.labels, "Objects"),
    ]
    return Section(f"{environment} · {target.target}", blocks, sections.badge(target.verdict))


def _conclusions(result: InstallationReport) -> Table:
    rows: list[list[Cell]] = [
        [one.name, one.summary, sections.badge(one.verdict)] for one in result.environments
    ]
    return Table({"Environment": 16, "Result": 68, "Verdict": 16}, rows)

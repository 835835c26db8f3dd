"""The sections of a Technical Installation Plan."""

from collections.abc import Iterator

from towpath.model.documents.pipeline import RolloutPolicy
from towpath.model.text.durations import format_duration
from towpath.model.text.wording import counted, listing
from towpath.views.grouping import Group, Traits, grouped, likeness
from towpath.views.reports import sections
from towpath.views.reports.appendix import MOST_ROWS, Appendix, Shared, cohorts, contents_likeness
from towpath.views.reports.blocks import (
    Aside,
    Badge,
    Block,
    Cell,
    Code,
    Fields,
    Layout,
    Paragraph,
    Section,
    Table,
    pairs,
)
from towpath.views.reports.documents import (
    InstallationPlan,
    PlannedEnvironment,
    PlannedTarget,
    Verdict,
    severity,
)
from towpath.views.why.changes import (
    authors_of,
    commits_in_words,
    image_in_words,
    skipped_in_words,
)

_WHEN = {"before": "once, before", "target": "at every target", "after": "once, afterwards"}


def lay_out_plan(plan: InstallationPlan) -> Layout:
    environments, appendix = plan.environments, Appendix()
    prerequisites = [
        sections.checks_table(one.prerequisites, one.name, passed="Met", unproven="Pending")
        for one in environments
    ]
    return sections.page(
        plan,
        _readiness(plan.verdict),
        [
            sections.identification(plan),
            sections.components(plan),
            Section("Changes", [block for one in environments for block in _changes(one)]),
            Section("Prerequisites", prerequisites),
            Section("Where it will be installed", [_locations(plan)]),
            Section("Instructions and checks", [_instructions_section(one) for one in environments]),
            Section(
                "What will be installed",
                [block for one in environments for block in _contents(one, appendix)],
            ),
            Section("The way back", [_way_back(plan, one, appendix) for one in environments]),
            sections.approvals(plan, appendix),
            sections.remarks("Deviations", plan.deviations, appendix),
            sections.evidence(plan),
            *appendix.sections,
        ],
    )


def _readiness(verdict: Verdict) -> Badge:
    return sections.badge(verdict, passed="Prepared", unproven="Unprepared")


def _changes(environment: PlannedEnvironment) -> Iterator[Block]:
    if not environment.changes:
        yield Paragraph(f"Every target of {environment.name} runs this release already.")
    for one in environment.changes:
        summary: list[tuple[str, Cell]] = [
            ("Sources", [f"{source.repo}: {commits_in_words(source)}" for source in one.sources]),
            ("Authors", ", ".join(authors_of(one))),
            ("Images", [image_in_words(image) for image in one.images]),
            ("Skipped releases", [skipped_in_words(release) for release in one.skipped]),
            ("Losses", [*one.takes_away]),
        ]
        commits: list[list[Cell]] = [
            [Code(commit.id[:12]), effect, commit.author, commit.message]
            for log in filter(None, (source.log for source in one.sources))
            for effect, some in (("added", log.added), ("removed", log.removed))
            for commit in some
        ]
        table = Table({"Commit": 18, "Is": 12, "Author": 22, "Message": 48}, commits)
        against = f"against {one.runs} on {listing(one.targets)}" if one.runs else "where nothing ran"
        yield Section(f"{environment.name}, {against}", [Fields(summary), *([table] if commits else [])])


def _locations(plan: InstallationPlan) -> Table:
    rows = [[one.name, *_location(group)] for one in plan.environments for group in _grouped(one.targets)]
    columns = {
        "Environment": 16,
        "Cluster/namespace": 24,
        "Render, import and dry run": 35,
        "State": 16,
        "Entry": 9,
    }
    return Table(columns, rows, if_empty="There is no target.")


def _grouped(targets: list[PlannedTarget]) -> list[Group[PlannedTarget]]:
    def traits_of(one: PlannedTarget) -> Traits:
        verdict, said = one.preparation.verdict, likeness(one.preparation.actual, *one.target.split("/"))
        return Traits(one.target, severity(verdict), verdict, (one.wave, said), verdict == "passed")

    groups = grouped(targets, traits_of, most=MOST_ROWS)
    if len(targets) > MOST_ROWS:
        groups.sort(key=lambda one: (one.first.wave or 0) + 1 if one.is_well else 0)
    return groups


def _location(group: Group[PlannedTarget]) -> list[Cell]:
    wave, preparation = None if group.is_mixed else group.first.wave, group.first.preparation
    return [
        [group.title("target"), *([Aside(f"wave {wave}")] if wave else [])],
        [group.remark(preparation.actual), *map(Aside, preparation.details)],
        _readiness(preparation.verdict),
        sections.cited(preparation.entry) if group.is_single else "",
    ]


def _instructions_section(environment: PlannedEnvironment) -> Section:
    rows: list[list[Cell]] = [
        [
            [one.name, *([Aside(one.use)] if one.use != one.name else [])],
            _WHEN[one.stage],
            list(pairs(one.params)),
            one.expected,
        ]
        for one in environment.instructions
    ]
    steps = Table(
        {"Step": 16, "Runs": 16, "Parameters": 33, "Expected result": 35}, rows, if_empty="None is defined."
    )
    return Section(environment.name, [*([_policy(environment.policy)] if environment.policy else []), steps])


def _policy(policy: RolloutPolicy) -> Fields:
    waves = f"{', '.join(policy.waves)}, then any that are left" if policy.waves else "all targets at once"
    return Fields(
        [
            (
                "Waves",
                waves + (f", {format_duration(policy.pause)} apart" if policy.pause and policy.waves else ""),
            ),
            ("Must be healthy", f"{policy.quorum} of the targets"),
            ("Time allowed", f"{format_duration(policy.timeout)} for each wave"),
        ]
    )


def _contents(environment: PlannedEnvironment, appendix: Appendix) -> list[Block]:
    if len(environment.targets) <= MOST_ROWS:
        return [_target_section(environment.name, one, []) for one in environment.targets]
    targets = sorted(environment.targets, key=lambda one: severity(one.preparation.verdict))
    keys = [(one.preparation.verdict, contents_likeness(one.contents, one.target)) for one in targets]
    found = cohorts(targets, keys, [one.preparation.verdict == "passed" for one in targets])
    return [_cohort_section(environment.name, one, appendix) for one in found]


def _cohort_section(environment: str, targets: list[PlannedTarget], appendix: Appendix) -> Section:
    first, names = targets[0], [one.target for one in targets]
    columns = {"Cluster/namespace": 21, "Render, import and dry run": 22, "State": 14, "Entry": 9}
    if len(targets) == 1:
        return _target_section(environment, first, [Table(columns, [_location(Group(targets, names))])])
    shared, title = Shared(names), counted(len(targets), "target")
    whole = {
        "target": title,
        "labels": shared.fields("label", [one.labels for one in targets]),
        "contents": shared.contents([one.contents for one in targets]),
    }
    rows = [
        [*_location(Group([one], [one.target])), own] for one, own in zip(targets, shared.own, strict=True)
    ]
    members = appendix.members(f"{environment} · {title}", names, Table(columns | {"Its own": 34}, rows))
    return _target_section(environment, first.model_copy(update=whole), [members])


def _target_section(environment: str, target: PlannedTarget, head: list[Block]) -> Section:
    return Section(
        f"{environment} · {target.target}",
        [*head, *sections.contents(target.contents, target.labels, "Objects, by the dry run")],
        _readiness(target.preparation.verdict),
    )


def _way_back(plan: InstallationPlan, environment: PlannedEnvironment, appendix: Appendix) -> Section:
    by_version: dict[str | None, list[str]] = {}
    for one in environment.targets:
        by_version.setdefault(one.returns_to, []).append(one.target)
    is_automatic = environment.policy is not None and environment.policy.on_failure == "rollback"
    verb = "rollback" if any(by_version) else "remove"
    rows: list[tuple[str, Cell]] = [
        (
            "If it fails",
            "the targets that it touched are rolled back" if is_automatic else "it halts where it is",
        ),
        (
            "Last good release",
            [
                f"{version or 'none recorded'} on {appendix.names(names)}"
                for version, names in by_version.items()
            ],
        ),
        ("By hand", Code(f"towpath {verb} {plan.release.app} --env {environment.name}")),
    ]
    return Section(environment.name, [Fields(rows)])

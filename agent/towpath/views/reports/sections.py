"""The parts of the layout that plans and reports share."""

from collections.abc import Mapping
from datetime import UTC, datetime

from towpath.model.state.rollout import Attribution
from towpath.model.text.durations import moment
from towpath.views.grouping import Traits, grouped, likeness
from towpath.views.reports.appendix import MOST_ROWS, Appendix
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
    Span,
    Table,
    pairs,
)
from towpath.views.reports.documents import (
    Check,
    Contents,
    InstallationPlan,
    InstallationReport,
    Remark,
    Verdict,
)

_LONGEST_REMARK = 1000
_WORDS: dict[Verdict, str] = {
    "passed": "Passed",
    "failed": "Failed",
    "rolled-back": "Rolled back",
    "unproven": "No evidence",
    "overridden": "Overridden",
}


def badge(verdict: Verdict, **words: str) -> Badge:
    """`words` replace the usual ones, by verdict."""
    return Badge(verdict, words.get(verdict, _WORDS[verdict]))


def when(time: datetime | None) -> list[Span]:
    return [f"{time.astimezone(UTC):%Y-%m-%d}", f"{time.astimezone(UTC):%H:%M:%S}"] if time else []


def cited(entry: int | None) -> str:
    return f"#{entry}" if entry else ""


def attributed(attribution: Attribution | None) -> list[Span]:
    return (
        [attribution.by, *([Aside(attribution.reason)] if attribution.reason else [])] if attribution else []
    )


def _last_part(name: str) -> str:
    """An image without a name of its own is called by its repository, which stands beside it anyway."""
    return name.rpartition("/")[2]


def page(document: InstallationPlan | InstallationReport, verdict: Badge, sections: list[Section]) -> Layout:
    release, end = document.release, document.journal
    return Layout(
        title=document.title,
        subject=f"{release.app} {release.version}",
        badge=verdict,
        conclusion=document.conclusion,
        sections=sections,
        footer=f"Derived from the journal of {end.installation} up to entry #{end.position} of {end.chain}.",
    )


def identification(document: InstallationPlan | InstallationReport) -> Section:
    release, origin = document.release, document.release.origin
    rows: list[tuple[str, Cell]] = [
        ("Application", release.app),
        ("Version", release.version),
        ("Environments", ", ".join(one.name for one in document.environments)),
        ("Released", f"{moment(release.at)} by {release.by}"),
        ("Reason", release.reason),
        ("Built from", [Code(part) for part in (origin.ref, origin.commit) if part]),
        ("Build", origin.build_url or ""),
        ("Based on", release.based_on or ""),
        ("Annotations", list(pairs(release.annotations))),
        *((f"Annotations in {one.name}", list(pairs(one.annotations))) for one in document.environments),
    ]
    return Section("Identification", [Fields(rows)])


def components(document: InstallationPlan | InstallationReport) -> Section:
    rows: list[list[Cell]] = [
        [
            [_last_part(one.name), Aside(one.kind)],
            Code(one.location),
            Code(one.pinned) if one.pinned else "not resolved yet",
            one.resolved_by or "",
        ]
        for one in document.components
    ]
    return Section(
        "Components", [Table({"Name": 15, "From": 34, "Commit or digest": 38, "Locked by": 13}, rows)]
    )


def checks_table(checks: list[Check], caption: str, **words: str) -> Table:
    rows: list[list[Cell]] = [
        [
            one.name,
            one.expected,
            [one.actual, *map(Aside, one.details)],
            badge(one.verdict, **words),
            cited(one.entry),
        ]
        for one in checks
    ]
    return Table({"Check": 16, "Expected": 28, "Actual": 31, "Verdict": 16, "Entry": 9}, rows, caption)


def contents(given: Contents, labels: Mapping[str, str], objects_caption: str) -> list[Block]:
    fields: list[tuple[str, Cell]] = [
        ("Cluster labels", list(pairs(labels))),
        ("Render", Code(given.render) if given.render else ""),
        ("Parameter files", [Code(file) for file in given.files]),
        ("Parameters", list(pairs(given.values))),
    ]
    images: list[list[Cell]] = [
        [
            _last_part(use.name),
            [Code(use.reference.partition("@")[0]), Code(use.digest)],
            list(map(Code, use.runs_as.split("@"))),
        ]
        for use in given.images
    ]
    objects: list[list[Cell]] = [
        [
            f"{one.kind}/{one.name}",
            one.api_version,
            one.namespace or "",
            one.step,
            [one.effect, *([Aside(one.note)] if one.note else [])],
        ]
        for one in given.objects
    ]
    return [
        Fields(fields),
        Table({"Image": 16, "At the source": 42, "At the target": 42}, images, "Images"),
        Table({"Object": 32, "API": 19, "Namespace": 19, "Step": 12, "Effect": 18}, objects, objects_caption),
    ]


def approvals(document: InstallationPlan | InstallationReport, appendix: Appendix) -> Section:
    rows: list[list[Cell]] = [
        [
            when(one.attribution.at),
            one.environment,
            attributed(one.attribution),
            [
                f"void: {one.voided}" if one.voided else "given",
                Aside(f"for {appendix.names([name for name, render in one.renders.items() if render])}"),
                *(Aside(f"despite: {warning}") for warning in one.warnings),
            ],
            cited(one.entry),
        ]
        for one in document.approvals
    ]
    columns = {"Time (UTC)": 13, "Environment": 15, "Approver": 31, "Approval": 32, "Entry": 9}
    return Section("Approvals", [Table(columns, rows, if_empty="None was recorded.")])


def remarks(title: str, found: list[Remark], appendix: Appendix | None = None) -> Section:
    if appendix is None or (
        len(found) <= MOST_ROWS and all(len(one.text) <= _LONGEST_REMARK for one in found)
    ):
        return Section(title, [_remarks(found)])
    whole, shown = appendix.add(f"{title}, in full", [_remarks(found)]), []
    for group in grouped(found, _of_remark):
        one, others = group.first, len(group.members) - 1
        text = one.text if len(one.text) <= _LONGEST_REMARK else f"{one.text[: _LONGEST_REMARK // 2]}…"
        text += f" (and {others} more {'of this kind' if group.is_mixed else 'like it'})" if others else ""
        shown.append(one.model_copy(update={"text": text}))
    note = Paragraph(f"This is a summary. All {len(found)} are in {whole}.")
    return Section(title, [note, _remarks(sorted(shown, key=lambda one: (one.time, one.entry)))])


def _of_remark(one: Remark) -> Traits:
    return Traits(one.text, 0, one.kind, (one.environment, one.by, likeness(one.text)))


def _remarks(found: list[Remark]) -> Table:
    rows: list[list[Cell]] = [
        [
            when(one.time),
            one.kind,
            one.text,
            [one.by or "", *([Aside(one.reason)] if one.reason else [])],
            cited(one.entry),
        ]
        for one in found
    ]
    columns = {"Time (UTC)": 13, "Kind": 13, "What": 45, "Requested by": 20, "Entry": 9}
    return Table(columns, rows, if_empty="None was recorded.")


def evidence(document: InstallationPlan | InstallationReport) -> Section:
    end, release = document.journal, document.release
    kind = "plan" if isinstance(document, InstallationPlan) else "result"
    command = [
        f"towpath report {kind} {release.app} {release.version}",
        *(f"--env {one.name}" for one in document.environments),
        f"--until {end.position} --revision {end.revision}",
    ]
    rows: list[tuple[str, Cell]] = [
        ("Installation", end.installation),
        ("Last entry", f"#{end.position} of {end.chain}, at {moment(end.time)}"),
        ("Its SHA-256", Code(end.hash)),
        ("Configuration", f"revision {end.revision}"),
        ("To reproduce", Code(" ".join(command))),
    ]
    note = "Each # is an entry in the app's signed chain. The last entry's hash covers all before it."
    return Section("Evidence", [Paragraph(note), Fields(rows)])

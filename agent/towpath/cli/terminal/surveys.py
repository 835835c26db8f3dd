"""Recalls, whereabouts and delivery figures: the answers that span apps."""

from collections.abc import Iterator

from rich.text import Text

from towpath.cli.terminal.groups import group_words, narrowing
from towpath.cli.terminal.screen import Part, badge, line, next_line, paragraphs, table
from towpath.model.text.durations import moment
from towpath.model.text.wording import counted, listing
from towpath.views.grouping import Group, TargetFilter, alike
from towpath.views.history.whereabouts import Placement, Whereabouts
from towpath.views.reports.delivery import DeliveryReport, figures_in_words, length_in_words
from towpath.views.status.groups import group_exposures, other_exposures, stops_in_words
from towpath.views.status.placements import group_placements
from towpath.views.status.recalls import RecallView


def recall_lines(view: RecallView, *, is_preview: bool = False) -> Iterator[Text]:
    recall = view.recall
    if is_preview:
        yield line((f"recalling {recall.subject}", "bold"))
    else:
        yield line((recall.in_words, "bold"), (f" ({moment(recall.attribution.at)})", "dim"))
    yield from (line(f"stops {words}", indent=2) for words in stops_in_words(view))
    hint = f"{'--dry-run ' if is_preview else ''}-o json lists them"
    for group in group_exposures(view):
        exposure = group.first
        place = f" {exposure.app} {exposure.version} in {exposure.environment} on {listing(exposure.targets)}"
        state = badge("running", "leaves") if exposure.is_leaving else badge("exposed")
        yield line(state, f"{place}: {exposure.cause}", indent=2)
        yield from (next_line(remedy, 4) for remedy in exposure.next)
        if not group.is_single:
            yield line(other_exposures(group), (f"; {hint}", "dim"), indent=4)
    if not view.exposed:
        yield line("no target runs it", indent=2)
    yield from (line((note, "yellow"), indent=2) for note in view.notes)
    if view.releases:
        yield line((f"bars {listing(view.releases)}", "dim"), indent=2)
    if not is_preview:
        yield line((f"to end it: {recall.lift_command}", "dim"), indent=2)


def where_lines(
    view: Whereabouts, *, everything: bool = False, only: TargetFilter | None = None
) -> list[Text]:
    blocks = []
    for same in alike(view.placements, lambda one: one.found):
        rows = map(_placement, group_placements(same, everything=everything))
        heading = ["TARGET", "RELEASE", "ENVIRONMENT", "SINCE", "IT CAME"]
        blocks.append([line((same[0].found, "bold")), *table(rows, heading=heading, indent=2)])
    nothing = [[line(f"no {'such ' if only else ''}target runs {view.search} as of {moment(view.time)}")]]
    return paragraphs([narrowing(only), *(blocks or nothing), [line((note, "dim")) for note in view.notes]])


def _placement(group: Group[Placement]) -> list[Part]:
    one, since = group.first, moment(min(each.arrival.time for each in group.members))
    if group.is_mixed:
        apps = list(dict.fromkeys(each.app for each in group.members))
        return [
            group.title("target"),
            counted(len(apps), "app"),
            "",
            since,
            group_words(group, one.remark, "yellow"),
        ]
    remark = (f"; {one.remark}" if one.remark else "", "yellow")
    words = (
        line(one.arrival.in_words, remark)
        if group.is_single
        else group_words(group, one.arrival.in_words + remark[0])
    )
    return [group.title("target"), f"{one.app} {one.version}", one.environment, since, words]


def delivery_lines(report: DeliveryReport) -> list[Text]:
    period = f"{report.app or 'all apps'}, from {moment(report.since)} to {moment(report.until)}"
    blocks = [[line((period, "bold"))]]
    for one in report.environments:
        figures = figures_in_words(one).items()
        rows: list[list[Part]] = [
            [title, (value, "bold"), (basis, "dim")] for title, (value, basis) in figures
        ]
        blocks.append([line((one.environment, "bold")), *table(rows, indent=2)])
    if not report.environments:
        blocks.append([line("nothing was deployed in that time")])
    waits: list[list[Part]] = [
        [
            one.environment,
            one.gate,
            length_in_words(one.waits.total_seconds),
            length_in_words(one.waits.median_seconds),
            counted(one.waits.count, "rollout"),
        ]
        for one in report.longest_waits
    ]
    if waits:
        blocks.append(table(waits, heading=["WAITED IN", "FOR", "IN ALL", "MEDIAN", ""]))
    return paragraphs(blocks)

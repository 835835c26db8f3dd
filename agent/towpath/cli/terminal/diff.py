"""`diff` and `plan` for a terminal."""

from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto

from rich.text import Text

from towpath.cli.terminal.findings import warning_lines
from towpath.cli.terminal.groups import ALL, group_words
from towpath.cli.terminal.screen import Part, badge, line, next_line, paragraphs, table
from towpath.model.events.status import Change
from towpath.model.text.durations import moment
from towpath.model.text.wording import counted, listing
from towpath.views.grouping import MOST_LISTED, Traits, grouped
from towpath.views.phrases import effects_in_words
from towpath.views.plans.result import DECOYS, PlanResult, short_commit, summary_of
from towpath.views.why.changes import (
    ReleaseChanges,
    authors_of,
    commits_in_words,
    image_in_words,
    skipped_in_words,
)
from towpath.views.why.diff import Diff, EnvironmentDiff, VersionChange, hunk_lines
from towpath.views.why.findings import subject_of
from towpath.views.why.plan_groups import ShownPlan, arrange_plans, plans_in_words
from towpath.views.why.rollouts import group_progress

_SIGNS = {"created": "+", "pruned": "-", "recreated": "!", "kept": "=", "run": ">", "uncompared": "?"}
_STYLES = {"+": "green", "-": "red", "!": "red", "~": "yellow", "@": "cyan"}


class Extent(Enum):
    """How much of a diff for many targets is shown."""

    FIRST_DIFFS = auto()
    EVERY_DIFF = auto()
    """For a command that has no `--all`, and above all before it asks for an approval."""
    EVERY_TARGET = auto()

    @property
    def hint(self) -> str:
        return ALL if self is Extent.FIRST_DIFFS else "-o json lists them"


def diff_lines(
    diff: Diff, *, summary: bool, with_next: bool = True, extent: Extent = Extent.EVERY_DIFF
) -> list[Text]:
    blocks = []
    for there in diff.environments:
        blocks.append(_heading(diff, there, extent))
        plans = arrange_plans(there.groups)
        most = MOST_LISTED if extent is Extent.FIRST_DIFFS else len(plans)
        blocks += [list(_group(one, summary, extent)) for one in plans[:most]]
        if rest := plans[most:]:
            hint = "--all shows them, and --cluster one"
            blocks.append([line((f"not shown: {plans_in_words(rest)}", "yellow"), (f"; {hint}", "dim"))])
        unprepared = (
            (
                one.title("target"),
                badge(one.first.state),
                group_words(one, one.first.message, hint=extent.hint),
            )
            for one in group_progress(there.unprepared, everything=extent is Extent.EVERY_TARGET)
        )
        ending = [line(("not prepared, so not shown:", "yellow"))] if there.unprepared else []
        ending += [
            *table(unprepared, indent=2),
            *(next_line(remedy, 0) for remedy in there.next if with_next),
        ]
        if there.groups:
            blocks.append(ending)
        else:
            blocks[-1] += ending
    return paragraphs(blocks)


def plan_lines(results: Sequence[PlanResult], errors: Mapping[str, str]) -> list[Text]:
    """The verdicts come last, where a build's log ends."""
    if not results and not errors:
        return [line("the commit changes nothing that an app reads")]
    blocks, verdicts = [], []
    for result in results:
        title = f"{result.app} at {short_commit(result.commit)}"
        for there in result.environments:
            heading = line(
                (f"{title} in {there.environment}", "bold"),
                "  ",
                _verdict(there.verdict, summary_of(there.targets)),
            )
            plans, extent = arrange_plans(there.groups), Extent.EVERY_DIFF
            warnings = (line(badge("warning", f"warning: {one}"), indent=2) for one in there.warnings)
            blocks += [[heading, *warnings], *(list(_group(one, False, extent)) for one in plans)]
            for targets, said in there.objections:
                verb = "would refuse it" if said.verdict == "refused" else "did not answer"
                blocks.append([line(_names(targets, extent), f": {verb}")])
                for problem in said.problems:
                    blocks[-1] += [
                        line(str(problem), indent=2),
                        *(line(one, indent=4) for one in problem.details),
                    ]
        verdicts += [_verdict(result.verdict, f"{title}: {result.summary}")]
        verdicts += [line(note, indent=2) for note in result.notes]
    verdicts += [badge("refused", f"{app} could not be planned: {error}") for app, error in errors.items()]
    return paragraphs([*blocks, [*verdicts, line((f"Nothing was changed. {DECOYS}", "dim"))]])


def _verdict(verdict: str, words: str) -> Text:
    return badge("unknown" if verdict == "unanswered" else verdict, words)


def _heading(diff: Diff, there: EnvironmentDiff, extent: Extent) -> list[Text]:
    if there.prepared is None:
        about = "nothing is prepared"
    else:
        about = f"as prepared {'before its rollout, ' if there.started else ''}at {moment(there.prepared)}"
    title = f"{subject_of(diff.kind, diff.app, diff.version)} in {there.environment}"
    is_dry = diff.kind != "release" and there.state != "waiting"
    moves = (
        (
            one.title("target"),
            *(
                ()
                if one.is_mixed
                else (f"from {one.first.holds or 'nothing'}", f"to {one.first.to or 'nothing'}")
            ),
            group_words(one, "", hint=extent.hint),
        )
        for one in grouped(there.moves, _of_move, everything=extent is Extent.EVERY_TARGET)
    )
    return [
        line(
            (title, "bold"),
            "  ",
            "a dry run, which changed nothing" if is_dry else badge(there.state),
            (f"  {about}", "dim"),
        ),
        *table(moves, indent=2),
        *warning_lines(there.warnings, ALL if extent is Extent.FIRST_DIFFS else None),
    ]


def _of_move(move: VersionChange) -> Traits:
    return Traits(move.target, 0, None, (move.holds, move.to))


def _names(targets: list[str], extent: Extent) -> Text:
    if len(targets) <= MOST_LISTED or extent is Extent.EVERY_TARGET:
        return line((", ".join(targets), "bold"))
    return line((counted(len(targets), "target"), "bold"), (f" (such as {targets[0]}; {extent.hint})", "dim"))


def _group(plan: ShownPlan, summary: bool, extent: Extent) -> Iterator[Text]:
    group = plan.group
    yield line(_names(plan.targets, extent), f": {effects_in_words(group.effects) or 'no objects'}")
    yield from [line((plan.remark, "dim"), indent=2)] if plan.remark else []
    rows = [("image", f"{use.reference.partition('@')[0]}@{use.digest}") for use in group.images]
    rows += [*(("file", file) for file in group.files), *(("note", note) for note in group.notes)]
    yield from table((((name, "dim"), words) for name, words in rows), indent=2)
    has_steps = len({change.step for change in group.changes}) > 1
    for change in group.changes:
        if change.effect != "unchanged" or change.note:
            yield _object_line(change, has_steps)
            yield from () if summary else _hunks(change.diff)


def _object_line(change: Change, has_steps: bool) -> Text:
    sign = "=" if change.effect == "unchanged" else _SIGNS.get(change.effect, "~")
    place = (f" in {change.namespace}" if change.namespace else "") + (
        f", step {change.step}" if has_steps else ""
    )
    return line(
        (f"{sign} {change.effect} {change.kind}/{change.name}", f"bold {_STYLES.get(sign, '')}"),
        (place, "dim"),
        f": {change.note}" if change.note else "",
        indent=2,
    )


def _hunks(unified: str) -> Iterator[Text]:
    for text in hunk_lines(unified):
        yield line((text, _STYLES.get(text[:1], "")), indent=4)


def changes_lines(view: ReleaseChanges) -> Iterator[Text]:
    title = f"{view.app} {view.version} in {view.environment}"
    if not view.comparisons:
        yield line(f"{title}: every target runs it already")
    for one in view.comparisons:
        against = f"against {one.runs}" if one.runs else "where nothing runs yet"
        yield line(
            (f"{title}, {against}", "bold"), (f" on {listing(one.targets)}" if one.targets else "", "dim")
        )
        for source in one.sources:
            yield line(f"{source.repo}: {commits_in_words(source)}", indent=2)
            signed = (("+", source.log.added), ("-", source.log.removed)) if source.log else ()
            rows: list[list[Part]] = [
                [(f"{sign} {each.id[:12]}", "green" if sign == "+" else "red"), each.author, each.message]
                for sign, commits in signed
                for each in commits
            ]
            yield from table(rows, indent=4)
        if authors := authors_of(one):
            yield line(f"authors: {', '.join(authors)}", indent=2)
        yield from (line(f"image {each.name}: {image_in_words(each)}", indent=2) for each in one.images)
        yield from (line(f"skips {skipped_in_words(each)}", indent=2) for each in one.skipped)
        yield from (line((each, "yellow"), indent=2) for each in one.takes_away)
    if view.comparisons and not view.is_prepared:
        yield line(
            ("it is not prepared there, so commits and the images that Git names are not listed", "dim")
        )
    yield from (next_line(remedy, 2) for remedy in view.next)

import pytest
from markdown_it import MarkdownIt

from towpath.model.events.plan_answer import PlannedTarget, PlanOrdered
from towpath.model.events.plans import PlanReported
from towpath.model.events.requests import Answer, PlanRequest
from towpath.model.events.status import Change, Preparation, Problem, Report
from towpath.views.plans.markdown import plans_as_markdown
from towpath.views.plans.result import Reports, view_plan

HOSTILE = "```\n</details><img src=x> @everyone [a](https://example.com) #1\r/merge\u2028~~~\n````\n# title"


def result_of(*reports, app="shop", commit="soup", notes=()):
    """Each is a target's report with its changes, in order of arrival."""
    targets = [
        PlannedTarget(environment="prod", target=name) for name in dict.fromkeys(one[0] for one in reports)
    ]
    gathered = Reports(PlanOrdered(id=1, targets=targets, timeout="1m"))
    gathered.take(
        PlanReported(app=app, plan=1, environment="prod", target=target, report=report, changes=changes)
        for target, report, changes in reports
    )
    answer = Answer(accepted=True, message="", details=list(notes))
    return view_plan(PlanRequest(app=app, commit=commit), answer, gathered)


def prepared(commit="c" * 40, **fields):
    return Report(
        phase="prepared", preparation=Preparation(render="", pins={"source:default": commit}, **fields)
    )


def change(name, diff):
    return Change(step="deploy", api_version="v1", kind="ConfigMap", name=name, effect="changed", diff=diff)


def refused(message):
    return Report(phase="failed", problems=[Problem(message=message, details=[message])])


def test_a_targets_first_result_stands_and_a_branch_that_moved_is_pointed_out():
    result = result_of(
        ("us/shop", refused("no"), []),
        ("us/shop", prepared(), []),
        ("eu/shop", prepared("a" * 40), []),
        ("ap/shop", prepared("b" * 40), []),
    )
    assert (result.verdict, result.commit) == ("refused", "soup")
    assert f"{'a' * 12} and {'b' * 12}" in result.notes[0]


def test_whatever_a_commit_or_a_cluster_wrote_stays_text():
    result = result_of(
        ("us/shop", prepared(notes=[HOSTILE], warnings=[HOSTILE]), [change(HOSTILE, HOSTILE)]),
        ("eu/shop", refused(HOSTILE), []),
        notes=[HOSTILE],
    )
    silent = result_of(("us/cart", Report(phase="void", message=HOSTILE), []), commit="<b>@everyone`")
    text = plans_as_markdown([result, silent], {"mail": HOSTILE})

    tokens = MarkdownIt("commonmark").enable("table").parse(text)
    assert sum("<img" in one.content for one in tokens if one.type == "fence") == 6
    outside = [one for token in tokens if token.type != "fence" for one in token.children or [token]]
    assert not any(word in one.content for one in outside for word in ("img", "example.com", "title"))
    assert "html_inline" not in {one.type for one in outside}
    assert not any(line.startswith("/") for line in text.splitlines())


@pytest.mark.parametrize(("apps", "has_diffs"), [(2, True), (300, False)])
def test_a_comment_fits_and_keeps_what_is_wrong(apps, has_diffs):
    changes = [change(f"map-{number}", "+é soup\n" * 400) for number in range(20)]
    results = [result_of(("us/shop", prepared(), changes))] * apps
    text = plans_as_markdown([*results, result_of(("us/shop", refused("no"), []), app="broken")])

    assert len(text.encode()) <= 60_000 and ("+é soup" in text) == has_diffs
    assert f"1 of {apps + 1} targets would refuse it" in text and "✗ `broken`" in text
    assert "shortened" in text and "decoys" in text

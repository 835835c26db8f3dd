"""What readers are told of a product."""

import pytest

from tests.rules.commands import document
from towpath.cli.terminal.products import product_why_lines
from towpath.cli.terminal.status import fleet_lines
from towpath.client.audit.chains import Chains
from towpath.client.audit.documents import document_of
from towpath.model.events.facts import TargetReported
from towpath.model.events.status import StepResult
from towpath.model.state.recall import Recall
from towpath.model.state.rollout import Attribution
from towpath.rules.config.notifications import asks_for
from towpath.server.notifications.producer import NoticeWriter
from towpath.views.reports.output import write_document
from towpath.views.status.recalls import preview_recall
from towpath.views.why.product_diff import view_product_diff
from towpath.views.why.products import ProductViewer


@pytest.fixture
def store(scene):
    """store 1 is in prod. store 2, which changes api and shop, is promoted and waits for approval."""
    for app, needs in (("api", ""), ("mail", ""), ("shop", "{app: api}")):
        prod = f"start: manual, approval: {{}}, dependsOn: [{needs}], rollout: {{onFailure: rollback}}"
        scene.pipeline(f"name: qa, targets: [lab/{app}]", f"name: prod, targets: [us/{app}], {prod}", app=app)
        scene.do(f"release {app} {app[0]}1")
    scene.do("identity ann\n  roles: [approve]", "product store\n  apps: ['*']", "release store 1 --from qa")
    scene.do("promote store 1 --env prod", "as ann approve store 1 --env prod")
    scene.do("release api a2", "release shop s2", "release store 2 --from qa", "promote store 2 --env prod")
    return scene


def viewer(scene):
    return ProductViewer("store", scene.fleet.partition_state.apps, scene.fleet.world())


def plain(lines):
    return "\n".join(one.plain for one in lines)


def with_steps(entry):
    """The scenarios' agents tell of no steps, without which a report passes nothing."""
    if not isinstance(fact := entry.fact, TargetReported) or fact.report.phase != "succeeded":
        return fact
    deployed = StepResult(name="deploy", outcome="succeeded", started=entry.at, ended=entry.at)
    return fact.model_copy(update={"report": fact.report.model_copy(update={"steps": [deployed]})})


def entries(scene, key):
    journal = [one for one in scene.fleet.journal if one.key == key]
    return [
        event.model_copy(
            update={
                "id": f"{key}{event.position}",
                "installation": "test",
                "revision": one.revision,
                "data": with_steps(one),
            }
        )
        for event, one in zip(scene.events(key), journal, strict=True)
    ]


async def report(scene, version, kind="result", environment="prod"):
    async def read(name, _version):
        return Chains(name, entries(scene, name), "hash", entries(scene, "_system"))

    return await document_of(read, kind, "store", version, [environment])


def test_why_has_each_member_in_its_order_and_one_command_for_all(store):
    assert plain(product_why_lines(viewer(store).why(None, ["prod"]))).endswith("""\
prod  ○ waiting
  1  api   a2  ○ waiting    has a1  it has 0 of 1 approval
  1  mail  m1  · unchanged
  2  shop  s2  ○ waiting    has s1  it has 0 of 1 approval
  store 2 is waiting in prod (for 0s)
    api and shop: it has 0 of 1 approval
    next: towpath diff store 2 --env prod
    next: towpath approve store 2 --env prod""")


def test_a_member_whose_coordinator_is_away_is_named(store):
    store.do("partition shop stops", "as ann approve store 2 --env prod")

    [finding] = viewer(store).why("2", ["prod"]).environments[0].findings

    assert finding.details == ["shop s2: its coordinator has not answered yet"]


def test_the_plan_that_diff_shows_is_the_one_that_approve_takes(store):
    [there] = view_product_diff(viewer(store), viewer(store).why("2", ["prod"]), {}).environments

    assert [one.app for one in there.members if one.diff] == ["api", "shop"]
    store.do("as ann" + there.next[0].removeprefix("towpath"))
    assert store.status("store").products[0].environments[1].current == "2"


def test_status_tells_when_a_member_has_moved_on_alone(store):
    store.do("as ann approve store 2 --env prod", "rollback shop --env prod")

    shown = plain(fleet_lines(store.status("store"), everything=False))

    assert "! 2, mixed" in shown
    assert "prod no longer has exactly store 2\n  shop has s1, and not s2" in shown


def test_approvers_are_called_once_for_the_whole_and_a_failure_is_told(store):
    store.do("fault s2 crashes us", "as ann approve store 2 --env prod")
    writer = NoticeWriter({})
    notices = [
        one.notice
        for key in ("api", "shop", "store")
        for entry in entries(store, key)
        for one in writer.news_in(entry)
    ]

    calls = [one for one in notices if one.event == "approval"]
    assert [(one.app, one.version) for one in calls] == [("store", "1"), ("store", "2")]
    of_shop = document(
        "Notification",
        "team",
        {"apps": ["shop"], "webhook": {"url": "https://example.com", "secret": "team"}},
    ).spec
    assert asks_for(of_shop, calls[0], store.fleet.configuration)
    told = [one.event for one in notices if (one.app, one.version) == ("store", "2")]
    assert told == ["released", "approval", "approved", "started", "failed", "rolled-back"]


async def test_one_report_covers_every_member_and_passes_only_if_the_product_did(store):
    assert (await report(store, "2", "plan")).verdict == "passed"
    assert (await report(store, "2")).verdict == "unproven"
    store.do("as ann approve store 2 --env prod")

    passed = await report(store, "2")

    assert (passed.verdict, [one.attribution.by for one in passed.approvals]) == ("passed", ["ann"])
    outcomes = {one.app: one.outcome for one in passed.environments[0].members}
    assert outcomes == {"api": "succeeded", "mail": "unchanged", "shop": "succeeded"}
    assert "every member of store 2 is ready" in write_document(passed, "md")
    store.do("rollback store --env prod")
    assert (await report(store, "2")).verdict == "rolled-back"


async def voided(scene):
    """Why each approval is void, in the product's report and then in api's."""
    found = await report(scene, "2")
    return [one.voided for document in (found, found.members[0]) for one in document.approvals]


async def test_an_approval_is_void_for_the_product_too_once_its_identity_is_deleted(store):
    store.do("identity bob\n  roles: [approve]", "freeze api --env prod")
    store.do("as ann approve store 2 --env prod", "delete Identity/ann")

    assert viewer(store).why("2", ["prod"]).environments[0].approvals == []
    assert await voided(store) == ["the identity of ann was deleted"] * 2


async def test_an_approval_that_has_done_its_work_outlasts_its_identity(store):
    store.do("identity bob\n  roles: [approve]", "as ann approve store 2 --env prod", "delete Identity/ann")

    assert await voided(store) == [None, None]


async def test_an_approval_of_a_product_that_never_started_is_void(store):
    store.do("freeze api --env prod", "as ann approve store 2 --env prod", "abort store 2 --env prod")

    assert await voided(store) == ["the rollout ended before it started", "they were given for store 2"]


async def test_no_report_counts_an_approver_who_has_left_the_group(store):
    prod = "name: prod, targets: [us/{0}], start: manual, approval: {{by: [board]}}"
    store.do("identity ann bob\n  roles: [approve]\n  groups: [board]")
    for app in ("api", "shop"):
        store.pipeline(f"name: qa, targets: [lab/{app}]", prod.format(app), app=app)
    store.do("freeze api --env prod", "as ann approve store 2 --env prod", "identity ann\n  roles: [approve]")
    assert await voided(store) == ["ann is not in board"] * 2

    store.do("as bob approve store 2 --env prod", "unfreeze api --env prod --all")

    assert await voided(store) == ["ann is not in board", None] * 2


@pytest.mark.parametrize(
    ("commands", "cause"),
    [
        (["abort api a2 --env prod", "delete Identity/ann"], "the identity of ann was deleted"),
        (["as bob reject api a2 --env prod"], "the rollout was rejected afterwards"),
        (["abort api a2 --env prod"], None),
    ],
)
async def test_an_apps_report_says_of_an_unused_approval_what_the_gate_would(store, commands, cause):
    store.do("identity bob\n  roles: [approve]", "freeze api --env prod", "as ann approve api a2 --env prod")
    store.do(*commands)

    assert await voided(store) == [cause]


async def test_members_that_each_went_in_alone_are_no_pass_for_the_product(store):
    store.do("abort store 2 --env prod")
    for visit in ("api a2 --env prod", "shop s2 --env prod"):
        store.do(f"promote {visit}", f"as ann approve {visit}")

    found = await report(store, "2")

    assert (found.verdict, {one.verdict for one in found.members}) == ("unproven", {"passed"})


def test_a_restored_journal_ends_the_rollout_and_leaves_no_member_its_approval(store):
    store.do("freeze api --for 1m", "as ann approve store 2 --env prod")

    store.fleet.restore(len(store.fleet.journal))
    store.do("wait 2m", "promote api a2 --env prod")

    assert viewer(store).why("2", ["prod"]).environments[0].state == "aborted"
    assert [one.gate for one in viewer(store).state("api").rollout_of("a2", "prod").waits] == ["approval"]
    store.do("promote store 2 --env prod", "as ann approve store 2 --env prod")
    assert viewer(store).product.environment("prod").current == "2"


def gated(scene, fields):
    for app in ("api", "shop"):
        prod = f"name: prod, targets: [eu/{app}, us/{app}], start: manual, {fields}"
        scene.pipeline(f"name: qa, targets: [lab/{app}]", prod, app=app)
        scene.do(f"release {app} {app[0]}1")
    scene.do("product store\n  apps: ['*']", "release store 1 --from qa", "promote store 1 --env prod")


def test_why_says_for_which_member_no_approval_is_needed(scene):
    scene.do("identity ann\n  roles: [approve]", "effects s1 pruned:Secret")
    gated(scene, "approval: {when: 'plan.deletes > 0'}")

    def remarks():
        members = viewer(scene).why("1", ["prod"]).environments[0].members
        return [one.message.partition(",")[0] for one in members]

    assert remarks() == ["no approval is needed", "it has 0 of 1 approval"]
    scene.do("as ann approve shop s1 --env prod")
    assert remarks() == ["no approval was needed", ""]


def test_a_notification_that_names_the_product_is_asked_for_its_members_checks(scene):
    gated(scene, "requireChecks: [e2e]")
    scene.do("product other\n  apps: [api]")
    writer = NoticeWriter({})
    notices = [
        one.notice
        for app in ("api", "shop")
        for entry in entries(scene, app)
        for one in writer.news_in(entry)
    ]

    def asked(product):
        board = document(
            "Notification", "b", {"apps": [product], "events": ["check"], "apprise": {"secret": "a"}}
        )
        return [one.app for one in notices if asks_for(board.spec, one, scene.fleet.configuration)]

    assert (asked("store"), asked("other")) == (["api", "shop"], ["api"])


def test_a_product_whose_members_wait_for_a_window_midway_says_what_would_end_that(scene):
    scene.do("cluster eu timezone=Europe/Berlin", "cluster us timezone=America/New_York")
    gated(scene, 'windows: [{allow: "0 12 * * *", duration: 2h, timezone: "${{ labels.timezone }}"}]')

    [finding] = viewer(scene).why("1", ["prod"]).environments[0].findings

    assert "the windows of prod are shut in us" in finding.details[0]
    assert finding.next == ["towpath promote store 1 --env prod --override --reason TEXT"]


def test_a_members_warnings_are_told_while_it_waits_and_once_it_has_gone_in(store):
    store.do("as ann approve store 2 --env prod", "release api a3 --irreversible --reason migration")
    store.do("promote api a3 --env prod", "as ann approve api a3 --env prod", "promote store 2 --env prod")
    warning = "warning: api: it is older than a3, which prod has had and is marked as not reversible"

    def told():
        rollout = next(reversed(viewer(store).product.rollouts.values()))
        finding = viewer(store).finding(rollout)
        return finding.state, warning in finding.details

    assert told() == ("waiting", True)
    store.do("as ann approve store 2 --env prod")
    assert told() == ("succeeded", True)


def test_a_recalls_preview_names_what_going_back_would_hold_up(store):
    store.do("as ann approve store 2 --env prod", "release api a3", "release store 3 --from qa")
    store.do("release shop s3", "promote store 3 --env prod", "promote shop s3 --env prod")

    def notes(app, version):
        recall = Recall(app=app, version=version, attribution=Attribution(by="ann", at=store.fleet.now))
        return preview_recall(recall, store.fleet.partition_state.apps, store.fleet.world()).notes

    ends = "store 3 will end in prod, because {} goes back there"
    assert notes("api", "a2") == [ends.format("api")]
    assert notes("shop", "s2") == [
        ends.format("shop"),
        "shop s3 is waiting in prod, and will then need: towpath promote shop s3 --env prod",
    ]


def test_a_failed_attempt_is_told_under_the_environments_new_name(scene):
    def configure(name):
        for app in ("api", "shop"):
            prod = f"name: {name}, targets: [us/{app}], start: manual"
            scene.pipeline(f"name: qa, targets: [lab/{app}]", prod, app=app)

    configure("prod")
    scene.do("product store\n  apps: [api, shop]", "fault s2 crashes us")
    for number in "12":
        scene.do(f"release api a{number}", f"release shop s{number}", f"release store {number} --from qa")
        scene.do(f"promote store {number} --env prod", "wait 1m")
    configure("live")

    [stop] = viewer(scene).why("2", ["live"]).environments
    assert (stop.state, [one.current for one in stop.members]) == ("failed", ["a2", "s1"])
    assert stop.findings[0].next == ["towpath why shop s2 --env live", "towpath rollback store --env live"]


@pytest.mark.parametrize("asked", ["prod", "live"])
async def test_reports_follow_an_environment_through_a_rename(store, asked):
    store.do("as ann approve store 2 --env prod", "wait 1m")
    for app in ("api", "mail", "shop"):
        store.pipeline(
            f"name: qa, targets: [lab/{app}]", f"name: live, targets: [us/{app}], start: manual", app=app
        )

    passed = await report(store, "2", environment=asked)

    assert (passed.verdict, [one.attribution.by for one in passed.approvals]) == ("passed", ["ann"])
    [target] = passed.members[0].environments[0].targets
    assert (target.verdict, target.holds) == ("passed", "a2")

    store.do("wait 1m", "rollback store --env live")
    undone = await report(store, "2", environment=asked)

    assert [one.verdict for one in (undone, *undone.members)] == [
        "rolled-back",
        "rolled-back",
        "passed",
        "rolled-back",
    ]

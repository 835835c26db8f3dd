"""Output stays short however many targets and apps there are, and nothing that needs someone is lost."""

import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from tests.views import large
from towpath.cli.terminal.diff import Extent, diff_lines
from towpath.cli.terminal.products import product_why_lines
from towpath.cli.terminal.progress import Log, picture
from towpath.cli.terminal.status import app_lines, fleet_lines
from towpath.cli.terminal.surveys import recall_lines, where_lines
from towpath.cli.terminal.watch import EventCounter, with_counts
from towpath.cli.terminal.why import why_lines
from towpath.model.events.status import Change
from towpath.views.grouping import MOST_LISTED, TargetFilter, Traits, grouped, likeness
from towpath.views.history.events import EVENTS, HistoryEvent
from towpath.views.history.whereabouts import Arrival, Placement, Whereabouts
from towpath.views.status.groups import group_findings, group_targets, stops_in_words
from towpath.views.status.overview import view_status
from towpath.views.status.recalls import StoppedRollout, view_recalls
from towpath.views.status.targets import TargetStatus
from towpath.views.why.diff import view_diff
from towpath.views.why.findings import Finding, shortened
from towpath.views.why.products import ProductViewer

STORES = 120


def text(lines):
    return "\n".join(" ".join(one.plain.split()) for one in lines)


def stores(*numbers):
    return [f"store-{number}" for number in range(*numbers)]


@pytest.fixture(scope="module")
def waiting():
    scene = large.many_targets(STORES)
    large.fall_silent(scene, stores(80, STORES))
    return scene


@pytest.mark.parametrize("seed", range(20))
def test_each_item_is_in_one_group_and_no_state_crowds_out_another(seed):
    chance = random.Random(seed)
    kinds = chance.choice([1, 5, 100])
    items = [
        Traits(str(number), state, state, chance.randrange(kinds), is_well=state == 3)
        for number, state in enumerate(
            chance.choices(range(4), [1, 10, 100, 300], k=chance.randrange(13, 900))
        )
    ]

    groups = grouped(items, lambda one: one)

    assert Counter(one for group in groups for one in group.members) == Counter(items)
    assert [one.first.state for one in groups] == sorted(one.first.state for one in groups)
    assert max(Counter(one.first.state for one in groups).values()) <= MOST_LISTED
    for group in groups:
        assert len({one.state for one in group.members}) == 1
        assert group.is_mixed == (len({one.likeness for one in group.members}) > 1)


def test_messages_are_alike_but_for_places_times_and_pods():
    def crash(target, pod, code):
        return likeness(f"{target}: pod {pod} exited with code {code} at 2026-01-05 12:0{len(pod)}:00 UTC")

    assert crash("oslo/shop", "web-7d9c", 1) == crash("rome/till", "web-x2k4f", 1)
    assert crash("oslo/shop", "web-7d9c", 1) != crash("oslo/shop", "web-7d9c", 137)
    assert likeness("Secret/keys was deleted") != likeness("Secret/banner was deleted")


def test_status_names_the_few_and_counts_the_many(waiting):
    status = waiting.status("shop")
    shown = text(app_lines(status, everything=False))

    assert len(shown.splitlines()) < 30
    assert shown.index(f"{large.SICK}/shop ✗ unhealthy") < shown.index(
        "41 targets ? unknown 1 such as store-"
    )
    assert f"{large.HELD}/shop ✓ healthy 1 for 2m; {large.HELD} is held by its operator" in shown
    assert "77 targets ✓ healthy 1 --all lists them" in shown
    assert "41 clusters ? unknown" in shown
    assert text(app_lines(status, everything=True)).count("/shop ") >= STORES
    assert len(status.to_json()["apps"][0]["environments"][1]["targets"]) == STORES


def test_a_status_that_is_narrowed_has_the_state_of_those_targets(waiting):
    def prod(cluster):
        states, only = waiting.fleet.partition_state.apps, TargetFilter.of([cluster], None)
        (there,) = view_status(states, waiting.fleet.world(), None, only=only).apps[0].environments
        return there.state, len(there.targets), [one.state for one in there.findings]

    assert prod("store-2") == ("healthy", 1, ["waiting"])
    assert prod("store-9*") == ("unhealthy", 11, ["waiting", "unhealthy"])


def test_a_search_takes_parts_of_names_unless_a_slash_ends_the_cluster():
    names = ["us-1/shop", "us-10/shop", "aus-1/till"]

    def found(words):
        return list(filter(TargetFilter.searching(words).takes, names))

    assert (found("US-1"), found("us-1/"), found("/ti"), found("[")) == (names, names[:1], names[2:], [])


def test_many_apps_are_counted_after_those_that_need_someone():
    scene = large.many_apps(60)
    large.fall_silent(scene, ["eu"])

    shown = text(fleet_lines(scene.status(), everything=False)).splitlines()

    assert [one.split()[0] for one in shown[:3]] == ["APP", "app-0059", "app-0058"]
    assert shown[4].startswith("58 apps ? prod: unknown app-0000, ")
    assert len(shown) < 25
    assert text(fleet_lines(scene.status(), everything=True)).count("\napp-00") >= 60
    assert len(scene.status("app-001*").apps) == 10


def test_a_finding_for_each_target_is_given_once_with_their_number():
    scene = large.many_targets(40)
    scene.pipeline("name: prod, targets: [store-0/shop]")

    shown = text(app_lines(scene.status("shop", "prod"), everything=False))

    assert shown.count("is left behind") == 1
    assert "and 38 more like it; --all lists them" in shown


def test_a_long_finding_keeps_its_odd_lines_and_its_last():
    details = [f"{name}/shop: Deployment/web: spec.replicas" for name in stores(500)]
    details.insert(250, "store-9/shop: Secret/keys was deleted")
    details += [f"{name}/shop: {'x' * number}" for number, name in enumerate(stores(100), 1)]
    whole = Finding(state="drifted", headline="", details=[*details, "nothing was rolled back"])

    short = shortened(whole, "see there").details

    assert short[:3] == [details[0], "  and 499 more like it; see there", details[250]]
    assert (short[-1], len(short)) == ("nothing was rolled back", 42)
    assert "and 63 other lines; see there" in short


def test_a_deletion_on_one_target_comes_before_what_all_the_others_do(waiting):
    shown = text(diff_lines(waiting.diff("2", "prod"), summary=False, extent=Extent.FIRST_DIFFS))

    assert shown.index("- pruned PersistentVolumeClaim/web") < shown.index(
        "118 targets (such as store-0/shop"
    )
    assert f"not prepared, so not shown:\n{large.SILENT}/shop ? unknown" in shown
    assert len(shown) < 1000


def config_map(diff, name="menu"):
    return Change(step="deploy", api_version="v1", kind="ConfigMap", name=name, effect="changed", diff=diff)


def test_diffs_that_differ_only_in_their_clusters_name_are_one(waiting):
    def changes_at(target):
        odd = "\n+ debug: true" * (target == "store-77/shop")
        return [config_map(f"+ host: {target.partition('/')[0]}.example{odd}")]

    diff = waiting.diff("2", "prod", changes_at)
    shown = text(diff_lines(diff, summary=False, extent=Extent.FIRST_DIFFS))

    assert len(diff.environments[0].groups) == STORES - 1
    assert "118 targets" in shown
    assert "differ only in their own cluster's name and registry" in shown
    assert (shown.count("+ host"), shown.count("+ debug")) == (2, 1)


def test_of_many_diffs_one_of_each_kind_is_shown_and_the_rest_are_summed_up(waiting):
    def changes_at(target):
        odd = [config_map("+ a", "other")] * (target == "store-77/shop")
        return [config_map(f"+ seed: {target[::-1]}"), *odd]

    diff = waiting.diff("2", "prod", changes_at)
    shown = text(diff_lines(diff, summary=False, extent=Extent.FIRST_DIFFS))

    assert "ConfigMap/other" in shown
    assert "not shown: 107 other diffs on 107 targets, in all: 107 changed; --all shows them" in shown
    assert text(diff_lines(diff, summary=False)).count("+ seed") == STORES - 1


def test_a_rollout_is_followed_by_counts_and_its_troubles(capsys):
    scene, log = large.many_targets(STORES), Log()
    scene.do(f"agent {large.HELD} is-released", f"agent {large.SILENT} starts")
    scene.fleet.listeners.append(lambda _: log.draw(scene.verdict("2").environments, ""))
    scene.do("as ann approve shop 2 --env prod")

    running = text(why_lines(scene.why("2", "prod")))
    assert running.index(f"{large.SLOW}/shop ● applying wave 2") < running.index("targets ○ prepared wave 3")
    assert len(picture(scene.verdict("2").environments, "").plain.splitlines()) < 10
    scene.do("fault 2 crashes", f"fault 2 crashes {large.SLOW}")

    logged = capsys.readouterr().err
    assert f"prod {large.SLOW}/shop: failed: Deployment/web: its pods crash" in logged
    assert logged.count("/shop: failed") <= MOST_LISTED
    assert " failed, " in logged.rpartition("prod targets: ")[2]
    assert len(logged.splitlines()) < 60


def test_watch_counts_what_many_targets_do_and_loses_none(waiting):
    events, now = waiting.history(EVENTS, "prod", "1"), datetime.now(UTC)
    counter = EventCounter()

    told = [one for event in events for one in counter.lines_for([event], now)]
    told += counter.lines_for([], now + timedelta(seconds=5))

    more = (one.summary.partition("(and ")[2].partition(" more like it")[0] for one in told)
    assert len(told) + sum(map(int, filter(None, more))) == len(events)
    assert len(told) < len(events) / 5
    assert {"unhealthy", "succeeded"} <= {one.event for one in told}


def test_where_counts_targets_by_release_and_names_one_in_doubt():
    now = datetime.now(UTC)
    same = {
        "app": "shop",
        "version": "1",
        "environment": "prod",
        "namespace": "shop",
        "found": "web@sha256:1",
    }
    arrival = Arrival(time=now, version="1", kind="release")
    placements = [
        Placement(cluster=name, arrival=arrival, remark="its apply failed" * (name == "store-77"), **same)
        for name in stores(STORES)
    ]
    view = Whereabouts(search="web", time=now, placements=placements)

    _, _, doubtful, others = text(where_lines(view)).splitlines()

    assert (doubtful.split()[0], doubtful.endswith("its apply failed")) == ("store-77/shop", True)
    assert others.startswith("119 targets shop 1 prod")
    assert len(where_lines(view, everything=True)) == STORES + 2


@pytest.mark.parametrize(
    ("state", "usual", "odd"),
    [
        ("unhealthy", ["is unhealthy in dev on lab/dev"], ["is unhealthy in prod on us/prod"]),
        ("drifted", ["has drifted in test1"], ["has drifted in prod1"]),
        (
            "waiting",
            ["is waiting in prod", "soak", "frozen"],
            ["is waiting in prod", "soak", "needs approval"],
        ),
    ],
)
def test_a_finding_in_another_environment_or_with_another_cause_is_not_like_the_rest(state, usual, odd):
    def finding(app, headline, *details):
        return app, Finding(state=state, headline=f"{app} {headline}", details=list(details))

    found = [*(finding(f"app-{number}", *usual) for number in range(20)), finding("till", *odd)]

    assert group_findings(found, "")[1:] == found[-1:]


def test_targets_on_their_way_to_different_releases_are_not_alike():
    ordered = ["a1b2c3d"] * 20 + ["e4f5a6b"]
    targets = [TargetStatus(target="us/shop", state="updating", ordered=one) for one in ordered]

    assert [len(one.members) for one in group_targets(targets)] == [20, 1]


def test_a_narrowed_diff_has_nothing_to_approve_with(waiting):
    def offer(only):
        (prod,) = view_diff(waiting.state(), "2", waiting.fleet.world(), {}, ["prod"], only).environments
        return bool(prod.plan), any("approve" in one for one in prod.next)

    assert (offer(None), offer(TargetFilter.of(["store-2"], None))) == ((True, True), (False, False))


def happenings(event, names, began=timedelta(), apart=timedelta(seconds=1)):
    first = datetime(2026, 1, 5, tzinfo=UTC) + began
    same = {"event": event, "app": "shop", "chain": "shop", "position": 1}
    return [
        HistoryEvent(
            time=first + number * apart, summary=f"{name}/shop {event}", target=f"{name}/shop", **same
        )
        for number, name in enumerate(names)
    ]


def test_watch_ends_on_what_happened_last_at_a_target():
    events = [
        *happenings("recovered", stores(20)),
        *happenings("unhealthy", ["store-19"], timedelta(seconds=20)),
    ]
    counter, now = EventCounter(), datetime.now(UTC)

    told = [*counter.lines_for(events, now), *counter.lines_for([], now + timedelta(seconds=5))]

    assert [one.event for one in told if one.target == "store-19/shop"] == ["recovered", "unhealthy"]


def test_history_counts_a_flood_but_not_what_happens_now_and_then():
    flood = happenings("drifted", stores(500))
    later = happenings("drifted", stores(20), timedelta(days=1), timedelta(hours=1))

    shown = with_counts([*flood, *later])

    assert shown[MOST_LISTED].summary == "store-499/shop drifted (and 487 more like it; --event lists them)"
    assert (shown[:MOST_LISTED], shown[MOST_LISTED + 1 :]) == (flood[:MOST_LISTED], later)


def test_a_recall_counts_the_silent_and_names_the_one_that_is_held():
    scene = large.recalled(40, stores(19, 40))
    (view,) = view_recalls(scene.fleet.partition_state.apps, scene.fleet.world()).recalls

    shown = text(recall_lines(view))

    assert shown.count("has been silent") == 1
    assert "and likewise on 20 more targets in prod, of shop; -o json lists them" in shown
    assert f"{large.HELD} is held by its operator" in shown
    stops = [
        StoppedRollout(app=f"app-{one}", version="1", environment="prod" if one else "dev")
        for one in range(99)
    ]
    assert stops_in_words(view.model_copy(update={"stops": stops})) == [
        "app-0 1 in dev",
        "app-1 1, app-2 1, app-3 1, app-4 1, app-5 1 and 93 more in prod",
    ]


def test_many_products_and_members_are_counted_after_those_that_wait():
    scene = large.many_products(52)
    why = ProductViewer("whole", scene.fleet.partition_state.apps, scene.fleet.world()).why("2", ["prod"])

    status, members = text(fleet_lines(scene.status(), everything=False)), text(product_why_lines(why))

    assert (status.splitlines()[1].split()[0], status.count("PRODUCT")) == ("whole", 1)
    assert "52 products" in status
    assert members.index("app-0051") < members.index("51 apps")
    assert text(fleet_lines(scene.status(), everything=True)).count("PRODUCT") == 53
    assert text(product_why_lines(why, everything=True)).count(" app-00") >= 52

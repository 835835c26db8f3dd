"""One small history, whose figures are worked out by hand in the comments."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.rules.fleet import MONDAY_NOON
from towpath.cli.terminal.surveys import delivery_lines
from towpath.client import surveys
from towpath.model.errors import InputError
from towpath.model.events.facts import ReleaseArchived
from towpath.rules.decide import RECENT_RELEASES
from towpath.views.reports.delivery import DeliveryMeter

HOUR = 3600


@pytest.fixture
def meter(scene):
    scene.do("identity ann\n  roles: [approve]")
    scene.pipeline("name: dev, targets: [lab/shop]", "name: prod, targets: [us/shop], approval: {}")
    approve = "as ann approve shop {} --env prod".format
    scene.do("release shop 1", "wait 1h", approve(1))  # Hour 1: 1 is in prod, after 1 h.
    scene.do("release shop 2", "wait 3h", approve(2))  # Hour 4: 2 is, after 3 h.
    scene.do("wait 2h", "rollback shop --env prod")  # Hour 6: 2 has failed, and is undone after 2 h.
    scene.do("release shop 3", "release shop 4", "fault 4 crashes us")
    scene.do("wait 4h", approve(4))  # Hour 10: 4 fails, and 3 never starts.
    scene.do("release shop 5", "fault 5 crashes us", "wait 1h", approve(5))  # Hour 11: so does 5.
    scene.do("freeze shop --env prod --for 5h", "release shop 6", "wait 2h", approve(6))
    scene.do("wait 3h")  # Hour 16: 6 is in prod, after 5 h, and ends the outage of 6 h.
    scene.do("wait 14h", "fault 7 crashes lab", "release shop 7")  # Hour 30: dev breaks, and stays so.
    meter = DeliveryMeter()
    for event in scene.events("shop"):
        meter.take(event)
    return meter


def hours(lengths):
    return lengths.count, lengths.median_seconds / HOUR, lengths.p90_seconds / HOUR


def test_the_figures_are_those_worked_out_by_hand(meter):
    report = meter.report("shop", MONDAY_NOON, MONDAY_NOON + timedelta(days=14))
    dev, prod = report.environments

    assert (prod.changes, prod.deployments, prod.deployments_per_week) == (5, 3, 1.5)
    assert hours(prod.lead_time) == (3, 3, 5)
    assert (prod.failures, prod.change_failure_rate) == (3, 0.6)
    assert (hours(prod.time_to_restore), prod.unrestored) == ((2, 4, 6), 0)
    assert (dev.changes, dev.deployments_per_week, dev.failures, dev.unrestored) == (7, 3, 1, 1)
    assert [(one.good, one.failed) for one in dev.intervals[:3]] == [(6, 0), (0, 1), (0, 0)]
    # Approval took 1, 3, 4, 1 and 2 hours, and the freeze 5.
    waits = [(one.environment, one.gate, one.waits.total_seconds / HOUR) for one in report.longest_waits]
    assert waits == [("prod", "approval", 11), ("prod", "freeze", 5)]
    assert "Change failure rate 60% 3 of 5" in [" ".join(one.plain.split()) for one in delivery_lines(report)]


def test_a_period_counts_the_changes_that_began_in_it(meter):
    report = meter.report(
        "shop", MONDAY_NOON + timedelta(hours=3), MONDAY_NOON + timedelta(hours=5), ["prod"]
    )

    (prod,) = report.environments
    assert (prod.changes, prod.failures, hours(prod.time_to_restore)) == (1, 1, (1, 2, 2))


# 2 goes in at hour 0, and each step takes an hour. The number is the hour at which the outage ends.
OUTAGES = {
    "a local rollback": ("", ["agent eu rolls-back 1"], 1),
    "a local rollback that fails": ("", ["agent eu fails-to-roll-back 1"], None),
    "a local rollback at each cluster": ("", ["agent eu rolls-back 1", "agent us rolls-back 1"], 2),
    "a local rollback that is heard of late": (
        "",
        ["coordinator stops", "agent eu rolls-back 1", "coordinator starts"],
        2,
    ),
    "a local rollback where it did not fail": ("us", ["agent eu rolls-back 1"], None),
    "a local rollback where it failed": ("eu", ["agent eu rolls-back 1"], 1),
    "a rollback that misses a cluster": ("", ["agent eu stops", "rollback shop --env prod"], None),
    "that cluster's return": ("", ["agent eu stops", "rollback shop --env prod", "agent eu starts"], 3),
    "a rollback of the wrong cluster": ("eu", ["rollback shop --env prod --cluster us"], None),
    "a rollback of the right cluster": ("eu", ["rollback shop --env prod --cluster eu"], 1),
    "a second rollback to the same": ("", ["rollback shop --env prod", "rollback shop --env prod --to 1"], 1),
}


@pytest.mark.parametrize(("crashes_on", "steps", "end"), OUTAGES.values(), ids=OUTAGES)
def test_an_outage_ends_when_its_last_target_is_repaired(scene, crashes_on, steps, end):
    scene.pipeline("name: prod, targets: [us/shop, eu/shop]")
    scene.do("release shop 1", *([f"fault 2 crashes {crashes_on}"] if crashes_on else []), "release shop 2")
    for step in steps:
        scene.fleet.wait(timedelta(hours=1), most_ticks=1)
        scene.do(step)
    meter = DeliveryMeter()
    for event in scene.events("shop"):
        meter.take(event)

    (prod,) = meter.report("shop", MONDAY_NOON, MONDAY_NOON + timedelta(days=1)).environments

    assert (prod.failures, prod.unrestored) == (1, int(end is None))
    assert (prod.time_to_restore and hours(prod.time_to_restore)) == (end and (1, end, end))


def test_the_time_before_someone_promotes_is_a_wait(scene):
    scene.pipeline("name: dev, targets: [lab/shop]", "name: prod, targets: [us/shop], start: manual")
    scene.do("release shop 1", "wait 7h", "promote shop 1 --env prod")
    meter = DeliveryMeter()
    for event in scene.events("shop"):
        meter.take(event)

    (wait,) = meter.report(None, MONDAY_NOON, MONDAY_NOON + timedelta(days=1)).longest_waits
    assert (wait.environment, wait.gate, wait.waits.total_seconds) == ("prod", "start", 7 * HOUR)


async def test_a_product_has_the_figures_of_its_members(scene, monkeypatch):
    async def replay(installation, apps, wanted, take):
        for event in scene.events(*apps):
            take(event)

    monkeypatch.setattr(surveys, "replay", replay)
    for app in ("shop", "cart", "blog"):
        scene.pipeline(f"name: prod, targets: [us/{app}]", app=app)
        scene.do(f"release {app} 1")
    scene.do("product store\n  apps: [shop, cart]")
    states, world = scene.fleet.partition_state.apps, scene.fleet.world()

    report = await surveys.measure_delivery(None, states, world, "store", MONDAY_NOON, None, ())

    assert [one.deployments for one in report.environments] == [2]


async def test_a_period_that_would_begin_before_the_calendar_is_refused():
    with pytest.raises(InputError, match="until: needs a date from 1970 on"):
        await surveys.measure_delivery(None, {}, None, None, None, datetime(1, 1, 2, tzinfo=UTC), ())


def test_an_archived_release_that_comes_back_and_is_rolled_back_has_failed(scene):
    scene.pipeline("name: prod, targets: [us/shop]")
    for number in range(1, RECENT_RELEASES + 4):
        scene.do(f"release shop {number}", "wait 1h")
    scene.do("rollback shop --env prod --to 2", "wait 1h", "rollback shop --env prod --to 1")
    meter, events = DeliveryMeter(), list(scene.events("shop"))
    for event in events:
        meter.take(event)

    assert "2" in [one.data.state.release.version for one in events if isinstance(one.data, ReleaseArchived)]
    (prod,) = meter.report("shop", MONDAY_NOON, MONDAY_NOON + timedelta(minutes=90)).environments
    assert (prod.changes, prod.failures) == (2, 1)
    # It was replaced long before, so no outage runs from its start.
    assert (prod.time_to_restore, prod.unrestored) == (None, 0)


def test_a_wait_keeps_its_gate_across_a_rename(scene):
    scene.pipeline("name: prod, targets: [us/shop], requireChecks: [e2e]")
    scene.do("release shop 1", "check shop 1 e2e --env prod --pass", "release shop 2", "wait 2h")
    scene.pipeline("name: live, targets: [us/shop], requireChecks: [e2e]")
    scene.do("wait 1h", "check shop 2 e2e --env live --pass")
    meter = DeliveryMeter()
    for event in scene.events("shop"):
        meter.take(event)

    waits = meter.report("shop", MONDAY_NOON, MONDAY_NOON + timedelta(days=1)).longest_waits
    assert [(one.environment, one.gate, one.waits.total_seconds / HOUR) for one in waits] == [
        ("live", "checks", 3)
    ]

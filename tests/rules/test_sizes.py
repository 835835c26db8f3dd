"""What the rules do for one status, or for one cluster that returns, does not grow with the others."""

import sys
from unittest import mock

import pytest

from tests.rules.commands import run
from tests.rules.fleet import Fleet
from towpath.rules.discovery.verdicts import latest_release
from towpath.rules.engine import Engine


def fleet_of(clusters, policy="{}"):
    fleet = Fleet()
    for number in range(clusters):
        run(fleet, f"cluster c{number}")
    targets = "[{clusters: {}, namespace: shop}]"
    run(fleet, f"pipeline shop\n  environments: [{{name: prod, targets: {targets}, rollout: {policy}}}]")
    return fleet


class Calls:
    """Counts the function calls within one method of the engine."""

    def __init__(self, name):
        self.count, method = 0, getattr(Engine, name)

        def counted(*arguments):
            sys.setprofile(self._note)
            try:
                return method(*arguments)
            finally:
                sys.setprofile(None)

        self.patch = mock.patch.object(Engine, name, counted)

    def _note(self, frame, event, _):
        self.count += event == "call"


def calls_of_a_mass_return(clusters, method, meanwhile):
    fleet = fleet_of(clusters, "{quorum: 1}")
    away = [f"c{number}" for number in range(1, clusters)]
    for command in ("images acme/web:1", "release shop 1", "push", "images acme/web:2"):
        run(fleet, command)
    for name in away:
        fleet.agents[name].stop()
    run(fleet, "wait 2m")
    run(fleet, "release shop 2")
    run(fleet, meanwhile)
    calls = Calls(method)
    with calls.patch:
        for name in away:
            fleet.agents[name].start()
        run(fleet, "wait 1m")
    targets = fleet.partition_state.app("shop").environment("prod").targets.values()
    assert [one.kind for one in targets if one.order.is_good].count("catch-up") == len(away)
    return calls.count


@pytest.mark.parametrize(
    ("method", "meanwhile"),
    [("status", "wait 1s"), ("advance", "wait 1s"), ("advance", "recall --image sha256:1.1 --reason flaw")],
)
def test_clusters_that_return_at_once_cost_in_proportion_to_their_number(method, meanwhile):
    few, many = (calls_of_a_mass_return(clusters, method, meanwhile) for clusters in (11, 41))
    assert many < 4.4 * few


@pytest.mark.parametrize("limit", ["RECENT_TARGETS", "RECENT_RELEASES"])
def test_the_release_that_discovery_builds_on_is_kept_however_many_targets_other_branches_have(limit):
    fleet = fleet_of(2)
    with mock.patch(f"towpath.rules.decide.{limit}", 2):
        run(fleet, "release shop 1")
        for version in range(2, 6):
            run(fleet, f"release shop {version} --origin-ref feature")
    state = fleet.partition_state.app("shop")
    assert (list(state.archived), latest_release(state).release.version) == (["2", "3"], "1")


def test_a_release_that_waits_for_trust_is_kept_however_many_targets_later_ones_have():
    fleet = fleet_of(2)
    run(fleet, "identity kim\n  {groups: [committers], roles: [approve]}")
    qa = "{name: qa, targets: [{clusters: {}, namespace: qa}], start: [{refs: [feature]}]}"
    lab = "{name: lab, targets: [c0/lab], start: [{refs: [feature], trust: [committers]}]}"
    run(fleet, f"pipeline shop\n  environments: [{qa}, {lab}]")
    with mock.patch("towpath.rules.decide.RECENT_TARGETS", 2):
        for version in "1234":
            run(fleet, f"release shop {version} --origin-ref feature --origin-commit {version * 40}")
        assert run(fleet, f"as kim trust shop {'1' * 40}").accepted
    assert fleet.partition_state.app("shop").environment("lab").current.version == "1"


def test_a_plan_whose_answer_would_exceed_a_record_is_refused():
    fleet, asking = fleet_of(10), f"plan shop --commit {'a' * 40}"
    with mock.patch("towpath.rules.requests.plan.LARGEST_ANSWER", 500):
        answer = run(fleet, asking)
    assert not answer.accepted and "give --env" in answer.message and not fleet.plan_reports
    assert run(fleet, asking).accepted


def test_fewer_releases_are_kept_of_an_app_with_many_targets():
    fleet = fleet_of(5)
    with mock.patch("towpath.rules.decide.RECENT_TARGETS", 15):
        for version in range(1, 7):
            run(fleet, f"release shop {version}")
        state = fleet.partition_state.app("shop")
        assert (list(state.archived), list(state.releases)) == (["1", "2", "3"], ["4", "5", "6"])
        assert run(fleet, "rollback shop --env prod --to 1").accepted
    assert fleet.partition_state.app("shop").environment("prod").current.version == "1"

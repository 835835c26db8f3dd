"""What the rules keep to save time follows each change of what it was worked out from."""

from tests.rules.commands import run
from tests.rules.fleet import Fleet, through_json
from tests.views.conftest import ScenarioState
from towpath.rules.config.definition import define
from towpath.views.history.archive import with_archived

PIPELINE = "pipeline shop\n  environments: [{{name: prod, targets: [{}]}}]\n"


def fleet_after(*commands):
    fleet = Fleet()
    for command in (PIPELINE.format("us/shop"), *commands):
        run(fleet, command)
    return fleet


def test_a_definition_outlasts_a_freeze_but_no_change_of_documents():
    fleet = fleet_after()
    first = fleet.configuration
    defined = define(first, "shop", "prod")
    run(fleet, "freeze shop --reason audit")
    assert fleet.configuration.freezes and define(fleet.configuration, "shop", "prod") is defined
    run(fleet, PIPELINE.format("eu/shop"))
    assert [one.name for one in define(fleet.configuration, "shop", "prod").targets] == ["eu/shop"]
    assert [one.name for one in define(first, "shop", "prod").targets] == ["us/shop"]


def test_a_copy_of_a_state_has_open_rollouts_of_its_own():
    state = fleet_after("fault 1 hangs", "release shop 1").partition_state.app("shop")
    [running] = state.open_rollouts()
    other = running.model_copy(update={"version": "2"})
    assert state.model_copy(update={"rollouts": {other.id: other}}).open_rollouts() == [other]
    deep = state.model_copy(deep=True)
    deep.rollouts[running.id].ended = running.opened
    assert (deep.open_rollouts(), state.open_rollouts()) == ([], [running])
    assert through_json(state) == state


def test_a_state_with_its_archived_releases_knows_their_digests():
    scene = ScenarioState()
    scene.fleet = fleet_after("images acme/web:1", *(f"release shop {number}" for number in range(1, 24)))
    state = scene.fleet.partition_state.app("shop")
    assert "1" in state.archived and not state.digests_reported("1")
    assert with_archived(state, ["1"], scene.events("shop")).digests_reported("1") == {"sha256:1.1"}

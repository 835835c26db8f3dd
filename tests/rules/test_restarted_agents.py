"""An agent that restarts without its cache answers the prepares that still stand once more."""

import pytest

from tests.rules.commands import run
from tests.rules.fleet import Fleet

PIPELINE = """pipeline shop
  environments:
    - {name: prod, targets: [us/shop], approval: {}}
"""


def answer_again(fleet, restarts, render):
    """Gives the first answer."""
    last = fleet.statuses[-1]
    status, made = last.data, last.data.report.preparation
    report = status.report.model_copy(
        update={"preparation": made.model_copy(update={"render": render or made.render})}
    )
    again = {"report": report, "boot": status.boot + restarts, "counter": status.counter + 1}
    fleet.take_status(last.model_copy(update={"data": status.model_copy(update=again)}))
    return status


@pytest.mark.parametrize(
    ("restarts", "render", "is_ordered_anew"), [(1, "other", True), (1, None, False), (0, "other", False)]
)
def test_a_waiting_release_is_prepared_anew_if_it_now_renders_otherwise(restarts, render, is_ordered_anew):
    fleet = Fleet()
    for command in (PIPELINE, "release shop 1"):
        run(fleet, command)
    status = answer_again(fleet, restarts, render)
    leg = fleet.partition_state.app("shop").rollout_of("1", "prod").legs["us/shop"]
    assert (leg.prepare.id != status.promotion) == is_ordered_anew
    assert leg.preparation in (None, status.report.preparation), "the second answer itself never counts"


@pytest.mark.parametrize(("render", "phase"), [("other", "preparing"), (None, "succeeded")])
def test_a_quorum_needs_a_new_approval_if_a_target_renders_otherwise_and_then_falls_silent(render, phase):
    fleet = Fleet()
    pipeline = """pipeline shop
      environments:
        - {name: prod, targets: [eu/shop, us/shop], rollout: {quorum: 1}, approval: {allowSelf: true}}
    """
    for command in (pipeline, "freeze shop --reason audit", "release shop 1", "approve shop 1 --env prod"):
        assert run(fleet, command).accepted
    fleet.agents[answer_again(fleet, 1, render).cluster].stop()
    for command in ("wait 5m", "unfreeze shop --all"):
        run(fleet, command)
    rollout = fleet.partition_state.app("shop").rollout_of("1", "prod")
    assert rollout.phase == phase
    assert [wait.gate for wait in rollout.waits] == ["approval"] * (phase == "preparing")

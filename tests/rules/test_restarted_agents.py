"""An agent that restarts without its cache answers the prepares that still stand once more."""

import pytest

from tests.rules.commands import run
from tests.rules.fleet import Fleet

PIPELINE = """pipeline shop
  environments:
    - {name: prod, targets: [us/shop], approval: {}}
"""


@pytest.mark.parametrize(
    ("restarts", "render", "is_ordered_anew"), [(1, "other", True), (1, None, False), (0, "other", False)]
)
def test_a_waiting_release_is_prepared_anew_if_it_now_renders_otherwise(restarts, render, is_ordered_anew):
    fleet = Fleet()
    for command in (PIPELINE, "release shop 1"):
        run(fleet, command)
    last, state = fleet.statuses[-1], fleet.partition_state.app("shop")
    status, made = last.data, last.data.report.preparation
    report = status.report.model_copy(
        update={"preparation": made.model_copy(update={"render": render or made.render})}
    )
    again = {"report": report, "boot": status.boot + restarts, "counter": status.counter + 1}
    fleet.take_status(last.model_copy(update={"data": status.model_copy(update=again)}))
    leg = state.rollout_of("1", "prod").legs["us/shop"]
    assert (leg.prepare.id != status.promotion) == is_ordered_anew
    assert leg.preparation in (None, made), "the second answer itself never counts"

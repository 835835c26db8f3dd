"""Seeded random histories, checked at every step against `simulation.model`. A failure prints its history."""

import pytest

from tests.simulation import driver
from tests.simulation.history import History
from tests.simulation.model import BrokenPromise
from tests.support.seeds import seeds
from towpath.agent.apply import execution
from towpath.model.events.requests import Lifting
from towpath.model.state.risk import is_risky
from towpath.rules import world
from towpath.rules.auth.access import Principal
from towpath.rules.evolve import rollouts
from towpath.rules.gates import approval, table, window
from towpath.rules.gates.freeze import frozen
from towpath.rules.gates.suspension import suspended
from towpath.rules.recalls import enforcement
from towpath.rules.recalls.coverage import Coverage, leaves_recalled
from towpath.rules.requests import system
from towpath.rules.rollout import failure, lag, orders, preparation, progress, statuses
from towpath.rules.rollout import orders as modes
from towpath.rules.rollout import progress as running

SEEDS = seeds(200)
# Each batch stays far below the time limit on a busy machine. Those of a long run spread over the workers.
BATCH_SIZE = 20
BATCHES = [
    pytest.param(first, marks=[pytest.mark.xdist_group(str(first))] * (len(SEEDS) > 200))
    for first in SEEDS[::BATCH_SIZE]
]


@pytest.mark.parametrize("first", BATCHES)
def test_no_history_breaks_a_promise(first):
    for seed in range(first, min(first + BATCH_SIZE, SEEDS.stop)):
        history = History(seed)
        try:
            history.run()
        except Exception as error:
            error.add_note(f"{history.told()}\n\nTo repeat it: HISTORIES={seed}:{seed + 1}")
            raise


def _nothing(*_, **__):
    return None


def _none_of_them(*_, **__):
    return []


async def _no_changes(*_, **__):
    return []


def _yields_nothing(*_, **__):
    yield from ()


def _yes(*_, **__):
    return True


def _no(*_, **__):
    return False


def _in_utc(window, labels):
    return window.model_copy(update={"timezone": "UTC"})


def _no_entries(*_, **__):
    return {}


def _is_of_the_same_scope(new, old):
    return new.scope_key == old.scope_key


def _none_for_a_removal(entry):
    """It runs among the names of `table`."""
    return () if entry.is_removal else BEFORE_CATCH_UP if entry.rollout.kind == "catch-up" else BEFORE_START  # noqa: F821


GATES = {gate.judge.__name__: gate.judge for gate in table.BEFORE_START}

# The promise that must be seen broken, the rule, what it is replaced with, and the seed to search from.
SABOTAGE = [
    ("ref", GATES["ref"], _nothing, 4),
    ("trust", GATES["trust"], _nothing, 13),
    ("after", GATES["after"], _nothing, 3),
    ("start|an older release|a rollback sticks", GATES["start"], _nothing, 15),
    ("annotations", GATES["annotations"], _nothing, 25),
    ("approval", GATES["approval"], _nothing, 0),
    ("approval", preparation._change_since_approval, _nothing, 72),
    ("soak", GATES["soak"], _nothing, 9),
    ("soak|pause", world.World.has_stayed_healthy, _yes, 0),
    ("freeze", frozen, _nothing, 12),
    ("freeze|suspension", running._Run._withdraw_unbegun, _none_of_them, 13),
    ("freeze", system._covers, _is_of_the_same_scope, 22),
    ("freeze|suspension", Lifting.ends, _yes, 10),
    ("suspension", suspended, _nothing, 2),
    ("suspension", failure._obstacle, _nothing, 422),
    ("a suspension stops repair", modes.change_modes, _none_of_them, 2),
    ("a rollback restores the last good rollout", rollouts._replaced_by, _no_entries, 19),
    ("an approval covers the changes", preparation._changes_something_else, _nothing, 396),
    ("a removal", table.gates_before_start, _none_for_a_removal, 63),
    ("nothing brings back", Coverage.suspects, _none_of_them, 9),
    ("a recall takes it away", enforcement.due_to_go_back, _no_entries, 2),
    ("a recall takes it away", leaves_recalled, _nothing, 41),
    ("window", GATES["window"], _nothing, 7),
    ("window: no target", running._Run._is_in_window, _yes, 16),
    ("window: no target", window.localised, _in_utc, 1),
    ("checks", GATES["checks"], _nothing, 1),
    ("checks: only from", Principal.may_check, _yes, 56),
    ("checks", rollouts._spend_checks, _nothing, 51),
    ("approval", is_risky, _no, 1),
    ("approval", approval._changes_images, _no, 1),
    ("dependsOn", GATES["depends_on"], _nothing, 2),
    ("recovery", GATES["recovery"], _nothing, 40),
    ("rollback sticks", statuses._make_local_rollbacks_stick, _none_of_them, 25),
    ("no object is orphaned", driver.MemoryDriver._prune, _no_changes, 0),
    ("nothing begins|freeze", execution.Execution.withdraw, _nothing, 4),
    ("pause", running._Run._unproven, _none_of_them, 0),
    ("no false green|a wave waits|the steps before", progress.WaveProgress.is_done, _yes, 0),
    ("nothing begins|no order is left", orders._withdrawals, _yields_nothing, 4),
    ("ends on the current release", lag.targets_behind, _none_of_them, 0),
]


@pytest.mark.parametrize(
    ("promise", "rule", "broken", "first"), SABOTAGE, ids=[rule.__name__ for _, rule, *_ in SABOTAGE]
)
def test_a_rule_that_is_broken_on_purpose_is_caught(promise, rule, broken, first, monkeypatch):
    # Its code is swapped, not its name: the tables of gates hold the functions themselves.
    monkeypatch.setattr(rule, "__code__", broken.__code__)
    with pytest.raises(BrokenPromise, match=promise):
        for seed in range(first, first + 500):
            print(f"seed {seed}")
            History(seed).run()


def test_a_waiting_promotion_keeps_nothing_recalled_where_the_rollback_ran_out_of_time():
    history = History(14650)
    history.run()
    assert "a target must first catch up, to drop what is recalled" in history.told()


@pytest.mark.parametrize(("seed", "kind"), [(25076, "remove"), (36341, "dry-run")])
def test_preparing_something_else_leaves_the_plan_that_waives_a_releases_approval(seed, kind):
    history = History(seed)
    history.run()
    _, _, afterwards = history.told().partition(f"shop 1 in dev ({kind}): prepare")
    assert "shop 1 in dev: needs no approval" in afterwards


def test_a_long_queue_gets_through_hourly_windows():
    history = History(27056)
    history.run()
    assert "shop 12 in dev: SUCCEEDED" in history.told()


def test_a_restore_owes_nothing_to_a_cluster_where_the_app_is_suspended():
    history = History(96572)
    history.run()
    assert "eu/dev was not rolled back: the app is suspended there" in history.told()


def test_a_first_wave_that_was_replaced_and_begins_late_is_not_a_later_wave():
    history = History(98965)
    history.run()
    assert "drops ap/dev: its cluster was suspended\nshop 3 in dev: apply eu/dev" in history.told()

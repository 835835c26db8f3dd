"""Seeded random histories of a product, checked against `simulation.product_model`."""

import pytest

from tests.simulation.model import BrokenPromise
from tests.simulation.product_history import ProductHistory
from tests.support.seeds import seeds
from towpath.rules.evolve import products
from towpath.rules.gates import approval, checks, product, window
from towpath.rules.products import bulletins, member, order, rollout
from towpath.rules.recalls.coverage import Coverage
from towpath.rules.rollout import progress

SEEDS = seeds(6)
BATCH_SIZE = 20


@pytest.mark.parametrize("first", SEEDS[::BATCH_SIZE])
def test_no_history_of_a_product_breaks_a_promise(first):
    for seed in range(first, min(first + BATCH_SIZE, SEEDS.stop)):
        history = ProductHistory(seed)
        try:
            history.run()
        except Exception as error:
            error.add_note(f"{history.told()}\n\nTo repeat it: HISTORIES={seed}:{seed + 1}")
            raise


def _nothing(*_, **__):
    return None


def _none_of_them(*_, **__):
    return []


def _yes(*_, **__):
    return True


def _all_at_once(_configuration, apps, _environment):
    return [list(apps)]


def _only_its_own_turns(_product, rollout):
    return dict(rollout.turns)


def _any_word_will_do(self, apps):
    return all(app in self._standings for app in apps)


# The promise that must be seen broken, the rule, what it is replaced with, and the seed to search from.
SABOTAGE = [
    ("until all have prepared", product.product, _nothing, 0),
    ("all their gates are open|exactly those plans", rollout._Run._waits_of, _none_of_them, 0),
    ("all their gates are open|exactly those plans", rollout._Run._has_heard, _any_word_will_do, 0),
    ("exactly those plans", rollout._Run._change_since_approval, _nothing, 52),
    ("serves no member alone", member._void_unused_approvals, _none_of_them, 34),
    ("dependsOn order|goes in whole", order.install_order, _all_at_once, 0),
    ("unchanged members", bulletins.is_settled_on, _nothing, 2),
    ("all go back", rollout._Run._rolls_back, _nothing, 4),
    ("the last whole set", products._still_to_undo, _only_its_own_turns, 0),
    ("gates are open: window", window.window, _nothing, 17),
    ("outside its window", progress._Run._is_in_window, _yes, 17),
    ("gates are open: checks", checks.checks, _nothing, 5),
    ("exactly those plans|serves no member alone", approval.is_risky, _nothing, 1),
    ("a recalled member stops", bulletins._recalled, _nothing, 69),
    ("made of a recalled member", bulletins._unfit, _nothing, 3),
    ("nothing brings back|recalled member", Coverage.suspects, _none_of_them, 1),
]


@pytest.mark.parametrize(
    ("promise", "rule", "broken", "first"), SABOTAGE, ids=[rule.__name__ for _, rule, *_ in SABOTAGE]
)
def test_a_rule_of_products_that_is_broken_on_purpose_is_caught(promise, rule, broken, first, monkeypatch):
    monkeypatch.setattr(rule, "__code__", broken.__code__)
    with pytest.raises(BrokenPromise, match=promise):
        for seed in range(first, first + 500):
            ProductHistory(seed).run()

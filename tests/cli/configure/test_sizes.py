"""What is accepted must fit into orders and the journal. What does not would stop its app for good."""

import json
from unittest import mock

import pytest

from tests.client.audit.journals import Journal
from tests.rules.commands import run
from towpath.bus.interface import MAX_RECORD_BYTES
from towpath.model.events.storage import LARGEST_ENTRY
from towpath.rules.config.checks import sizes
from towpath.rules.evolve.rollouts import REMEMBERED_PASSES


def pipeline(environments, targets, notice="", gates=""):
    lines = ["pipeline shop", "  environments:"]
    for number in range(environments):
        namespaces = ", ".join(f"s{number}-{one}" for one in range(targets))
        rule = f"{{clusters: {{}}, namespaces: [{namespaces}], values: {{notice: x{notice}}}}}"
        lines.append(f"    - {{name: e{number}, after: [], targets: [{rule}], {gates}}}")
    return "\n".join(lines)


def mistake_in(journal, command):
    [mistake] = run(journal, command).mistakes
    return mistake.message


@pytest.fixture
def hundred():
    return Journal("".join(f"cluster c{number}\n" for number in range(100)))


def test_too_many_targets_are_refused_before_any_is_built(hundred):
    with mock.patch("towpath.rules.config.definition.Target", side_effect=AssertionError):
        assert mistake_in(hundred, pipeline(3, 67)).startswith("has more than 20,000 targets over all its")
        assert mistake_in(hundred, pipeline(1, 2, "x" * 80_000)).startswith("its 200 targets would take 16,0")


def test_the_cluster_that_would_be_one_too_many_is_refused():
    with mock.patch.object(sizes, "MOST_TARGETS", 4):
        journal = Journal(f"cluster a\ncluster b\n{pipeline(2, 1)}")
        assert mistake_in(journal, "cluster c").startswith("has more than 4 targets")


def test_an_order_must_fit_into_a_record():
    rule = "healthrule r{0}\n  {{group: example.com, kind: K{0}, healthy: 'true', message: '\"{1}\"'}}\n"
    journal = Journal("cluster lab\n" + "".join(rule.format(number, "x" * 90_000) for number in range(9)))

    assert mistake_in(journal, pipeline(1, 1, "x" * 95_000)).startswith("an order in e0 would take 90")
    journal.play(pipeline(1, 1, "x" * 85_000) + "\nrelease shop 1")
    largest = max(len(order.model_dump_json()) for _, order in journal.agents["lab"].topic if order)
    assert 0.85 * MAX_RECORD_BYTES < largest < MAX_RECORD_BYTES


def test_a_release_of_the_largest_pipeline_can_be_archived_with_its_approvals_and_earlier_passes():
    journal = Journal("cluster lab\n" + pipeline(2, 5, "x" * 5000, "approval: {allowSelf: true}"))
    with mock.patch("towpath.rules.decide.RECENT_RELEASES", 1):
        journal.play("fault 1 crashes")
        for version in "123":
            journal.play(f"release shop {version}\n")
            journal.play("".join(f"approve shop {version} --env e{number}\n" for number in range(2)))

    archived = [one.size for one in journal.messages if "archived" in json.loads(one.value)["type"]]
    times_the_targets = max(archived) / (10 * 5000) + 1 + REMEMBERED_PASSES
    assert times_the_targets * sizes.LARGEST_PIPELINE < LARGEST_ENTRY / 2

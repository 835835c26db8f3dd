"""A document about many targets has a short body, and still says everything about each of them."""

import pytest

from tests.client.audit.journals import Journal
from towpath.views.reports.output import write_document

STORES = [f"store-{number}" for number in range(60)]


@pytest.fixture(scope="module")
def journal():
    return Journal(f"""
cluster {" ".join(STORES)} kind=store
cluster store-5 kind=store size=huge
pipeline shop
  environments:
  - name: prod
    rollout: {{quorum: 50%}}
    targets:
    - {{clusters: {{kind: store}}, namespace: shop}}
    - {{cluster: store-6, namespace: shop, values: {{replicas: 9}}}}
images registry.example/acme/web:1
effects 1 changed:Deployment pruned:Secret on store-7
fault 1 crashes store-8
release shop 1
""")


def parts(document):
    body, _, appendix = write_document(document, "md").partition(". Appendix\n")
    return body, {row.split(" | ")[0][2:].split("<br>")[0]: row for row in appendix.splitlines()}


def test_a_report_begins_with_the_failure_and_has_a_row_for_each_of_the_others(journal):
    report = journal.document("result", "1", "prod")
    body, rows = parts(report)

    assert len(body) < 10_000
    assert body.index("| prod | store-8/shop | ") < body.index("| prod | 59 targets | ")
    assert body.index("### prod · store-8/shop (✗ Failed)") < body.index("### prod · 59 targets (✓ Passed)")
    passed = [one for one in report.environments[0].targets if one.verdict == "passed"]
    assert len(passed) == 59
    for one in passed:
        row = rows[one.target]
        assert one.summary in row
        assert one.contents.render in row
        assert one.contents.images[0].runs_as.partition("@")[0] in row
        assert " ".join(f"#{check.entry}" for check in one.attempts[0].checks) in row
    assert "label size=huge" in rows["store-5/shop"]
    assert ["replicas=9" in rows[f"store-{number}/shop"] for number in (5, 6)] == [False, True]


def test_a_plan_gives_a_target_with_other_objects_its_own_section(journal):
    plan = journal.document("plan", "1", "prod")
    body, rows = parts(plan)

    assert len(body) < 10_000
    assert (body.count("| Deployment/web |"), body.count("| Secret/web |")) == (2, 1)
    assert "### prod · store-7/shop" in body
    for one in plan.environments[0].targets:
        assert f"#{one.preparation.entry} " in rows.get(one.target, body)
    assert "listed in appendix" in body
    assert all(f"{name}/shop" in write_document(plan, "html") for name in STORES[::20])

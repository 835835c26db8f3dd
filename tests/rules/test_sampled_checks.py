"""A change of clusters is checked on a sample of the others, and finds what a check of all would."""

import random

from towpath.bus.keys import PrivateKey
from towpath.rules.config.checks import configuration as checks
from towpath.rules.config.checks.samples import with_sample_of_clusters
from towpath.rules.config.configuration import Configuration

RULES = [
    {"clusters": {"tier": "store"}, "namespace": "shop-${{ labels.region }}"},
    {"clusters": {"tier": "store"}, "namespace": "shop", "values": {"host": "${{ values.zone }}"}},
    {"clusters": {"region": "eu"}, "namespace": "shop", "values": {"zone": "eu"}},
    {"clusters": {"tier": "lab"}, "namespace": "shop"},
    {"cluster": "c0", "namespace": "shop", "values": {"zone": "own"}},
]


def cluster(name, labels):
    return {
        "kind": "Cluster",
        "metadata": {"name": name, "labels": labels},
        "spec": {"keys": [PrivateKey().public]},
    }


def configured(clusters, *rules):
    environments = [{"name": f"e{number}", "targets": some} for number, some in enumerate(rules)]
    spec = {"source": {"repo": "https://git.example.com/shop.git"}, "environments": environments}
    documents = [*clusters, {"kind": "Pipeline", "metadata": {"name": "shop"}, "spec": spec}]
    return Configuration(
        documents={
            f"{one['kind']}/{one['metadata']['name']}": {"apiVersion": "towpath/v1", **one}
            for one in documents
        }
    )


def test_a_cluster_is_refused_exactly_if_a_check_of_all_refuses_it(monkeypatch):
    choose, verdicts = random.Random(1), set()

    def labels():
        wanted = {
            "tier": choose.choice(["store", "lab", None]),
            "region": choose.choice(["eu", "us", "A_", None]),
        }
        return {name: value for name, value in wanted.items() if value}

    for _ in range(300):
        rules = [choose.sample(RULES, choose.randint(1, 2)) for _ in range(2)]
        *former, new = (cluster(f"c{number}", labels()) for number in range(4))
        if checks.check_configuration(configured(former, *rules)):
            continue
        revised = configured([*former, new], *rules)
        mistakes = checks.check_configuration(revised, changed={"Cluster/c3"})
        with monkeypatch.context() as patch:
            patch.setattr(checks, "with_sample_of_clusters", lambda whole, _: whole)
            assert mistakes == checks.check_configuration(revised, changed={"Cluster/c3"})
        verdicts.add(bool(mistakes))
    assert verdicts == {True, False}


def test_the_sample_does_not_grow_with_the_fleet():
    stores = [cluster(f"c{number}", {"tier": "store"}) for number in range(50)]
    sample = with_sample_of_clusters(configured(stores, RULES), {"Cluster/c7"})
    assert list(sample.clusters) == ["c0", "c7"]

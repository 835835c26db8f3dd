"""A few clusters that stand for all, so that checking one more does not take longer in a large fleet."""

from collections.abc import Collection

from towpath.model.documents.kinds import Cluster, EnvironmentSet, Pipeline
from towpath.model.documents.pipeline import TargetRule
from towpath.rules.config.configuration import Configuration


def with_sample_of_clusters(configuration: Configuration, changed: Collection[str]) -> Configuration:
    """If only clusters have changed, it keeps those and one other for each rule.

    The other clusters' targets have been checked before. What holds for them changes only when a rule gets
    its first cluster, and then all are kept.
    """
    if not all(title.startswith("Cluster/") for title in changed):
        return configuration
    clusters = configuration.clusters.values()
    new = [one for one in map(configuration.documents.get, changed) if isinstance(one, Cluster)]
    titles, kept = set(changed), set(changed)
    for rule in _rules(configuration):
        named = configuration.clusters.get(rule.cluster or "")
        candidates = clusters if rule.clusters is not None else filter(None, [named])
        if other := next(
            (one for one in candidates if _selects(rule, one) and one.title not in titles), None
        ):
            kept.add(other.title)
        elif any(_selects(rule, one) for one in new):
            return configuration
    documents = configuration.documents.items()
    sample = {title: one for title, one in documents if title in kept or not title.startswith("Cluster/")}
    return configuration.with_documents(sample)


def _rules(configuration: Configuration) -> list[TargetRule]:
    """One for each way of selecting clusters."""
    documents: list[Pipeline | EnvironmentSet] = [
        *configuration.pipelines.values(),
        *configuration.environment_sets.values(),
    ]
    rules = (
        rule for one in documents for environment in one.spec.environments for rule in environment.targets
    )
    return list({(rule.cluster, *sorted((rule.clusters or {}).items())): rule for rule in rules}.values())


def _selects(rule: TargetRule, cluster: Cluster) -> bool:
    if rule.clusters is None:
        return rule.cluster == cluster.name
    return rule.clusters.items() <= cluster.metadata.labels.items()

"""Where an environment deploys."""

import re
from collections.abc import Sequence

from towpath.model.base import NAME_PATTERN, canonical_json
from towpath.model.interpolation import fill_text, merge_values, placeholders
from towpath.model.pipeline import TargetRule
from towpath.model.steps import DEPLOY
from towpath.model.wording import counted
from towpath.rules.checking.context import Mistakes, Place
from towpath.rules.checking.placeholders import fault_in
from towpath.rules.checking.sites import Setting, Site

_READ_FILES_BY_ENVIRONMENT = ("helm", "template")


def check_targets(setting: Setting) -> Mistakes:
    clusters = setting.context.configuration.clusters
    seen = set()
    for index, rule in enumerate(setting.environment.targets):
        place = setting.place.at("targets", index)
        if rule.cluster and rule.cluster not in clusters and setting.context.must_fit("Cluster", place):
            yield place.at("cluster").unknown("Cluster", rule.cluster, clusters)
        for number, namespace in enumerate(rule.all_namespaces):
            where = place.at("namespace") if rule.namespace else place.at("namespaces", number)
            yield from _check_namespace(setting, where, rule, namespace)
            # Different selectors may overlap: that is how one cluster of many gets values of its own.
            target = (rule.cluster, canonical_json(rule.clusters), namespace)
            if target in seen:
                yield where.mistake(f"{setting.environment.name} has this target already")
            seen.add(target)
    yield from _check_counts(setting)


def _check_namespace(setting: Setting, place: Place, rule: TargetRule, written: str) -> Mistakes:
    paths = [path for _, path in placeholders(written)]
    for names, is_certain in setting.clusters_by(rule):
        there = f" (for the cluster {names['cluster']})" if is_certain and paths else ""
        if fault := next(filter(None, (fault_in(path, names) for path in paths)), None):
            yield place.mistake(fault + there)
            return
        if not re.fullmatch(NAME_PATTERN, namespace := fill_text(written, names)):
            expected = "up to 63 lower-case letters, digits and inner dashes"
            yield place.mistake(f"{namespace!r} is not a namespace: {expected}{there}")
            return


def _check_counts(setting: Setting) -> Mistakes:
    all_named = all(rule.cluster for rule in setting.environment.targets)
    if not (all_named or setting.context.must_fit("Cluster", setting.place)):
        return
    targets = sum(site.is_certain for site in setting.sites)
    policy, place = setting.environment.rollout, setting.place.at("rollout")
    amounts = {place.at("waves", index): wave for index, wave in enumerate(policy.waves)}
    for where, amount in (amounts | {place.at("quorum"): policy.quorum}).items():
        # With no target yet, the clusters are still to join.
        if amount.isdigit() and int(amount) > targets > 0:
            has = counted(targets, "target")
            yield where.mistake(f"is {amount}, but {setting.environment.name} has only {has}")


def check_rivals(settings: Sequence[Setting]) -> Mistakes:
    """Environments may share a namespace, but not its objects."""
    owners: dict[tuple[str, str, bytes], str] = {}
    for setting in settings:
        name = setting.environment.name
        deployed = dict.fromkeys(step.sources[0] for _, step in setting.steps if step.use == DEPLOY)
        for site in (site for site in setting.sites if site.is_certain):
            values = merge_values(*(values for _, values in site.layers))
            for source in deployed:
                owner = owners.setdefault((site.name, source, canonical_json(values)), name)
                if owner != name and not _may_differ(setting, site, source):
                    yield site.rule.mistake(
                        f"{owner} deploys the same files and values to {site.name}, so both would claim the"
                        " same objects; give one another namespace, path or values, or set `renderer` if"
                        " values files named after the environments tell them apart"
                    )


def _may_differ(setting: Setting, site: Site, name: str) -> bool:
    sources = setting.pipeline.spec.all_sources if setting.pipeline else {}
    if name not in sources or sources[name].helm or sources[name].renderer in _READ_FILES_BY_ENVIRONMENT:
        return True
    written = [site.names["values"], *(source.model_dump() for source in sources.values())]
    return any(path == "environment" for _, path in placeholders(written))

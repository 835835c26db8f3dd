"""What is accepted must fit: each order into a record, and each journal entry into its parts.

It goes by the rules as they are written and builds no target, so that far too many are refused at once.
"""

import json

from towpath.model.base import Model, canonical_json
from towpath.model.documents.kinds import EnvironmentSet, Pipeline
from towpath.model.documents.pipeline import Environment, TargetRule
from towpath.rules.config.checks.context import Mistakes, Place
from towpath.rules.config.configuration import Configuration, derived
from towpath.rules.config.definition import clusters_by, recipe_of

MOST_TARGETS = 20_000
# An archived release holds this up to seven times: as approved, as it passed, and as it passed before.
LARGEST_PIPELINE = 16_000_000
# An order also holds its release.
LARGEST_ORDER = 900_000
_SELECTION = {"cluster", "clusters"}


def check_size(configuration: Configuration, document: Pipeline | EnvironmentSet) -> Mistakes:
    place, is_pipeline = Place.spec_of(document), isinstance(document, Pipeline)
    environments = (
        configuration.environments(document.name).values() if is_pipeline else document.spec.environments
    )
    targets = size = 0
    for environment in environments:
        if (targets := targets + _count(configuration, environment)) > MOST_TARGETS:
            yield place.mistake(
                f"has more than {MOST_TARGETS:,} targets over all its environments; "
                "spread them over more pipelines"
            )
            return
        recipe = _size(recipe_of(configuration, document.name, environment)) if is_pipeline else 0
        together, largest = _target_sizes(configuration, environment)
        if (order := recipe + largest) > LARGEST_ORDER:
            yield place.mistake(
                f"an order in {environment.name} would take {order // 1000} kB, with its steps, templates, "
                f"health rules and values, and may take {LARGEST_ORDER // 1000}; move values to Git"
            )
            return
        size += recipe + together
    if size > LARGEST_PIPELINE:
        yield place.mistake(
            f"its {targets:,} targets would take {size // 1000:,} kB with their labels and values, and may "
            f"take {LARGEST_PIPELINE // 1000:,}; spread them over more pipelines, or move values to Git"
        )


def _count(configuration: Configuration, environment: Environment) -> int:
    """It stops once there are too many."""
    if len(environment.targets) == 1:
        [rule] = environment.targets
        return len(_label_sizes(configuration, rule.model_dump_json(include=_SELECTION))) * len(
            set(rule.all_namespaces)
        )
    targets: set[tuple[str, str]] = set()
    for rule in environment.targets:
        for cluster in clusters_by(rule, configuration):
            targets.update((cluster.name, namespace) for namespace in rule.all_namespaces)
            if len(targets) > MOST_TARGETS:
                return len(targets)
    return len(targets)


def _target_sizes(configuration: Configuration, environment: Environment) -> tuple[int, int]:
    """At most what all targets take, and what one does, which has the values of every rule that names it."""
    together = values = labels = 0
    for rule in environment.targets:
        if own := _label_sizes(configuration, rule.model_dump_json(include=_SELECTION)):
            given = _given_by(rule)
            together += len(rule.all_namespaces) * (sum(own) + given * len(own))
            values, labels = values + given, max(labels, *own)
    return together, values + labels


@derived
def _label_sizes(configuration: Configuration, selection: str) -> list[int]:
    """Many pipelines select the same clusters."""
    clusters = clusters_by(TargetRule.model_construct(**json.loads(selection)), configuration)
    return [len(canonical_json(one.metadata.labels)) for one in clusters]


def _given_by(rule: TargetRule) -> int:
    places = {"cluster", "clusters", "namespace", "namespaces"}
    return len(rule.model_dump_json(exclude=places, exclude_defaults=True).encode())


def _size(model: Model) -> int:
    return len(model.__pydantic_serializer__.to_json(model, exclude_none=True))

"""From the configuration to what a rollout does, and where."""

from collections.abc import Iterator, Sequence

from towpath.model.documents.customization import Customization, merge_customizations
from towpath.model.documents.kinds import Cluster
from towpath.model.documents.pipeline import Environment, TargetRule, customization_of
from towpath.model.documents.steps import DEPLOY
from towpath.model.events.promotion import Neighbour, Neighbours, Promotion, Recipe, Target
from towpath.model.state.rollout import Definition
from towpath.model.text.interpolation import fill_text, merge_values
from towpath.rules.config.configuration import Configuration, derived


def define(configuration: Configuration, app: str, name: str, clusters: Sequence[str] = ()) -> Definition:
    """Without suspended clusters, and narrowed to `clusters` if any are given."""
    whole = _whole(configuration, app, name)
    return (
        with_targets(whole, [one for one in whole.targets if one.cluster in clusters]) if clusters else whole
    )


@derived
def _whole(configuration: Configuration, app: str, name: str) -> Definition:
    environment = configuration.environments(app)[name]
    return Definition(
        recipe=recipe_of(configuration, app, environment),
        targets=[
            target
            for target in targets_by_name(configuration, app, name).values()
            if not configuration.clusters[target.cluster].spec.suspended
        ],
        policy=environment.rollout,
    )


def with_targets(definition: Definition, targets: list[Target]) -> Definition:
    return definition.model_copy(update={"targets": targets})


def recipe_of(configuration: Configuration, app: str, environment: Environment) -> Recipe:
    spec = configuration.pipelines[app].spec
    used = {
        step.use for step in (*environment.before_rollout, *environment.steps, *environment.after_rollout)
    }
    return Recipe(
        steps=environment.steps,
        before=environment.before_rollout,
        after=environment.after_rollout,
        templates={name: template.spec for name, template in configuration.templates.items() if name in used},
        values=merge_values(spec.values, environment.values),
        customization=_shared_customization(configuration, app, environment),
        images=spec.images,
        image_fields=spec.image_fields,
        ignore_fields=spec.ignore_fields,
        health_rules=[rule.spec for rule in configuration.health_rules.values()],
        drift=environment.drift,
        take_from=spec.take_from or None,
        no_pruning=None if environment.prune else True,
        timeout=environment.rollout.timeout,
    )


def _shared_customization(
    configuration: Configuration, app: str, environment: Environment
) -> Customization | None:
    pipelines = Customization(values_from=configuration.pipelines[app].spec.values_from)
    return merge_customizations(pipelines, customization_of(environment))


def targets_of(configuration: Configuration, app: str, environment: Environment) -> list[Target]:
    """In the order written, which waves follow. Those of a configured environment are built only once."""
    if configuration.environments(app).get(environment.name) is environment:
        return list(targets_by_name(configuration, app, environment.name).values())
    return list(_built(configuration, app, environment).values())


def _built(configuration: Configuration, app: str, environment: Environment) -> dict[str, Target]:
    """Where rules overlap, later values are merged over earlier."""
    targets: dict[str, Target] = {}
    for rule in environment.targets:
        for target in targets_by(rule, configuration, app, environment.name):
            if earlier := targets.get(target.name):
                values = merge_values(earlier.values, target.values)
                customization = merge_customizations(earlier.customization, target.customization)
                target = target.model_copy(update={"values": values, "customization": customization})
            targets[target.name] = target
    return targets


def targets_by(
    rule: TargetRule, configuration: Configuration, app: str, environment: str
) -> Iterator[Target]:
    """Raises if a namespace cannot be filled in or is no name, which `rules.checking` rules out."""
    customization = merge_customizations(customization_of(rule))
    for cluster in clusters_by(rule, configuration):
        labels = cluster.metadata.labels
        scope = {"app": app, "environment": environment, "cluster": cluster.name, "labels": labels}
        for namespace in rule.all_namespaces:
            yield Target(
                cluster=cluster.name,
                namespace=fill_text(namespace, scope),
                labels=labels,
                values=rule.values,
                customization=customization,
            )


def clusters_by(rule: TargetRule, configuration: Configuration) -> list[Cluster]:
    if rule.clusters is None:
        return [configuration.clusters[rule.cluster]] if rule.cluster in configuration.clusters else []
    return [
        one for one in configuration.clusters.values() if rule.clusters.items() <= one.metadata.labels.items()
    ]


def with_neighbours(order: Promotion, configuration: Configuration) -> Promotion:
    """One for each environment is enough: a target that differs from it is refused by its own prepare."""
    app = order.release.app
    if order.action != "prepare" or order.dry_run or app not in configuration.pipelines:
        return order
    found = []
    for name, environment in configuration.environments(app).items():
        there = targets_by_cluster(configuration, app, name).get(order.target.cluster, [])
        others = (one for one in there if (name, one.name) != (order.environment, order.target.name))
        steps = [step for step in environment.steps if step.use == DEPLOY]
        if steps and (target := next(others, None)):
            values = merge_values(environment.values, target.values)
            shared = _shared_customization(configuration, app, environment)
            found.append(
                Neighbour(
                    environment=name,
                    namespace=target.namespace,
                    values=values,
                    customization=merge_customizations(shared, target.customization),
                    steps=steps,
                )
            )
    if not found:
        return order
    neighbours = Neighbours(values=configuration.pipelines[app].spec.values, targets=found)
    return order.model_copy(update={"neighbours": neighbours})


@derived
def targets_by_name(configuration: Configuration, app: str, name: str) -> dict[str, Target]:
    """With those of suspended clusters."""
    return _built(configuration, app, configuration.environments(app)[name])


@derived
def targets_by_cluster(configuration: Configuration, app: str, name: str) -> dict[str, list[Target]]:
    index: dict[str, list[Target]] = {}
    for target in targets_by_name(configuration, app, name).values():
        index.setdefault(target.cluster, []).append(target)
    return index

"""A rollout's journal entries list its targets, and each entry has to fit into one event."""

from towpath.model.base import Model
from towpath.model.documents import Pipeline
from towpath.model.wording import counted
from towpath.rules.checking.context import Mistakes, Place
from towpath.rules.configuration import Configuration
from towpath.rules.definition import define

_LARGEST_ROLLOUT = 900_000
# An archived release also holds its request.
_LARGEST_RELEASE = 800_000
# What stands beside a target's name, at most: a render's hash, or all that a rollback returns it to.
_RENDER, _RETURN = 70, 270


def check_sizes(configuration: Configuration, pipeline: Pipeline) -> Mistakes:
    """Only for a configuration with no other mistake."""
    place, release, targets = Place.spec_of(pipeline), 0, 0
    for name, environment in configuration.environments(pipeline.name).items():
        definition = define(configuration, pipeline.name, name)
        count, whole = len(definition.targets), _size(definition)
        names = sum(len(target.name) for target in definition.targets)
        if (rollout := whole + names + count * _RETURN) > _LARGEST_ROLLOUT:
            yield place.mistake(
                _excess(f"a rollout in {name}", count, rollout, _LARGEST_ROLLOUT, "environments")
            )
            return
        renders = names + count * _RENDER
        release += _size(definition.recipe) + renders + (whole + renders if environment.approval else 0)
        targets += count
    if release > _LARGEST_RELEASE:
        yield place.mistake(_excess("a release", targets, release, _LARGEST_RELEASE, "pipelines"))


def _size(model: Model) -> int:
    return len(model.__pydantic_serializer__.to_json(model, exclude_none=True))


def _excess(what: str, targets: int, size: int, limit: int, parts: str) -> str:
    return (
        f"{what} would take {size // 1000} kB in the journal, for {counted(targets, 'target')} with their "
        f"labels and values, and may take {limit // 1000}; "
        f"spread them over more {parts}, or move values to Git"
    )

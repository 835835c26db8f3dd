"""Pipelines and environment sets. A set is checked alone, and again as part of each pipeline that uses it."""

from collections.abc import Iterator, Sequence

from towpath.model.documents import EnvironmentSet, Pipeline
from towpath.model.pipeline import Environment
from towpath.model.source import DEFAULT_SOURCE, Source
from towpath.rules.checking.context import Context, Mistakes, Place
from towpath.rules.checking.gates import check_gates
from towpath.rules.checking.graph import check_graph
from towpath.rules.checking.placeholders import check_placeholders, check_values
from towpath.rules.checking.sites import Setting
from towpath.rules.checking.steps import check_steps
from towpath.rules.checking.targets import check_rivals, check_targets


def check_environment_set(context: Context, document: EnvironmentSet) -> Mistakes:
    place = Place.spec_of(document).at("environments")
    yield from _check_environments(context, place, document.spec.environments)
    for index, environment in enumerate(document.spec.environments):
        yield from _check_setting(Setting(context, place.at(index), environment, None))


def check_pipeline(context: Context, pipeline: Pipeline) -> Mistakes:
    for place, source in _sources(pipeline):
        yield from _check_source(place, source, pipeline)
    if pipeline.spec.environments_from:
        yield from _check_use_of_set(context, pipeline, pipeline.spec.environments_from)
    else:
        place = Place.spec_of(pipeline).at("environments")
        yield from _check_environments(context, place, pipeline.spec.environments)
        yield from _check_settings(context, pipeline, place, pipeline.spec.environments)


def _check_environments(context: Context, place: Place, environments: Sequence[Environment]) -> Mistakes:
    """What does not depend on the app."""
    yield from check_graph(place, environments)
    for index, environment in enumerate(environments):
        yield from check_gates(context, place.at(index), environment)


def _check_use_of_set(context: Context, pipeline: Pipeline, name: str) -> Mistakes:
    place = Place.spec_of(pipeline)
    sets = context.configuration.environment_sets
    if (shared := sets.get(name)) is None:
        if "EnvironmentSet" not in context.incomplete:
            yield place.at("environmentsFrom").unknown("EnvironmentSet", name, sets)
        return
    names = [environment.name for environment in shared.spec.environments]
    for overridden in pipeline.spec.overrides:
        if overridden not in names:
            yield place.at("overrides", overridden).unknown(
                f"environment in {name} called", overridden, names
            )
    shared_place = Place.spec_of(shared).at("environments")
    mistakes = list(_check_settings(context, pipeline, shared_place, shared.spec.environments))
    its_own = {mistake.path for mistake in check_environment_set(context, shared)} if mistakes else set()
    for mistake in mistakes:
        if mistake.document == pipeline.title:
            yield mistake
        elif mistake.path not in its_own:
            yield place.at("environmentsFrom").mistake(f"does not fit {shared.title}: {mistake}")


def _check_settings(
    context: Context, pipeline: Pipeline, place: Place, environments: Sequence[Environment]
) -> Mistakes:
    settings = [Setting(context, place.at(index), one, pipeline) for index, one in enumerate(environments)]
    for setting in settings:
        yield from _check_setting(setting)
        for source_place, source in _sources(pipeline):
            written = source.model_dump(include={"path", "values_files", "helm"})
            yield from check_placeholders(source_place, written, setting.sites)
    yield from check_rivals(settings)


def _check_setting(setting: Setting) -> Mistakes:
    yield from check_targets(setting)
    yield from check_values(setting)
    yield from check_steps(setting)


def _sources(pipeline: Pipeline) -> Iterator[tuple[Place, Source]]:
    spec = Place.spec_of(pipeline)
    for name, source in pipeline.spec.all_sources.items():
        yield spec.at("source") if name == DEFAULT_SOURCE else spec.at("sources", name), source


def _check_source(place: Place, source: Source, pipeline: Pipeline) -> Mistakes:
    named = {
        place.at("valuesFiles", index, "source"): file.source
        for index, file in enumerate(source.values_files)
    }
    if source.helm and source.helm.chart:
        named[place.at("helm", "chart", "source")] = source.helm.chart.source
    for where, name in named.items():
        if name and name not in pipeline.spec.all_sources:
            yield where.unknown("source", name, pipeline.spec.all_sources)
    if source.branch and "${{" in source.branch:
        yield place.at("branch").mistake("cannot hold a placeholder: a release has one commit everywhere")

"""What `${{ path }}` can read at one target."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

from towpath.model.documents.customization import (
    Customization,
    ValuesReference,
    merge_customizations,
    merge_kustomize,
)
from towpath.model.documents.source import DEFAULT_SOURCE, Source
from towpath.model.documents.steps import Step, StepTemplateSpec
from towpath.model.documents.validation import suggestion
from towpath.model.errors import InputError
from towpath.model.events.promotion import Recipe, Target
from towpath.model.state.release import Release, image_pin, source_pin
from towpath.model.state.release_inputs import ImageChoice, Pins
from towpath.model.text.image_reference import ImageReference
from towpath.model.text.interpolation import fill, fill_omitting_empty, fill_text, merge_values, placeholders

TEXT_ROOTS = ("app", "version", "environment", "cluster", "namespace")
MAPPING_ROOTS = ("labels", "values", "images", "sources")
PARAMS_ROOT = "params"
"""Only in a StepTemplate's object."""
IMAGE_FIELDS = ("repository", "tag", "digest")
SOURCE_FIELDS = ("repo", "commit", "path", "branch")


@dataclass(frozen=True)
class Scope:
    names: dict[str, Any]
    sources: dict[str, Source]
    """The release's, with their placeholders filled."""
    values_from: list[ValuesReference]

    @classmethod
    def of(cls, release: Release, environment: str, target: Target, recipe: Recipe, pins: Pins) -> Self:
        """Values may read everything but themselves and paths that read them."""
        described = {name: _describe_source(name, source, pins) for name, source in release.sources.items()}
        names: dict[str, Any] = {
            "app": release.app,
            "version": release.version,
            "environment": environment,
            "cluster": target.cluster,
            "namespace": target.namespace,
            "labels": target.labels,
            "images": described_images(release, recipe, pins),
            "sources": described,
        }
        for name, source in release.sources.items():
            if not any(path.split(".")[0] == "values" for _, path in placeholders(source.path)):
                with _reading(f"source {name}"):
                    described[name]["path"] = fill_text(source.path, names)
        with _reading("values"):
            names["values"] = fill(merge_values(recipe.values, target.values), names)
        own = merge_customizations(recipe.customization, target.customization) or Customization()
        sources = {
            name: _fill_source(name, _customized(source, own) if name == DEFAULT_SOURCE else source, names)
            for name, source in release.sources.items()
        }
        for name, source in sources.items():
            described[name]["path"] = source.path
        return cls(names, sources, [_fill_reference(one, names) for one in own.values_from])

    @property
    def values(self) -> dict[str, Any]:
        values: dict[str, Any] = self.names["values"]
        return values

    def for_step(self, step: Step) -> Self:
        described = self.names["sources"]
        for name in step.sources:
            if name not in described and name != DEFAULT_SOURCE:
                raise InputError(f"the release has no source {name}{suggestion(name, described)}")
        if step.sources[0] not in described:
            return self
        sources = {**described, DEFAULT_SOURCE: described[step.sources[0]]}
        return replace(self, names={**self.names, "sources": sources})

    def fill(self, value: Any) -> Any:
        return fill(value, self.names)

    def fill_template(self, step: Step, template: StepTemplateSpec) -> list[Any]:
        """The template's object, then those alongside it."""
        names = {
            **self.names,
            PARAMS_ROOT: {name: self.fill(one) for name, one in params_of(step, template).items()},
        }
        filling = fill_omitting_empty if template.omit_empty else fill
        return [filling(one, names) for one in (template.object, *template.alongside)]


def params_of(step: Step, template: StepTemplateSpec) -> dict[str, Any]:
    """The step's over the defaults, with their placeholders still in them."""
    for name in step.params:
        if name not in template.params:
            raise InputError(f"{step.use} has no param {name}{suggestion(name, template.params)}")
    params = {}
    for name, param in template.params.items():
        if param.value is not None and name in step.params:
            raise InputError(f"the param {name} is fixed by the StepTemplate {step.use}")
        choices = (param.value, step.params.get(name), param.default)
        if (chosen := next((choice for choice in choices if choice is not None), None)) is None:
            raise InputError(f"{step.use} needs the param {name}")
        params[name] = chosen
    return params


def _describe_source(name: str, source: Source, pins: Pins) -> dict[str, str]:
    fields = {"repo": source.repo, "commit": pins.get(source_pin(name)), "branch": source.branch}
    return {field: text for field, text in fields.items() if text is not None}


def choices_by_name(release: Release, recipe: Recipe) -> dict[str, ImageChoice]:
    """A choice that was given without a name also goes by that of a rule which matches no other."""
    named = {choice.name: choice for choice in release.images}
    unnamed = [choice for choice in release.images if choice.name not in recipe.images]
    for name, rule in recipe.images.items():
        fitting = [one for one in unnamed if ImageReference.parse(one.reference).matches(rule.match)]
        if len(fitting) == 1:
            # The release's own come first, and an earlier choice by name must not outlast them.
            named[name] = min(fitting[0], named.get(name, fitting[0]), key=release.images.index)
    return named


def described_images(release: Release, recipe: Recipe, pins: Pins) -> dict[str, str]:
    """Flat keys, because `images.api` is text and yet has fields."""
    described = {}
    for name, choice in choices_by_name(release, recipe).items():
        reference = ImageReference.parse(choice.reference)
        parts = reference.repository, reference.tag, reference.digest or pins.get(image_pin(reference))
        described[name] = choice.reference
        described |= {
            f"{name}.{field}": text for field, text in zip(IMAGE_FIELDS, parts, strict=True) if text
        }
    return described


def placeholders_read(release: Release, recipe: Recipe, target: Target) -> set[str]:
    """Of values, only those that survive the merge."""
    values = merge_values(recipe.values, target.values)
    written = [recipe.to_json() | {"values": values}, release.to_json()["sources"]]
    written += [target.customization.to_json()] if target.customization else []
    return {path for _, path in placeholders(written)}


def _customized(source: Source, own: Customization) -> Source:
    kustomize = merge_kustomize(source.kustomize, own.kustomize)
    return source.model_copy(update={"patches": source.patches + own.patches, "kustomize": kustomize})


def _fill_reference(reference: ValuesReference, names: Mapping[str, Any]) -> ValuesReference:
    written = reference.model_dump(include={"secret", "config_map", "namespace", "key"}, by_alias=False)
    with _reading("valuesFrom"):
        return reference.model_copy(
            update={key: fill_text(text, names) for key, text in written.items() if text}
        )


def _fill_source(name: str, source: Source, names: Mapping[str, Any]) -> Source:
    written = source.to_json()
    with _reading(f"source {name}"):
        filled = {
            key: fill(written[key], names)
            for key in ("path", "valuesFiles", "helm", "jsonnet", "patches", "kustomize")
            if key in written
        }
    try:
        return Source.model_validate(written | filled)
    except ValueError:
        raise InputError(f"source {name}: a placeholder in it gives a value that does not fit") from None


@contextmanager
def _reading(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None

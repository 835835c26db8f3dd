"""What operators define for pipelines to use: step templates and health rules."""

from towpath.model.conditions import Condition
from towpath.model.documents import HealthRule, StepTemplate
from towpath.model.errors import InputError
from towpath.model.interpolation import placeholders
from towpath.model.scope import PARAMS_ROOT
from towpath.model.steps import BUILT_IN_STEPS
from towpath.rules.checking.context import Mistakes, Place
from towpath.rules.checking.placeholders import fault_in
from towpath.rules.checking.sites import Anything, unknown_names


def check_template(template: StepTemplate) -> Mistakes:
    spec, place = template.spec, Place.spec_of(template)
    if template.name in BUILT_IN_STEPS:
        yield Place(template.title, ("metadata", "name")).mistake("is the name of a built-in step")
    for field in ("apiVersion", "kind"):
        if not spec.object.get(field):
            yield place.at("object", field).mistake("is required")
    names = unknown_names()
    for name, param in spec.params.items():
        if param.value is not None and param.default is not None:
            yield place.at("params", name).mistake("has a fixed `value`, so its `default` is never used")
        yield from _check_reading(
            place.at("params", name), {"default": param.default, "value": param.value}, names
        )
    params = {name: Anything() for name in spec.params}
    yield from _check_reading(place.at("object"), spec.object, names | {PARAMS_ROOT: params})
    yield from _check_conditions(place, succeeded=spec.succeeded, failed=spec.failed, message=spec.message)


def check_health_rule(rule: HealthRule) -> Mistakes:
    spec = rule.spec
    yield from _check_conditions(
        Place.spec_of(rule),
        healthy=spec.healthy,
        failed=spec.failed,
        paused=spec.paused,
        message=spec.message,
    )


def _check_reading(place: Place, written: object, names: dict[str, object]) -> Mistakes:
    for at, path in placeholders(written):
        if fault := fault_in(path, names):
            yield place.at(*at).mistake(fault)


def _check_conditions(place: Place, **expressions: str | None) -> Mistakes:
    for field, expression in expressions.items():
        try:
            if expression is not None:
                Condition(expression)
        except InputError as error:
            yield place.at(field).mistake(str(error))

from collections.abc import Collection

from towpath.model.documents.kinds import (
    AnyDocument,
    Cluster,
    EnvironmentSet,
    HealthRule,
    Identity,
    Notification,
    Pipeline,
    Product,
    StepTemplate,
)
from towpath.model.documents.steps import BUILT_IN_STEPS, RENDERED_ROOT, Condition
from towpath.model.documents.validation import DocumentMistake
from towpath.model.errors import InputError
from towpath.model.state.scope import PARAMS_ROOT
from towpath.model.text.interpolation import placeholders
from towpath.rules.config.checks.context import CheckContext, Mistakes, Place
from towpath.rules.config.checks.environments import Anything, unknown_names
from towpath.rules.config.checks.pipelines import check_environment_set, check_pipeline
from towpath.rules.config.checks.placeholders import fault_in
from towpath.rules.config.checks.products import check_app_name, check_product
from towpath.rules.config.checks.samples import with_sample_of_clusters
from towpath.rules.config.checks.sizes import check_size
from towpath.rules.config.configuration import Configuration
from towpath.rules.config.notifications import check_notification

_READ_BY_PIPELINES = ("EnvironmentSet/", "StepTemplate/", "Cluster/", "HealthRule/")


def check_configuration(
    configuration: Configuration,
    *,
    changed: Collection[str] | None = None,
    admins: Collection[str] = (),
    incomplete: Collection[str] = (),
) -> list[DocumentMistake]:
    """Everything that cannot work.

    `changed` has the titles that a request adds, updates or deletes. With it, a cluster or an identity may
    be deleted although an unchanged pipeline names it. `admins` are identities that have no document.
    `incomplete` has the kinds of which more documents exist than are given, so that a reference to an
    absent one is no mistake.
    """
    context = CheckContext(configuration, incomplete, changed, admins)
    affects_all = changed is None or any(title.startswith(_READ_BY_PIPELINES) for title in changed)
    sample = configuration if changed is None else with_sample_of_clusters(configuration, changed)
    affected = [one for title, one in sample.documents.items() if affects_all or title in (changed or ())]
    of_sample = CheckContext(sample, incomplete, changed, admins)
    # First, because the other checks look at every target.
    mistakes = [
        mistake
        for one in affected
        if isinstance(one, Pipeline | EnvironmentSet)
        for mistake in check_size(configuration, one)
    ] or [mistake for document in affected for mistake in _check_document(of_sample, document)]
    return list(dict.fromkeys([*mistakes, *_check_keys(context)]))


def _check_document(context: CheckContext, document: AnyDocument) -> Mistakes:
    match document:
        case Pipeline():
            yield from check_pipeline(context, document)
            yield from check_app_name(context, document)
        case Product():
            yield from check_product(context, document)
        case EnvironmentSet():
            yield from check_environment_set(context, document)
        case StepTemplate():
            yield from _check_template(document)
        case HealthRule():
            yield from check_health_rule(document)
        case Notification():
            yield from check_notification(context, document)


def _check_keys(context: CheckContext) -> Mistakes:
    """A signature must say who signed. The newcomer gets the blame, as its file is at hand."""
    signers = [one for one in context.configuration.documents.values() if isinstance(one, Cluster | Identity)]
    owners: dict[str, str] = {}
    for signer in sorted(signers, key=lambda one: one.title in (context.changed or ())):
        tokens = signer.spec.tokens if isinstance(signer, Identity) else []
        for noun, command, held in (("key", "keygen", signer.spec.keys), ("token", "token", tokens)):
            for index, credential in enumerate(held):
                if (owner := owners.setdefault(credential, signer.title)) != signer.title:
                    yield (
                        Place.spec_of(signer)
                        .at(f"{noun}s", index)
                        .mistake(f"{owner} has this {noun} too; make one for each with `towpath {command}`")
                    )


def _check_template(template: StepTemplate) -> Mistakes:
    spec, place = template.spec, Place.spec_of(template)
    if template.name in BUILT_IN_STEPS:
        yield Place(template.title, ("metadata", "name")).mistake("is the name of a built-in step")
    for field in ("apiVersion", "kind"):
        if not spec.object.get(field):
            yield place.at("object", field).mistake("is required")
        for index in (index for index, one in enumerate(spec.alongside) if not one.get(field)):
            yield place.at("alongside", index, field).mistake("is required")
    for index, one in enumerate(spec.alongside):
        if one.get("kind") == spec.object.get("kind"):
            yield place.at("alongside", index, "kind").mistake("should differ from the kind of `object`")
    names = unknown_names() | {RENDERED_ROOT: Anything()}
    for name, param in spec.params.items():
        if param.value is not None and param.default is not None:
            yield place.at("params", name).mistake("has a fixed `value`, so its `default` is never used")
        yield from _check_reading(
            place.at("params", name), {"default": param.default, "value": param.value}, names
        )
    params = {name: Anything() for name in spec.params}
    yield from _check_reading(place.at("object"), spec.object, names | {PARAMS_ROOT: params})
    yield from _check_reading(place.at("alongside"), spec.alongside, names | {PARAMS_ROOT: params})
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

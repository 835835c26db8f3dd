from collections.abc import Collection

from towpath.model.documents import (
    AnyDocument,
    Cluster,
    DocumentMistake,
    EnvironmentSet,
    HealthRule,
    Identity,
    Notification,
    Pipeline,
    StepTemplate,
)
from towpath.rules.checking.context import Context, Mistakes, Place
from towpath.rules.checking.notifications import check_notification
from towpath.rules.checking.pipelines import check_environment_set, check_pipeline
from towpath.rules.checking.sizes import check_sizes
from towpath.rules.checking.templates import check_health_rule, check_template
from towpath.rules.configuration import Configuration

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
    context = Context(configuration, incomplete, changed, admins)
    affects_all = changed is None or any(title.startswith(_READ_BY_PIPELINES) for title in changed)
    affected = [
        one for title, one in configuration.documents.items() if affects_all or title in (changed or ())
    ]
    mistakes = [mistake for document in affected for mistake in _check_document(context, document)] or [
        mistake
        for one in affected
        if isinstance(one, Pipeline)
        for mistake in check_sizes(configuration, one)
    ]
    return list(dict.fromkeys([*mistakes, *_check_keys(context)]))


def _check_document(context: Context, document: AnyDocument) -> Mistakes:
    match document:
        case Pipeline():
            yield from check_pipeline(context, document)
        case EnvironmentSet():
            yield from check_environment_set(context, document)
        case StepTemplate():
            yield from check_template(document)
        case HealthRule():
            yield from check_health_rule(document)
        case Notification():
            yield from check_notification(context, document)


def _check_keys(context: Context) -> Mistakes:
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

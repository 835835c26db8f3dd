"""Which notices a Notification asks for, and the check that its filters name something."""

import re
from collections.abc import Iterable

from towpath.model.base import NAME_PATTERN
from towpath.model.documents.kinds import Notification
from towpath.model.documents.notification import Notice, NotificationSpec
from towpath.model.text.patterns import fits_any
from towpath.rules.config.checks.context import CheckContext, Mistakes, Place
from towpath.rules.config.configuration import Configuration
from towpath.rules.config.definition import targets_by_cluster


def asks_for(spec: NotificationSpec, notice: Notice, configuration: Configuration) -> bool:
    """A notice that names no app or no environment, such as a wide freeze, concerns them all."""
    if notice.event not in spec.events:
        return False
    if notice.check and spec.checks and not fits_any(notice.check, spec.checks):
        return False
    if notice.cluster and not ("*" in spec.apps and "*" in spec.environments):
        return any(
            notice.cluster in targets_by_cluster(configuration, app, name)
            for app in _matching(spec.apps, configuration.pipelines)
            for name in _matching(spec.environments, configuration.environments(app))
        )
    app = next(iter(_matching(spec.apps, _also_asking(notice, configuration))), notice.app)
    filters = ((spec.apps, app), (spec.environments, notice.environment))
    return all(name is None or _matching(patterns, [name]) for patterns, name in filters)


def _also_asking(notice: Notice, configuration: Configuration) -> list[str]:
    """A product calls the approvers for its members, and they ask for the checks that it waits for."""
    if notice.event == "check":
        return [product for product, apps in configuration.members.items() if notice.app in apps]
    return configuration.members.get(notice.app or "", []) if notice.event == "approval" else []


def _matching(patterns: list[str], names: Iterable[str]) -> list[str]:
    return [name for name in names if fits_any(name, patterns)]


def check_notification(context: CheckContext, document: Notification) -> Mistakes:
    spec, place, configuration = document.spec, Place.spec_of(document), context.configuration
    apps = _matching(spec.apps, configuration.pipelines)
    apps += [
        app for name in _matching(spec.apps, configuration.products) for app in configuration.members[name]
    ]
    environments = {name for app in apps for name in configuration.environments(app)}
    knows_apps = context.must_fit("Pipeline", place)
    knows_environments = knows_apps and bool(environments) and context.must_fit("EnvironmentSet", place)
    for field, noun, patterns, known, is_known in (
        ("apps", "Pipeline", spec.apps, {*configuration.pipelines, *configuration.products}, knows_apps),
        ("environments", "environment", spec.environments, environments, knows_environments),
    ):
        for index, pattern in enumerate(patterns):
            if not re.fullmatch(NAME_PATTERN, pattern.replace("*", "x")):
                yield place.at(field, index).mistake(f"{pattern!r} can match no name; only `*` is special")
            # A pattern may be meant for what is yet to come.
            elif is_known and "*" not in pattern and pattern not in known:
                yield place.at(field, index).unknown(noun, pattern, known)

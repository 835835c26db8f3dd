"""A misspelt filter would tell nobody anything, and nobody would notice."""

import re

from towpath.model.base import NAME_PATTERN
from towpath.model.documents import Notification
from towpath.rules.checking.context import Context, Mistakes, Place
from towpath.rules.notifying import matching


def check_notification(context: Context, document: Notification) -> Mistakes:
    spec, place, configuration = document.spec, Place.spec_of(document), context.configuration
    apps = matching(spec.apps, configuration.pipelines)
    environments = {name for app in apps for name in configuration.environments(app)}
    knows_apps = context.must_fit("Pipeline", place)
    knows_environments = knows_apps and bool(environments) and context.must_fit("EnvironmentSet", place)
    for field, noun, patterns, known, is_known in (
        ("apps", "Pipeline", spec.apps, set(configuration.pipelines), knows_apps),
        ("environments", "environment", spec.environments, environments, knows_environments),
    ):
        for index, pattern in enumerate(patterns):
            if not re.fullmatch(NAME_PATTERN, pattern.replace("*", "x")):
                yield place.at(field, index).mistake(f"{pattern!r} can match no name; only `*` is special")
            # A pattern may be meant for what is yet to come.
            elif is_known and "*" not in pattern and pattern not in known:
                yield place.at(field, index).unknown(noun, pattern, known)

"""Whether a Notification asks for a notice."""

from collections.abc import Iterable

from towpath.model.notification import Notice, NotificationSpec
from towpath.model.patterns import fits_any
from towpath.rules.configuration import Configuration
from towpath.rules.definition import targets_of


def asks_for(spec: NotificationSpec, notice: Notice, configuration: Configuration) -> bool:
    """A notice that names no app or no environment, such as a wide freeze, concerns them all."""
    if notice.event not in spec.events:
        return False
    if notice.cluster and not ("*" in spec.apps and "*" in spec.environments):
        return any(
            target.cluster == notice.cluster
            for app in matching(spec.apps, configuration.pipelines)
            for name in matching(spec.environments, configuration.environments(app))
            for target in targets_of(configuration, app, configuration.environments(app)[name])
        )
    filters = ((spec.apps, notice.app), (spec.environments, notice.environment))
    return all(name is None or matching(patterns, [name]) for patterns, name in filters)


def matching(patterns: list[str], names: Iterable[str]) -> list[str]:
    return [name for name in names if fits_any(name, patterns)]

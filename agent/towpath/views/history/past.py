"""The apps and the configuration as they were at some time."""

from datetime import datetime

from towpath.model.events.requests import SYSTEM
from towpath.model.state.app import AppState
from towpath.rules.config.configuration import Configuration
from towpath.rules.partition import PartitionState
from towpath.rules.products.order import apps_of
from towpath.rules.world import World
from towpath.views.history.snapshots import Replayed, Snapshot, Unarchived
from towpath.views.status.overview import world_at


class Past:
    def __init__(self, time: datetime) -> None:
        self._time, self._known, self._ended = time, PartitionState(), set[str]()

    def take(self, item: Replayed) -> None:
        if isinstance(item, Snapshot):
            self._ended.discard(item.chain)
            self._known.apps.pop(item.chain, None)
            if item.chain == SYSTEM:
                self._known.configuration = item.configuration
            elif item.has_state:
                self._known.apps[item.chain] = item.state
        elif not isinstance(item, Unarchived):
            key = item.subject or ""
            # A chain is cut at its first later entry, even if a clock set back dated the next earlier.
            if key in self._ended or item.time > self._time:
                self._ended.add(key)
            else:
                self._known.apply(key, item.data, item.time)

    @property
    def configuration(self) -> Configuration:
        return self._known.configuration

    def needed_by(self, app: str) -> set[str]:
        """A product's members, and the apps that it or they depend on."""
        apps = {app, *apps_of(self._known.app(app), self.configuration)}
        environments = (one for name in apps for one in self.configuration.environments(name).values())
        return (apps | {needed.app for one in environments for needed in one.depends_on}) - {app}

    def view(self) -> tuple[dict[str, AppState], World]:
        return self._known.apps, world_at(self._known.apps, self._known.configuration, self._time)

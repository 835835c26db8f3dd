"""Clusters, and the coordinator, that fall silent or are heard again. The journal has no entry for that."""

import time
from collections.abc import Iterable, Iterator
from datetime import timedelta

from towpath.client.presence import COORDINATOR
from towpath.model.notification import Notice
from towpath.rules.world import World
from towpath.server.notifications.notices import News, news_id, one_line
from towpath.views.clusters import view_cluster, view_coordinator


class Silences:
    def __init__(self, told: Iterable[str], patience: timedelta) -> None:
        self.told = set(told)
        self._patience = patience.total_seconds()
        # Counted while we are on the bus ourselves, so that after its outage the agents have time to return.
        self._since: dict[str, float] = {}

    def news_in(self, world: World) -> Iterator[News]:
        """A cluster that is suspended, or whose agent has yet to be installed, is not missed."""
        active = (name for name, one in world.configuration.clusters.items() if not one.spec.suspended)
        expected = {name for name in (*active, COORDINATOR) if name in world.sightings}
        troubles = {name: notice for name in sorted(expected) if (notice := _silence(name, world))}
        now = time.monotonic()
        self._since = {name: self._since.get(name, now) for name in troubles}
        self.told &= expected
        for name in sorted(self.told - troubles.keys()):
            self.told.remove(name)
            yield _news(name, _return(name), world)
        for name, notice in troubles.items():
            if name not in self.told and now - self._since[name] >= self._patience:
                self.told.add(name)
                yield _news(name, notice, world)


def _silence(name: str, world: World) -> Notice | None:
    if name == COORDINATOR:
        trouble = view_coordinator(world.sightings[name], world.now).trouble
        return Notice(event="silent", summary=trouble, next=["start one"]) if trouble else None
    if (cluster := view_cluster(name, world)).state != "unknown":
        return None
    return Notice(event="silent", summary=one_line(cluster.trouble), next=[cluster.remedy], cluster=name)


def _return(name: str) -> Notice:
    if name == COORDINATOR:
        return Notice(event="heard", summary="a coordinator is heard again")
    return Notice(event="heard", summary=f"the agent of {name} is heard again", cluster=name)


def _news(name: str, notice: Notice, world: World) -> News:
    return News(news_id(notice.event, name, world.sightings[name].sent.isoformat()), world.now, notice)

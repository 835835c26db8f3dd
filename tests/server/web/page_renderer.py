"""The pages on states that the rules' virtual clock has made, with no server or bus in between."""

from collections import Counter
from datetime import UTC, datetime
from types import SimpleNamespace

from fastapi import Request

from towpath.client.follower import Follower
from towpath.client.presence import Presence
from towpath.client.roll_calls import COORDINATOR
from towpath.model.events.facts import ChangesListed
from towpath.model.events.status import Heartbeat
from towpath.rules.auth.access import administrator
from towpath.rules.auth.visibility import Visibility
from towpath.rules.world import Sighting
from towpath.server.web.context import PageRequest
from towpath.server.web.history import HistoryExcerpt
from towpath.server.web.html import render
from towpath.server.web.shared_views import SharedViews, StatusCache


class PageRenderer(Follower):
    """Stands in for the server's follower, and for all that would read the bus."""

    catch_up = poll = None

    def __init__(self, scene):
        self._scene, self.follower = scene, self
        self.partition_states, now = {0: scene.fleet.partition_state}, datetime.now(UTC)
        self.presence = Presence({COORDINATOR: Sighting(Heartbeat(version="0", interval="1h"), now, now)})
        self._caches = SimpleNamespace(
            journal=self,
            archive=self,
            plans=self,
            views=SharedViews(self),
            statuses=StatusCache(self),
            history=self,
        )

    async def show(self, page, query="", **named):
        # A follower counts the entries of each chain, and the rules do not.
        for key, position in Counter(one.key for one in self._scene.fleet.journal).items():
            self.partition_states[0].chain(key).position = position
        request = Request(
            {"type": "http", "path": "/", "headers": [], "query_string": query.encode(), "path_params": named}
        )
        page_request = PageRequest(
            self._caches, request, Visibility(administrator("admin"), self.configuration, self.apps)
        )
        gathered = await page(page_request)
        return render(gathered.template, {"page_request": page_request, **gathered.views})

    def partition_state(self, key):
        return self.partition_states[0]

    def world(self):
        return self._scene.fleet.world()

    async def excerpt(self, visibility, selection, most, skip=0):
        found = [one for one in reversed(self._scene.history()) if selection.takes(one)][skip:]
        return HistoryExcerpt(found[:most], len(found) > most, is_reading=False, is_cut=False)

    async def state(self, app, version):
        return self._scene.state(version)

    async def changes(self, app, rollout, prepares):
        listed = (one.fact for one in self._scene.fleet.journal if isinstance(one.fact, ChangesListed))
        return {one.promotion: one.changes for one in listed}

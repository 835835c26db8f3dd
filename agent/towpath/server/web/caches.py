"""What all viewers share, so that a further viewer costs little."""

import asyncio
from collections.abc import Hashable

from cachetools import LRUCache

from towpath.client.lookups import state_with
from towpath.model.state.app import AppState
from towpath.runtime.settings.serve import PageSettings
from towpath.server.follower import SharedFollower
from towpath.server.services import Services
from towpath.server.web.history import HistoryCache
from towpath.server.web.shared_views import PlanCache, SharedViews, StatusCache

_MOST_KEPT = 32
_MOST_READING = 4


class PageCaches:
    def __init__(self, services: Services, settings: PageSettings) -> None:
        self.services, self.settings, self.journal = services, settings, services.journal
        self.statuses = StatusCache(self.journal)
        self.views = SharedViews(self.journal)
        self.plans = PlanCache(self.journal)
        self.history = HistoryCache(self.journal)
        self.archive = JournalCache(self.journal)


class JournalCache:
    """What only the journal has: archived releases. The last few are kept."""

    def __init__(self, journal: SharedFollower) -> None:
        self._journal = journal
        self._states: LRUCache[Hashable, AppState] = LRUCache(_MOST_KEPT)
        self._reading = asyncio.Semaphore(_MOST_READING)

    async def state(self, app: str, version: str) -> AppState:
        """One that has this release."""
        follower, installation = self._journal.follower, self._journal.installation
        state = follower.app(app)
        if version in state.releases or version not in state.archived:
            return await state_with(installation, state, version)
        key = app, version, follower.partition_state(app).chain(app).position
        if key not in self._states:
            # The follower's own state moves on. Copying its archive would take longer with every release.
            own = state.model_copy(update={"archived": {}}).model_copy(deep=True)
            own.archived = dict(state.archived)
            async with self._reading:
                self._states[key] = await state_with(installation, own, version)
        return self._states[key]

"""What all viewers share, so that a further viewer costs little."""

import asyncio
from collections.abc import Hashable, Iterator
from itertools import islice
from typing import NamedTuple

from cachetools import LRUCache

from towpath.client.lookups import state_with
from towpath.model.events.envelope import Event
from towpath.model.events.facts import ConfigurationChanged, Fact
from towpath.model.events.requests import SYSTEM
from towpath.model.state.app import AppState
from towpath.rules.auth.visibility import Visibility
from towpath.runtime.settings.serve import PageSettings
from towpath.server.follower import SharedFollower
from towpath.server.services import Services
from towpath.server.web.shared_views import PlanCache, SharedViews, StatusCache
from towpath.views.history.events import MILESTONES, HistoryEvent, Selection
from towpath.views.history.narrator import Narrator

MOST_KEPT = 50_000
_PATIENCE_SECONDS = 0.5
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


class _Told(NamedTuple):
    event: HistoryEvent
    shared: Event[Fact] | None
    """An entry of `_system`, of which a viewer may be allowed only a part."""


class HistoryExcerpt(NamedTuple):
    """The latest milestones of the whole journal, read when a viewer first asks and then followed."""

    events: list[HistoryEvent]
    """The latest first."""
    has_more: bool
    is_reading: bool
    """The journal has not been read to its end yet."""
    is_cut: bool
    """The oldest milestones are no longer kept."""


class HistoryCache:
    def __init__(self, journal: SharedFollower) -> None:
        self._journal = journal
        self._narrator = Narrator({})
        self._told: list[_Told] = []
        self._place: dict[int, int] = {}
        self._reading = asyncio.Lock()
        self._is_far_behind = False

    async def excerpt(
        self, visibility: Visibility, selection: Selection, most: int, skip: int = 0
    ) -> HistoryExcerpt:
        if not (self._is_far_behind and self._reading.locked()):
            await self._read_on()
        found = list(islice(filter(selection.takes, self._seen_by(visibility)), skip, skip + most + 1))
        return HistoryExcerpt(
            found[:most], len(found) > most, self._is_far_behind, len(self._told) == MOST_KEPT
        )

    async def _read_on(self) -> None:
        """A long journal is read over many calls, so that no page waits for all of it."""
        async with self._reading:
            now, end = asyncio.get_running_loop().time, self._journal.place()
            give_up = now() + _PATIENCE_SECONDS
            self._place = self._place or dict.fromkeys(end, 0)
            while (is_behind := any(self._place[one] < at for one, at in end.items())) and now() < give_up:
                entries, place = await self._journal.entries_after(self._place, ())
                self._told += [
                    _Told(one, entry.event if one.chain == SYSTEM else None)
                    for entry in entries
                    for one in self._narrator.tell(entry.event)
                    if one.event in MILESTONES
                ]
                self._told.sort(key=lambda told: told.event.time)
                del self._told[:-MOST_KEPT]
                self._place = dict(place)
            self._is_far_behind = is_behind

    def _seen_by(self, visibility: Visibility) -> Iterator[HistoryEvent]:
        shown: dict[str, bool] = {}
        for event, shared in reversed(self._told):
            if visibility.is_total:
                yield event
            elif shared:
                yield from _part_of(event, part) if (part := visibility.entry(shared)) else ()
            else:
                if (app := event.chain) not in shown:
                    shown[app] = visibility.shows_app(app)
                yield from [event] if shown[app] else ()


def _part_of(whole: HistoryEvent, part: Event[Fact]) -> Iterator[HistoryEvent]:
    """Told again from the part of its entry that the viewer may see."""
    for one in Narrator({}).tell(part):
        if isinstance(part.data, ConfigurationChanged):
            # Of an Identity they see only some groups.
            shown = {document.title for document in part.data.documents if document.kind != "Identity"}
            changes = [change for change in whole.changes or () if change.document in shown]
            yield one.model_copy(update={"changes": changes})
        elif one.summary == whole.summary:
            yield one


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
            async with self._reading:
                self._states[key] = await state_with(installation, state.model_copy(deep=True), version)
        return self._states[key]

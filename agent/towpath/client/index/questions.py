"""What is asked about a period, one release or one moment."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from towpath.client.index.replay import parts_of_chain, replay
from towpath.client.installation import Installation
from towpath.model.events.envelope import Event
from towpath.model.events.facts import Fact
from towpath.model.events.requests import SYSTEM
from towpath.model.state.app import AppState
from towpath.rules.world import World
from towpath.views.history.archive import restore_archive, with_archived
from towpath.views.history.events import HistoryEvent, Selection, order_of
from towpath.views.history.narrator import Narrator
from towpath.views.history.past import Past
from towpath.views.history.segments import Wanted
from towpath.views.history.snapshots import Replayed, Snapshot


async def find_events(
    installation: Installation, selection: Selection, narrator: Narrator, wanted: Wanted
) -> list[HistoryEvent]:
    """Oldest first."""
    found: dict[str, list[HistoryEvent]] = defaultdict(list)

    def take(item: Replayed) -> None:
        if isinstance(item, Snapshot):
            narrator.resume(item)
            if item.position == 0:
                found[item.chain].clear()
        elif isinstance(item, Event):
            found[item.subject or ""] += filter(selection.takes, narrator.tell(item))

    await replay(installation, [SYSTEM, selection.app] if selection.app else [], wanted, take)
    return sorted((one for some in found.values() for one in some), key=order_of)


class ReleaseRecord(NamedTuple):
    """The parts of an app's chain that tell of one release."""

    version: str
    items: list[Replayed]

    @property
    def entries(self) -> list[Event[Fact]]:
        return [one for one in self.items if isinstance(one, Event)]

    def added_to(self, state: AppState) -> AppState:
        """Call it once, since it uses up the snapshots."""
        return state if self.version in state.releases else with_archived(state, [self.version], self.items)


async def record_of(installation: Installation, app: str, version: str) -> ReleaseRecord:
    return ReleaseRecord(version, await parts_of_chain(installation, app, Wanted(releases=[version])))


async def read_past(
    installation: Installation, states: Mapping[str, AppState], app: str | None, time: datetime
) -> tuple[dict[str, AppState], World]:
    """Of that app and those that its status depends on, or of all. `states` are today's."""
    past, wanted = Past(time), Wanted.at(time)
    await replay(installation, [SYSTEM, app] if app else [], wanted, past.take)
    if app and (others := past.needed_by(app)):
        # A reader of only some apps is refused if it names one that it is not shown.
        if not others <= past.configuration.pipelines.keys():
            return await read_past(installation, states, None, time)
        await replay(installation, others, wanted, past.take)
    then, world = past.view()
    for name in then.keys() & states.keys():
        restore_archive(then[name], states[name])
    return then, world

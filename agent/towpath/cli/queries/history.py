"""What has happened, which only the journal's entries say."""

from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import NoReturn

from towpath.cli.queries import looking_at
from towpath.cli.terminal.output import tell
from towpath.client.index.questions import find_events
from towpath.client.lookups import (
    coordinator_of,
)
from towpath.client.surveys import find_whereabouts, measure_delivery
from towpath.model.documents.validation import suggestion
from towpath.model.errors import InputError
from towpath.views.grouping import TargetFilter
from towpath.views.history.events import HistoryEvent, Selection
from towpath.views.history.narrator import Narrator
from towpath.views.history.segments import Wanted
from towpath.views.history.whereabouts import Search, Whereabouts
from towpath.views.reports.delivery import DeliveryReport
from towpath.views.status.placements import narrowed


async def read_history_events(config: Path | None, selection: Selection) -> list[HistoryEvent]:
    async with looking_at(config, selection.app, selection.environments) as (installation, follower):
        states = [follower.app(selection.app)] if selection.app else follower.apps.values()
        known = [
            version
            for state in states
            for version in (
                *state.releases,
                *state.archived,
                *(state.product.releases if state.product else ()),
            )
        ]
        for version in (one for one in selection.versions if one not in known):
            owner = f"{selection.app} has" if selection.app else "there is"
            raise InputError(f"--release: {owner} no release {version}{suggestion(version, known[:20])}")
        return await find_events(installation, selection, Narrator({}), Wanted.by_selection(selection))


async def follow_history_events(
    config: Path | None, selection: Selection, report: Callable[[list[HistoryEvent]], None]
) -> NoReturn:
    async with looking_at(config, selection.app, selection.environments) as (installation, follower):
        narrator = (
            Narrator({}) if selection.since else Narrator(follower.apps, follower.configuration.documents)
        )
        if selection.since:
            # Up to each chain's end, where the news go on.
            wanted = Wanted(take="onwards", since=selection.since)
            report(await find_events(installation, selection, narrator, wanted))
        tell(f"watching {selection.app or 'every app'}; Ctrl-C ends it")
        trouble = ""
        while True:
            told = (one for event in await follower.poll(1) for one in narrator.tell(event))
            report(list(filter(selection.takes, told)))
            if trouble != (trouble := coordinator_of(follower).trouble):
                tell(f"warning: {trouble}" if trouble else "a coordinator is back")


async def read_whereabouts(
    config: Path | None, text: str, at: datetime | None, only: TargetFilter
) -> Whereabouts:
    search = Search.parse(text)
    async with looking_at(config, None) as (installation, follower):
        found = await find_whereabouts(installation, follower.apps, follower.world(), search, at)
        return narrowed(found, only, follower.apps)


async def read_delivery(
    config: Path | None,
    app: str | None,
    since: datetime | None,
    until: datetime | None,
    environments: list[str],
) -> DeliveryReport:
    async with looking_at(config, app, environments) as (installation, follower):
        return await measure_delivery(
            installation, follower.apps, follower.world(), app, since, until, environments
        )

"""Reads from the bus what each view needs."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import NoReturn

from towpath.cli.output import tell
from towpath.client.following import Follower, follow
from towpath.client.installation import Installation, connect
from towpath.client.journal import read_history
from towpath.client.lookups import (
    chain_of,
    changes_cited,
    coordinator_of,
    known_app,
    require_environment,
    state_with,
)
from towpath.model.errors import InputError
from towpath.model.event import Event
from towpath.model.facts import Fact
from towpath.model.requests import SYSTEM
from towpath.model.validation import suggestion
from towpath.runtime.settings.loading import load_settings
from towpath.views.diff import Diff, plans_cited, view_diff
from towpath.views.hindsight import as_of
from towpath.views.history import Happening, Selection
from towpath.views.narrating import Narrator
from towpath.views.provenance import Stamp, Trace, view_trace
from towpath.views.status import Status, view_status
from towpath.views.why import Why, has_used_approvals, view_why


@asynccontextmanager
async def _looking_at(
    config: Path | None, app: str | None, environment: str | None = None
) -> AsyncIterator[tuple[Installation, Follower]]:
    async with (
        connect(load_settings(config)) as installation,
        follow(installation, None if app is None else [app]) as follower,
    ):
        if app is not None:
            known_app(follower, app)
        if environment is not None:
            require_environment(follower, app, environment)
        yield installation, follower


async def read_status(
    config: Path | None, app: str | None, environment: str | None, at: datetime | None
) -> Status:
    if at and at > datetime.now(UTC):
        raise InputError("--at: that is in the future; a date means the end of that day")
    async with _looking_at(config, app, environment) as (installation, follower):
        if at is None:
            return view_status(follower.apps, follower.world(), coordinator_of(follower), app, environment)
        states, world = as_of([event async for event in read_history(installation)], at)
        return view_status(states, world, None, app, environment)


async def read_happenings(config: Path | None, selection: Selection) -> list[Happening]:
    async with _looking_at(config, selection.app, selection.environment) as (installation, _):
        return await _Telling(selection, Narrator({})).so_far(installation)


async def follow_happenings(
    config: Path | None, selection: Selection, report: Callable[[list[Happening]], None]
) -> NoReturn:
    async with _looking_at(config, selection.app, selection.environment) as (installation, follower):
        telling = _Telling(selection, Narrator({} if selection.since else follower.apps))
        if selection.since:
            report(await telling.so_far(installation))
        tell(f"watching {selection.app or 'every app'}; Ctrl-C ends it")
        trouble = ""
        while True:
            if news := [one for event in await follower.poll(1) for one in telling.of(event)]:
                report(news)
            if trouble != (trouble := coordinator_of(follower).trouble):
                tell(f"warning: {trouble}" if trouble else "a coordinator is back")


class _Telling:
    def __init__(self, selection: Selection, narrator: Narrator) -> None:
        self._selection, self._narrator = selection, narrator

    def of(self, event: Event[Fact]) -> list[Happening]:
        return list(filter(self._selection.takes, self._narrator.tell(event)))

    async def so_far(self, installation: Installation) -> list[Happening]:
        keys = [SYSTEM, self._selection.app] if self._selection.app else []
        found = [one async for event in read_history(installation, keys) for one in self.of(event)]
        return sorted(found, key=lambda one: one.time)


async def read_why(config: Path | None, app: str, version: str, environment: str | None) -> Why:
    async with _looking_at(config, app) as (installation, follower):
        _require_in_pipeline(follower, app, environment)
        state, world = await state_with(installation, follower.app(app), version), follower.world()
        _warn_if_stale(follower)
        chain = (
            await chain_of(installation, app)
            if has_used_approvals(state, version, world, environment)
            else []
        )
        return view_why(state, version, world, chain, environment)


async def read_diff(config: Path | None, app: str, version: str, environment: str | None) -> Diff:
    async with _looking_at(config, app) as (installation, follower):
        _require_in_pipeline(follower, app, environment)
        state, world = await state_with(installation, follower.app(app), version), follower.world()
        _warn_if_stale(follower)
        changes = await changes_cited(installation, app, plans_cited(state, version, world, environment))
        return view_diff(state, version, world, changes, environment)


def _warn_if_stale(follower: Follower) -> None:
    if trouble := coordinator_of(follower).trouble:
        tell(f"warning: {trouble}, so this may be out of date")


def _require_in_pipeline(follower: Follower, app: str, environment: str | None) -> None:
    known = follower.configuration.environments(app)
    if environment is not None and environment not in known:
        raise InputError(f"--env: {app} has no environment {environment}{suggestion(environment, known)}")


async def read_trace(config: Path | None, stamp: Stamp) -> Trace:
    async with _looking_at(config, stamp.app) as (installation, follower):
        state = await state_with(installation, follower.app(stamp.app), stamp.version)
        return view_trace(state, await chain_of(installation, stamp.app), stamp)

"""The state and the journal, as far as the caller's `read` role goes."""

import asyncio
import base64
from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import AwareDatetime, NonNegativeInt

from towpath.client.bus_follower import BusFollower
from towpath.client.follower import Follower
from towpath.client.index.replay import replayed
from towpath.client.journal.reading import chain_from, read_history
from towpath.client.roll_calls import COORDINATOR
from towpath.client.updates import Snapshot, Update
from towpath.model.base import Model, canonical_json, content_hash
from towpath.model.errors import InputError, TowpathError
from towpath.model.events import api
from towpath.model.events.discovery import FeedChecked
from towpath.model.events.envelope import Event
from towpath.model.events.facts import Fact
from towpath.model.events.index import INDEX_FORMAT
from towpath.model.events.requests import SYSTEM
from towpath.rules.auth.access import Refusal
from towpath.rules.auth.visibility import Visibility
from towpath.server.api.responses import JSON_LINES, Stream, json_response, troubles
from towpath.server.auth.sign_in import Caller
from towpath.server.follower import SharedFollower
from towpath.server.services import Shared, SignedIn
from towpath.views.history.segments import Wanted
from towpath.views.history.snapshots import Replayed, shown_to
from towpath.views.why.subscriptions import reports_on

router = APIRouter()
Keys = Annotated[
    list[str],
    Query(
        alias="app",
        default_factory=list,
        description=f"An app, or `{SYSTEM}`. May be repeated. By default all that the caller may read.",
    ),
]


@router.get(api.IDENTITY, response_model=api.Whoami, responses=troubles())
async def read_identity(services: Shared, caller: SignedIn) -> Response:
    """Says whose token this is, and what it may do."""
    principal = caller.principal
    services.read_rate.take(principal.name)
    return json_response(api.Whoami(name=principal.name, roles=list(principal.grants)))


@router.get(api.UPDATES, response_model=Update, responses=troubles(400, 403))
async def read_updates(
    services: Shared,
    caller: SignedIn,
    keys: Keys,
    after: Annotated[str, Query(description="The cursor of the last update.")] = "",
    wait: Annotated[
        float, Query(ge=0, le=api.LONGEST_WAIT_SECONDS, description="Seconds to wait for a new entry.")
    ] = 0,
) -> Response:
    """Gives the state, or with `after` what has happened since."""
    name = caller.principal.name
    services.read_rate.take(name)
    with services.updates_at_once.taken_by(name):
        cursor = Cursor.parse(after) if after else None
        return json_response(await Updater(services.journal, caller, keys).after(cursor, wait))


@router.get(
    api.JOURNAL,
    response_class=Response,
    responses={**troubles(400, 403), 200: {"content": {JSON_LINES: {}}, "description": "One entry a line."}},
)
async def read_journal(
    services: Shared,
    caller: SignedIn,
    keys: Keys,
    near: Annotated[
        int | None, Query(ge=0, lt=2**62, description="Start at this offset, which the state cites.")
    ] = None,
    wanted: Annotated[
        str | None,
        Query(description="For Towpath's own commands: only parts of the chains, each after a snapshot."),
    ] = None,
) -> Response:
    """Streams every entry so far, in order within each app. The last line says whether it is `complete`."""
    name, installation = caller.principal.name, services.journal.installation
    services.read_rate.take(name)
    caller.visibility.require([key for key in keys if key != SYSTEM])
    if near is not None and len(keys) != 1:
        raise InputError("near: needs exactly one app")
    events: AsyncGenerator[Replayed]
    if near is not None:
        events = chain_from(installation, keys[0], near)
    elif wanted and (parts := _parts_named(wanted)):
        if not caller.visibility.is_total:
            # Which segments come back would spell out who acted in entries that are withheld.
            parts = parts.model_copy(update={"by": []})
        events = replayed(installation, keys, parts)
    else:
        events = read_history(installation, keys)
    return Stream(_lines(events, caller), JSON_LINES, services.journals_at_once.taken_by(name))


def _parts_named(text: str) -> Wanted | None:
    """None if they are of another format of the index. Whole chains serve any caller."""
    try:
        wanted = Wanted.model_validate_json(text)
    except ValueError:
        return None
    return wanted if wanted.format == INDEX_FORMAT else None


async def _lines(events: AsyncGenerator[Replayed], caller: Caller) -> AsyncGenerator[str]:
    end = api.JournalEnd(complete=True)
    try:
        granted = caller.visibility.patterns
        async with aclosing(events):
            async for event in events:
                if (visibility := caller.visibility).patterns != granted:
                    raise Refusal(f"the role read of {visibility.principal.name} has changed meanwhile")
                shown = shown_to(visibility, event)
                yield shown.model_dump_json(exclude_none=True) + "\n" if shown else ""
    except (TowpathError, Refusal) as error:
        end = api.JournalEnd(complete=False, message=str(error))
    yield end.model_dump_json() + "\n"


class Cursor(Model):
    """It grants nothing, so it needs no signature."""

    place: dict[int, NonNegativeInt]
    scope: str
    """Changes whenever entries alone could not bring the follower up to date."""
    revision: int
    time: AwareDatetime

    @classmethod
    def parse(cls, text: str) -> "Cursor":
        try:
            return cls.model_validate_json(base64.urlsafe_b64decode(text + "=="))
        except ValueError:
            raise InputError("after: is not a cursor that a server gave") from None

    def __str__(self) -> str:
        return base64.urlsafe_b64encode(self.model_dump_json().encode()).decode().rstrip("=")


class Updater:
    """For the given chains, by default all that the caller may read. `_system` is always among them."""

    def __init__(self, journal: SharedFollower, caller: Caller, keys: Collection[str]) -> None:
        self._journal, self._caller = journal, caller
        self._keys = {SYSTEM, *keys} if keys else set()

    async def after(self, cursor: Cursor | None, wait: float) -> Update:
        """Waits until there is an entry to show, or the time is up. Heartbeats do not end the wait."""
        journal, now = self._journal, asyncio.get_running_loop().time
        give_up = now() + wait
        if cursor is None or not wait or not self._can_go_on(cursor):
            await journal.caught_up(self._keys)
        while cursor and self._can_go_on(cursor):
            placed, place = await journal.entries_after(cursor.place, self._keys)
            cursor, visibility = cursor.model_copy(update={"place": place}), self._visibility()
            entries = list(filter(None, (visibility.entry(entry.event) for entry in placed)))
            is_revised = cursor.revision != journal.follower.configuration.revision
            if self._can_go_on(cursor) and (entries or is_revised or now() >= give_up):
                return self._update(cursor, entries)
            await journal.moved_from(place, give_up - now())
        return self._update(None, [])

    def _visibility(self) -> Visibility:
        visibility = self._caller.visibility
        visibility.require(sorted(self._keys - {SYSTEM}))
        return visibility

    def _scope(self) -> str:
        parts = [self._visibility().patterns, sorted(self._keys), self._journal.follower.configuration.epoch]
        return content_hash(canonical_json([*parts, *self._visibility().withheld_products]))[:16]

    def _can_go_on(self, cursor: Cursor) -> bool:
        ours = self._journal.place(self._keys)
        return (
            cursor.scope == self._scope()
            and cursor.place.keys() == ours.keys()
            and all(at <= ours[number] for number, at in cursor.place.items())
        )

    def _update(self, cursor: Cursor | None, entries: list[Event[Fact]]) -> Update:
        """It shares state with the follower, so it must be written out before the next await."""
        follower, visibility, end = (
            self._journal.follower,
            self._visibility(),
            self._journal.place(self._keys),
        )
        revision = follower.configuration.revision
        since = cursor.time if cursor and cursor.revision == revision else None
        place = cursor.place if cursor else dict(end)
        return Update(
            cursor=str(Cursor(place=place, scope=self._scope(), revision=revision, time=datetime.now(UTC))),
            snapshot=None if cursor else self._snapshot(follower, visibility),
            configuration=None if since else visibility.configuration,
            entries=[entry.to_json() for entry in entries],
            more=place != end,
            sightings={
                name: sighting
                for name, sighting in follower.presence.sightings.items()
                if (name == COORDINATOR or visibility.shows_cluster(name.partition("/")[0]))
                and (since is None or follower.presence.is_news(name, since))
            },
            versions=self._versions_needed(follower, visibility),
            feeds=self._feeds(follower, visibility, since),
        )

    def _feeds(
        self, follower: BusFollower, visibility: Visibility, since: datetime | None
    ) -> dict[str, FeedChecked]:
        new = {key for key, heard in follower.presence.feeds_heard.items() if since is None or heard >= since}
        apps = (
            [one for one in follower.configuration.pipelines if self._shows(one, visibility)] if new else []
        )
        world = follower.world()
        reports = {key: one for app in apps for key, one in reports_on(app, world).items() if key in new}
        return {key: one.only_for(set(apps)) for key, one in reports.items()}

    def _shows(self, app: str, visibility: Visibility) -> bool:
        return (not self._keys or app in self._keys) and visibility.shows_app(app)

    def _snapshot(self, follower: Follower, visibility: Visibility) -> Snapshot:
        return Snapshot(
            apps={app: state for app, state in follower.apps.items() if self._shows(app, visibility)},
            positions={
                key: chain.position
                for partition_state in follower.partition_states.values()
                for key, chain in partition_state.chains.items()
                if key == SYSTEM or self._shows(key, visibility)
            },
        )

    def _versions_needed(self, follower: Follower, visibility: Visibility) -> dict[str, dict[str, str]]:
        """Also of apps that it may not read: its own app's journal names these versions anyway."""
        configuration, needed = follower.configuration, dict[str, dict[str, str]]()
        for app in (one for one in configuration.pipelines if self._shows(one, visibility)):
            for name, environment in configuration.environments(app).items():
                for dependency in environment.depends_on:
                    if version := follower.presence.versions.get(dependency.app, {}).get(name):
                        needed.setdefault(dependency.app, {})[name] = version
        return needed

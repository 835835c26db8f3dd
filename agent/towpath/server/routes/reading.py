"""The state and the journal, as far as the caller's `read` role goes."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated

from fastapi import APIRouter, Query, Response

from towpath.client.journal import chain_from, read_history
from towpath.client.updates import Update
from towpath.model import api
from towpath.model.errors import InputError, TowpathError
from towpath.model.event import Event
from towpath.model.facts import Fact
from towpath.model.requests import SYSTEM
from towpath.rules.access import Refusal
from towpath.server.responses import JSON_LINES, Stream, json_response, troubles
from towpath.server.services import Shared, SignedIn
from towpath.server.sign_in import Caller
from towpath.server.updating import Cursor, Updater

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
    with services.update_seats.taken_by(name):
        cursor = Cursor.parse(after) if after else None
        return json_response(await Updater(services.fleet, caller, keys).after(cursor, wait))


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
) -> Response:
    """Streams every entry so far, in order within each app. The last line says whether it is `complete`."""
    name, installation = caller.principal.name, services.fleet.installation
    services.read_rate.take(name)
    caller.visibility.require([key for key in keys if key != SYSTEM])
    if near is not None and len(keys) != 1:
        raise InputError("near: needs exactly one app")
    events = read_history(installation, keys) if near is None else chain_from(installation, keys[0], near)
    return Stream(_lines(events, caller), JSON_LINES, services.journal_seats.taken_by(name))


async def _lines(events: AsyncGenerator[Event[Fact]], caller: Caller) -> AsyncGenerator[str]:
    end = api.JournalEnd(complete=True)
    try:
        granted = caller.visibility.patterns
        async with aclosing(events):
            async for event in events:
                if (visibility := caller.visibility).patterns != granted:
                    raise Refusal(f"the role read of {visibility.principal.name} has changed meanwhile")
                shown = visibility.entry(event)
                yield shown.model_dump_json(exclude_none=True) + "\n" if shown else ""
    except (TowpathError, Refusal) as error:
        end = api.JournalEnd(complete=False, message=str(error))
    yield end.model_dump_json() + "\n"

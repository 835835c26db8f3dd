"""Reads from the bus what each view needs. A command imports only the module with its own views."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from pathlib import Path

from towpath.client.follower import Follower
from towpath.client.installation import Installation, connect
from towpath.client.lookups import (
    follow_with_members,
    known_app,
    require_environment,
)
from towpath.runtime.settings.loader import load_client_settings


@asynccontextmanager
async def looking_at(
    config: Path | None, app: str | None, environments: Collection[str] = ()
) -> AsyncIterator[tuple[Installation, Follower]]:
    async with (
        connect(load_client_settings(config)) as installation,
        follow_with_members(installation, None if app is None else [app]) as follower,
    ):
        if app is not None:
            known_app(follower, app)
        for name in environments:
            require_environment(follower, app, name)
        yield installation, follower

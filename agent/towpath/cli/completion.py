"""What the shell offers for an app, an environment, a cluster or a version."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from towpath.client.follower import Follower

_PATIENCE_SECONDS = 3


def apps(ctx: typer.Context, incomplete: str) -> list[str]:
    return _offer(
        ctx,
        incomplete,
        lambda follower, _: [*follower.configuration.pipelines, *follower.configuration.products],
    )


def clusters(ctx: typer.Context, incomplete: str) -> list[str]:
    return _offer(ctx, incomplete, lambda follower, _: follower.configuration.clusters)


def environments(ctx: typer.Context, incomplete: str) -> list[str]:
    def names(follower: "Follower", app: str | None) -> Iterable[str]:
        configuration = follower.configuration
        return (
            name
            for one in ([app] if app else configuration.pipelines)
            for name in configuration.environments(one)
        )

    return _offer(ctx, incomplete, names)


def versions(ctx: typer.Context, incomplete: str) -> list[str]:
    return _offer(ctx, incomplete, lambda follower, app: reversed(follower.app(app).releases) if app else ())


def _offer(
    ctx: typer.Context, incomplete: str, names: Callable[["Follower", str | None], Iterable[str]]
) -> list[str]:
    import asyncio

    from towpath.client.bus_follower import follow
    from towpath.client.installation import connect
    from towpath.model.errors import TowpathError
    from towpath.runtime.lifetime import run_main
    from towpath.runtime.settings.loader import load_client_settings

    # While a flag lacks its value, the arguments before it have not been assigned yet.
    app, config = ctx.params.get("app") or next(iter(ctx.args), None), ctx.params.get("config")

    async def look() -> list[str]:
        async with (
            asyncio.timeout(_PATIENCE_SECONDS),
            connect(load_client_settings(Path(config) if config else None)) as installation,
            follow(installation, [app] if app else None) as follower,
        ):
            return [name for name in dict.fromkeys(names(follower, app)) if name.startswith(incomplete)]

    try:
        return run_main(look())
    except (TowpathError, TimeoutError):
        # An error would land in the middle of the line that is being typed.
        return []

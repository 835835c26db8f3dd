"""The three processes of an installation. Each runs until it is told to stop."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import typer

from towpath.cli.options import ConfigFile

if TYPE_CHECKING:
    from towpath.bus.interface import Bus
    from towpath.bus.keys import PrivateKey
    from towpath.runtime.monitoring import Readiness
    from towpath.runtime.settings.process import Settings

commands = typer.Typer()


@commands.command()
def agent(config: ConfigFile = None) -> None:
    """Run a cluster's agent. It carries out that cluster's orders, and reports."""
    from towpath.agent.process import check_settings, run_agent
    from towpath.runtime.settings.loading import load_settings

    check_settings(settings := load_settings(config))
    _run(run_agent, settings)


@commands.command()
def coordinator(config: ConfigFile = None) -> None:
    """Run a coordinator. It takes requests and statuses, and gives the next orders."""
    from towpath.coordinator.process import run_coordinator
    from towpath.runtime.settings.loading import load_settings

    _run(run_coordinator, load_settings(config))


@commands.command()
def serve(config: ConfigFile = None) -> None:
    """Run the web page, the HTTP API and notifications."""
    from towpath.runtime.extras import require_extra
    from towpath.runtime.settings.loading import load_settings

    require_extra("serve")
    from towpath.server.process import run_server

    _run(run_server, load_settings(config))


def _run(
    service: "Callable[[Settings, Bus, PrivateKey, Readiness], Awaitable[None]]", settings: "Settings"
) -> None:
    from towpath.bus.connection import open_bus
    from towpath.bus.keys import PrivateKey
    from towpath.runtime.lifetime import run_main
    from towpath.runtime.logging import configure_logging
    from towpath.runtime.monitoring import open_monitoring

    key = PrivateKey.load(settings.key)
    configure_logging(settings.log)

    async def run() -> None:
        async with open_monitoring(settings.monitoring) as readiness, open_bus(settings.bus) as bus:
            await service(settings, bus, key, readiness)

    run_main(run(), is_service=True)

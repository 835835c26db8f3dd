import typer

from towpath.cli.options import ConfigFile

commands = typer.Typer()


@commands.command()
def agent(config: ConfigFile = None) -> None:
    """Carry out one cluster's orders, until stopped."""
    from towpath.agent.process import check_settings, run_agent
    from towpath.bus.connection import open_bus
    from towpath.bus.keys import PrivateKey
    from towpath.runtime.lifetime import run_main
    from towpath.runtime.logging import configure_logging
    from towpath.runtime.monitoring import open_monitoring
    from towpath.runtime.settings.loading import load_settings

    settings = load_settings(config)
    check_settings(settings)
    key = PrivateKey.load(settings.key)
    configure_logging(settings.log)

    async def serve() -> None:
        async with open_monitoring(settings.monitoring) as readiness, open_bus(settings.bus) as bus:
            await run_agent(settings, bus, key, readiness)

    run_main(serve(), is_service=True)

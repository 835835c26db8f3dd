from importlib.util import find_spec

import typer

from towpath.cli.options import ConfigFile, Format, Output
from towpath.cli.output import show, show_json, tell
from towpath.model.errors import InputError

commands = typer.Typer()

_EXTRA = {"fastapi": "FastAPI", "uvicorn": "uvicorn", "jinja2": "Jinja2", "jwt": "PyJWT"}


@commands.command()
def serve(config: ConfigFile = None) -> None:
    """Run the HTTP API, for builds and people that have a token and no access to the bus."""
    if missing := [package for module, package in _EXTRA.items() if not find_spec(module)]:
        raise InputError(
            f"serve needs the extra `serve` ({', '.join(missing)}); "
            "install it in Towpath's checkout with: pip install '.[serve]'"
        )
    from towpath.bus.connection import open_bus
    from towpath.bus.keys import PrivateKey
    from towpath.runtime.lifetime import run_main
    from towpath.runtime.logging import configure_logging
    from towpath.runtime.monitoring import open_monitoring
    from towpath.runtime.settings.loading import load_settings
    from towpath.server.process import run_server

    settings = load_settings(config)
    key = PrivateKey.load(settings.key)
    configure_logging(settings.log)

    async def run() -> None:
        async with open_monitoring(settings.monitoring) as readiness, open_bus(settings.bus) as bus:
            await run_server(settings, bus, key, readiness)

    run_main(run(), is_service=True)


@commands.command()
def token(output: Output = Format.TEXT) -> None:
    """Make a token for the HTTP API, and print it and the hash that its Identity lists."""
    import secrets

    from towpath.model.credentials import TOKEN_PREFIX, token_hash

    made = TOKEN_PREFIX + secrets.token_urlsafe(32)
    if output is Format.JSON:
        show_json({"token": made, "hash": token_hash(made)})
    else:
        show(made)
        tell(f"it is stored nowhere; add its hash to an Identity:\n  tokens: [{token_hash(made)}]")

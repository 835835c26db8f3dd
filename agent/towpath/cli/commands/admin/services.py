"""The processes of an installation. Each runs until it is told to stop."""

import gc
import os
import shlex
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from towpath.cli.options import ConfigFile, Kubeconfig
from towpath.cli.terminal.output import tell
from towpath.model.errors import InputError

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from towpath.bus.interface import Bus
    from towpath.bus.keys import PrivateKey
    from towpath.runtime.monitoring import Readiness
    from towpath.runtime.settings.process import Settings

commands = typer.Typer()


@commands.command()
def agent(config: ConfigFile = None) -> None:
    """Run a cluster's agent. It carries out that cluster's orders, and reports."""
    from towpath.agent.joining import as_member
    from towpath.agent.process import check_settings, run_agent
    from towpath.runtime.settings.loader import load_settings

    if not (settings := load_settings(config)).joins_by_invitation:
        check_settings(settings)
    # By default a million objects come between two full collections, and what a release replaces is old.
    gc.set_threshold(gc.get_threshold()[0], 4, 4)
    _run(run_agent, settings, complete=as_member)


@commands.command()
def coordinator(config: ConfigFile = None) -> None:
    """Run a coordinator. It takes requests and statuses, and gives the next orders."""
    from towpath.cli.document_files import files_at, parse_documents
    from towpath.coordinator.process import run_coordinator
    from towpath.runtime.settings.loader import load_settings

    settings = load_settings(config)
    first = parse_documents(files_at(filter(None, [settings.coordinator.first_documents])))
    _run(partial(run_coordinator, first_documents=[one.document for one in first.documents]), settings)


@commands.command()
def serve(config: ConfigFile = None) -> None:
    """Run the web page, the HTTP API and notifications."""
    from towpath.runtime.extras import require_extra
    from towpath.runtime.settings.loader import load_settings

    require_extra("serve")
    import uvloop

    from towpath.server.process import run_server

    # asyncio's own loop takes 256 kB for each TLS connection.
    _run(run_server, load_settings(config), loop_factory=uvloop.new_event_loop)


@commands.command()
def discover(config: ConfigFile = None) -> None:
    """Run discovery. It releases the new commits, images and charts that pipelines subscribe to."""
    from towpath.discovery.process import run_discovery
    from towpath.runtime.settings.loader import load_settings

    _run(run_discovery, load_settings(config))


def _run(
    service: "Callable[[Settings, Bus, PrivateKey, Readiness], Awaitable[None]]",
    settings: "Settings",
    complete: "Callable[[Settings], Awaitable[Settings]] | None" = None,
    loop_factory: "Callable[[], AbstractEventLoop] | None" = None,
) -> None:
    from towpath.bus.connection import open_bus
    from towpath.bus.keys import PrivateKey
    from towpath.runtime.lifetime import run_main
    from towpath.runtime.logging import configure_logging
    from towpath.runtime.monitoring import open_monitoring

    configure_logging(settings.log)

    async def run() -> None:
        async with open_monitoring(settings.monitoring) as readiness:
            whole = await complete(settings) if complete else settings
            key = PrivateKey.load(whole.key)
            async with open_bus(whole.bus, key) as bus:
                await service(whole, bus, key, readiness)

    run_main(run(), is_service=True, loop_factory=loop_factory)


@commands.command()
def standalone(
    context: Annotated[
        list[str], typer.Option(metavar="[NAME=]CONTEXT", help="A kubeconfig context, once for each cluster.")
    ],
    registry: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=HOST", help="A cluster's own registry. Without one, images are only pinned."
        ),
    ] = None,
    kubeconfig: Kubeconfig = None,
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Written if it is missing. By default $TOWPATH_CONFIG or ./towpath.yaml."
        ),
    ] = None,
) -> None:
    """Run a coordinator, discovery and agents in one process. It needs no broker and no set-up."""
    from towpath.runtime.lifetime import run_main
    from towpath.runtime.logging import configure_logging
    from towpath.runtime.programs import ensure_programs
    from towpath.runtime.settings.loader import DEFAULT_FILE
    from towpath.standalone import Standalone, name_contexts, require_contexts

    contexts = name_contexts(context)
    registries = _registries(registry or [], list(contexts))
    file = config or Path(os.environ.get("TOWPATH_CONFIG") or DEFAULT_FILE)

    def on_ready() -> None:
        tell(f"ready: {', '.join(contexts)}")
        tell(f"in another shell:  export TOWPATH_CONFIG={shlex.quote(str(file.absolute()))}")

    async def serve() -> None:
        installation = Standalone(file)
        agents = installation.agents(contexts, kubeconfig, registries)
        require_contexts(agents.values())
        await ensure_programs(["crane", "kustomize", "helm", "sops"], tell)
        configure_logging(installation.settings.log)
        await installation.run(agents, on_ready)

    run_main(serve(), is_service=True)


def _registries(arguments: list[str], clusters: list[str]) -> dict[str, str]:
    from towpath.model.documents.validation import Invalid, suggestion, validate_strictly
    from towpath.runtime.settings.registry import RegistrySettings

    registries = {}
    for argument in arguments:
        name, _, address = argument.partition("=")
        if name not in clusters:
            raise InputError(f"--registry: {name} is not one of the clusters{suggestion(name, clusters)}")
        try:
            registries[name] = str(validate_strictly(RegistrySettings, {"url": address}).url)
        except Invalid as error:
            raise InputError(f"--registry {name}: {error.mistakes[0].message}") from None
    return registries

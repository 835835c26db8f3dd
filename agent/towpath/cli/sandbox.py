import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from towpath.cli.options import Format, Output
from towpath.cli.output import show, show_json, tell
from towpath.model.errors import InputError
from towpath.runtime.lifetime import run_main
from towpath.sandbox.folder import Sandbox

commands = typer.Typer()
_sandbox = typer.Typer(
    no_args_is_help=True, help="Local clusters to try Towpath on. Only their nodes are simulated."
)
commands.add_typer(_sandbox, name="sandbox")

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The sandbox's folder.")]
PartName = Annotated[
    str,
    typer.Argument(
        metavar="PART", help="Like coordinator, agent-lab, api-lab, registry, registry-lab or kafka."
    ),
]


class BusKind(StrEnum):
    SQLITE = "sqlite"
    KAFKA = "kafka"


@_sandbox.command()
def up(
    folder: Folder,
    clusters: Annotated[str, typer.Option(metavar="NAME,…", help="Their names.")] = "lab,us,eu",
    bus: Annotated[BusKind, typer.Option(help="What carries the events.")] = BusKind.SQLITE,
    brokers: Annotated[
        int, typer.Option(min=1, max=5, metavar="N", help="With Kafka. Three outlive the loss of one.")
    ] = 1,
    coordinators: Annotated[
        int, typer.Option(min=1, max=8, metavar="N", help="With Kafka. They share the apps.")
    ] = 1,
    output: Output = Format.TEXT,
) -> None:
    """Start clusters, registries, coordinators and agents. It returns when they are ready."""
    from towpath.sandbox.starting import bring_up

    names = [name.strip() for name in clusters.split(",") if name.strip()]
    if bus is BusKind.SQLITE and max(brokers, coordinators) > 1:
        raise InputError(f"--{'brokers' if brokers > 1 else 'coordinators'} needs --bus kafka")
    brokers = brokers if bus is BusKind.KAFKA else 0
    sandbox = run_main(bring_up(folder, names, brokers=brokers, coordinators=coordinators, progress=tell))
    if output is Format.JSON:
        show_json(
            {
                "env": str(sandbox.env_file),
                "variables": sandbox.variables,
                "parts": sandbox.supervisor.names(),
            }
        )
    tell(f"to use it:   . {shlex.quote(str(sandbox.env_file))}")
    tell(f"to stop it:  towpath sandbox down {shlex.quote(str(sandbox.folder))}")


@_sandbox.command()
def serve(folder: Folder, output: Output = Format.TEXT) -> None:
    """Add the web page and the HTTP API, as the part `serve`. It prints the address and a token."""
    from towpath.sandbox.serving import start_serving

    url, token = run_main(start_serving(Sandbox.open(folder)))
    if output is Format.JSON:
        show_json({"url": url, "token": token})
    else:
        show(f"open:     {url}\nsign in:  {token}")


@_sandbox.command()
def kill(folder: Folder, part: PartName) -> None:
    """End a part at once, as a crash would. Its data stays."""
    Sandbox.open(folder).supervisor.kill(part)


@_sandbox.command()
def pause(folder: Folder, part: PartName) -> None:
    """Stop a part where it is. It keeps its connections, and answers nothing."""
    Sandbox.open(folder).supervisor.pause(part)


@_sandbox.command()
def start(folder: Folder, part: PartName) -> None:
    """Resume a paused part, or run a killed one again."""
    from towpath.sandbox.starting import start_part

    run_main(start_part(Sandbox.open(folder), part))


@_sandbox.command()
def down(folder: Folder) -> None:
    """End every part. The folder and its logs stay."""
    Sandbox.open(folder).supervisor.kill_all()

from typing import Annotated

import typer

from towpath.cli.options import Format, Output
from towpath.cli.output import show, show_json, tell
from towpath.model.errors import InputError
from towpath.model.validation import suggestion
from towpath.runtime.lifetime import run_main
from towpath.runtime.programs import ensure_programs, find_program
from towpath.runtime.programs.catalog import PROVIDERS

commands = typer.Typer()


@commands.command()
def tools(
    names: Annotated[list[str] | None, typer.Argument(metavar="NAME", help="Only these.")] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Also Kafka, helm3, cosign and what only the tests need.")
    ] = False,
    output: Output = Format.TEXT,
) -> None:
    """Fetch and list the pinned outside programs. They go into the user's cache."""
    if unknown := next((name for name in names or [] if name not in PROVIDERS), None):
        raise InputError(f"Towpath pins no program {unknown}{suggestion(unknown, PROVIDERS)}")
    usual = [name for name, package in PROVIDERS.items() if everything or not package.optional]
    versions = {name: PROVIDERS[name].version for name in names or usual}
    run_main(ensure_programs(versions, tell))
    if output is Format.JSON:
        show_json(
            [
                {"name": name, "version": version, "path": str(find_program(name))}
                for name, version in versions.items()
            ]
        )
        return
    width = max(map(len, versions))
    for name, version in versions.items():
        show(f"{name:{width}}  {version:7}  {find_program(name)}")

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from towpath.cli.options import Kubeconfig
from towpath.cli.output import tell
from towpath.model.errors import InputError

commands = typer.Typer()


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
    """Run a coordinator and agents in one process. It needs no broker and no set-up."""
    from towpath.runtime.lifetime import run_main
    from towpath.runtime.logging import configure_logging
    from towpath.runtime.programs import ensure_programs
    from towpath.runtime.settings.loading import DEFAULT_FILE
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
    from towpath.model.validation import Invalid, suggestion, validate_strictly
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

import shlex
import shutil
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from towpath.cli.output import show, tell
from towpath.model.errors import TowpathError

commands = typer.Typer()


@commands.command()
def demo(
    keep: Annotated[bool, typer.Option("--keep", help="Leave the sandbox up to play with.")] = False,
) -> None:
    """Show Towpath at work on three local clusters. A good release goes through, and a bad one stops."""
    from towpath.runtime.lifetime import run_main
    from towpath.sandbox.demo import CLUSTERS, Demo
    from towpath.sandbox.folder import Sandbox
    from towpath.sandbox.starting import bring_up

    sandbox = Sandbox(Path(tempfile.mkdtemp(prefix="towpath-demo-")))

    async def run() -> None:
        show("== Three clusters: real API servers and registries, with simulated nodes")
        await Demo(await bring_up(sandbox.folder, CLUSTERS, progress=tell), show).tell()

    try:
        run_main(run())
    except BaseException as error:
        sandbox.supervisor.kill_all()
        if isinstance(error, TowpathError) and (sandbox.folder / "logs").is_dir():
            tell(f"the logs are in {sandbox.folder / 'logs'}")
        else:
            shutil.rmtree(sandbox.folder, ignore_errors=True)
        raise
    if keep:
        show(f"\nto use it:   . {shlex.quote(str(sandbox.env_file))}")
        show(f"to stop it:  towpath sandbox down {shlex.quote(str(sandbox.folder))}")
    else:
        sandbox.supervisor.kill_all()
        shutil.rmtree(sandbox.folder, ignore_errors=True)
        show("\nThe sandbox is gone. `towpath demo --keep` leaves it up to play with.")

from typing import Annotated

import typer

from towpath.cli.options import ConfigFile, Format, Kubeconfig, KubeContext, Output
from towpath.cli.output import show_json
from towpath.model.errors import InputError

commands = typer.Typer()


@commands.command()
def trace(
    subject: Annotated[
        str, typer.Argument(metavar="KIND/NAME", help="As for kubectl, like deploy/web.", show_default=False)
    ],
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", metavar="NAME", help="By default the context's.")
    ] = None,
    context: KubeContext = None,
    kubeconfig: Kubeconfig = None,
    config: ConfigFile = None,
    output: Output = Format.TEXT,
) -> None:
    """Follow a live object back to its release. It shows the commit, files, build and approvers."""
    kind, _, name = subject.partition("/")
    if not kind or not name or "/" in name:
        raise InputError(f"{subject!r} is not KIND/NAME, like deployment/web")

    from towpath.cli.live_objects import read_stamp
    from towpath.cli.querying import read_trace
    from towpath.cli.screen import print_lines
    from towpath.cli.why_text import trace_lines
    from towpath.runtime.lifetime import run_main

    stamp = run_main(read_stamp(kubeconfig, context, namespace, kind, name))
    view = run_main(read_trace(config, stamp))
    if output is Format.JSON:
        show_json(view.to_json())
    else:
        print_lines(trace_lines(view))

"""The requests that open and shut gates."""

from typing import Annotated

import typer

from towpath.cli import request_flags as flags
from towpath.cli.options import ConfigFile, Format, Output

commands = typer.Typer()

FrozenApp = Annotated[str | None, typer.Argument(metavar="APP", help="By default every app.")]
FrozenEnvironment = Annotated[
    str | None, typer.Option("--env", metavar="ENV", help="By default every environment.")
]


@commands.command()
def approve(
    app: flags.App,
    version: flags.Version,
    environment: flags.Environment,
    reason: flags.Reason = "",
    wait: flags.Wait = False,
    until: flags.Until = None,
    timeout: flags.Timeout = None,
    config: ConfigFile = None,
    output: Output = Format.TEXT,
) -> None:
    """Approve what a release has prepared in an environment. `towpath diff` shows it."""
    from towpath.cli.submitting import submit
    from towpath.model.requests import ApproveRequest

    request = flags.checked(ApproveRequest, app=app, version=version, environment=environment, reason=reason)
    submit(request, config, output, flags.waiting(wait, until, timeout))


@commands.command()
def reject(
    app: flags.App,
    version: flags.Version,
    environment: flags.Environment,
    reason: flags.Reason = "",
    config: ConfigFile = None,
    output: Output = Format.TEXT,
) -> None:
    """Turn down a release that waits in an environment."""
    from towpath.cli.submitting import submit
    from towpath.model.requests import RejectRequest

    request = flags.checked(RejectRequest, app=app, version=version, environment=environment, reason=reason)
    submit(request, config, output)


@commands.command()
def trust(
    app: flags.App,
    commit: Annotated[str, typer.Argument(metavar="COMMIT", help="The full id.", show_default=False)],
    reason: flags.Reason = "",
    config: ConfigFile = None,
    output: Output = Format.TEXT,
) -> None:
    """Vouch for an origin commit. Releases built from it then pass `trust`."""
    from towpath.cli.submitting import submit
    from towpath.model.requests import TrustRequest

    request = flags.checked(TrustRequest, flags={"commit": "COMMIT"}, app=app, commit=commit, reason=reason)
    submit(request, config, output)


@commands.command()
def freeze(
    app: FrozenApp = None,
    environment: FrozenEnvironment = None,
    length: Annotated[
        str | None, typer.Option("--for", metavar="DURATION", help="Like 2d. By default until `unfreeze`.")
    ] = None,
    reason: flags.Reason = "",
    config: ConfigFile = None,
    output: Output = Format.TEXT,
) -> None:
    """Stop rollouts of everything, an app or an environment. Rollbacks still pass."""
    from towpath.cli.submitting import submit
    from towpath.model.requests import FreezeRequest

    duration = None if length is None else flags.duration("--for", length)
    request = flags.checked(FreezeRequest, app=app, environment=environment, duration=duration, reason=reason)
    submit(request, config, output)


@commands.command()
def unfreeze(
    app: FrozenApp = None,
    environment: FrozenEnvironment = None,
    reason: flags.Reason = "",
    config: ConfigFile = None,
    output: Output = Format.TEXT,
) -> None:
    """End the freeze of exactly this scope."""
    from towpath.cli.submitting import submit
    from towpath.model.requests import UnfreezeRequest

    submit(flags.checked(UnfreezeRequest, app=app, environment=environment, reason=reason), config, output)

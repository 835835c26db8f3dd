"""Sends a request, follows it if asked to, prints the result and sets the exit code."""

from pathlib import Path

import typer

from towpath.cli.answers import report_answer
from towpath.cli.options import Format
from towpath.cli.output import ExitCode
from towpath.cli.request_flags import Waiting
from towpath.client.installation import connect
from towpath.client.requesting import send, signing_key
from towpath.model.requests import Request
from towpath.runtime.lifetime import run_main
from towpath.runtime.settings.loading import load_settings
from towpath.runtime.settings.process import Settings


def submit(
    request: Request,
    config: Path | None,
    output: Format,
    waiting: Waiting | None = None,
    traceparent: str | None = None,
) -> None:
    raise typer.Exit(run_main(_submit(load_settings(config), request, output, waiting, traceparent)))


async def _submit(
    settings: Settings, request: Request, output: Format, waiting: Waiting | None, traceparent: str | None
) -> ExitCode:
    key = signing_key(settings)
    async with connect(settings) as installation:
        if waiting is None:
            reply = await send(installation, key, request, traceparent=traceparent)
            return report_answer(reply.answer, output)
        # Imported late: the rules and views are most of a command's start.
        from towpath.cli.waiting import send_and_wait

        return await send_and_wait(installation, key, request, output, waiting, traceparent)

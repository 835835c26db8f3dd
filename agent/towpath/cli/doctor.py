from dataclasses import asdict
from typing import Annotated

import typer

from towpath.cli.options import ConfigFile, Format, Output
from towpath.cli.output import ExitCode, show, show_json

commands = typer.Typer()


@commands.command()
def doctor(
    repo: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="Also try this repository. May be repeated.")
    ] = None,
    image: Annotated[
        list[str] | None, typer.Option(metavar="REF", help="Also try this image. May be repeated.")
    ] = None,
    config: ConfigFile = None,
    output: Output = Format.TEXT,
) -> None:
    """Check all that these settings rely on. It says how to mend what is wrong."""
    from towpath.installing.doctor.examining import examine
    from towpath.installing.overlays import parse_image
    from towpath.runtime.lifetime import run_main
    from towpath.runtime.logging import configure_logging
    from towpath.runtime.settings.loading import load_settings

    settings, images = load_settings(config), [parse_image(text) for text in image or []]
    configure_logging(settings.log)
    findings = run_main(examine(settings, repo or [], images))
    if output is Format.JSON:
        show_json([asdict(finding) for finding in findings])
    else:
        for finding in findings:
            show(f"{finding.state:8} {finding.area:12} {finding.message}")
            if finding.remedy:
                show(f"{'':21} next: {finding.remedy}")
    if any(finding.state == "failed" for finding in findings):
        raise typer.Exit(ExitCode.FAILED)

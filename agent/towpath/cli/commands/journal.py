"""Proving, keeping and restoring the journal, and the reports that an audit asks for."""

import os
import sys
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from towpath.cli.options import ConfigFile, Format, Output, parse_moment
from towpath.cli.request_flags import App, Reason, Version
from towpath.cli.terminal.output import ExitCode, show, show_json, tell, writing_to
from towpath.model.errors import InputError

if TYPE_CHECKING:
    from towpath.client.audit.export_file import Trust
    from towpath.runtime.settings.process import Settings
CoordinatorKeys = Annotated[
    list[str] | None,
    typer.Option(
        "--coordinator-key",
        metavar="KEY",
        help="Also believe entries that this key signed, beside those of the settings. May be repeated.",
    ),
]
ExporterKeys = Annotated[
    list[str] | None,
    typer.Option(
        "--exporter-key",
        metavar="KEY",
        help="Believe a seal that this key signed, besides your own, the coordinators' and their admins'.",
    ),
]

if TYPE_CHECKING:
    from towpath.bus.keys import PrivateKey
    from towpath.client.audit.export import Witnesses
    from towpath.client.audit.verifier import Verification
    from towpath.model.events.storage import Head
    from towpath.runtime.settings.process import Settings

commands = typer.Typer()
_journal = typer.Typer(
    no_args_is_help=True, help="Verify, export, restore or move the record of every decision."
)
commands.add_typer(_journal, name="journal")
_MOST_SHOWN = 50

if TYPE_CHECKING:
    from towpath.client.audit.chains import Chains
    from towpath.runtime.settings.process import Settings
_report = typer.Typer(
    no_args_is_help=True, help="Write a release's installation plan or report, or delivery figures."
)
commands.add_typer(_report, name="report")


def _trusting_settings(config: Path | None, coordinator_keys: list[str] | None) -> "Settings":
    from towpath.runtime.settings.loader import load_settings

    settings = load_settings(config)
    keys = [*settings.coordinator_keys, *_public_keys("--coordinator-key", coordinator_keys)]
    return settings.model_copy(update={"coordinator_keys": keys})


def _offline_trust(
    config: Path | None, coordinator_keys: list[str] | None, exporter_keys: list[str] | None
) -> "Trust":
    from towpath.client.audit.export_file import Trust
    from towpath.runtime.settings.loader import DEFAULT_FILE

    if (
        config
        or os.environ.get("TOWPATH_CONFIG")
        or os.environ.get("TOWPATH_BUS_URL")
        or DEFAULT_FILE.exists()
    ):
        return _trust_of(_trusting_settings(config, coordinator_keys), exporter_keys)
    if not coordinator_keys:
        raise InputError("there are no settings, so name the coordinator's public key with --coordinator-key")
    coordinators = _public_keys("--coordinator-key", coordinator_keys)
    return Trust(coordinators, _public_keys("--exporter-key", exporter_keys), installation=None)


def _trust_of(settings: "Settings", exporter_keys: list[str] | None) -> "Trust":
    from towpath.bus.keys import PrivateKey
    from towpath.client.audit.export_file import Trust

    _require_coordinator_keys(settings)
    own = [PrivateKey.load(settings.key).public] if settings.key else []
    exporters = {*own, *settings.coordinator.admins.values(), *_public_keys("--exporter-key", exporter_keys)}
    return Trust(set(settings.coordinator_keys), exporters, settings.installation)


def _require_coordinator_keys(settings: "Settings") -> None:
    if not settings.coordinator_keys:
        raise InputError("no entry could be believed: set `coordinatorKeys`, or pass --coordinator-key")


def _public_keys(flag: str, given: list[str] | None) -> list[str]:
    from pydantic import TypeAdapter, ValidationError

    from towpath.model.base import PublicKey

    try:
        return TypeAdapter(list[PublicKey]).validate_python(given or [])
    except ValidationError:
        # Not quoted: it may be a private key, given by mistake.
        raise InputError(f"{flag}: not a public key, as `towpath keygen --public FILE` prints it") from None


@_journal.command()
def verify(
    file: Annotated[
        Path | None, typer.Argument(metavar="FILE", help="An export. By default the journal on the bus.")
    ] = None,
    against: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="An earlier export, all of which must still be there. May be repeated."
        ),
    ] = None,
    coordinator_keys: CoordinatorKeys = None,
    exporter_keys: ExporterKeys = None,
    config: ConfigFile = None,
    output: Output = Format.TEXT,
) -> None:
    """Find entries that were altered, removed or reordered."""
    from towpath.client.audit.export import verify_export, witnesses_in
    from towpath.runtime.lifetime import run_main

    if file:
        trust = _offline_trust(config, coordinator_keys, exporter_keys)
        verification = verify_export(file, trust, witnesses_in(against or (), trust))
    else:
        settings = _trusting_settings(config, coordinator_keys)
        witnesses = witnesses_in(against or (), _trust_of(settings, exporter_keys))
        verification = run_main(_verify_bus(settings, witnesses))
    if output is Format.JSON:
        show_json(verification.to_json())
    else:
        _show(verification, str(file or "the journal"), against or [])
    raise typer.Exit(ExitCode.DONE if verification.intact else ExitCode.FAILED)


@_journal.command()
def export(
    file: Annotated[
        Path | None, typer.Argument(metavar="FILE", help="Where to write it. By default to stdout.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", help="Keep the file up to date.")] = False,
    coordinator_keys: CoordinatorKeys = None,
    config: ConfigFile = None,
) -> None:
    """Write every entry as it was signed, and seal the file with your key."""
    from towpath.bus.keys import PrivateKey
    from towpath.bus.signatures import Signer
    from towpath.client.audit.export import export_once, keep_exporting
    from towpath.runtime.lifetime import run_main

    if follow and file is None:
        raise InputError("--follow needs the FILE to keep up to date")
    settings = _trusting_settings(config, coordinator_keys)
    _require_coordinator_keys(settings)
    signer = Signer(PrivateKey.load(settings.key), settings.installation, "towpath/export")

    def told(heads: "dict[str, Head]") -> None:
        tell(f"exported {_extent(heads)}, sealed with {signer.key.public}")

    if file and follow:
        following = keep_exporting(settings, signer, file, told, lambda error: tell(f"warning: {error}"))
        run_main(following, is_service=True)
    else:
        told(run_main(export_once(settings, signer, file or sys.stdout.buffer)))


@_journal.command("import")
def import_(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="An export, or - for stdin.")],
    reason: Reason = "",
    coordinator_keys: CoordinatorKeys = None,
    exporter_keys: ExporterKeys = None,
    config: ConfigFile = None,
) -> None:
    """Restore an installation onto an empty bus. Use a coordinator's settings, while none runs."""
    from towpath.client.audit.export_file import open_export, read_export
    from towpath.coordinator.journal_import import import_journal
    from towpath.model.text.durations import moment
    from towpath.runtime.lifetime import run_main

    settings, key = _as_coordinator(config, coordinator_keys)
    with read_export(sys.stdin.buffer, "stdin") if str(file) == "-" else open_export(file) as exported:
        seal = run_main(import_journal(settings, key, exported, _trust_of(settings, exporter_keys), reason))
    show(f"restored {_extent(seal.heads)}, as of {moment(seal.time)}")
    tell("next: start the coordinators and the agents; `towpath status` then shows what has diverged")


@_journal.command()
def move(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A SQLite bus that nothing runs on.")],
    prefix: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Its bus.prefix, if the new bus has another.")
    ] = None,
    config: ConfigFile = None,
) -> None:
    """Move an installation onto an empty bus, with its open rollouts. Use a coordinator's new settings."""
    from towpath.coordinator.journal_move import move_journal
    from towpath.runtime.lifetime import run_main

    settings, key = _as_coordinator(config, None)
    seal = run_main(move_journal(settings, key, file, settings.bus.prefix if prefix is None else prefix))
    show(f"moved {_extent(seal.heads)}")
    tell(f"next: start the coordinators and the servers on the new bus, and never again on {file}")


def _as_coordinator(config: Path | None, coordinator_keys: list[str] | None) -> "tuple[Settings, PrivateKey]":
    from towpath.bus.keys import PrivateKey
    from towpath.runtime.logging import configure_logging

    settings = _trusting_settings(config, coordinator_keys)
    key, admins = PrivateKey.load(settings.key), settings.coordinator.admins
    if not admins or key.public in admins.values():
        raise InputError("an import signs as the coordinator: pass the coordinator's settings as --config")
    configure_logging(settings.log)
    return settings.model_copy(update={"coordinator_keys": [key.public, *settings.coordinator_keys]}), key


async def _verify_bus(settings: "Settings", witnesses: "Witnesses") -> "Verification":
    from towpath.bus.connection import open_bus
    from towpath.client.audit.export import verify_bus
    from towpath.client.installation import find_installation

    async with open_bus(settings.bus, settings.key) as bus:
        return await verify_bus(await find_installation(settings, bus), witnesses)


def _show(verification: "Verification", what: str, against: list[Path]) -> None:
    from towpath.model.text.durations import moment
    from towpath.model.text.wording import counted

    lines = [f"{flaw.kind}: {flaw.message}" for flaw in verification.flaws]
    lines += [f"ignored: {flaw.message}" for flaw in verification.ignored]
    for line in lines[:_MOST_SHOWN]:
        # A chain's name comes from the record, and must not pass for a line of ours.
        show(line.replace("\n", "\\n"))
    if len(lines) > _MOST_SHOWN:
        show(f"and {len(lines) - _MOST_SHOWN} more, which -o json lists")
    if not verification.intact:
        show(f"{what} is NOT intact: {counted(len(verification.flaws), 'flaw')}")
        return
    show(f"{what} is intact: {_extent(verification.heads)}")
    if seal := verification.seal:
        show(f"sealed at {moment(seal.time)} with {seal.key}")
    for path in against:
        show(f"it contains all of {path}")


def _extent(heads: "dict[str, Head]") -> str:
    from towpath.model.text.wording import counted

    entries = sum(head.position for head in heads.values())
    return f"{entries} {'entry' if entries == 1 else 'entries'} in {counted(len(heads), 'chain')}"


class Form(StrEnum):
    HTML = "html"
    MD = "md"
    JSON = "json"


@_report.command("plan", help="Write the Technical Installation Plan. It says what goes where, and how.")
@_report.command(
    "result", help="Write the Technical Installation Report. It has what was installed, with every check."
)
def write(
    context: typer.Context,
    app: App,
    version: Version,
    environments: Annotated[
        list[str], typer.Option("--env", metavar="ENV", help="An environment to cover. May be repeated.")
    ],
    output: Annotated[Form, typer.Option("--output", "-o", help="The document's format.")] = Form.MD,
    export: Annotated[
        Path | None, typer.Option("--from", metavar="FILE", help="Read this export, and not the bus.")
    ] = None,
    until: Annotated[
        int | None, typer.Option(min=1, metavar="ENTRY", help="End at this entry of the app's chain.")
    ] = None,
    revision: Annotated[
        int | None,
        typer.Option(metavar="N", help="Of the configuration. By default the latest, or that of --until."),
    ] = None,
    coordinator_keys: CoordinatorKeys = None,
    exporter_keys: ExporterKeys = None,
    config: ConfigFile = None,
) -> None:
    from towpath.client.audit.chains import chains_in_export, read_chains
    from towpath.client.audit.documents import document_of
    from towpath.client.installation import connect
    from towpath.runtime.lifetime import run_main
    from towpath.views.reports.output import AnyDocument, write_document

    kind: Literal["plan", "result"] = "plan" if context.info_name == "plan" else "result"

    async def read_export(name: str, _: str | None) -> "Chains":
        assert export is not None
        return chains_in_export(export, _offline_trust(config, coordinator_keys, exporter_keys), name)

    async def compiled() -> AnyDocument:
        if export:
            return await document_of(read_export, kind, app, version, environments, until, revision)
        async with connect(_trusting_settings(config, coordinator_keys)) as installation:
            read = partial(read_chains, installation)
            return await document_of(read, kind, app, version, environments, until, revision)

    document = run_main(compiled())
    # As bytes, so that neither the locale nor the platform changes them.
    content = write_document(document, output.value).encode()
    with writing_to(sys.stdout):
        sys.stdout.buffer.write(content)


@_report.command()
def delivery(
    app: Annotated[str | None, typer.Argument(metavar="APP", help="By default all apps.")] = None,
    environments: Annotated[
        list[str] | None, typer.Option("--env", metavar="ENV", help="Only this environment. May be repeated.")
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Like 90d or 2026-07-01. By default 30 days before the end."),
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="By default now.")] = None,
    config: ConfigFile = None,
    output: Output = Format.TEXT,
) -> None:
    """Show deployment frequency, lead time, failure rate, time to restore, and where releases wait."""
    from towpath.cli.queries.history import read_delivery
    from towpath.cli.terminal.screen import print_lines
    from towpath.cli.terminal.surveys import delivery_lines
    from towpath.runtime.lifetime import run_main

    period = parse_moment("--since", since), parse_moment("--until", until, ends_a_period=True)
    report = run_main(read_delivery(config, app, *period, environments or []))
    if output is Format.JSON:
        show_json(report.to_json())
    else:
        print_lines(delivery_lines(report))

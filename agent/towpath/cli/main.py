"""The `towpath` command. Only the chosen command is imported and built, so that it starts quickly."""

import gc
import importlib
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from towpath import __version__
from towpath.cli.terminal.output import ExitCode, complain, discard, show, show_json, wants_json
from towpath.model.errors import InputError, PermanentError, TemporaryError, TowpathError

# The commands of each module in commands/. It is imported by name, so that only the chosen one is.
_MODULES = {
    "release": "release promote rollback remove abort",
    "plan": "plan",
    "gates": "approve reject check trust freeze unfreeze suspend resume",
    "recall": "recall",
    "status": "status watch history",
    "why": "why diff changes trace where",
    "get": "get",
    "journal": "report journal",
    "configure": "configure validate",
    "render": "render",
    "convert": "convert",
    "health": "health",
    "admin.install": "init enrol doctor retire",
    "admin.invite": "invite",
    "admin.credentials": "keygen token",
    "admin.login": "login logout",
    "admin.topics": "topics",
    "admin.services": "agent coordinator serve discover standalone",
    "admin.sandbox": "sandbox demo tools",
}
_UNCUT = 1000
"""A list of commands then wraps each one's first sentence, and does not end it with dots."""


def _print_version(wanted: bool) -> None:
    if wanted:
        show(__version__)
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Promotes one pinned release through many Kubernetes clusters."""


def build(command: str | None = None) -> typer.Typer:
    root = typer.Typer(
        no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None, callback=_root
    )
    chosen = [module for module, commands in _MODULES.items() if command in commands.split()]
    for module in chosen or _MODULES:
        commands = importlib.import_module(f"towpath.cli.commands.{module}").commands
        root.add_typer(_only(command, commands) if chosen else commands)
    _make_strict(root)
    return root


def _only(name: str | None, commands: typer.Typer) -> typer.Typer:
    """Typer makes a validator for every flag of every command that it is given."""
    kept = typer.Typer()
    kept.registered_groups = [group for group in commands.registered_groups if group.name == name]
    kept.registered_commands = [
        one
        for one in commands.registered_commands
        if name == (one.name or getattr(one.callback, "__name__", ""))
    ]
    return kept


def main() -> None:
    # Looking for them reads the metadata of every installed package, and they would be shown our secrets.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    try:
        build(next(iter(sys.argv[1:]), None))(prog_name="towpath")
    except TowpathError as error:
        code = ExitCode.WAITING if isinstance(error, TemporaryError) else ExitCode.FAILED
        code = ExitCode.BAD_INPUT if isinstance(error, InputError) else code
        complain(str(error))
        if wants_json():
            with suppress(PermanentError):  # The error is on stderr already.
                show_json({"error": str(error), "exitCode": code, **error.data}, one_line=True)
        sys.exit(code)
    except BrokenPipeError:
        discard(sys.stdout)
    finally:
        gc.freeze()  # Or the interpreter's exit would walk over every model once more.


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Typer would keep only the last value of a flag, and say nothing."""
        with _as_our_error():
            _, _, given = self.make_parser(ctx).parse_args(list(args))
            for flag, count in Counter(given).items():
                is_single = isinstance(flag, TyperOption) and not (flag.multiple or flag.is_flag)
                if is_single and count > 1 and not ctx.resilient_parsing:
                    raise InputError(f"{flag.opts[0]} is given {count} times, and takes only one value")
            return super().parse_args(ctx, args)

    def get_short_help_str(self, limit: int = 45) -> str:
        return super().get_short_help_str(_UNCUT)


class Group(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        with _as_our_error():
            return super().resolve_command(ctx, args)

    def get_short_help_str(self, limit: int = 45) -> str:
        return super().get_short_help_str(_UNCUT)


@contextmanager
def _as_our_error() -> Iterator[None]:
    """Typer prints its own, with the usage, which is of no use to a program."""
    try:
        yield
    except typer.TyperException as error:
        if wants_json():
            raise InputError(error.format_message()) from None
        raise


def _make_strict(group: typer.Typer) -> None:
    group.info.cls = Group
    for command in group.registered_commands:
        command.cls = Command
    for inner in group.registered_groups:
        if inner.typer_instance:
            _make_strict(inner.typer_instance)

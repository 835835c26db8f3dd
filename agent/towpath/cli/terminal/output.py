"""Data goes to stdout and the rest to stderr. Users' text is printed as text."""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import IO, Any, TextIO

import typer

from towpath.model.errors import InputError, PermanentError
from towpath.model.text.wording import harmless


class ExitCode(IntEnum):
    DONE = 0
    FAILED = 1
    BAD_INPUT = 2
    WAITING = 3


@contextmanager
def writing_to(stream: IO[Any]) -> Iterator[None]:
    """Flushes it at the end. A reader that has left is no failure, but a full disk is."""
    try:
        yield
        stream.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        discard(stream)
        raise PermanentError(
            f"cannot write the output: {error.strerror}; any request that was sent still stands"
        ) from None


def discard(stream: IO[Any]) -> None:
    """Python would otherwise fail again when it flushes the stream on the way out."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def show(text: str) -> None:
    """In UTF-8, whatever the locale: other programs read it. Bytes from a path or argument pass through."""
    with writing_to(sys.stdout):
        sys.stdout.buffer.write(f"{harmless(text)}\n".encode(errors="surrogateescape"))


def show_json(value: object, *, one_line: bool = False) -> None:
    show(json.dumps(value, indent=None if one_line else 2))


def wants_json() -> bool:
    """By the arguments themselves, since it matters most when they cannot be parsed."""
    return bool(re.search(r"\0(-o\0?|--output[\0=])json(\0|$)", "\0".join(sys.argv)))


def tell(text: str) -> None:
    sys.stderr.write(harmless(text) + "\n")


def continued(words: str, indent: int = 0) -> str:
    """A line break goes on behind a bar, so that it cannot pass for a line of ours."""
    return harmless(words.rstrip("\n")).replace("\n", f"\n{' ' * indent}  | ")


def people_stream(*, stderr: bool = False, encoding: str | None = None) -> TextIO | None:
    """None if the process was started without it."""
    stream = sys.stderr if stderr else sys.stdout
    if hasattr(stream, "reconfigure"):
        # A terminal that lacks a sign must not end the command.
        stream.reconfigure(encoding=encoding, errors="replace")
    return stream


def print_plain(headline: str, details: Iterable[str], *, stderr: bool) -> None:
    """As `screen.print_lines` would. Text without styles is not worth importing rich for."""
    lines = [continued(headline), *(f"  {continued(detail, 2)}" for detail in details)]
    if stream := people_stream(stderr=stderr):
        with writing_to(stream):
            stream.write("\n".join(lines) + "\n")


def complain(text: str) -> None:
    tell(f"error: {text}")


def confirm(question: str, yes: bool, *, needs_answer: bool = False) -> None:
    """A script that has named exactly what it wants is not asked. Any other must give `--yes`."""
    if yes:
        return
    if not sys.stdin.isatty():
        if needs_answer:
            raise InputError("nothing was sent: there is no terminal to ask at, so give --yes")
    elif not typer.confirm(question, err=True):
        raise PermanentError("nothing was sent")

"""Data goes to stdout and the rest to stderr. Users' text is printed as text."""

import json
import re
import sys
from enum import IntEnum

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class ExitCode(IntEnum):
    DONE = 0
    FAILED = 1
    BAD_INPUT = 2
    WAITING = 3


def harmless(text: str) -> str:
    """Spells out the characters that a terminal would obey."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def show(text: str) -> None:
    sys.stdout.write(harmless(text) + "\n")
    sys.stdout.flush()


def show_json(value: object, *, one_line: bool = False) -> None:
    show(json.dumps(value, indent=None if one_line else 2))


def tell(text: str) -> None:
    sys.stderr.write(harmless(text) + "\n")


def complain(text: str) -> None:
    tell(f"error: {text}")

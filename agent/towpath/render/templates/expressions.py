"""Random values from a parameter's `from`, like `admin[a-z0-9]{8}`."""

import hmac
import itertools
import re
import string

from towpath.model.errors import InputError

MAX_LENGTH = 255

_GENERATOR = re.compile(r"\[([a-zA-Z0-9\-\\]+)\]\{(\w+)\}")
_RANGE = re.compile(r"\\[wdaA]|[a-zA-Z0-9]-[a-zA-Z0-9]")
_CLASSES = {
    "\\w": string.ascii_letters + string.digits + "_",
    "\\d": string.digits,
    "\\a": string.ascii_letters + string.digits,
    "\\A": "~!@#$%^&*()-_+={}[]\\|<,>.?/\"';:`",
}
_IN_ORDER = string.ascii_lowercase + string.ascii_uppercase + string.digits


def generate(expression: str, seed: bytes) -> str:
    """The same secret seed gives the same value."""
    numbers = (int.from_bytes(hmac.digest(seed, b"%d" % count, "sha256")) for count in itertools.count())

    def draw(generator: re.Match[str]) -> str:
        alphabet = sorted({letter for part in _RANGE.findall(generator[1]) for letter in _letters(part)})
        if not alphabet:
            raise InputError(f"[{generator[1]}] holds no range, like a-z or \\d")
        if not generator[2].isdecimal() or not 1 <= int(generator[2]) <= MAX_LENGTH:
            raise InputError(f"the length {generator[2]} should be between 1 and {MAX_LENGTH}")
        return "".join(alphabet[next(numbers) % len(alphabet)] for _ in range(int(generator[2])))

    return _GENERATOR.sub(draw, expression)


def _letters(part: str) -> str:
    letters = _CLASSES.get(part) or _IN_ORDER[_IN_ORDER.index(part[0]) : _IN_ORDER.index(part[2]) + 1]
    if not letters:
        raise InputError(f"the range {part} runs backwards")
    return letters

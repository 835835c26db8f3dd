"""Users' text must never steer whatever displays it."""

import re

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def harmless(text: str) -> str:
    """Spells out the characters that a terminal would obey, or that would reorder a line."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)

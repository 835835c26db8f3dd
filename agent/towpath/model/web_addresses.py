"""Addresses to which tokens are sent, or from which keys are taken."""

import re

_HOST = r"(\[[0-9A-Fa-f:.]+\]|[-_A-Za-z0-9]{1,63}(\.[-_A-Za-z0-9]{1,63})*)"
_PORT = r"(:(?P<port>[0-9]{1,5}))?"


def web_address(text: str) -> str:
    # The text is not quoted: people put passwords into URLs.
    found = re.fullmatch(rf"https?://{_HOST}{_PORT}(/[-\w.~%/:]*)?", text, re.ASCII)
    if not found or int(found["port"] or 0) > 65535:
        raise ValueError("should be https://HOST[:PORT][/PATH], with no login and no query")
    return text


def is_protected(address: str) -> bool:
    """By TLS, or by never leaving the host."""
    return bool(re.match(rf"https://|http://(localhost|127\.0\.0\.1|\[::1\]){_PORT}(/|\Z)", address))

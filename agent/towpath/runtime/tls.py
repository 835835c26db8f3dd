"""Whom to trust in a connection that Towpath itself opens."""

import ssl
from pathlib import Path

from towpath.model.errors import InputError
from towpath.runtime.files import read_file


def trusting(ca_file: Path | None, *, only: bool = False) -> ssl.SSLContext:
    """The authorities in the file, and unless `only` the system's."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if only else ssl.create_default_context()
    if ca_file:
        try:
            # Comments between certificates may be in any encoding.
            context.load_verify_locations(cadata=read_file(ca_file).decode("ascii", errors="ignore"))
        except (ssl.SSLError, ValueError):
            raise InputError(f"{ca_file}: holds no certificate in PEM form") from None
    return context


def web_trust(ca_file: Path | None, *, only: bool = False) -> ssl.SSLContext | bool:
    """For an HTTP session. Without a file it takes aiohttp's context, which has read the system's already."""
    return trusting(ca_file, only=only) if ca_file else True

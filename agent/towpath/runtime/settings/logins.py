"""What `towpath login` keeps in the user's config folder: a token for each server."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from pydantic import Field, ValidationError

from towpath.model.base import Model, Mutable
from towpath.model.documents.credentials import normal_url
from towpath.model.errors import InputError
from towpath.runtime.files import locked, read_file, write_private
from towpath.runtime.settings.client import ServerSettings


class Login(Model):
    token: str = Field(repr=False)
    ca_file: Path | None = None


class Logins(Mutable):
    current: str | None = None
    """The server for commands that have no settings."""
    servers: dict[str, Login] = Field(default_factory=dict)
    """By URL. A token is sent to no other."""


def logins_file(variables: Mapping[str, str] = os.environ) -> Path | None:
    if Path(chosen := variables.get("XDG_CONFIG_HOME", "")).is_absolute():
        return Path(chosen, "towpath/logins.json")
    return Path(home, ".config/towpath/logins.json") if (home := variables.get("HOME")) else None


def read_logins(variables: Mapping[str, str] = os.environ) -> Logins:
    # Unlike Path.exists, this does not fail on another user's home folder.
    if (file := logins_file(variables)) is None or not os.access(file, os.F_OK):
        return Logins()
    try:
        return Logins.model_validate_json(read_file(file))
    except ValidationError:
        raise InputError(f"{file}: is damaged; delete it, and run `towpath login` again") from None


def ca_file_of(settings: ServerSettings) -> Path | None:
    """That of the login, unless the settings have a file or a token of their own."""
    if settings.ca_file or settings.token or settings.token_file or not settings.url:
        return settings.ca_file
    login = read_logins().servers.get(normal_url(settings.url))
    return login.ca_file if login else None


@asynccontextmanager
async def changing_logins() -> AsyncIterator[Logins]:
    """One process at a time. The file is replaced whole, and only if the block succeeds."""
    if (file := logins_file()) is None:
        raise InputError("there is nowhere to keep a login: set HOME or XDG_CONFIG_HOME")
    try:
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        async with locked(file.with_suffix(".lock")):
            yield (logins := read_logins())
            write_private(file, f"{logins.model_dump_json(exclude_none=True, indent=2)}\n".encode())
    except OSError as error:
        raise InputError(f"{error.filename or file}: {error.strerror}") from None

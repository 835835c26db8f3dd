"""Signing the command in to a server and out."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from towpath.cli.options import Format, Output
from towpath.cli.terminal.output import show, show_json, tell
from towpath.model.errors import InputError

if TYPE_CHECKING:
    from towpath.client.login import Attempt
    from towpath.model.events.api import SessionToken

commands = typer.Typer()


@commands.command()
def login(
    url: Annotated[
        str | None, typer.Argument(metavar="URL", help="The server. By default that of the last login.")
    ] = None,
    no_browser: Annotated[
        bool, typer.Option("--no-browser", help="Sign in on another machine, and paste a code here.")
    ] = False,
    with_token: Annotated[
        bool, typer.Option("--with-token", help="Keep a token from stdin, and do not sign in.")
    ] = False,
    ca_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Authorities to trust for this server, in PEM.")
    ] = None,
    output: Output = Format.TEXT,
) -> None:
    """Sign in to a server. Commands that have no settings then go through it."""
    from towpath.client.login import log_in, log_in_with
    from towpath.model.documents.credentials import is_protected, normal_url, web_address
    from towpath.model.text.durations import moment
    from towpath.runtime.lifetime import run_main
    from towpath.runtime.settings.client import ServerSettings
    from towpath.runtime.settings.logins import read_logins

    if not (url := url or os.environ.get("TOWPATH_SERVER_URL") or read_logins().current):
        raise InputError("name the server, as in `towpath login https://towpath.example.com`")
    try:
        url = web_address(normal_url(url if "://" in url else f"https://{url}"))
    except ValueError as error:
        raise InputError(f"URL: {error}") from None
    if not is_protected(url):
        raise InputError("URL: the login would travel in the clear; use https://")
    if ca_file is None and (chosen := os.environ.get("TOWPATH_SERVER_CA_FILE")):
        ca_file = Path(chosen)
    settings = ServerSettings(url=url, ca_file=ca_file)

    async def finish(attempt: "Attempt") -> "SessionToken":
        if no_browser or not _has_browser():
            return await attempt.by_pasting(_ask_for_code)
        return await attempt.by_redirect(_open_browser)

    if with_token:
        name, expires = run_main(log_in_with(settings, _read_token())), None
    else:
        granted = run_main(log_in(settings, finish))
        name, expires = granted.name, granted.expires
    if output is Format.JSON:
        show_json({"url": url, "name": name, "expires": expires and expires.isoformat()})
    else:
        show(f"logged in to {url} as {name}" + (f", until {moment(expires)}" if expires else ""))
    if winner := _what_wins(url):
        tell(f"note: {winner} comes before this login")


@commands.command()
def logout(
    url: Annotated[
        str | None, typer.Argument(metavar="URL", help="The server. By default that of the last login.")
    ] = None,
    output: Output = Format.TEXT,
) -> None:
    """End a login, at the server and on this machine."""
    from towpath.client.login import log_out
    from towpath.runtime.lifetime import run_main
    from towpath.runtime.settings.logins import read_logins

    left = run_main(log_out(url if url is None or "://" in url else f"https://{url}"))
    if output is Format.JSON:
        show_json({"url": left and left[0], "sessionEnded": bool(left and left[1])})
    elif left is None:
        show("there was no such login")
    else:
        show(f"logged out of {left[0]}" + ("" if left[1] else "; the token itself is still valid"))
    if others := read_logins().servers:
        tell(f"still logged in to {', '.join(others)}")


def _what_wins(url: str) -> str | None:
    from towpath.model.documents.credentials import normal_url
    from towpath.runtime.settings.loader import DEFAULT_FILE

    names = ["TOWPATH_CONFIG", "TOWPATH_BUS_URL", "TOWPATH_SERVER_TOKEN", "TOWPATH_SERVER_TOKEN_FILE"]
    names += ["TOWPATH_SERVER_URL"] * (normal_url(os.environ.get("TOWPATH_SERVER_URL", "")) != url)
    return next(filter(os.environ.get, names), f"./{DEFAULT_FILE}" if DEFAULT_FILE.exists() else None)


def _has_browser() -> bool:
    """Over SSH, a browser would either not open or not reach our port."""
    if os.environ.get("SSH_CONNECTION"):
        return False
    return sys.platform == "darwin" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))


def _open_browser(address: str) -> None:
    import threading
    import webbrowser

    tell(f"Sign in with the browser that opens. If none does, use --no-browser, or open:\n\n  {address}\n")
    # Some browsers are waited for until they exit.
    threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()


async def _ask_for_code(address: str) -> str:
    from towpath.cli.terminal.input import read_secret_line

    tell(f"Open this address in a browser on any machine, and sign in:\n\n  {address}\n")
    return await read_secret_line("Paste the code that it shows (it stays hidden): ")


def _read_token() -> str:
    from towpath.cli.terminal.input import read_secret_line
    from towpath.runtime.lifetime import run_main

    if not (token := run_main(read_secret_line("Token: ")).strip()):
        raise InputError("--with-token: stdin holds no token")
    return token

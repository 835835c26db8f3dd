from pathlib import Path
from typing import Annotated

import typer

from towpath.cli.options import Format, Output
from towpath.cli.output import show, show_json, tell

commands = typer.Typer()


@commands.command()
def keygen(
    file: Annotated[Path, typer.Argument(help="Where to write the private key. It must not exist.")],
    public: Annotated[
        bool, typer.Option("--public", help="Print the public key of an existing file.")
    ] = False,
    output: Output = Format.TEXT,
) -> None:
    """Make a signing key, and print its public half."""
    from towpath.bus.keys import PrivateKey

    key = PrivateKey.load(file) if public else PrivateKey()
    if not public:
        key.save(file)
        tell(f"wrote the private key to {file}; name it as `key` in the settings")
    if output is Format.JSON:
        show_json({"file": str(file), "publicKey": key.public})
    else:
        show(key.public)

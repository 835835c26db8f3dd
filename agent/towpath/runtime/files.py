"""Files that people name, and the user's cache."""

import os
from pathlib import Path
from typing import BinaryIO

from towpath.model.errors import InputError

MAX_FILE_BYTES = 64 * 2**20
_USUAL_BYTES = 2**16


def read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return read_bounded(file, str(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def read_bounded(stream: BinaryIO, name: str) -> bytes:
    # Asking for the most at once would allocate it for every small file.
    content = stream.read(_USUAL_BYTES)
    if len(content) == _USUAL_BYTES:
        content += stream.read(MAX_FILE_BYTES + 1 - _USUAL_BYTES)
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{name}: larger than {MAX_FILE_BYTES // 2**20} MiB")
    return content


def user_cache() -> Path:
    if chosen := os.environ.get("TOWPATH_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "towpath"

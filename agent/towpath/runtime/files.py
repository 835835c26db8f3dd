"""Files that people name, and the user's cache."""

import os
from pathlib import Path

from towpath.model.errors import InputError


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def user_cache() -> Path:
    if chosen := os.environ.get("TOWPATH_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "towpath"

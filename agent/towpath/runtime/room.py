"""Whether a disk is full. Ask after a failure: Git, GnuPG and SQLite blame it on all sorts of things."""

import errno
import os
from pathlib import Path

# What has failed has mostly given back what it took.
_LEAST_BYTES, _LEAST_FILES = 2**18, 16


def lacks_room(folder: Path) -> bool:
    try:
        disk = os.statvfs(folder)
    except OSError:
        return False
    # A file system that sets no limit counts nothing.
    lacks_bytes = disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < _LEAST_BYTES
    return lacks_bytes or (disk.f_files > 0 and disk.f_favail < _LEAST_FILES)


def require_room(folder: Path) -> None:
    if lacks_room(folder):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))

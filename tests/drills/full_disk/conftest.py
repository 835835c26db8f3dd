import itertools
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

PAGE = os.sysconf("SC_PAGE_SIZE")


class SmallDisk:
    """A tmpfs of its own, on which the kernel refuses writes with ENOSPC."""

    def __init__(self, folder, megabytes, files):
        own = str(Path("/proc/self/ns/mnt").readlink())
        assert os.environ.get("OUTER_MOUNTS", own) != own, "run these through ../test_full_disk.py"
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(
            ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m,nr_inodes={files}", "small", folder],
            check=True,
        )
        assert shutil.disk_usage(folder).total == megabytes * 2**20, "only that may ever be filled"
        self.folder, self._ballast = folder, folder / ".ballast"

    @property
    def used(self):
        return shutil.disk_usage(self.folder).used

    @contextmanager
    def leaving(self, *, pages=None, files=None):
        """Without files, no folder can be made either, as on a full ext4."""
        self._ballast.mkdir()
        try:
            if pages is not None:
                self._take_pages(pages)
            if files is not None:
                self._take_files(files)
            yield
        finally:
            shutil.rmtree(self._ballast)

    def _take_pages(self, left):
        with (self._ballast / "pages").open("wb", buffering=0) as file:
            _until_full(lambda _: file.write(bytes(2**20)))
            file.truncate(max(0, file.tell() - left * PAGE))

    def _take_files(self, left):
        made = _until_full(lambda number: (self._ballast / str(number)).touch())
        for number in range(min(left, made)):
            (self._ballast / str(number)).unlink()


def _until_full(write):
    with pytest.raises(OSError, match="No space left"):
        for number in itertools.count():
            write(number)
    return number


@pytest.fixture
def mount():
    return SmallDisk

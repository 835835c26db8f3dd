"""Where outside programs are."""

import shutil
from pathlib import Path

from towpath.model.errors import PermanentError


def find_program(name: str) -> Path:
    if found := shutil.which(name):
        return Path(found)
    raise PermanentError(f"{name} is not installed; `towpath tools` fetches it")

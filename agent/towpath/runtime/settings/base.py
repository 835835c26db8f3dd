from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ValidationInfo


def with_home(path: Path) -> Path:
    try:
        return path.expanduser()
    except RuntimeError:
        raise ValueError(f"the home folder {path.parts[0]} is not known") from None


def _beside_settings_file(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    return folder / with_home(path)


SettingsPath = Annotated[Path, AfterValidator(_beside_settings_file)]
"""Relative paths start at the settings file, so that a folder of settings and keys can be moved."""

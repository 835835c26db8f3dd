from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ValidationInfo


def _beside_settings_file(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    return folder / path.expanduser()


SettingsPath = Annotated[Path, AfterValidator(_beside_settings_file)]
"""Relative paths start at the settings file, so that a folder of settings and keys can be moved."""

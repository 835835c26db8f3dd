"""Version ranges, for `dependsOn` alone: releases are never ordered by their text."""

import re
from functools import lru_cache

from semantic_version import NpmSpec, Version


def parse_range(text: str) -> NpmSpec:
    """As npm reads it, and with commas or spaces after operators. Raises ValueError."""
    return NpmSpec(" ".join(re.sub(r"([<>=~^])\s+", r"\1", text.replace(",", " ")).split()))


@lru_cache(maxsize=1024)
def satisfies(version: str, wanted: str) -> bool:
    """`v2.3` counts as 2.3.0. A version that is not SemVer satisfies only `*`."""
    if wanted.strip() == "*":
        return True
    if not re.fullmatch(r"v?\d+(\.\d+){0,2}([-+].+)?", version):
        return False
    try:
        return bool(parse_range(wanted).match(Version.coerce(version.removeprefix("v"))))
    except ValueError:
        return False

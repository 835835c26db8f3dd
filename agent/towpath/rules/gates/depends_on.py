"""Waits for other apps' versions. Only here are they compared: releases are never ordered by their text."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING

from towpath.model.state.rollout import Wait
from towpath.rules.gates.gate import Candidate, Gate, Terms

if TYPE_CHECKING:
    from semantic_version import NpmSpec


def depends_on(candidate: Candidate) -> Wait | None:
    """Each app that it needs is current in this environment, in a version that will do."""
    name = candidate.environment.name
    for dependency in candidate.environment.depends_on:
        version = candidate.world.versions.get(dependency.app, {}).get(name)
        if version is None or not satisfies(version, dependency.version):
            return Wait(
                gate="dependsOn",
                cause=f"it needs {dependency.app} {dependency.version}, and {name} has {version or 'none'}",
                remedy=f"bring such a release of {dependency.app} to {name}",
            )
    return None


def _terms(candidate: Candidate) -> Terms | None:
    if not (needs := ", ".join(f"{one.app} {one.version}" for one in candidate.environment.depends_on)):
        return None
    return Terms(f"{needs} is current", f"{candidate.environment.name} has {needs}")


GATE = Gate("dependsOn", depends_on, _terms)


def parse_range(text: str) -> "NpmSpec":
    """As npm reads it, and with commas or spaces after operators. Raises ValueError."""
    from semantic_version import NpmSpec

    return NpmSpec(" ".join(re.sub(r"([<>=~^])\s+", r"\1", text.replace(",", " ")).split()))


@lru_cache(maxsize=1024)
def satisfies(version: str, wanted: str) -> bool:
    """`v2.3` counts as 2.3.0. A version that is not SemVer satisfies only `*`."""
    from semantic_version import Version

    if wanted.strip() == "*":
        return True
    if not re.fullmatch(r"v?\d+(\.\d+){0,2}([-+].+)?", version):
        return False
    try:
        return bool(parse_range(wanted).match(Version.coerce(version.removeprefix("v"))))
    except ValueError:
        return False

from dataclasses import dataclass
from typing import Literal

from towpath.runtime.settings.process import Settings

Area = Literal[
    "keys",
    "broker",
    "topics",
    "coordinator",
    "clusters",
    "clock",
    "kubernetes",
    "limits",
    "git",
    "registries",
    "programs",
]
Party = Literal["agent", "coordinator", "client"]


@dataclass(frozen=True)
class Finding:
    area: Area
    state: Literal["ok", "skipped", "warning", "failed"]
    message: str
    remedy: str = ""
    """Given unless all is well."""


def ok(area: Area, message: str) -> Finding:
    return Finding(area, "ok", message)


def skipped(area: Area, message: str, remedy: str) -> Finding:
    return Finding(area, "skipped", message, remedy)


def warning(area: Area, message: str, remedy: str) -> Finding:
    return Finding(area, "warning", message, remedy)


def failed(area: Area, cause: object, remedy: str) -> Finding:
    return Finding(area, "failed", str(cause), remedy)


def party_of(settings: Settings) -> Party:
    if settings.agent.cluster:
        return "agent"
    return "coordinator" if settings.coordinator.admins else "client"

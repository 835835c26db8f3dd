"""Reads objects whose fields may be absent, null or of any shape."""

import re
from dataclasses import dataclass
from typing import Any

from towpath.model.base import KubeObject

_LONGEST_MESSAGE = 400


def field(node: object, *keys: str) -> Any:
    for key in keys:
        node = node.get(key) if isinstance(node, dict) else None
    return node


def text(node: object, *keys: str) -> str:
    # It is called some thirty times for each object of a release, so it does without `field`.
    for key in keys:
        node = node.get(key) if isinstance(node, dict) else None
    if type(node) is str:
        return node
    return "" if node is None or isinstance(node, (dict, list)) else str(node)


def number(node: object, *keys: str, default: int = 0) -> int:
    """Some operators write numbers as text."""
    value = text(node, *keys)
    return int(value) if re.fullmatch(r"-?[0-9]{1,19}", value) else default


def mappings(node: object, *keys: str) -> list[dict[str, Any]]:
    value = field(node, *keys)
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def is_blank(node: object) -> bool:
    """A schema's defaults can fill a status that no one has written with zeros and empty lists."""
    return all(map(is_blank, node.values())) if isinstance(node, dict) else not node


def one_line(message: str) -> str:
    line = " ".join(message.split())
    return line if len(line) <= _LONGEST_MESSAGE else line[: _LONGEST_MESSAGE - 1] + "…"


def group_and_kind(kube_object: KubeObject) -> tuple[str, str]:
    return text(kube_object, "apiVersion").rpartition("/")[0], text(kube_object, "kind")


@dataclass(frozen=True)
class StatusCondition:
    type: str
    status: str = "Unknown"
    reason: str = ""
    message: str = ""

    @property
    def true(self) -> bool:
        return self.status == "True"

    @property
    def false(self) -> bool:
        return self.status == "False"

    def __str__(self) -> str:
        reason = f" ({self.reason})" if self.reason and self.reason != self.type else ""
        return f"{self.type} is {self.status or 'set'}{reason}" + (
            f": {self.message}" if self.message else ""
        )


def conditions_in(status: object) -> list[StatusCondition]:
    return [
        StatusCondition(
            text(item, "type"),
            text(item, "status").capitalize(),
            text(item, "reason"),
            text(item, "message"),
        )
        for item in mappings(status, "conditions")
    ]


def condition(status: object, name: str) -> StatusCondition:
    """One that is absent reads as Unknown."""
    return next((item for item in conditions_in(status) if item.type == name), StatusCondition(name))

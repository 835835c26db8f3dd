"""Reads Helm's hook annotations."""

import re
from dataclasses import dataclass

from towpath.kube.marks import annotations
from towpath.model.base import KubeObject


@dataclass(frozen=True)
class Hook:
    events: frozenset[str]
    """Like `pre-upgrade`. One that Helm does not know never comes, so its hook never runs."""
    weight: int
    delete_policies: frozenset[str]


def hook_of(kube_object: KubeObject) -> Hook | None:
    given = annotations(kube_object)
    if "helm.sh/hook" not in given:
        return None
    events = {"test" if event == "test-success" else event for event in _words(given["helm.sh/hook"])}
    weight = given.get("helm.sh/hook-weight", "").strip()
    return Hook(
        frozenset(events),
        int(weight) if re.fullmatch(r"[-+]?[0-9]{1,18}", weight) else 0,
        _words(given.get("helm.sh/hook-delete-policy", "")),
    )


def _words(text: str) -> frozenset[str]:
    return frozenset(word.strip().lower() for word in text.split(","))

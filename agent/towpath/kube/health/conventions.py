"""Judges a kind that has no rule, by what operators commonly write into a status.

The status is searched for signs, and the worst one is the verdict. So any sign of failure keeps an object
from being healthy, whatever else its status says.
"""

import re
from collections.abc import Iterator
from typing import Any

from towpath.kube.health.reading import StatusCondition, conditions_in, field, number, text
from towpath.kube.health.verdict import State, Verdict
from towpath.model.base import KubeObject

_WORST_FIRST: tuple[State, ...] = ("failed", "paused", "progressing", "healthy")


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_FINAL = _set("failed failure fatal error errored invalid stalled aborted rejected cancelled canceled")
_TROUBLE = _FINAL | _set(
    "fail failing failures errors err degraded unhealthy unavailable unready unreachable unschedulable "
    "unrecoverable unable cannot not broken denied refused lost missing expired exceeded timeout timed "
    "crash crashed backoff blocked conflict conflicted disconnected offline down critical red fault faulted"
)
_BUSY = _set(
    "pending progressing progress reconciling creating provisioning initializing initialising starting "
    "installing deploying updating upgrading scaling restarting restoring waiting queued issuing applying "
    "deleting terminating unknown new syncing"
)
_PAUSED = _set("paused suspended hibernated")
_GOOD = _set(
    "ready healthy available succeeded successful success complete completed running active bound "
    "established deployed installed provisioned synced reconciled applied accepted admitted programmed "
    "valid resolved online ok green created current stable"
)
# Conditions that speak for the whole object. Others, like `BackupReady`, may be false for a part not in use.
_SUMMARIES = _GOOD - _set("active running current stable created")
_STATE_FIELD = re.compile(r"(?i:phase|state|status|health|result)|.*[a-z](Phase|State|Status|Health)")
_ERROR_FIELD = re.compile(r"error|errors|errorMessage|failureMessage|failureReason")
# Copies of the spec or of a cloud resource, and records of the past.
_NOT_THE_PRESENT = re.compile(r"history|^last|^previous|atProvider|spec$", re.IGNORECASE)
_DEEPEST = 3


def judge_by_convention(kube_object: KubeObject) -> Verdict:
    for switch in ("paused", "suspend", "suspended"):
        if field(kube_object, "spec", switch) is True:
            return Verdict("paused", f"spec.{switch} is set")
    status = field(kube_object, "status")
    signs = [*_signs(status if isinstance(status, dict) else {"status": status}, ""), *_counts(kube_object)]
    if signs:
        return min(signs, key=lambda sign: _WORST_FIRST.index(sign.state))
    why = "its status has nothing that shows health" if status else "it has no status"
    return Verdict("healthy", f"unchecked: {why}, and no HealthRule covers it", checked=False)


def _signs(status: dict[str, Any], place: str, depth: int = 0) -> Iterator[Verdict]:
    for sign in _own_signs(status):
        if not depth:
            yield sign
        elif sign.state != "paused":
            # A failed part may be replaced or retried, so it only holds the object up.
            yield Verdict("healthy" if sign.state == "healthy" else "progressing", f"{place}: {sign.reason}")
    for key, value in status.items():
        if key != "conditions" and depth < _DEEPEST and not _NOT_THE_PRESENT.search(key):
            for part in value if isinstance(value, list) else [value]:
                if isinstance(part, dict):
                    yield from _signs(part, f"{place}.{key}".lstrip("."), depth + 1)


def _own_signs(status: dict[str, Any]) -> Iterator[Verdict]:
    for item in conditions_in(status):
        if state := _condition_state(item):
            yield Verdict(state, str(item))
    message = text(status, "message") or text(status, "reason")
    for key, value in status.items():
        if state := _field_state(key, value):
            shown = str(value).lower() if isinstance(value, bool) else value
            yield Verdict(state, f"{key} is {shown}" + (f": {message}" if message else ""))


def _condition_state(item: StatusCondition) -> State | None:
    words = _words(item.type)
    name = "".join(words)
    if item.true and name in _FINAL - {"error"}:
        return "failed"
    if words[:1] == ["no"]:
        return "progressing" if item.false and _TROUBLE.intersection(words) else None
    if _TROUBLE.intersection(words):
        return "progressing" if item.true else None
    if name in _PAUSED:
        return "paused" if item.true else None
    if name in _SUMMARIES:
        # By the convention of Knative and Tekton, `Succeeded` is Unknown until the run has ended.
        return "healthy" if item.true else "failed" if item.false and name == "succeeded" else "progressing"
    if not item.true:
        return "progressing" if (_TROUBLE - {"not"}).intersection(_words(item.reason)) else None
    # Like a Deployment, many operators leave `Progressing` true once they are done.
    is_done = _GOOD.intersection(_words(item.reason))
    return "progressing" if name in _BUSY and not is_done else None


def _field_state(key: str, value: object) -> State | None:
    if isinstance(value, bool):
        if key in _SUMMARIES:
            return "healthy" if value else "progressing"
        return "progressing" if value and key in _TROUBLE else None
    if _ERROR_FIELD.fullmatch(key):
        return "progressing" if value else None
    if not isinstance(value, str) or not _STATE_FIELD.fullmatch(key) or _NOT_THE_PRESENT.search(key):
        return None
    words = _words(value)
    if words and words[-1] in _FINAL:
        return "failed"
    if _PAUSED.intersection(words):
        return "paused"
    if (_TROUBLE | _BUSY).intersection(words):
        return "progressing"
    return "healthy" if _GOOD.intersection(words) else None


def _counts(kube_object: KubeObject) -> Iterator[Verdict]:
    status = field(kube_object, "status")
    wanted = number(kube_object, "spec", "replicas", default=number(status, "replicas"))
    for key in ("readyReplicas", "availableReplicas", "updatedReplicas"):
        if (count := number(status, key, default=-1)) >= 0 and wanted:
            yield Verdict("healthy" if count >= wanted else "progressing", f"{key} is {count} of {wanted}")


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]

"""What differs between two states of an object: as paths, and as a diff that shows no secret."""

import difflib
import json
import re
from collections.abc import Callable, Iterator
from itertools import zip_longest
from typing import Any

from towpath.kube.objects import marks
from towpath.model.base import KubeObject
from towpath.model.manifest import is_checksum
from towpath.model.text.field_paths import format_path
from towpath.model.text.redaction import MASK

Path = tuple[str | int, ...]
Hide = Callable[[Path, Any], Any]
"""Gives what may be shown of a scalar."""

_CHANGES_BY_ITSELF = ("managedFields", "resourceVersion", "generation", "uid", "creationTimestamp")
_MOST_LINES = 400
_LONGEST_LINE = 500
_LARGEST_CONTEXT = 2000
_PLAIN = re.compile(r"(?!(true|false|null)$)[A-Za-z/*…][ -~]*")
_ABSENT: Any = object()


def settable_part(kube_object: KubeObject) -> KubeObject:
    metadata = {key: value for key, value in kube_object["metadata"].items() if key not in _CHANGES_BY_ITSELF}
    return {key: value for key, value in kube_object.items() if key != "status"} | {"metadata": metadata}


def differences(before: KubeObject, after: KubeObject) -> list[str]:
    return [format_path(path) for path in _differing(settable_part(before), settable_part(after), ())]


def unified_diff(before: KubeObject | None, after: KubeObject, hide: Hide | None) -> str:
    """Without `hide`, only checksums are masked."""
    old, new = _masked(shown_part(before) if before else _ABSENT, shown_part(after), (), hide)
    lines = [
        line if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE] + "…"
        for line in difflib.unified_diff(
            list(_lines(old, "")) if before else [], list(_lines(new, "")), "live", "release", lineterm=""
        )
    ]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"… and {len(lines) - _MOST_LINES} more lines"]
    return "\n".join(lines)


def _differing(old: Any, new: Any, path: Path) -> Iterator[Path]:
    if old == new:
        return
    if isinstance(new, dict) and (isinstance(old, dict) or (old is _ABSENT and new)):
        known = {} if old is _ABSENT else old
        for key in sorted(known | new):
            yield from _differing(known.get(key, _ABSENT), new.get(key, _ABSENT), (*path, key))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (old_item, new_item) in enumerate(zip(old, new, strict=True)):
            yield from _differing(old_item, new_item, (*path, index))
    else:
        yield path


def shown_part(kube_object: KubeObject) -> KubeObject:
    shown = settable_part(kube_object)
    for part in ("labels", "annotations"):
        entries = (shown["metadata"].pop(part, None) or {}).items()
        # kubectl's annotation repeats the whole object, secret values included.
        if kept := {key: value for key, value in entries if key not in (*marks.WRITTEN, marks.LAST_APPLIED)}:
            shown["metadata"][part] = kept
    return shown


def _masked(old: Any, new: Any, path: Path, hide: Hide | None) -> tuple[Any, Any]:
    """Both sides at once, so that a hidden value which changed still shows as a change."""
    if old == new and isinstance(old, dict | list):
        if len(text := json.dumps(old)) > _LARGEST_CONTEXT:
            return "…", "…"
        if hide is None and "checksum" not in text:
            return old, new
    shapes = {type(side) for side in (old, new) if side is not _ABSENT}
    if shapes == {dict}:
        sides: list[Any] = [{} if side is _ABSENT else side for side in (old, new)]
        fields = {
            key: _masked(sides[0].get(key, _ABSENT), sides[1].get(key, _ABSENT), (*path, key), hide)
            for key in sorted(sides[0] | sides[1])
        }
        shown: list[Any] = [{k: v[n] for k, v in fields.items() if v[n] is not _ABSENT} for n in (0, 1)]
    elif shapes == {list}:
        pairs = zip_longest(*([] if side is _ABSENT else side for side in (old, new)), fillvalue=_ABSENT)
        items = [_masked(first, second, (*path, index), hide) for index, (first, second) in enumerate(pairs)]
        shown = [[item[n] for item in items if item[n] is not _ABSENT] for n in (0, 1)]
    elif shapes & {dict, list}:
        return _masked(old, _ABSENT, path, hide)[0], _masked(_ABSENT, new, path, hide)[1]
    else:
        shown = [side if side is _ABSENT or hide is None else hide(path, side) for side in (old, new)]
        # All of them, since one that another tool wrote could be the hash of anything.
        shown = [MASK if is_checksum(path, side) else side for side in shown]
        if old != new and shown[0] == shown[1] and MASK in str(shown[0]):
            shown = [f"{shown[0]} (before)", f"{shown[1]} (after)"]
    return _ABSENT if old is _ABSENT else shown[0], _ABSENT if new is _ABSENT else shown[1]


def _lines(node: Any, indent: str) -> Iterator[str]:
    """Reads like YAML. PyYAML would take seconds for a large CRD."""
    entries = [(f"{key}:", node[key]) for key in sorted(node)] if isinstance(node, dict) else []
    for head, value in entries or [("-", item) for item in node]:
        if isinstance(value, dict) and value and head == "-":
            first, *rest = _lines(value, indent + "  ")
            yield from (f"{indent}- {first.lstrip()}", *rest)
        elif isinstance(value, dict | list) and value:
            yield indent + head
            yield from _lines(value, indent + "  ")
        elif isinstance(value, str) and "\n" in value:
            yield f"{indent}{head} |"
            yield from (f"{indent}  {line}" for line in value.splitlines())
        else:
            yield f"{indent}{head} {_scalar(value)}"


def _scalar(value: Any) -> str:
    is_plain = isinstance(value, str) and _PLAIN.fullmatch(value)
    return value if is_plain else json.dumps(value, ensure_ascii=False)

"""Finds one field in several states of an object. List items are matched as the server matches them."""

import copy
import json
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any, Self

from towpath.kube.api.errors import Rejected
from towpath.kube.objects.identity import ObjectKey
from towpath.kube.objects.managed_fields import FieldSet, entries_of, fields_of
from towpath.kube.objects.sequence import is_custom
from towpath.model.base import KubeObject
from towpath.model.text.field_paths import format_path
from towpath.model.text.wording import listing

Path = tuple[str | int, ...]
_KEY_DEFAULTS = {"protocol": "TCP"}
_QUANTITY = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)([KMGTPE]i|[numkMGTPE])?")
_UNITS = {
    **{unit: Decimal(1000) ** power for power, unit in enumerate("num kMGTPE", -3)},
    **{f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}
# In these it is empty text, as under Helm: a pod may need the key to be there.
_TEXTS = ("data", "binaryData", "labels", "annotations", "matchLabels", "selector")


# Not frozen, which would make each of the many that a rollout creates three times as slow.
@dataclass(slots=True)
class Field:
    value: Any
    managed: FieldSet | None
    """What any manager has at and below it. This shows which lists have keys, without the kind's schema."""
    steps: tuple[str, ...] = ()
    """As in a `FieldSet`, so they hold for every state of the object."""
    path: Path = ()

    @classmethod
    def root(cls, kube_object: KubeObject, stored: KubeObject | None = None) -> Self:
        """`stored` is a state from the server, if `kube_object` is not."""
        return cls(kube_object, fields_of(entries_of(stored or kube_object)) or None)

    @property
    def is_item(self) -> bool:
        return isinstance(self.path[-1], int)

    def parts(self) -> list["Field"]:
        """None for what the server sets as a whole."""
        managed = self.managed or {}
        places: list[tuple[str, str | int]] = []
        if isinstance(self.value, dict) and not self._is_atomic_mapping():
            places = [(f"f:{name}", name) for name, part in self.value.items() if part is not None]
        elif isinstance(self.value, list) and (known := [step for step in managed if step != "."]):
            places = [(_step_to(item, known), index) for index, item in enumerate(self.value)]
        return [
            Field(self.value[place], managed.get(step), (*self.steps, step), (*self.path, place))
            for step, place in places
        ]

    def leaves(self) -> Iterator["Field"]:
        for part in (parts := self.parts()):
            yield from part.leaves()
        if not parts:
            yield self

    def value_in(self, kube_object: KubeObject | None) -> Any:
        return _follow(kube_object, self.steps)

    def share_of(self, fields: FieldSet) -> FieldSet | None:
        """What the set has at and below this field."""
        found: Any = fields
        for step in self.steps:
            found = found.get(step) if found else None
        return found if isinstance(found, dict) else None

    def as_field_set(self) -> FieldSet:
        """The field with all that it holds."""

        def tree(node: Field) -> FieldSet:
            below = {part.steps[-1]: tree(part) for part in node.parts()}
            return below | {".": {}} if below else {}

        fields = tree(self)
        for step in reversed(self.steps):
            fields = {step: fields}
        return fields

    def _is_atomic_mapping(self) -> bool:
        # `strategy: {}` is recorded in the same way, and then filled with defaults that nobody manages.
        return self.managed == {} and not self.steps[-1].lower().endswith("strategy")


def undeclared(node: Field, declared: Any) -> Iterator[Field]:
    """The outermost fields that `declared`, another state of the same node, lacks."""
    for part in node.parts():
        if (counterpart := _follow(declared, part.steps[-1:])) is None:
            yield part
        elif counterpart != part.value:
            yield from undeclared(part, counterpart)


def unmet(node: Field, actual: Any) -> Iterator[Field]:
    """The leaves that `actual`, another state of the same node, does not satisfy."""
    for part in (parts := node.parts()):
        if (counterpart := _follow(actual, part.steps[-1:])) != part.value:
            yield from unmet(part, counterpart)
    if not parts and not satisfies(actual, node.value):
        yield node


def without(kube_object: KubeObject, fields: Iterable[Field]) -> KubeObject:
    result = copy.deepcopy(kube_object)
    for one in fields:
        parent: Any = _follow(result, one.steps[:-1])
        while (place := _find(parent, one.steps[-1])) is not None:
            del parent[place]
    return result


def merged(live: Field, declared: Any) -> Any:
    """What a server-side apply makes of the two, but for the fields that it removes."""
    parts = live.parts()
    if parts and isinstance(live.value, dict) and isinstance(declared, dict):
        shared = [part for part in parts if part.path[-1] in declared]
        return live.value | declared | {one.path[-1]: merged(one, declared[one.path[-1]]) for one in shared}
    if parts and isinstance(live.value, list) and isinstance(declared, list):
        by_place = [(_find(declared, part.steps[-1]), part) for part in parts]
        known = dict(by_place)
        ours = [merged(known[n], item) if n in known else item for n, item in enumerate(declared)]
        return [*ours, *(part.value for place, part in by_place if place is None)]
    return declared


def satisfies(actual: Any, declared: Any) -> bool:
    """Whether a value is the declared one, but for defaults, empty values and the spelling of quantities."""
    if actual == declared or declared is None or (actual is None and not declared):
        return True
    if isinstance(declared, dict) and isinstance(actual, dict | None):
        return all(satisfies((actual or {}).get(name), part) for name, part in declared.items())
    if isinstance(declared, list) and isinstance(actual, list):
        return len(actual) == len(declared) and all(map(satisfies, actual, declared))
    return quantity(declared) is not None and quantity(declared) == quantity(actual)


def quantity(value: object) -> Decimal | None:
    match = _QUANTITY.fullmatch(str(value)) if isinstance(value, str | int | float) else None
    return Decimal(match[1]) * _UNITS.get(match[2], 1) if match else None


def named(paths: Iterable[Path]) -> str:
    return listing(dict.fromkeys(map(format_path, paths)))


def _follow(node: Any, steps: tuple[str, ...]) -> Any:
    for step in steps:
        if (place := _find(node, step)) is None:
            return None
        node = node[place]
    return node


def _find(node: Any, step: str) -> str | int | None:
    if step.startswith("f:"):
        return step[2:] if isinstance(node, dict) and step[2:] in node else None
    items = enumerate(node) if isinstance(node, list) else ()
    return next((index for index, item in items if _leads_to(step, item)), None)


def _leads_to(step: str, item: Any) -> bool:
    wanted = _parsed(step)
    if not step.startswith("k:") or not isinstance(item, dict):
        return bool(item == wanted)
    # A manifest may leave out a key that has a default.
    return all(item.get(key, _KEY_DEFAULTS.get(key, value)) == value for key, value in wanted.items())


def _step_to(item: Any, known: list[str]) -> str:
    if step := next((step for step in known if _leads_to(step, item)), None):
        return step
    if known[0].startswith("k:") and isinstance(item, dict):
        item = {key: item.get(key, _KEY_DEFAULTS.get(key)) for key in _parsed(known[0])}
    return known[0][:2] + json.dumps(item, separators=(",", ":"), sort_keys=True)


@lru_cache(maxsize=4096)
def _parsed(step: str) -> Any:
    return json.loads(step[2:])


def without_nulls(key: ObjectKey, body: KubeObject) -> KubeObject:
    """To kubectl and Helm a null is a field that is not set. A server-side apply takes it for a value.

    A copy. A custom resource keeps its nulls, which may mean something to its operator.
    """
    cleaned: KubeObject = _copy(body, "", () if is_custom(key) else None)
    return cleaned


def without_refused_nulls(body: KubeObject, error: Rejected) -> KubeObject:
    cleaned: KubeObject = _copy(body, "", error.fields)
    return cleaned


def _copy(node: Any, path: str, refused: Collection[str] | None) -> Any:
    """Paths are written as the server writes them."""
    if isinstance(node, list):
        return [_copy(item, f"{path}[{index}]", refused) for index, item in enumerate(node)]
    if not isinstance(node, dict):
        return node
    prefix = f"{path}." if path else ""
    return {
        name: _copy(value, prefix + name, refused) if isinstance(value, dict | list) else value
        for name, value in node.items()
        if value is not None
        or (path.rpartition(".")[2] in _TEXTS if refused is None else prefix + name not in refused)
    }

"""From parsed documents to objects that Kubernetes could accept."""

import hashlib
import json
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

from towpath.model.base import KubeObject
from towpath.model.errors import InputError
from towpath.model.manifest import Manifest
from towpath.model.text.scalars import Unquoted, kubernetes_scalar
from towpath.model.text.yaml import Tally, YamlDocument, read_yaml
from towpath.runtime.cache import MemoryCache

_ENTRY_BYTES = 800


def manifests_in(data: Any, place: str, *, encrypted: bool = False) -> list[Manifest]:
    return [Manifest(found, place, encrypted) for found in _objects(data, place)]


def _objects(data: Any, place: str) -> Iterator[KubeObject]:
    if not isinstance(data, dict):
        raise InputError(f"{place}: not a Kubernetes object: it should be a mapping with apiVersion and kind")
    for required in ("apiVersion", "kind"):
        if not data.get(required) or not isinstance(data[required], str):
            raise InputError(f"{place}: not a Kubernetes object: it has no {required}")
    metadata = data["metadata"] if isinstance(data.get("metadata"), dict) else {}
    if _is_list(data, metadata):
        yield from _items(data, place)
        return
    for field in ("name", "generateName", "namespace"):
        if not isinstance(metadata.get(field), str | None):
            raise InputError(f"{place}: {data['kind']}: metadata.{field} should be text; put it in quotes")
    if not metadata.get("name") and not metadata.get("generateName"):
        raise InputError(f"{place}: {data['kind']} has no metadata.name")
    for field in ("labels", "annotations"):
        if not isinstance(metadata.get(field), dict | None):
            raise InputError(f"{place}: {data['kind']}: metadata.{field} should be a mapping")
    yield data


def _is_list(data: KubeObject, metadata: dict[str, Any]) -> bool:
    """A custom kind may end in `List` too, and even have `items`; but it has a name, and they no metadata."""
    if not data["kind"].endswith("List"):
        return False
    if data["kind"] == "List" or not (metadata.get("name") or metadata.get("generateName")):
        return data["kind"] == "List" or "items" in data
    items = data.get("items")
    return (
        bool(items)
        and isinstance(items, list)
        and all(isinstance(i, dict) and "metadata" in i for i in items)
    )


def _items(data: KubeObject, place: str) -> Iterator[KubeObject]:
    items = data.get("items") or []
    if not isinstance(items, list):
        raise InputError(f"{place}: {data['kind']}: items should be a list")
    implied = {"apiVersion": data["apiVersion"], "kind": data["kind"].removesuffix("List")}
    for index, item in enumerate(items):
        yield from _objects(implied | item if isinstance(item, dict) else item, f"{place}: items[{index}]")


class _Parsed(NamedTuple):
    documents: str
    """As JSON, so that each reader gets a copy of its own."""
    cost: Tally


_LAST_RENDERS: MemoryCache[dict[bytes, _Parsed]] = MemoryCache(megabytes=4)


class ManifestReader:
    """For one render. It knows by their bytes those that the last render for the same place has read.

    Most are unchanged. Those of earlier renders would only make the agent grow with each release.
    """

    def __init__(self, place: Hashable = None) -> None:
        self._place, self._before = place, _LAST_RENDERS.get(place) or {}
        self._read: dict[bytes, _Parsed] = {}

    def read(self, content: bytes, file: str, tally: Tally) -> list[YamlDocument]:
        key = hashlib.sha256(content).digest()
        if (known := self._read.get(key) or self._before.get(key)) and tally.add_if_allowed(known.cost):
            self._read[key] = known
            return [YamlDocument(file, line, data) for line, data in json.loads(known.documents)]
        written, aliased = tally.written, tally.aliased
        documents = read_yaml(content, file, tally=tally)
        text = json.dumps([(one.line, one.data) for one in documents])
        self._read[key] = _Parsed(text, Tally(tally.written - written, tally.aliased - aliased))
        return documents

    def remember(self) -> None:
        size = sum(len(one.documents) + _ENTRY_BYTES for one in self._read.values())
        _LAST_RENDERS.put(self._place, self._read, size)


def read_keeping_versions(content: bytes, file: str, is_version: Callable[[str, str], bool]) -> list[Any]:
    """Each document as Kubernetes reads it, but a number stays text where `is_version(key, text)`."""

    def defer_numbers(text: str) -> Any:
        typed = kubernetes_scalar(text)
        return Unquoted(text) if type(typed) in (int, float) else typed

    def settle(value: Any, key: str) -> Any:
        if isinstance(value, dict):
            return {name: settle(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [settle(item, key) for item in value]
        if isinstance(value, Unquoted):
            return str(value) if is_version(key, value) else kubernetes_scalar(value)
        return value

    return [settle(document.data, "") for document in read_yaml(content, file, defer_numbers)]

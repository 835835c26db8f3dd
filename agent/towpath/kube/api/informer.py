"""One consumer's view of the objects that it cares about, never older than what it has written."""

import asyncio
import contextlib
import time
from typing import Self

from towpath.kube.api.discovery import Resource
from towpath.kube.api.watches import Query, Watch
from towpath.kube.context import TargetContext
from towpath.kube.objects.identity import ObjectKey
from towpath.kube.objects.marks import APP
from towpath.model.base import KubeObject
from towpath.model.errors import TowpathError

# Lets a burst of events arrive, so that it is judged once. Judging takes longer the more there is to see.
_BURST_SECONDS = 0.002
_BURST_SECONDS_PER_OBJECT = 0.00003


class Informer:
    def __init__(self, context: TargetContext) -> None:
        self._context = context
        self._watches: dict[tuple[Resource, str | None], Watch] = {}
        self._followed: dict[ObjectKey, Watch] = {}
        self._noted: dict[ObjectKey, tuple[float, KubeObject]] = {}
        self._last_seen: dict[ObjectKey, KubeObject] = {}
        self._neighbours: dict[tuple[Resource, str], Watch] = {}
        self._changed = asyncio.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for watch in set(self._watches.values()):
            watch.leave(self._on_object)
        self.forget_neighbours()

    async def follow(self, resource: Resource, key: ObjectKey) -> None:
        if not resource.watchable:
            if found := await self._context.client.get(resource.path(key.namespace, key.name)):
                self.note(found)
            return
        place = resource, key.namespace
        if place not in self._watches:
            query = Query(resource, key.namespace, labels=APP)
            self._watches[place] = await self._context.watches.join_widest(
                self._context.client, query, self._on_object
            )
        self._followed[key] = self._watches[place]
        await self._watches[place].ready()

    def note(self, kube_object: KubeObject) -> None:
        """What the server has just answered. It stands until the watch has come as far."""
        self._noted[ObjectKey.of(kube_object)] = time.monotonic(), kube_object

    def get(self, key: ObjectKey) -> KubeObject | None:
        watch = self._followed.get(key)
        if key in self._noted:
            at, noted = self._noted[key]
            if watch is None or (watch.listed_at < at and _is_before(watch.position, noted)):
                return noted
        return watch.objects.get((key.namespace, key.name)) if watch else None

    def last_seen(self, key: ObjectKey, uid: str) -> KubeObject | None:
        """The final state of a deleted object. A Job may be deleted the moment that it ends."""
        found = self._last_seen.get(key)
        return found if found and found["metadata"].get("uid") == uid else None

    @property
    def in_sync(self) -> bool:
        return all(watch.in_sync for watch in self._watches.values())

    @property
    def error(self) -> TowpathError | None:
        return next((watch.error for watch in self._watches.values() if watch.error), None)

    def neighbours(self, resource: Resource, namespace: str, owner: KubeObject | None) -> list[KubeObject]:
        """Objects of a kind, ours or not: an owner's, or all. None until they are listed, or if forbidden."""
        if (resource, namespace) not in self._neighbours:
            query = Query(resource, namespace)
            self._neighbours[resource, namespace] = self._context.watches.join(
                self._context.client, query, self.wake
            )
        watch = self._neighbours[resource, namespace]
        if not watch.in_sync:
            return []
        return watch.owned_by(owner["metadata"]["uid"]) if owner else list(watch.objects.values())

    def forget_neighbours(self) -> None:
        while self._neighbours:
            self._neighbours.popitem()[1].leave(self.wake)

    def wake(self, *_: object) -> None:
        self._changed.set()

    async def next_change(self, at_most: float | None) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(at_most):
                await self._changed.wait()
            await asyncio.sleep(max(_BURST_SECONDS, _BURST_SECONDS_PER_OBJECT * len(self._followed)))
        self._changed.clear()

    def _on_object(self, kube_object: KubeObject | None) -> None:
        if kube_object is None:
            self.wake()
        elif (key := ObjectKey.of(kube_object)) in self._followed:
            self._last_seen[key] = kube_object
            self.wake()


def last_watched(context: TargetContext, resource: Resource, key: ObjectKey) -> KubeObject | None:
    """From a watch that happens to be open."""
    for namespace in (None, key.namespace):
        if watch := context.watches.if_open(context.client, Query(resource, namespace, labels=APP)):
            return watch.objects.get((key.namespace, key.name))
    return None


def _is_before(position: str, kube_object: KubeObject) -> bool:
    # Resource versions of one kind are ordered as decimal numbers.
    version = kube_object["metadata"].get("resourceVersion", "")
    return (len(position), position) < (len(version), version)

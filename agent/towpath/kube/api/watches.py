"""Watches, shared by everyone who asks for the same objects."""

import asyncio
import contextlib
import json
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import structlog

from towpath.kube.api.client import Client
from towpath.kube.api.discovery import Resource
from towpath.kube.api.errors import Outdated, Rejected
from towpath.model.base import KubeObject
from towpath.model.errors import TemporaryError, TowpathError
from towpath.runtime.retry import backoff

# A rollout's watches are wanted again a moment later, to follow health and drift.
_LINGER_SECONDS = 20

Listener = Callable[[KubeObject | None], object]
"""Gets an object that changed or was deleted, or None when anything may have."""


@dataclass(frozen=True)
class Query:
    resource: Resource
    namespace: str | None
    labels: str = ""
    name: str = ""
    renew_after: int = 300
    metadata_only: bool = False

    @property
    def params(self) -> dict[str, str]:
        selectors = {
            "labelSelector": self.labels,
            "fieldSelector": self.name and f"metadata.name={self.name}",
        }
        return {key: value for key, value in selectors.items() if value}


class Watch:
    def __init__(self, client: Client, query: Query) -> None:
        self._client = client
        self._query = query
        self._listeners: dict[str | None, set[Listener]] = {}
        self._namespaces: dict[Listener, set[str | None]] = {}
        self._decided = asyncio.Event()
        self._closing: asyncio.TimerHandle | None = None
        self.objects: dict[tuple[str | None, str], KubeObject] = {}
        self._by_owner: dict[str, list[KubeObject]] | None = None
        self.position = ""
        self.listed_at = 0.0
        """When the latest list was asked for. `objects` has every change made before."""
        self.error: TowpathError | None = None
        self.task = asyncio.create_task(self._run())

    @property
    def in_sync(self) -> bool:
        return self._decided.is_set() and self.error is None

    def owned_by(self, uid: str) -> list[KubeObject]:
        if self._by_owner is None:
            self._by_owner = {}
            for item in self.objects.values():
                for reference in item["metadata"].get("ownerReferences") or ():
                    self._by_owner.setdefault(reference["uid"], []).append(item)
        return self._by_owner.get(uid, [])

    async def ready(self) -> None:
        await self._decided.wait()
        if self.error:
            raise self.error.with_traceback(None)

    def add(self, namespace: str | None, listener: Listener) -> None:
        self._listeners.setdefault(namespace, set()).add(listener)
        self._namespaces.setdefault(listener, set()).add(namespace)
        if self._closing:
            self._closing.cancel()
            self._closing = None

    def leave(self, listener: Listener) -> None:
        for namespace in self._namespaces.pop(listener, ()):
            self._listeners[namespace].remove(listener)
            if not self._listeners[namespace]:
                del self._listeners[namespace]
        if not self._listeners and not self._closing:
            linger = _LINGER_SECONDS if self.in_sync else 0
            self._closing = asyncio.get_running_loop().call_later(linger, self.task.cancel)

    async def _run(self) -> None:
        delays = backoff(longest=5)
        while True:
            try:
                await self._list()
                while True:
                    began = time.monotonic()
                    await self._follow()
                    if time.monotonic() - began > 1:
                        delays = backoff(longest=5)
                    else:
                        await asyncio.sleep(next(delays))
            except Outdated:
                self._decided.clear()
            except Exception as error:
                # Whatever it is, it must not leave a cache that looks current. Listing again afterwards also
                # covers a cluster that was restored to an earlier position.
                self.error = error if isinstance(error, TowpathError) else _unexpected(error)
                self._decided.set()
                self._tell_all()
            await asyncio.sleep(next(delays))

    async def _list(self) -> None:
        asked = time.monotonic()
        path = self._query.resource.path(self._query.namespace)
        objects, self.position = await self._client.list_all(
            path, self._query.params, metadata_only=self._query.metadata_only
        )
        self.objects, self._by_owner = {_place(item): self._kept(item) for item in objects}, None
        self.listed_at, self.error = asked, None
        self._decided.set()
        self._tell_all()

    async def _follow(self) -> None:
        path = self._query.resource.path(self._query.namespace)
        params = self._query.params | {"resourceVersion": self.position}
        seconds = round(self._query.renew_after * random.uniform(0.8, 1))
        events = self._client.watch(path, params, seconds, metadata_only=self._query.metadata_only)
        async with contextlib.aclosing(events):
            async for event, item in events:
                self.position = item["metadata"]["resourceVersion"]
                if event == "BOOKMARK":
                    continue
                self._by_owner = None
                if event == "DELETED":
                    self.objects.pop(_place(item), None)
                else:
                    self.objects[_place(item)] = self._kept(item)
                for namespace in {None, item["metadata"].get("namespace")}:
                    for listener in tuple(self._listeners.get(namespace, ())):
                        listener(item)

    def _kept(self, item: KubeObject) -> KubeObject:
        if self._query.metadata_only:
            # Most of its size, and of no use without the fields.
            item["metadata"].pop("managedFields", None)
        for entry in item["metadata"].get("managedFields") or ():
            if fields := entry.get("fieldsV1"):
                entry["fieldsV1"] = _shared(json.dumps(fields))
        return item

    def _tell_all(self) -> None:
        for listener in tuple(self._namespaces):
            listener(None)


class Watches:
    """Owns the watches' tasks."""

    def __init__(self, *, cluster_wide: bool) -> None:
        self._cluster_wide = cluster_wide
        self._watches: dict[tuple[str | None, Query], Watch] = {}
        self._forbidden: set[Query] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def join(self, client: Client, query: Query, listener: Listener) -> Watch:
        """The caller must `leave` it."""
        watch = self._watch(client, query)
        watch.add(query.namespace, listener)
        return watch

    def if_open(self, client: Client, query: Query) -> Watch | None:
        watch = self._watches.get((client.user, query))
        return watch if watch and watch.in_sync else None

    async def join_widest(self, client: Client, query: Query, listener: Listener) -> Watch:
        """Where the agent's rights allow, one watch serves all namespaces."""
        wide = replace(query, namespace=None)
        if not self._cluster_wide or query == wide or wide in self._forbidden:
            return self.join(client, query, listener)
        watch = self._watch(client, wide)

        def keep_open(_: object) -> None:
            pass

        watch.add(None, keep_open)
        try:
            await watch.ready()
        except Rejected as error:
            if error.code != 403:
                raise
            self._forbidden.add(wide)
            return self.join(client, query, listener)
        else:
            watch.add(query.namespace, listener)
            return watch
        finally:
            watch.leave(keep_open)

    def _watch(self, client: Client, query: Query) -> Watch:
        key = client.user, query
        watch = self._watches.get(key)
        if watch is None or watch.task.done() or watch.task.cancelling():
            watch = self._watches[key] = Watch(client, query)
            self._tasks.add(watch.task)
            watch.task.add_done_callback(lambda task: self._forget(key, task))
        return watch

    def _forget(self, key: tuple[str | None, Query], task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if key in self._watches and self._watches[key].task is task:
            del self._watches[key]


@lru_cache(maxsize=128)
def _shared(field_set: str) -> object:
    """Field sets are most of an object's size, and objects of one shape have the same. Nobody changes one."""
    return json.loads(field_set)


def _unexpected(error: Exception) -> TemporaryError:
    structlog.get_logger().error("a watch broke", exc_info=error)
    return TemporaryError(f"a watch broke with {type(error).__name__}; the agent's log has more")


def _place(kube_object: KubeObject) -> tuple[str | None, str]:
    return kube_object["metadata"].get("namespace"), kube_object["metadata"]["name"]

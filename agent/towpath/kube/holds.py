"""Stops that a cluster's operator sets by creating a ConfigMap."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Self

from towpath.kube.api.client import JSON, MERGE, Client, Connection
from towpath.kube.api.discovery import CONFIG_MAPS
from towpath.kube.api.errors import Rejected
from towpath.kube.api.watches import Query, Watch, Watches
from towpath.kube.limits import Limits
from towpath.kube.objects.marks import BOOKKEEPER, CLUSTER_HOLD, NAMESPACE_HOLD
from towpath.model.base import KubeObject
from towpath.model.errors import PermanentError
from towpath.model.events.status import Hold

# Renewing one watch this often shows a server that has stopped answering, with no other request.
_PULSE_SECONDS = 10


class Holds:
    def __init__(self, connection: Connection, watches: Watches, limits: Limits, home: str) -> None:
        self._connection = connection
        self._watches = watches
        self._limits = limits
        self._home = home
        self._by_namespace: dict[str, Watch] = {}
        self._everywhere: set[Watch] = set()
        self._known: object = ([], "", {})
        self._listeners: set[Callable[[], object]] = set()
        self._changed = asyncio.Event()

    async def __aenter__(self) -> Self:
        query = Query(CONFIG_MAPS, self._home, name=CLUSTER_HOLD, renew_after=_PULSE_SECONDS)
        self._whole_cluster = self._watches.join(Client(self._connection), query, self._notice)
        return self

    async def __aexit__(self, *_: object) -> None:
        for watch in {self._whole_cluster, *self._everywhere, *self._by_namespace.values()}:
            watch.leave(self._notice)

    @property
    def current(self) -> list[Hold]:
        """The whole cluster's first, then those of the namespaces that `on` has been asked about."""
        holds = [_hold(marker, None) for marker in self._whole_cluster.objects.values()]
        for namespace, watch in sorted(self._by_namespace.items()):
            if marker := watch.objects.get((namespace, NAMESPACE_HOLD)):
                holds.append(_hold(marker, namespace))
        return holds

    @property
    def data(self) -> dict[str, dict[str, str]]:
        """By namespace, what is written in each hold that can be seen."""
        return {
            marker["metadata"]["namespace"]: marker.get("data") or {}
            for watch in {*self._everywhere, *self._by_namespace.values()}
            for marker in watch.objects.values()
        }

    @property
    def trouble(self) -> str:
        return str(self._whole_cluster.error or "")

    async def on(self, namespace: str) -> Hold | None:
        """The hold that stops this namespace. It raises if that cannot be known."""
        try:
            await self._whole_cluster.ready()
            if namespace not in self._by_namespace:
                client = Client(self._connection, self._limits.user_for(namespace))
                query = Query(CONFIG_MAPS, namespace, name=NAMESPACE_HOLD)
                self._by_namespace[namespace] = await self._watches.join_widest(client, query, self._notice)
                self._notice()
            await self._by_namespace[namespace].ready()
        except PermanentError as error:
            raise PermanentError(f"cannot look for holds: {error}") from None
        if marker := next(iter(self._whole_cluster.objects.values()), None):
            return _hold(marker, None)
        own = self._by_namespace[namespace].objects.get((namespace, NAMESPACE_HOLD))
        return _hold(own, namespace) if own else None

    async def look_everywhere(self) -> None:
        """As far as the settings and rights say where that is. Other namespaces are learnt from orders."""
        if self._limits.unbounded and not self._everywhere:
            query = Query(CONFIG_MAPS, None, name=NAMESPACE_HOLD)
            watch = self._watches.join(Client(self._connection), query, self._notice)
            try:
                with suppress(PermanentError):
                    await watch.ready()
                    self._everywhere.add(watch)
            finally:
                if not self._everywhere:
                    watch.leave(self._notice)
        for namespace in self._limits.named_namespaces:
            with suppress(PermanentError):
                await self.on(namespace)

    async def place(self, namespace: str, reason: str, entries: dict[str, str]) -> None:
        """Adds the entries to the namespace's hold. One that is there already keeps its reason."""
        client, marker = Client(self._connection), {"metadata": {"name": NAMESPACE_HOLD}}
        try:
            whole = marker | {"apiVersion": "v1", "kind": "ConfigMap", "data": {"reason": reason, **entries}}
            await client.write("POST", CONFIG_MAPS.path(namespace), whole, JSON, BOOKKEEPER)
        except Rejected as error:
            if error.reason != "AlreadyExists":
                raise PermanentError(f"cannot set a hold on {namespace}: {error}") from None
            path = CONFIG_MAPS.path(namespace, NAMESPACE_HOLD)
            await client.write("PATCH", path, {"data": entries}, MERGE, BOOKKEEPER)

    async def amend(
        self, namespace: str, change: Callable[[dict[str, str]], dict[str, str | None]]
    ) -> dict[str, str]:
        """Patches the data of the namespace's hold, and gives it. Raises Outdated if it changes meanwhile."""
        client = Client(self._connection, self._limits.user_for(namespace))
        path = CONFIG_MAPS.path(namespace, NAMESPACE_HOLD)
        if (marker := await client.get(path)) is None:
            return {}
        if entries := change(marker.get("data") or {}):
            patch = {"metadata": {"resourceVersion": marker["metadata"]["resourceVersion"]}, "data": entries}
            try:
                marker = await client.write("PATCH", path, patch, MERGE, BOOKKEEPER)
            except Rejected as error:
                if error.reason != "NotFound":
                    raise
                return {}
        return dict(marker.get("data") or {})

    async def released(self, namespace: str) -> None:
        """Returns once no hold stops this namespace."""
        while await self.on(namespace):
            await self.changed()

    def changed(self) -> Coroutine[None, None, object]:
        """Await it for the first change of `current`, `data` or `trouble` after this call."""
        return self._changed.wait()

    @contextmanager
    def telling(self, listener: Callable[[], object]) -> Iterator[None]:
        self._listeners.add(listener)
        try:
            yield
        finally:
            self._listeners.discard(listener)

    def _notice(self, *_: object) -> None:
        if (now := (self.current, self.trouble, self.data)) != self._known:
            self._known = now
            for listener in self._listeners:
                listener()
            self._changed.set()
            self._changed = asyncio.Event()


def _hold(marker: KubeObject, namespace: str | None) -> Hold:
    metadata = marker["metadata"]
    return Hold(
        namespace=namespace,
        reason=str((marker.get("data") or {}).get("reason", ""))[:500],
        remedy=f"in that cluster, kubectl delete configmap {metadata['name']} -n {metadata['namespace']}",
    )

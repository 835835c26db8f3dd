"""What every part of the apply path needs to know about the target that it works on."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar
from weakref import WeakValueDictionary

from towpath.kube.api.client import Client
from towpath.kube.api.discovery import Discovery
from towpath.kube.api.watches import Watches
from towpath.kube.delivery import Delivery
from towpath.kube.limits import Limits
from towpath.kube.objects.identity import ObjectKey, Owner
from towpath.kube.objects.marks import manager_of
from towpath.kube.state.recent_reads import RecentReads
from towpath.model.errors import TowpathError
from towpath.runtime.cache import MemoryCache
from towpath.runtime.settings.agent import KubeSettings

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class TargetContext:
    owner: Owner
    client: Client
    discovery: Discovery
    watches: Watches
    limits: Limits
    settings: KubeSettings
    home: str
    seal_key: bytes
    object_locks: WeakValueDictionary[ObjectKey, asyncio.Lock]
    deliveries: MemoryCache[Delivery]
    """By seal."""
    recent_reads: RecentReads
    is_untrusted: bool = False
    """It plans a commit that nobody has reviewed: see objects/untrusted.py."""

    @property
    def manager(self) -> str:
        return manager_of(self.owner.app)

    def subject(self, key: ObjectKey) -> str:
        elsewhere = key.namespace not in (None, self.owner.namespace)
        return f"{key.kind}/{key.name}" + (f" in {key.namespace}" if elsewhere else "")

    def lock(self, key: ObjectKey) -> asyncio.Lock:
        """Shared by all targets. A create has no precondition, so two of them must not race to one."""
        return self.object_locks.setdefault(key, asyncio.Lock())

    async def each(
        self, items: Iterable[Item], work: Callable[[Item], Awaitable[Result]]
    ) -> list[tuple[Item, Result | TowpathError]]:
        """Works on all items, whichever fail. A large app takes only half of the requests in flight."""
        waiting = deque(enumerate(items))
        results: dict[int, tuple[Item, Result | TowpathError]] = {}

        async def take_turns() -> None:
            while waiting:
                position, item = waiting.popleft()
                try:
                    results[position] = item, await work(item)
                except TowpathError as error:
                    results[position] = item, error

        async with asyncio.TaskGroup() as group:
            for _ in range(min(len(waiting), max(1, self.settings.concurrency // 2))):
                group.create_task(take_turns())
        return [results[position] for position in range(len(results))]

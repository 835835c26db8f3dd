"""The way into a cluster. Start reading here, then target.py and installer.py."""

import asyncio
import copy
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from weakref import WeakValueDictionary

from towpath.kube.api.client import Client, Connection
from towpath.kube.api.credentials import Credentials
from towpath.kube.api.discovery import Discovery
from towpath.kube.api.watches import Watches
from towpath.kube.context import TargetContext
from towpath.kube.delivery import Delivery
from towpath.kube.holds import Holds
from towpath.kube.limits import Limits
from towpath.kube.objects.identity import ObjectKey, Owner
from towpath.kube.state.recent_reads import RecentReads
from towpath.kube.target import KubeTarget
from towpath.model.events.promotion import Stage
from towpath.runtime.cache import MemoryCache
from towpath.runtime.settings.agent import KubeSettings

_PLAN_REQUESTS = 4


@asynccontextmanager
async def open_cluster(
    settings: KubeSettings, *, seal_key: bytes, kubeconfig: Path | None = None, context: str | None = None
) -> AsyncIterator["KubeCluster"]:
    """Without a kubeconfig, it looks where kubectl does. The cluster may be down.

    `seal_key` is a secret that outlives the process. Stored renders are sealed with it, so that someone who
    may edit a namespace's Secrets cannot make the agent apply objects of their choice.
    """
    async with AsyncExitStack() as stack:
        connection = await stack.enter_async_context(Connection(Credentials(kubeconfig, context), settings))
        watches = await stack.enter_async_context(Watches(cluster_wide=Limits(settings).unbounded))
        cluster = KubeCluster(connection, watches, settings, seal_key)
        await stack.enter_async_context(cluster.holds)
        yield cluster


class KubeCluster:
    def __init__(
        self, connection: Connection, watches: Watches, settings: KubeSettings, seal_key: bytes
    ) -> None:
        self._connection = connection
        self._watches = watches
        self._settings = settings
        self._seal_key = seal_key
        self._limits = Limits(settings)
        self._home = self._limits.home(connection.credentials.namespace)
        self._discovery = Discovery(Client(connection))
        self._object_locks: WeakValueDictionary[ObjectKey, asyncio.Lock] = WeakValueDictionary()
        self._deliveries: MemoryCache[Delivery] = MemoryCache(megabytes=3)
        self._targets: dict[Owner, KubeTarget] = {}
        self.recent_reads = RecentReads()
        self.holds = Holds(connection, watches, self._limits, self._home)

    @property
    def trouble(self) -> str:
        """Why the cluster cannot be seen, or nothing. `holds.changed()` also returns when this changes."""
        return self.holds.trouble

    def for_plans(self) -> "KubeCluster":
        """It can change nothing, hides what is secret, and shares no lock, cache or slot with rollouts."""
        other = copy.copy(self)
        other._connection = self._connection.for_dry_runs(_PLAN_REQUESTS)
        other._settings = self._settings.model_copy(update={"concurrency": _PLAN_REQUESTS})
        other._discovery = Discovery(Client(other._connection))
        other._object_locks, other._deliveries = WeakValueDictionary(), MemoryCache(megabytes=1)
        other._targets = {}
        return other

    async def user_name(self) -> str:
        """Who the API server takes these credentials for."""
        review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
        path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
        answer = await Client(self._connection).call("POST", path, review)
        return str(answer["status"]["userInfo"]["username"])

    def target(self, app: str, environment: str, namespace: str, stage: Stage = "target") -> KubeTarget:
        """Each stage has an inventory and a record of its own. A namespace outside the limits is refused."""
        self._limits.check_namespace(namespace)
        owner = Owner(app, environment, namespace, stage)
        if owner not in self._targets:
            context = TargetContext(
                owner=owner,
                client=Client(self._connection, self._limits.user_for(namespace)),
                discovery=self._discovery,
                watches=self._watches,
                limits=self._limits,
                settings=self._settings,
                home=self._home,
                seal_key=self._seal_key,
                object_locks=self._object_locks,
                deliveries=self._deliveries,
                recent_reads=self.recent_reads,
                is_untrusted=self._connection.only_dry_runs,
            )
            self._targets[owner] = KubeTarget(context, self.holds)
        return self._targets[owner]

"""One cluster's agent: orders in, statuses out.

    orders -> dispatcher -> prepare/answer -----------------------------> status/reporter -> status/outbox
                         -> apply/execution -> status/observation ------>
    a hold -> dispatcher -> apply/local_rollback

That much is the order logic. It reaches the world only through `driver`, which `cluster_driver` implements
with `prepare/preparer`, `apply/tasks` and `steps`.
"""

import asyncio
import contextlib
import hashlib
from collections.abc import Awaitable, Coroutine
from datetime import UTC, datetime
from functools import partial
from typing import Any

import structlog

from towpath import __version__
from towpath.agent.apply.local_requests import follow_requests
from towpath.agent.cluster_driver import ClusterDriver
from towpath.agent.dispatcher import Dispatcher
from towpath.agent.driver import Address
from towpath.agent.lease import Lease, open_lease
from towpath.agent.orders import OrderReader
from towpath.agent.prepare.planner import Planner
from towpath.agent.prepare.preparer import Preparer
from towpath.agent.status.heartbeats import BusReplaced, Heartbeats
from towpath.agent.status.outbox import StatusOutbox
from towpath.agent.status.reporter import serving_samples
from towpath.bus import topics
from towpath.bus.batching import Batcher
from towpath.bus.interface import Bus, Partition
from towpath.bus.keys import PrivateKey
from towpath.bus.signatures import Signer
from towpath.kube.cluster import KubeCluster, open_cluster
from towpath.model.errors import InputError, TemporaryError
from towpath.model.events.status import Heartbeat, Status
from towpath.runtime.metrics import exporting
from towpath.runtime.monitoring import Check, Readiness
from towpath.runtime.settings.process import Settings

_FAREWELL_SECONDS = 2.0
_MOST_STATUSES_IN_A_WRITE = 100


async def run_agent(
    settings: Settings, bus: Bus, key: PrivateKey, readiness: Readiness | None = None
) -> None:
    """Runs until it is cancelled. It waits for a bus, topic or API server that is not there yet."""
    agent = settings.agent
    name = check_settings(settings)
    seal = PrivateKey.load(agent.seal_key)
    with structlog.contextvars.bound_contextvars(cluster=name):
        structlog.get_logger().info("the agent is starting", towpath=__version__, key=key.public)
        async with (
            open_cluster(
                agent.kube,
                seal_key=_derive(seal, name, "seal"),
                kubeconfig=agent.kubeconfig,
                context=agent.context,
            ) as cluster,
            open_lease(agent, f"{settings.installation}-agent.{name}") as lease,
        ):
            if readiness:
                readiness.require(_checks(name, bus, cluster, lease))
            signer = Signer(key, settings.installation, f"/agents/{name}")
            preparer = Preparer(agent, cluster, _derive(seal, name, "render"))
            await _Agent(settings, name, bus, signer, cluster, lease, preparer).run()


def check_settings(settings: Settings) -> str:
    """Gives the cluster's name."""
    if settings.agent.cluster is None:
        raise InputError("set agent.cluster to the name in this cluster's Cluster document")
    if not settings.coordinator_keys:
        raise InputError("set coordinatorKeys: without them the agent would believe no order")
    if settings.agent.seal_key is None:
        raise InputError(
            "set agent.sealKey to a second key from `towpath keygen`, which seals stored renders"
        )
    return settings.agent.cluster


def _checks(name: str, bus: Bus, cluster: KubeCluster, lease: Lease) -> dict[str, Check]:
    """An agent that stands by is ready too, or a rolling update would never stop the old one."""

    async def sees_cluster() -> None:
        if trouble := cluster.trouble or lease.trouble:
            raise TemporaryError(trouble)

    orders = Partition(topics.promotions(name))
    return {f"orders of {name}": lambda: bus.require_usable(orders), f"cluster {name}": sees_cluster}


class _Agent:
    def __init__(
        self,
        settings: Settings,
        name: str,
        bus: Bus,
        signer: Signer,
        cluster: KubeCluster,
        lease: Lease,
        preparer: Preparer,
    ) -> None:
        self._settings = settings
        self._name = name
        self._bus = bus
        self._cluster = cluster
        self._lease = lease
        self._signer = signer
        self._preparer = preparer
        self._planner = Planner(settings.agent, cluster)

    async def run(self) -> None:
        while True:
            heartbeats = Heartbeats(
                self._name,
                self._settings.agent.heartbeat,
                self._cluster,
                self._lease,
                self._beat,
                is_on_bus=not self._settings.bus.is_relayed,
            )
            # An agent that stands by sends no status: its later boot would silence the one that works.
            await _during(self._lease.acquire(), heartbeats.keep_beating())
            await _during(self._lease.keep(), self._keep_serving(heartbeats))

    async def _keep_serving(self, heartbeats: Heartbeats) -> None:
        while True:
            try:
                await self._serve(heartbeats)
            except* BusReplaced:
                structlog.get_logger().warning("the bus was replaced, so the agent starts over")

    async def _serve(self, heartbeats: Heartbeats) -> None:
        statuses = Batcher(self._bus.publish_all, _MOST_STATUSES_IN_A_WRITE)
        boot, outbox = None, StatusOutbox(partial(self._report, heartbeats, statuses))
        try:
            async with asyncio.TaskGroup() as tasks:
                dispatcher = Dispatcher(
                    tasks,
                    self._driver_at,
                    outbox,
                    now=lambda: datetime.now(UTC),
                    applies_at_once=2 * self._settings.agent.concurrency,
                )
                tasks.create_task(follow_requests(self._cluster.holds, dispatcher.roll_back_locally))
                boot = await heartbeats.start()
                tasks.create_task(heartbeats.keep_beating())
                tasks.create_task(outbox.deliver(boot))
                with exporting(lambda: serving_samples(self._name, outbox.unsent)):
                    await OrderReader(self._settings, self._name, self._bus, dispatcher).follow()
        finally:
            async with contextlib.AsyncExitStack() as stack:
                stack.push_async_callback(statuses.close)
                if boot is not None:
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(outbox.flush(boot), _FAREWELL_SECONDS)
            structlog.get_logger().info("the agent has stopped serving")

    def _driver_at(self, address: Address) -> ClusterDriver:
        return ClusterDriver(
            address, self._cluster, self._lease, self._preparer, self._planner, self._settings.agent.steps
        )

    async def _beat(self, heartbeat: Heartbeat) -> int:
        return await self._bus.publish(self._signer.message(topics.HEARTBEATS, heartbeat.key, heartbeat))

    async def _report(
        self, heartbeats: Heartbeats, statuses: Batcher, status: Status, traceparent: str | None
    ) -> None:
        if heartbeats.is_cut_off:
            raise TemporaryError("no heartbeat gets through to the bus")
        await send_status(self._signer, statuses, status, traceparent)


async def send_status(signer: Signer, statuses: Batcher, status: Status, traceparent: str | None) -> None:
    message = signer.message(topics.STATUS, status.app, status, traceparent=traceparent)
    # Or it would fail those that wait behind it, at every attempt.
    message.require_fitting()
    await statuses.add(message)


async def _during(main: Awaitable[None], companion: Coroutine[Any, Any, None]) -> None:
    async with asyncio.TaskGroup() as group:
        task = group.create_task(companion)
        await main
        task.cancel()


def _derive(seal: PrivateKey, cluster: str, purpose: str) -> bytes:
    """Ed25519 signatures are deterministic, so one that is never shown is a lasting secret."""
    return hashlib.sha256(seal.sign(f"towpath {purpose} key of {cluster}".encode()).encode()).digest()

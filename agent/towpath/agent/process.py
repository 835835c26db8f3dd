"""One cluster's agent: orders in, statuses out.

    orders -> dispatching -> answering (prepare) ------------------> reporting -> outbox
                          -> execution (apply, remove) -> aftermath ->

That much is the order logic. It reaches the world only through `site`, which `cluster_site` implements with
`preparing`, `delivering` and `steps`.
"""

import asyncio
import contextlib
import hashlib
from datetime import UTC, datetime

import structlog

from towpath import __version__
from towpath.agent.cluster_site import ClusterSite
from towpath.agent.dispatching import Dispatcher
from towpath.agent.heartbeats import Heartbeats
from towpath.agent.orders import OrderReader
from towpath.agent.outbox import Outbox
from towpath.agent.preparing import Preparer
from towpath.bus import topics
from towpath.bus.interface import Bus
from towpath.bus.keys import PrivateKey
from towpath.bus.signing import Signer
from towpath.kube.cluster import KubeCluster, open_cluster
from towpath.model.errors import InputError
from towpath.runtime.settings.process import Settings

_FAREWELL_SECONDS = 2.0


async def run_agent(settings: Settings, bus: Bus, key: PrivateKey) -> None:
    """Runs until it is cancelled. It waits for a bus, topic or API server that is not there yet."""
    agent = settings.agent
    name = check_settings(settings)
    with structlog.contextvars.bound_contextvars(cluster=name):
        structlog.get_logger().info("the agent is starting", towpath=__version__, key=key.public)
        async with open_cluster(
            agent.kube,
            seal_key=_derive(key, name, "seal"),
            kubeconfig=agent.kubeconfig,
            context=agent.context,
        ) as cluster:
            await _serve(settings, name, bus, key, cluster)


def check_settings(settings: Settings) -> str:
    """Gives the cluster's name."""
    if settings.agent.cluster is None:
        raise InputError("set agent.cluster to the name in this cluster's Cluster document")
    if not settings.coordinator_keys:
        raise InputError("set coordinatorKeys: without them the agent would believe no order")
    return settings.agent.cluster


async def _serve(settings: Settings, name: str, bus: Bus, key: PrivateKey, cluster: KubeCluster) -> None:
    signer = Signer(key, settings.installation, f"/agents/{name}")
    preparer = Preparer(settings.agent, cluster, _derive(key, name, "render"))
    outbox = Outbox(lambda status: bus.publish(signer.message(topics.STATUS, status.app, status)))
    heartbeats = Heartbeats(
        name,
        settings.agent.heartbeat,
        cluster,
        lambda beat: bus.publish(signer.message(topics.HEARTBEATS, name, beat)),
    )
    boot = await heartbeats.start()
    try:
        async with asyncio.TaskGroup() as tasks:
            dispatcher = Dispatcher(
                tasks,
                lambda address: ClusterSite(address, cluster, preparer, settings.agent.steps),
                outbox,
                now=lambda: datetime.now(UTC),
            )
            tasks.create_task(heartbeats.keep_beating())
            tasks.create_task(outbox.deliver(boot))
            tasks.create_task(OrderReader(settings, name, bus, dispatcher).follow())
    finally:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(outbox.flush(boot), _FAREWELL_SECONDS)
        structlog.get_logger().info("the agent has stopped")


def _derive(key: PrivateKey, cluster: str, purpose: str) -> bytes:
    """Ed25519 signatures are deterministic, so one that is never shown is a lasting secret."""
    return hashlib.sha256(key.sign(f"towpath {purpose} key of {cluster}".encode()).encode()).digest()

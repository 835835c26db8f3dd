"""Tells the coordinator that the agent is there, and what stands in its way."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from datetime import timedelta

import structlog

from towpath import __version__
from towpath.agent.lease import Lease
from towpath.kube.cluster import KubeCluster
from towpath.model.errors import TemporaryError
from towpath.model.events.status import Heartbeat
from towpath.runtime.retry import backoff


class BusReplaced(Exception):
    """Offsets have begun anew, so this start's boot number and its place among the orders mean nothing."""


class Heartbeats:
    def __init__(
        self,
        name: str,
        interval: timedelta,
        cluster: KubeCluster,
        lease: Lease,
        publish: Callable[[Heartbeat], Awaitable[int]],
        *,
        is_on_bus: bool = False,
    ) -> None:
        self._name = name
        self._interval = interval
        self._cluster = cluster
        self._lease = lease
        self._publish = publish
        self._is_on_bus = is_on_bus
        self._boot: int | None = None
        self._last_offset = -1
        self.is_cut_off = False
        """It is then not known whether the bus that comes back is the same one."""

    async def start(self) -> int:
        """Waits for the bus, and gives this process's boot number."""
        self._boot = None
        self._boot = await self._send()
        return self._boot

    async def keep_beating(self) -> None:
        """Before `start`, only of trouble or of standing by: another agent may speak for the cluster."""
        told_trouble = ""
        while True:
            async with asyncio.TaskGroup() as group:
                # Made before sending, so that a change while the bus is slow is not missed.
                changed = group.create_task(self._cluster.holds.changed())
                if (trouble := self._cluster.trouble) != told_trouble:
                    _log_trouble(trouble)
                    told_trouble = trouble
                if trouble or self._boot is not None or self._lease.rival:
                    await self._send()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(changed, self._interval.total_seconds())

    async def _send(self) -> int:
        delays, told = backoff(longest=2), ""
        while True:
            beat = Heartbeat(
                cluster=self._name,
                boot=self._boot,
                version=__version__,
                interval=self._interval,
                trouble=self._cluster.trouble,
                holds=self._cluster.holds.current,
                stands_by_for=self._lease.rival,
                is_on_bus=self._is_on_bus or None,
            )
            try:
                return self._checked(await self._publish(beat))
            except TemporaryError as error:
                self.is_cut_off = True
                if str(error) != told:
                    structlog.get_logger().warning("waiting for the bus", cause=(told := str(error)))
            await asyncio.sleep(next(delays))

    def _checked(self, offset: int) -> int:
        if self._boot is not None and offset <= self._last_offset:
            raise BusReplaced
        self._last_offset, self.is_cut_off = offset, False
        return offset


def _log_trouble(trouble: str) -> None:
    if trouble:
        structlog.get_logger().warning("cannot see the cluster", cause=trouble)
    else:
        structlog.get_logger().info("the cluster is back")

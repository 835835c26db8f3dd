"""A cluster's orders as one topic, wherever they are stored.

An agent always asks for `promotions.<cluster>`. The offsets that it is given count on from a base, which
rises whenever the cluster's route changes. Its position thus tells which route it belongs to, and means the
same to every server.
"""

import asyncio
from dataclasses import dataclass, replace

from towpath.bus import topics
from towpath.bus.https.protocol import OFFSETS_PER_ROUTE
from towpath.bus.interface import Bus, Partition, Record
from towpath.model.events.promotion import is_prepare_key
from towpath.rules.config.configuration import Configuration
from towpath.server.relay.load import Busy
from towpath.server.relay.shared_orders import SharedOrders
from towpath.server.relay.watches import Read, Watches


@dataclass(frozen=True)
class Route:
    cluster: str
    is_shared: bool
    base: int

    @classmethod
    def of(cls, cluster: str, configuration: Configuration) -> "Route":
        moved = configuration.moves.get(cluster, 0)
        return cls(cluster, cluster in configuration.relayed, moved * OFFSETS_PER_ROUTE)

    @property
    def partition(self) -> Partition:
        """As its agent knows it."""
        return Partition(topics.promotions(self.cluster))

    @property
    def stored_in(self) -> str:
        return topics.SHARED_ORDERS if self.is_shared else self.partition.topic


class Orders:
    def __init__(self, bus: Bus, tasks: asyncio.TaskGroup) -> None:
        self._bus = bus
        self.shared, self.watches = SharedOrders(bus, tasks), Watches(bus, tasks)

    def close(self) -> None:
        self.shared.close()
        self.watches.close()

    async def end(self, route: Route) -> int:
        if route.is_shared:
            return route.base + await self.shared.end(route.cluster)
        return route.base + (await self._bus.ends([route.partition]))[route.partition]

    async def read(self, route: Route, start: int) -> Read:
        """Returns once there is a record, or the position has moved."""
        if start >= route.base + OFFSETS_PER_ROUTE:
            raise Busy(f"it has yet to hear that the route of {route.cluster} has changed")
        if start < route.base:
            return [], {route.partition: route.base}
        if route.is_shared:
            records, position = await self.shared.read(route.cluster, start - route.base)
        else:
            records, positions = await self.watches.read(route.partition, start - route.base)
            position = positions[route.partition]
        shown = [replace(one, offset=route.base + one.offset) for one in records if not _is_vacated(one)]
        return shown, {route.partition: route.base + position}


def _is_vacated(record: Record) -> bool:
    """Left by a move to the other route. An agent would refuse it, since only a prepare can be deleted."""
    return record.value is None and not is_prepare_key(record.key)

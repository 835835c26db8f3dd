"""Puts each order where its cluster reads, and takes the standing ones along when a cluster's route changes.

A partition moves its own apps' orders. It does so in the transaction that first uses the new route, ahead of
the new orders, and empties the former place. So an order stands in exactly one place, and a move that is
repeated finds nothing to do.
"""

from collections.abc import AsyncIterator, Collection
from dataclasses import replace

from towpath.bus import topics
from towpath.bus.interface import Bus, Message, Partition, Record, Topic
from towpath.client.installation import BusInstallation
from towpath.model.base import SHARED
from towpath.model.documents.kinds import Cluster
from towpath.model.events.configure import ConfigureRequest
from towpath.model.events.requests import InviteRequest, JoinRequest
from towpath.rules.config.configuration import Configuration
from towpath.rules.config.routes import will_be_relayed


def topics_asked_for(
    request: ConfigureRequest | InviteRequest | JoinRequest, before: Configuration
) -> list[Topic]:
    """For the clusters that it adds or moves. An invitation may be older than the shared topic."""
    if isinstance(request, InviteRequest | JoinRequest):
        routes = {} if request.cluster in before.clusters else {request.cluster: True}
    else:
        routes = {
            one.name: will_be_relayed(one, before) for one in request.documents if isinstance(one, Cluster)
        }
    names = {
        SHARED if is_relayed else name
        for name, is_relayed in routes.items()
        if name not in before.clusters or is_relayed != (name in before.relayed)
    }
    return [topics.promotions_topic(name) for name in sorted(names)]


def placed(order: Message, cluster: str, *, is_relayed: bool) -> Message:
    """`order` has the key under which its agent reads it."""
    if is_relayed:
        return Message(
            topics.SHARED_ORDERS, topics.shared_key(cluster, order.key), order.value, order.headers
        )
    return Message(topics.promotions(cluster), order.key, order.value, order.headers)


async def deliverable(
    bus: Bus, orders: Collection[tuple[str, Message]], configuration: Configuration
) -> list[Message]:
    """A deleted cluster's agent is told to let go, unless its topic was deleted too."""
    messages, of_deleted = [], []
    for cluster, order in orders:
        messages.append(message := placed(order, cluster, is_relayed=cluster in configuration.relayed))
        if cluster not in configuration.clusters:
            of_deleted.append(message.topic)
    if not of_deleted:
        return messages
    gone = set(of_deleted) - (await bus.describe(list(set(of_deleted)))).keys()
    return [one for one in messages if one.topic not in gone]


async def moved_orders(
    installation: BusInstallation, number: int, configuration: Configuration, since: int
) -> list[Message]:
    """For the clusters that have moved after that move, and the apps of one partition."""
    bus = installation.bus
    former = {
        name: name not in configuration.relayed for name, at in configuration.moves.items() if at > since
    }
    standing: dict[tuple[str, str], Message] = {}
    async for cluster, record in stored_orders(bus, former):
        standing.pop((cluster, record.key), None)
        if record.value is not None and installation.partition_of(record.key.partition("/")[0]) == number:
            standing[cluster, record.key] = Message(
                record.partition.topic, record.key, record.value, record.headers
            )
    orders = [(cluster, order) for (cluster, _), order in standing.items()]
    return [
        *await deliverable(bus, orders, configuration),
        *(placed(Message("", key, None), cluster, is_relayed=former[cluster]) for cluster, key in standing),
    ]


async def stored_orders(bus: Bus, routes: dict[str, bool]) -> AsyncIterator[tuple[str, Record]]:
    """`routes` says of each cluster whether to look in the shared topic. Keys come as agents have them."""
    own = {topics.promotions(name): name for name, is_relayed in routes.items() if not is_relayed}
    names = [*own, *[topics.SHARED_ORDERS] * any(routes.values())]
    if not names or not (found := await bus.describe(names)):
        return
    async with bus.reader({Partition(name): 0 for name in found}) as reader:
        async for record in reader.drain():
            if cluster := own.get(record.partition.topic):
                yield cluster, record
                continue
            cluster, key = topics.split_shared_key(record.key)
            if routes.get(cluster):
                yield cluster, replace(record, key=key)

"""A new coordinator key takes over the orders that stand, so that agents can drop the former one."""

from towpath.bus import topics
from towpath.bus.interface import Message
from towpath.bus.signatures import KEY_HEADER, Signer, Unacceptable
from towpath.coordinator.intake import CoordinatorContext
from towpath.coordinator.routes import placed, stored_orders
from towpath.model.events.promotion import Promotion, is_prepare_key
from towpath.model.state.app import AppState
from towpath.rules.config.configuration import Configuration
from towpath.rules.partition import PartitionState

_Place = tuple[str, str]
"""A cluster, and a key on its topic."""


async def orders_signed_anew(
    context: CoordinatorContext, partition_state: PartitionState, configuration: Configuration
) -> list[Message]:
    """The same orders under the same numbers, so an agent that has them does nothing."""
    given = {order for state in partition_state.apps.values() for order in _orders_given(state)}
    clusters = {cluster for _, cluster, _ in given} & configuration.clusters.keys()
    standing: dict[_Place, tuple[Promotion, str]] = {}
    routes = {name: name in configuration.relayed for name in clusters}
    async for cluster, record in stored_orders(context.installation.bus, routes):
        app, place = record.key.partition("/")[0], (cluster, record.key)
        if app not in partition_state.apps:
            continue
        if record.value is None and is_prepare_key(record.key):
            standing.pop(place, None)
        try:
            order = context.installation.open(record, [Promotion]).data
        except Unacceptable:
            continue
        is_ours = (order.target.cluster, order.key) == place and (app, cluster, order.id) in given
        if is_ours and (place not in standing or _rank(order) >= _rank(standing[place][0])):
            standing[place] = order, record.headers[KEY_HEADER]
    return [
        placed(_signed(context.signer, order), cluster, is_relayed=routes[cluster])
        for (cluster, _), (order, signer) in standing.items()
        if signer != context.signer.key.public
    ]


def _signed(signer: Signer, order: Promotion) -> Message:
    topic = topics.promotions(order.target.cluster)
    return signer.message(topic, order.key, order, traceparent=order.release.traceparent)


def _orders_given(state: AppState) -> set[tuple[str, str, str]]:
    """By app, cluster and id. What the journal does not know gets no new signature."""
    legs = [leg for rollout in state.rollouts.values() for leg in rollout.legs.values()]
    targets = [there for one in state.environments.values() for there in one.targets.values()]
    return {
        *((state.app, leg.target.cluster, order.id) for leg in legs for order in leg.orders),
        *((state.app, there.target.cluster, there.order.id) for there in targets),
    }


def _rank(order: Promotion) -> tuple[int, int, int, bool]:
    return order.epoch, order.sequence, order.amendment, order.withdrawn

"""Which clusters share a topic of orders, and which have their own."""

from collections.abc import Iterable

from towpath.model.documents.kinds import AnyDocument, Cluster
from towpath.model.events.facts import Fact
from towpath.model.events.routes import RoutesChanged
from towpath.rules.config.configuration import Configuration


def will_be_relayed(cluster: Cluster, before: Configuration) -> bool:
    """A document that leaves `via` out, to change a label say, moves no cluster."""
    if cluster.spec.via:
        return cluster.spec.via == "https"
    return cluster.name in before.relayed and cluster.name in before.clusters


def route_changes(documents: Iterable[AnyDocument], before: Configuration) -> list[Fact]:
    """Journal them ahead of the documents, so that no reader ever knows a cluster but not its route."""
    changing = [
        one.name
        for one in documents
        if isinstance(one, Cluster) and will_be_relayed(one, before) != (one.name in before.relayed)
    ]
    known = {*before.clusters, *before.revoked_keys.values(), *before.relayed} if changing else ()
    return [
        RoutesChanged(
            via="bus" if was_relayed else "https",
            added=[name for name in names if name not in known],
            moved=[name for name in names if name in known],
        )
        for was_relayed in (False, True)
        if (names := [name for name in changing if (name in before.relayed) == was_relayed])
    ]

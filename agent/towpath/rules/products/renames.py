"""A product follows the renames of its members' environments. Its next rollout journals them."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from towpath.model.state.app import AppState
from towpath.model.state.product import ProductState
from towpath.rules.config.configuration import Configuration
from towpath.rules.products.order import apps_of

FormerNames = dict[str, dict[str, datetime]]


def former_names(member: AppState, configuration: Configuration) -> FormerNames:
    defined, known = configuration.environments(member.app), member.environments.items()
    return {name: dict(one.former_names) for name, one in known if one.former_names and name in defined}


def followed(state: AppState, configuration: Configuration) -> list[str]:
    """The members whose renames count. Those of its releases stand in once the Product is deleted."""
    return configuration.members.get(state.app) or apps_of(state, configuration)


def pending_renames(product: ProductState, members: Iterable[FormerNames]) -> Mapping[str, str]:
    """The new name for each former one, oldest first."""

    def rests_since(name: str, moment: datetime) -> bool:
        """A name that it has used since is that of another environment."""
        own = (one for one in product.rollouts.values() if one.environment == name)
        return all(one.ended and one.opened <= moment for one in own)

    renames = sorted(
        (at, former, name) for told in members for name, some in told.items() for former, at in some.items()
    )
    return {
        former: name
        for at, former, name in renames
        if former in product.environments and rests_since(former, at) and rests_since(name, at)
    }

from datetime import datetime

from towpath.model.facts import Freeze
from towpath.model.rollout import Wait
from towpath.rules.gates.entry import Entry
from towpath.rules.world import World


def freeze(entry: Entry) -> Wait | None:
    """No freeze covers this app and environment."""
    return frozen(entry.world, entry.state.app, entry.environment.name, entry.overridden_at)


def frozen(world: World, app: str, environment: str, overridden_at: datetime | None) -> Wait | None:
    """An override passes only the freezes that whoever gave it could have known of."""
    for one in world.configuration.freezes_at(world.now):
        is_overridden = overridden_at is not None and one.signature.at < overridden_at
        if one.app in (None, app) and one.environment in (None, environment) and not is_overridden:
            reason = f": {one.signature.reason}" if one.signature.reason else ""
            return Wait(
                gate="freeze",
                cause=f"{one.signature.by} froze {one.scope}{reason}",
                remedy=unfreeze_command(one),
                needs_person=one.until is None,
                until=one.until,
            )
    return None


def unfreeze_command(one: Freeze) -> str:
    return (
        "towpath unfreeze"
        + (f" {one.app}" if one.app else "")
        + (f" --env {one.environment}" if one.environment else "")
    )

"""Who may speak for whom. `towpath serve` signs requests with its own key, and names its caller in them."""

from collections.abc import Collection
from dataclasses import replace

from towpath.model.patterns import fits_any
from towpath.rules.access import Principal, Refusal, principal_for
from towpath.rules.configuration import Configuration


def represented(speaker: str, name: str, admins: Collection[str], configuration: Configuration) -> Principal:
    """Has the roles of `name`, and none of the speaker's."""
    own = None if speaker in admins else configuration.identities.get(speaker)
    if own is None or not fits_any(name, own.spec.speaks_for):
        raise Refusal(f"{speaker} may not speak for {name}: no `speaksFor` of its Identity says so")
    if name in admins:
        raise Refusal(f"nobody may speak for {name}, who is among `coordinator.admins`")
    if (identity := configuration.identities.get(name)) is None:
        raise Refusal(f"there is no identity {name}")
    if not identity.spec.tokens and not identity.spec.oidc:
        raise Refusal(f"nobody may speak for {name}, who has neither `tokens` nor `oidc`")
    return replace(principal_for(identity), via=speaker)

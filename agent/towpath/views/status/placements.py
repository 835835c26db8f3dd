"""The answer of `where` for many targets."""

from collections.abc import Mapping, Sequence
from itertools import chain

from towpath.model.state.app import AppState
from towpath.views.grouping import Group, TargetFilter, Traits, grouped, likeness
from towpath.views.history.whereabouts import Placement, Whereabouts

_MOST_PLACEMENTS = 50


def narrowed(view: Whereabouts, only: TargetFilter, states: Mapping[str, AppState]) -> Whereabouts:
    """Raises InputError if there is no such target, since an empty answer says that it does not run there."""
    known = (name for app in states.values() for there in app.environments.values() for name in there.targets)
    only.require_among(chain(map(_name, view.placements), known), "any app")
    return view.model_copy(update={"placements": [one for one in view.placements if only.takes(_name(one))]})


def group_placements(
    placements: Sequence[Placement], *, everything: bool = False, most: int = _MOST_PLACEMENTS
) -> list[Group[Placement]]:
    """Those with a remark come first, since what they run is in doubt."""
    return grouped(placements, _traits, everything=everything, most=most)


def _name(one: Placement) -> str:
    return f"{one.cluster}/{one.namespace}"


def _traits(one: Placement) -> Traits:
    said = likeness(f"{one.arrival.in_words}; {one.remark}", one.cluster, one.namespace)
    return Traits(
        _name(one), 0, None, (one.found, one.app, one.version, one.environment, said), not one.remark
    )

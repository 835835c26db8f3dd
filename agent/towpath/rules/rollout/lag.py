"""Which of an environment's targets lack its current release, and should get it."""

from towpath.model.events.promotion import Target
from towpath.model.state.app import AppState, Current, TargetState
from towpath.rules.config.configuration import Configuration
from towpath.rules.config.definition import define


def targets_behind(state: AppState, environment: str, configuration: Configuration) -> list[Target]:
    there = state.environments.get(environment)
    if there is None or (current := there.current) is None:
        return []
    defined, known = define(configuration, state.app, environment).targets, there.targets
    if not (behind := [target for target in defined if _is_behind(state, known.get(target.name), current)]):
        return []
    doubted = {name for name, one in known.items() if one.doubt} if state.is_unsettled(environment) else ()
    # What was approved for a target stays as it was; only a new target takes today's values.
    approved = {target.name: target for target in current.definition.targets}
    return [approved.get(target.name, target) for target in behind if target.name not in doubted]


def _is_behind(state: AppState, there: TargetState | None, current: Current) -> bool:
    if there is None:
        return True
    order, holds = there.order, there.holds
    if there.is_newcomer:
        # An older release never follows a newer one by itself.
        held = state.releases.get(holds.version) if holds else None
        return held is None or held.release.number <= state.releases[current.version].release.number
    if order.rank < current.first_order:
        return True
    if order.action == "remove" or not order.has_ended:
        return False
    if holds is None or (holds.epoch, holds.sequence) < current.first_order:
        return True
    if there.rollout == current.rollout and order.phase == "succeeded":
        return False
    if there.rolled_back_locally or there.divergence:
        return False
    if there.rollout == current.rollout:
        return True
    # What a later rollout put there stays, unless it was meant to be undone, or a restore brought back what
    # was behind already.
    is_old = (
        there.good is not None
        and there.good.version == holds.version
        and there.good.order < current.first_order
    )
    return holds.version != current.version and (there.going_back or is_old)

"""Adds to a checkpoint of an earlier release what it lacks."""

from towpath.model.state.app import AppState, Current
from towpath.rules.partition import PartitionState


def migrate(partition_state: PartitionState) -> PartitionState:
    for state in partition_state.apps.values():
        for name, environment in state.environments.items():
            if environment.history and environment.last_current is None:
                environment.removed = _removed(state, name, environment.history[-1])
    return partition_state


def _removed(state: AppState, environment: str, version: str) -> Current | None:
    """What was current before a removal. Without it, a later rollback would go a release too far."""
    rollouts = [
        one for one in state.rollouts.values() if (one.version, one.environment) == (version, environment)
    ]
    if made_current := [
        one for one in rollouts if one.kind in ("release", "rollback") and one.has_taken_effect
    ]:
        last = max(made_current, key=lambda one: (one.ended, one.id))
        return Current.made_by(last, last.ended or last.opened)
    if (retry := state.rollout_of(version, environment)) is None:
        return None
    # A later promotion has replaced the good rollout, whose number is lost. A lower one tells them apart.
    targets = state.environments[environment].targets.values()
    tried = [one.rollout for one in targets if (one.kind, one.version) == ("release", version)]
    guess = {"rollout": min([retry.id, *tried]) - 1, "first_order": (0, 0)}
    return Current.made_by(retry, retry.opened).model_copy(update=guess)

from towpath.model.rollout import Wait
from towpath.rules.calendar import next_opening
from towpath.rules.gates.entry import Entry


def window(entry: Entry) -> Wait | None:
    """Now is a time at which the environment lets rollouts start."""
    if not entry.environment.windows or entry.is_overridden:
        return None
    opens = next_opening(entry.environment.windows, entry.world.now)
    if opens == entry.world.now:
        return None
    return Wait(
        gate="window",
        cause=f"the windows of {entry.environment.name} are shut",
        remedy=entry.override_command,
        needs_person=opens is None,
        until=opens,
    )

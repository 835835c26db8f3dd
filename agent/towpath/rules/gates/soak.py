from towpath.model.durations import format_duration
from towpath.model.pipeline import Predecessors
from towpath.model.rollout import Wait
from towpath.rules.gates.entry import Entry
from towpath.rules.wording import listing


def soak(entry: Entry) -> Wait | None:
    """It has been current and healthy for long enough in the environments before. See `rules.soaking`."""
    if not (duration := entry.environment.soak) or entry.is_overridden:
        return None

    def has_soaked(name: str) -> bool:
        return (passed := entry.release.passed(name)) is not None and passed.soaked >= duration

    def has_moved_on(name: str) -> bool:
        current = entry.state.environment(name).current
        return entry.release.passed(name) is not None and (
            current is None or current.version != entry.version
        )

    grounds = _grounds(entry)
    short = [name for name in grounds.all if not has_soaked(name)]
    lost = [name for name in short if has_moved_on(name)]
    if grounds.any and not any(map(has_soaked, grounds.any)):
        either = [name for name in grounds.any if entry.release.passed(name)] or grounds.any
        short.append(listing(either, "or"))
        lost += either if all(map(has_moved_on, either)) else []
    if lost:
        cause = f"it was replaced in {listing(lost)} before it had soaked for {format_duration(duration)}"
        return Wait(gate="soak", cause=cause, remedy=entry.override_command, needs_person=True)
    if not short:
        return None
    since = [current.since for name in short if (current := entry.state.environment(name).current)]
    since += [
        there.healthy_since
        for name in short
        for there in entry.state.environment(name).targets.values()
        if there.healthy_since
    ]
    return Wait(
        gate="soak",
        cause=f"it has not been healthy in {listing(short)} for {format_duration(duration)} yet",
        remedy=entry.override_command,
        until=max(since) + duration if since and all(map(entry.release.passed, short)) else None,
    )


def _grounds(entry: Entry) -> Predecessors:
    """Advisory environments block nothing. Where they are all that comes before, those before them count."""
    steps = [entry]
    for _ in entry.environments:
        afters = [step.after for step in steps]
        binding = [name for after in afters for name in after.all if not entry.environments[name].advisory]
        either = [name for after in afters for name in after.any]
        if binding or either:
            return Predecessors(all=list(dict.fromkeys(binding)), any=list(dict.fromkeys(either)))
        steps = [entry.at(name) for name in dict.fromkeys(name for after in afters for name in after.all)]
    return Predecessors()

from towpath.model.rollout import Wait
from towpath.rules.gates.entry import Entry


def start(entry: Entry) -> Wait | None:
    """It may start by itself, or someone has asked for it."""
    if entry.rollout and entry.rollout.requested:
        return None
    name, number = entry.environment.name, entry.release.release.number
    there = entry.state.environment(name)
    if entry.release.rolled_back_in:
        cause = f"it was rolled back in {entry.release.rolled_back_in}"
    elif number < there.newest:
        cause = f"{there.newest_version} is newer and has gone in"
    elif number <= there.barrier:
        cause = f"it was accepted before the last rollback or removal in {name}"
    elif entry.rollout and entry.rollout.prepare_only:
        cause = "it was only asked to prepare"
    elif entry.rule and entry.rule.when == "manual":
        cause = f"{name} starts by hand"
    elif entry.rollout is None and name in entry.release.visits:
        cause = f"it has had its turn in {name}"
    elif entry.state.restoration and number <= entry.state.restoration.last_release:
        cause = "it was accepted before the journal was restored"
    else:
        return None
    return Wait(gate="start", cause=cause, remedy=entry.command("promote"), needs_person=True)

from towpath.model.state.rollout import Wait
from towpath.rules.gates.gate import Candidate, Gate, Terms
from towpath.rules.image_choices import newer_build


def start(candidate: Candidate) -> Wait | None:
    """It may start by itself, or someone has asked for it."""
    if candidate.rollout and candidate.rollout.requested:
        return None
    name, number = candidate.environment.name, candidate.release.release.number
    there = candidate.state.environment(name)
    if candidate.release.rolled_back_in:
        cause = f"it was rolled back in {candidate.release.rolled_back_in}"
    elif candidate.release.behind:
        cause = f"{candidate.release.behind[-1].version} is of a later commit of the same branch"
    elif outdated := _outdated_image(candidate):
        cause = outdated
    elif newer := candidate.release.skipped.get(name):
        cause = f"a change of configuration lets in only the newest release, which was {newer}"
    elif number < there.newest:
        cause = f"{there.newest_version} is newer and has gone in"
    elif number <= there.barrier:
        cause = f"it was accepted before the last rollback or removal in {name}"
    elif candidate.rollout and candidate.rollout.prepare_only:
        cause = "it was only asked to prepare"
    elif candidate.rule and candidate.rule.when == "manual":
        cause = f"{name} starts by hand"
    elif candidate.rollout is None and name in candidate.release.visits:
        cause = f"it has had its turn in {name}"
    elif candidate.state.restoration and number <= candidate.state.restoration.last_release:
        cause = "it was accepted before the journal was restored"
    else:
        return None
    return Wait(gate="start", cause=cause, remedy=candidate.command("promote"), needs_person=True)


def _outdated_image(candidate: Candidate) -> str | None:
    """It was accepted before anyone knew that an image's build had come late, or would be rolled back."""
    state = candidate.state
    for choice in candidate.release.as_ordered_in(candidate.environment.name).images:
        if (chooser := state.releases.get(choice.chosen_in)) and chooser.is_held_as_late:
            carried = f"it carries over {choice.as_flag} from {choice.chosen_in}"
            if newer := newer_build(choice, chooser, state.releases.get):
                return f"{carried}, and {newer} has a later build of it"
            # Later releases were compared with the archive when they were accepted.
            unread = [one.version for one in chooser.behind if one.version in state.archived]
            if unread and candidate.release.release.number <= (chooser.found_late_after or 0):
                return f"{carried}, and the archived {unread[-1]} may have a later build of it"
        if (lost := state.unwanted(choice)) and lost.how == "rolled back":
            return f"it has {choice.as_flag}, which was {lost.in_words}"
    return None


def _terms(candidate: Candidate) -> Terms:
    is_manual = candidate.rule is not None and candidate.rule.when == "manual"
    requested = candidate.rollout.requested if candidate.rollout else None
    return Terms(
        "someone promotes it" if is_manual else "it is the release's turn, or someone promotes it",
        f"promoted {requested.in_words}" if requested else "it starts by itself",
    )


def still_wanted(candidate: Candidate) -> Wait | None:
    """The current release, which a target would catch up to, has not been rolled back on any target."""
    current = candidate.state.environment(candidate.environment.name).current
    if current is None or not current.is_rolled_back:
        return None
    cause = f"it was rolled back on some targets of {candidate.environment.name}"
    remedy = f"{candidate.command('promote')}, or roll all of them back"
    return Wait(gate="start", cause=cause, remedy=remedy, needs_person=True)


def _catch_up_terms(candidate: Candidate) -> Terms:
    return Terms("the current release has not been rolled back on any target", "it has not")


GATE = Gate("start", start, _terms)
CATCH_UP_GATE = Gate("start", still_wanted, _catch_up_terms)

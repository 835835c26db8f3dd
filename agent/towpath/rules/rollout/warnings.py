"""What a release would take away from an environment or bring back to it, by the journal alone."""

from collections.abc import Iterator

from towpath.model.state.app import ReleaseState
from towpath.model.state.release import crossed, source_pin
from towpath.model.text.wording import listing
from towpath.rules.gates.gate import Candidate
from towpath.rules.image_choices import has_image, replaces


def warnings_before_preparing(candidate: Candidate) -> list[str]:
    if candidate.is_removal or (candidate.rollout and candidate.rollout.started):
        return []
    state, name = candidate.state, candidate.environment.name
    held = dict.fromkeys(one.holds.version for one in state.environment(name).targets.values() if one.holds)
    others = [state.releases[one] for one in held if one != candidate.version and one in state.releases]
    return [
        *(warning for other in others for warning in losses_against(candidate, other)),
        *(
            f"it has {choice.as_flag}, which was {lost.in_words}"
            for choice in candidate.release.as_ordered_in(name).images
            if (lost := state.unwanted(choice))
        ),
    ]


def losses_against(candidate: Candidate, other: ReleaseState) -> Iterator[str]:
    own, made, name = candidate.release, other.release, candidate.environment.name
    is_later = made.number > own.release.number and not other.behind
    if is_later or (other.line != own.line and own.release.based_on != made.version):
        lost = [
            choice.as_flag
            for choice in other.as_ordered_in(name).images
            if not has_image(own, choice, other)
            and (is_later or choice.chosen_in == made.version)
            and not any(
                replaces(new, choice) and _number(candidate, new.chosen_in) > made.number
                for new in own.release.images
            )
        ]
        # Whether a later commit has those changes too, only an agent can see.
        commits = {source: other.pins.get(source_pin(source)) for source in made.sources if is_later}
        base = candidate.state.releases.get(made.based_on or "")
        had = [own.pins, base.pins if base else {}]
        lost += [
            f"commit {commit[:12]}"
            for source, commit in commits.items()
            if commit and all(commit != pins.get(source_pin(source)) for pins in had)
        ]
        if lost or is_later:
            which = "was released later and runs" if is_later else "runs"
            what = f": {listing(lost)}" if lost else ""
            yield f"it takes away what {made.version} brought, which {which} in {name}{what}"
    if irreversible := crossed(made.irreversible, own.release.irreversible):
        yield f"it is older than {irreversible.version}, which {name} has had and is marked as not reversible"


def _number(candidate: Candidate, version: str) -> int:
    return known.number if (known := candidate.state.summary_of(version)) else 0

"""What a new release takes from an earlier one: its image choices, and with `--from` its whole lock."""

from dataclasses import dataclass
from typing import NamedTuple

from towpath.model.documents.source import DEFAULT_SOURCE
from towpath.model.events.requests import FROM_NOTHING
from towpath.model.state.app import ReleaseState
from towpath.model.state.release import DEFAULT_LINE, MOST_FIELDS, ChoiceState, LockEntry
from towpath.model.state.release_inputs import ImageChoice
from towpath.model.text.refs import full_ref
from towpath.model.text.wording import listing
from towpath.rules.auth.access import Refusal
from towpath.rules.gates.gate import Candidate
from towpath.rules.image_choices import known_change, newer_build, pin_of, replaces
from towpath.rules.requests.context import RequestContext


class Carried(NamedTuple):
    choice: ImageChoice
    locked: LockEntry | None
    known: ChoiceState


@dataclass(frozen=True)
class Base:
    """The release that a new one builds on."""

    state: ReleaseState
    is_named: bool
    """By `--from`. Otherwise it is merely the last of its line."""

    @property
    def version(self) -> str:
        return self.state.release.version


def line_of(context: RequestContext, ref: str | None) -> str:
    """Each origin ref is a line. The default branch shares its own with releases that name no ref."""
    default_refs = map(full_ref, ("main", "master", context.pipeline.spec.source.branch or "main"))
    # Only discovery knows a default branch of another name.
    followed = (one.ref for one in context.state.subscriptions.values() if DEFAULT_SOURCE in one.sources)
    return DEFAULT_LINE if ref in (None, context.default_ref, *default_refs, *followed) else str(ref)


def base_of(context: RequestContext, named: str | None, line: str) -> Base | None:
    if named == FROM_NOTHING:
        return None
    if named is None:
        return Base(last, is_named=False) if (last := predecessor(context, line)) else None
    if named not in context.world.configuration.environments(context.state.app):
        return Base(context.release(named), is_named=True)
    if (current := context.state.environment(named).current) is None:
        raise Refusal(f"--from {named}: no release is current there")
    return Base(context.release(current.version), is_named=True)


def predecessor(context: RequestContext, line: str) -> ReleaseState | None:
    last = _last_of(context, line) or _last_of(context, DEFAULT_LINE)
    return context.release(last) if last else None


def carried_over(context: RequestContext, base: ReleaseState, chosen: list[ImageChoice]) -> list[Carried]:
    return [one for one in _choices_of(context, base) if not any(replaces(new, one.choice) for new in chosen)]


def choosers_replaced(context: RequestContext, base: ReleaseState, chosen: list[ImageChoice]) -> set[str]:
    """The releases whose images give way to these."""
    had = (one.choice for one in _choices_of(context, base))
    return {one.chosen_in for one in had if any(replaces(new, one) for new in chosen)}


def change_everywhere(context: RequestContext, base: ReleaseState, carried: Carried) -> str | None:
    """What the choice has given way to, once no environment would use it."""
    changes = [
        known_change(
            Candidate(context.state, base, environment, context.world), carried.choice, carried.known
        )
        for environment in context.world.configuration.environments(context.state.app).values()
    ]
    return changes[0] if changes and all(changes) else None


def remark_on(context: RequestContext, base: ReleaseState, choice: ImageChoice) -> str:
    """For the answer: where a release failed with this image, and none has succeeded with it."""
    having = [one for one in (context.state.releases.get(choice.chosen_in), base) if one]
    having = [one for one in having if choice in one.release.images]
    for one in having:
        failed = [name for name, visit in one.visits.items() if visit.outcome == "failed"]
        if failed := [name for name in failed if not any(other.passed(name) for other in having)]:
            return f"; {one.release.version} failed with it in {listing(failed)}"
    return ""


def unwanted_in_line(context: RequestContext, line: str) -> bool:
    """Its next release could not carry its images over."""
    last = _last_of(context, line)
    return last is not None and any(map(context.state.unwanted, context.release(last).release.images))


def _last_of(context: RequestContext, line: str) -> str | None:
    numbers = {version: one.number for version, one in context.state.archived.items() if one.line == line}
    numbers |= {
        version: one.release.number for version, one in context.state.releases.items() if one.line == line
    }
    return max(numbers, key=numbers.__getitem__, default=None)


def _choices_of(context: RequestContext, base: ReleaseState) -> list[Carried]:
    """A choice gives way to the one it replaced if it never existed, or is an older build that came late."""
    carried = []
    for choice in base.release.images:
        chooser = context.state.releases.get(choice.chosen_in)
        witnesses = [one for one in (base, chooser) if one]
        chooser = base if base.release.version == choice.chosen_in else chooser
        if not (_never_existed(context, choice, witnesses) or newer_build(choice, chooser, context.release)):
            entries = (one.lock.get(pin_of(choice)) for one in witnesses)
            carried.append(Carried(choice, next(filter(None, entries), None), _handed_on(base, choice)))
        elif (before := context.release(choice.chosen_in).carried_from) is not None:
            carried += [
                one for one in _choices_of(context, context.release(before)) if replaces(choice, one.choice)
            ]
    return carried


def _handed_on(base: ReleaseState, choice: ImageChoice) -> ChoiceState:
    known = base.choices.get(choice.name, ChoiceState())
    merged = {
        name: known.before.get(name, {}) | known.added.get(name, {}) for name in known.before | known.added
    }
    return ChoiceState(
        before={name: dict(list(tags.items())[:MOST_FIELDS]) for name, tags in merged.items()},
        dropped_before=known.dropped_before | known.dropped,
    )


def _never_existed(context: RequestContext, choice: ImageChoice, witnesses: list[ReleaseState]) -> bool:
    """One that any cluster has used is kept, although it is missing now: the one before it is older code."""
    if not any(choice.name in one.bad_images for one in witnesses):
        return False
    return not any(
        choice.name in one.matched_images for one in (*witnesses, context.release(choice.chosen_in))
    )

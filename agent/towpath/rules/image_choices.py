"""When an `--image` that was carried over gives way: to a later change in Git, or to a later build.

Agents report the tags that each choice replaces. Where one differs from what the same environment reported
for the releases that the choice came through, the choice is dropped there, and in the environments after it.
"""

from collections.abc import Callable, Iterator
from typing import Literal

from towpath.model.events.facts import ImageChoiceDropped
from towpath.model.state.app import AppState, ReleaseState, UnwantedImage
from towpath.model.state.release import ChoiceState, image_pin
from towpath.model.state.release_inputs import ImageChoice, Tags
from towpath.model.state.rollout import Rollout, Wait
from towpath.model.text.image_reference import ImageReference
from towpath.rules.gates.gate import Candidate


def replaces(new: ImageChoice, old: ImageChoice) -> bool:
    """By the same name, or by the repository of an image that was first chosen by name, or the reverse."""
    return new.name in (old.name, _repository(old)) or old.name == _repository(new)


def pin_of(choice: ImageChoice) -> str:
    return image_pin(ImageReference.parse(choice.reference))


def has_image(release: ReleaseState, choice: ImageChoice, of: ReleaseState) -> bool:
    """Whether it runs what that choice is in the release `of`."""
    pin = pin_of(choice)
    is_named = any(one.reference == choice.reference for one in release.release.images)
    return is_named and release.pins.get(pin) == of.pins.get(pin, release.pins.get(pin))


def images_lost(
    state: AppState,
    versions: list[str],
    staying: ReleaseState | None,
    environment: str,
    how: Literal["rolled back", "rejected"],
) -> list[UnwantedImage]:
    """The choices of these releases that the one which stays in the environment lacks."""
    return [
        UnwantedImage(choice=choice, version=version, environment=environment, how=how)
        for version in versions
        for choice in state.releases[version].as_ordered_in(environment).images
        if not (staying and has_image(staying, choice, state.releases[version]))
    ]


def drop_next(entry: Candidate, rollout: Rollout) -> ImageChoiceDropped | None:
    release, name = entry.release, rollout.environment
    if not release.choices:
        return None
    carried = [one for one in _carried(release, name) if one.name in release.choices]
    targets = entry.state.environment(name).targets.values()
    # What has run in an environment stays the same for all its targets.
    if not carried or release.passed(name) or any(one.version == entry.version for one in targets):
        return None
    for choice in carried:
        known = release.choices[choice.name]
        if change := known_change(entry, choice, known) or next(
            _changes(entry, rollout, choice, known), None
        ):
            message = no_longer_carried(choice, change)
            return ImageChoiceDropped.of(rollout, choice=choice.name, change=change, message=message)
    return None


def no_longer_carried(choice: ImageChoice, change: str) -> str:
    return f"no longer carried over from {choice.chosen_in}: {choice.as_flag}, because {change}"


def known_change(entry: Candidate, choice: ImageChoice, known: ChoiceState) -> str | None:
    """What the choice has given way to already, here or in an environment that this one follows."""
    name, changes = entry.environment.name, known.dropped_before | known.dropped
    if not changes or name in changes or entry.environment.resolved_by is not None:
        return changes.get(name)
    if _differs_by_environment(entry, choice):
        return None
    # With no tags of its own to compare, it goes by any other environment.
    followed = entry.earlier() if name in known.before else changes
    return next((changes[one] for one in followed if one in changes), None)


def newer_build(
    choice: ImageChoice, chooser: ReleaseState | None, release_of: Callable[[str], ReleaseState | None]
) -> str | None:
    """The release whose choice this one replaced only by arriving late, unless someone has put it to use."""
    if not (chooser and chooser.is_held_as_late):
        return None
    newer = [one.version for one in chooser.behind]
    images = (one for known in filter(None, map(release_of, newer)) for one in known.release.images)
    rivals = (one for one in images if one.chosen_in in newer and replaces(choice, one))
    return next((one.chosen_in for one in rivals if one.reference != choice.reference), None)


def awaited_choice(entry: Candidate, rollout: Rollout) -> Wait | None:
    """Whether a choice still stands is not known until the release that made it has been prepared."""
    if rollout.kind != "release" or rollout.requested:
        return None
    for choice in _carried(entry.release, rollout.environment):
        chooser = entry.state.rollout_of(choice.chosen_in, rollout.environment)
        if chooser and chooser.phase == "preparing" and _is_about_to_report(entry, chooser):
            return Wait(
                gate="turn", cause=f"it carries over an image from {chooser.version}, which is being prepared"
            )
    return None


def _is_about_to_report(entry: Candidate, rollout: Rollout) -> bool:
    orders = [(leg.target.cluster, leg.prepare) for leg in rollout.legs.values() if leg.prepare]
    return not any(order.has_ended for _, order in orders) and any(
        not (entry.world.silence(cluster) or (order.report and order.report.retrying))
        for cluster, order in orders
    )


def _carried(release: ReleaseState, environment: str) -> list[ImageChoice]:
    return [
        one for one in release.as_ordered_in(environment).images if one.chosen_in != release.release.version
    ]


def _changes(entry: Candidate, rollout: Rollout, choice: ImageChoice, known: ChoiceState) -> Iterator[str]:
    """An older commit has other tags too, but they are no later change."""
    before = known.before.get(rollout.environment)
    for leg in rollout.legs.values() if not entry.release.behind else ():
        found = leg.prepare.report.git_findings if leg.prepare and leg.prepare.report else None
        now = found.replaced.get(choice.name, {}) if found else {}
        if before and (change := later_change(before, now)):
            yield change


def later_change(before: Tags, now: Tags) -> str | None:
    for field in _changed_fields(before, now):
        return f"a later change has set the tag to {''.join(now[field][:1])} in {field}"
    return None


def _changed_fields(before: Tags, now: Tags) -> list[str]:
    if shared := [field for field in now if field in before]:
        return [field for field in shared if set(now[field]).isdisjoint(before[field])]
    # The objects were renamed.
    old = {tag for tags in before.values() for tag in tags}
    return list(now) if all(map(old.isdisjoint, now.values())) else []


def _differs_by_environment(entry: Candidate, choice: ImageChoice) -> bool:
    rules, image = (
        entry.world.configuration.pipelines[entry.state.app].spec.images,
        ImageReference.parse(choice.reference),
    )
    return any(
        rule.per_environment and (name == choice.name or image.matches(rule.match))
        for name, rule in rules.items()
    )


def _repository(choice: ImageChoice) -> str:
    return ImageReference.parse(choice.reference).repository

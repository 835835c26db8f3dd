"""Whether a finding is new. This is where nothing is released twice, and nothing goes backwards."""

from datetime import datetime, timedelta
from typing import NamedTuple

from towpath.model.documents.subscription import Subscription
from towpath.model.state.app import AppState, ReleaseState
from towpath.model.state.discovery import Finding, SubscriptionState, Verdict, shortened
from towpath.model.state.release import DEFAULT_LINE, chart_pin
from towpath.model.state.release_inputs import ImageChoice
from towpath.model.text.image_reference import ImageReference
from towpath.rules.discovery.watches import Watch, repository_of
from towpath.rules.image_choices import pin_of, replaces

_LONGEST_RESOLVING = timedelta(minutes=2)


class StartingPoint(NamedTuple):
    """The fields of a Finding that say what the journal had before the look."""

    after: int
    against: str | None


class NotNew(NamedTuple):
    verdict: Verdict
    message: str


def is_current(state: AppState, watch: Watch, finding: Finding) -> bool:
    """It was seen later than the last finding that was taken, since that was journaled before the look began.

    So findings are taken in the order in which they were true, however many processes look, however long a
    request is under way, and whatever the clocks say.
    """
    return finding.basis == watch.basis and (finding.after, finding.against) == starting_point(state, watch)


def starting_point(state: AppState, watch: Watch) -> StartingPoint:
    known, latest = state.subscriptions.get(watch.key), latest_release(state)
    against = latest.pins.get(_pin_in(latest, watch)) if latest else None
    return StartingPoint(known.number if known else 0, against)


def is_premature(state: AppState, watch: Watch, now: datetime) -> bool:
    """The latest release has left it to the agents, who may be about to lock the same, or a later one."""
    latest = latest_release(state)
    if latest is None or not (pin := _pin_in(latest, watch)) or pin in latest.pins:
        return False
    rollouts = (one for one in state.open_rollouts() if one.version == latest.release.version)
    is_recent = abs(now - latest.release.at) < _LONGEST_RESOLVING
    return is_recent and any(one.phase == "preparing" for one in rollouts)


def last_found(state: AppState, watch: Watch) -> SubscriptionState | None:
    known = state.subscriptions.get(watch.key)
    return known if known and known.basis == watch.basis else None


def is_settled(state: AppState, watch: Watch, value: str) -> bool:
    """A refusal is not final: what caused it may be undone."""
    known = last_found(state, watch)
    return known is not None and known.value == value and known.verdict != "refused"


def latest_release(state: AppState) -> ReleaseState | None:
    """The one that the next discovered release builds on, whoever made it."""
    own = (one for one in state.releases.values() if one.line == DEFAULT_LINE and not one.behind)
    return max(own, key=lambda one: one.release.number, default=None)


def why_not_new(state: AppState, watch: Watch, finding: Finding) -> NotNew | None:
    known, latest = last_found(state, watch), latest_release(state)
    held = _held_by(latest, watch) if latest else []
    if latest and _is_all(held, finding.value):
        return NotNew("present", f"release {latest.release.version} has it")
    if (comparison := finding.comparison) and comparison.is_same:
        how = "has it" if comparison.is_contained else f"has the same files for {state.app}"
        return NotNew("present", f"release {comparison.version} {how}")
    if comparison and comparison.is_contained:
        return NotNew("older", f"release {comparison.version} has a later commit")
    if ordering := watch.ordering:
        if latest and watch.kind == "artifact" and [latest.pins.get(watch.pin)] == finding.digests:
            return NotNew("present", f"release {latest.release.version} has it")
        for value in held:
            if latest and value != finding.value and not ordering.is_newer(finding.value, value):
                return NotNew("older", f"release {latest.release.version} has {value}")
        # The latest release is the measure where it can be, so that a tag which was far too high is not.
        if held and all(value and ordering.rank(value) is not None for value in held):
            if (known and known.highest == finding.value) or _was_released(state, watch, finding):
                return NotNew("older", f"{finding.value} was released before")
        elif known and not ordering.is_newer(finding.value, known.highest):
            return NotNew("older", f"{known.highest} was released before")
    elif _was_passed(state, watch, finding):
        return NotNew("older", "it, or something later, was released before")
    return None


def _was_passed(state: AppState, watch: Watch, finding: Finding) -> bool:
    known, short = last_found(state, watch), shortened(finding.value)
    if known and short in known.passed:
        return True
    # What is older than `passed` remembers is still known by its name.
    if short in finding.version and (named := state.archived.get(finding.version)):
        return named.line == DEFAULT_LINE
    return _was_released(state, watch, finding)


def _was_released(state: AppState, watch: Watch, finding: Finding) -> bool:
    own = (one for one in state.releases.values() if one.line == DEFAULT_LINE and not one.behind)
    return any(_is_all(_held_by(one, watch), finding.value) for one in own)


def _is_all(held: list[str | None], value: str) -> bool:
    return set(held) == {value}


def _pin_in(release: ReleaseState, watch: Watch) -> str:
    """The key in its lock that a finding is measured against. Tags in an order need none."""
    choice = _choice_in(release, watch.first) if watch.kind == "image" and not watch.ordering else None
    return pin_of(choice) if choice else watch.pin


def _held_by(release: ReleaseState, watch: Watch) -> list[str | None]:
    """What the release has in the place of a finding's value, for each image of a group."""
    pins = release.pins
    if chart := watch.chart:
        start = chart_pin(chart.repo or "", chart.name or "", "")
        own = pins.get(watch.pin) or next((pins[key] for key in pins if key.startswith(start)), None)
        return [own.partition("@")[0] if own else None]
    if watch.kind != "image":
        return [release.release.revisions.get(watch.name) if watch.ordering else pins.get(watch.pin)]
    choices = [_choice_in(release, one) for one in watch.subscriptions]
    if watch.ordering:
        return [ImageReference.parse(one.reference).tag if one else None for one in choices]
    return [pins.get(pin_of(one)) if one else None for one in choices]


def _choice_in(release: ReleaseState, subscription: Subscription) -> ImageChoice | None:
    repository = repository_of(subscription)
    wanted = ImageChoice(name=subscription.name or repository, reference=repository, chosen_in="0")
    choice = next((one for one in release.release.images if replaces(wanted, one)), None)
    return choice if choice and ImageReference.parse(choice.reference).repository == repository else None

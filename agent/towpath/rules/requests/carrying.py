"""What a new release takes from an earlier one: its image choices, and with `--from` its whole lock."""

from dataclasses import dataclass
from typing import NamedTuple

from towpath.model.image_reference import ImageReference
from towpath.model.refs import full_ref
from towpath.model.release import ImageChoice, LockEntry, image_pin
from towpath.model.requests import FROM_NOTHING
from towpath.model.state import ReleaseState
from towpath.rules.access import Refusal
from towpath.rules.requests.case import Case

_DEFAULT_LINE = ""


class Carried(NamedTuple):
    choice: ImageChoice
    locked: LockEntry | None


@dataclass(frozen=True)
class Base:
    """The release that a new one builds on."""

    state: ReleaseState
    is_named: bool
    """By `--from`. Otherwise it is merely the last of its line."""

    @property
    def version(self) -> str:
        return self.state.release.version


def line_of(case: Case, ref: str | None) -> str:
    """Each origin ref is a line. The default branch shares its own with releases that name no ref."""
    default_refs = map(full_ref, ("main", "master", case.pipeline.spec.source.branch or "main"))
    return _DEFAULT_LINE if ref is None or ref in default_refs else ref


def base_of(case: Case, named: str | None, line: str) -> Base | None:
    if named == FROM_NOTHING:
        return None
    if named is None:
        last = _last_of(case, line) or _last_of(case, _DEFAULT_LINE)
        return Base(case.release(last), is_named=False) if last else None
    if named not in case.world.configuration.environments(case.state.app):
        return Base(case.release(named), is_named=True)
    if (current := case.state.environment(named).current) is None:
        raise Refusal(f"--from {named}: no release is current there")
    return Base(case.release(current.version), is_named=True)


def carried_over(case: Case, base: ReleaseState, chosen: list[ImageChoice]) -> list[Carried]:
    return [one for one in _choices_of(case, base) if not any(_replaces(new, one.choice) for new in chosen)]


def pin_of(choice: ImageChoice) -> str:
    return image_pin(ImageReference.parse(choice.reference))


def _last_of(case: Case, line: str) -> str | None:
    numbers = {version: one.number for version, one in case.state.archived.items() if one.line == line}
    numbers |= {
        version: one.release.number for version, one in case.state.releases.items() if one.line == line
    }
    return max(numbers, key=numbers.__getitem__, default=None)


def _choices_of(case: Case, base: ReleaseState) -> list[Carried]:
    """A choice that never existed gives way to the one it replaced, or it would fail every release."""
    carried = []
    for choice in base.release.images:
        witnesses = [one for one in (base, case.state.releases.get(choice.chosen_in)) if one]
        if not _never_existed(case, choice, witnesses):
            entries = (one.lock.get(pin_of(choice)) for one in witnesses)
            carried.append(Carried(choice, next(filter(None, entries), None)))
        elif (before := case.release(choice.chosen_in).carried_from) is not None:
            carried += [
                one for one in _choices_of(case, case.release(before)) if _replaces(choice, one.choice)
            ]
    return carried


def _never_existed(case: Case, choice: ImageChoice, witnesses: list[ReleaseState]) -> bool:
    """One that any cluster has used is kept, although it is missing now: the one before it is older code."""
    if not any(choice.name in one.bad_images for one in witnesses):
        return False
    return not any(choice.name in one.matched_images for one in (*witnesses, case.release(choice.chosen_in)))


def _replaces(new: ImageChoice, old: ImageChoice) -> bool:
    """By the same name, or by the repository of an image that was first chosen by name, or the reverse."""
    return new.name in (old.name, _repository(old)) or old.name == _repository(new)


def _repository(choice: ImageChoice) -> str:
    return ImageReference.parse(choice.reference).repository

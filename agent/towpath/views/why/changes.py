"""What lies between the release that an environment runs and a candidate: commits, images and releases."""

from collections.abc import Iterator
from datetime import datetime

from pydantic import Field

from towpath.model.base import Model
from towpath.model.events.status import CommitLog, Holding, Preparation
from towpath.model.state.app import AppState, ReleaseState
from towpath.model.state.release import source_pin
from towpath.model.state.release_inputs import Origin
from towpath.model.state.rollout import Return, Rollout
from towpath.model.text.wording import counted
from towpath.rules.gates.gate import Candidate
from towpath.rules.image_choices import pin_of
from towpath.rules.rollout.warnings import losses_against

Images = dict[str, set[str]]
"""By name, each as `reference@digest`."""
Renders = dict[str, str | None]
"""What each target holds."""


class SourceChange(Model):
    name: str
    repo: str
    old: str | None
    new: str | None
    """None until it is locked."""
    log: CommitLog | None
    """None unless an agent has compared the two."""


class ImageChange(Model):
    name: str
    old: list[str]
    new: list[str]


class SkippedRelease(Model):
    version: str
    by: str | None = None
    """None for one that is archived."""
    at: datetime | None = None
    origin: Origin | None = None
    remark: str = ""


class Comparison(Model):
    runs: str | None
    """None where nothing runs yet."""
    targets: list[str]
    sources: list[SourceChange]
    images: list[ImageChange]
    skipped: list[SkippedRelease]
    takes_away: list[str]


class ReleaseChanges(Model):
    app: str
    version: str
    environment: str
    is_prepared: bool
    """Until it is, only the commits at both ends and the release's own `--image` are known."""
    comparisons: list[Comparison]
    """One for each release that the targets run, unless that is this one with the same objects."""
    next: list[str] = Field(default_factory=list)


def view_changes(candidate: Candidate) -> ReleaseChanges:
    state, name, rollout = candidate.state, candidate.environment.name, candidate.rollout
    known, runs = state.environment(name).targets, dict[str | None, Renders]()
    for target in rollout.legs if rollout else known:
        leg = rollout.legs[target] if rollout else None
        held: Return | Holding | None = known[target].holds if target in known else None
        if leg and rollout and rollout.started:
            held = leg.returns_to
        version, render = (held.version, held.render) if held else (None, None)
        # Under other values, the same release may bring other images.
        if version != candidate.version or (leg and leg.preparation and leg.preparation.render != render):
            runs.setdefault(version, {})[target] = render
    comparisons = [_compare(candidate, *one) for one in (runs if known or rollout else {None: {}}).items()]
    is_prepared = bool(_preparations(rollout, None))
    wants_preparing = comparisons and rollout is None
    return ReleaseChanges(
        app=state.app,
        version=candidate.version,
        environment=name,
        is_prepared=is_prepared,
        comparisons=comparisons,
        next=[f"{candidate.command('promote')} --prepare-only --wait"] if wants_preparing else [],
    )


def _preparations(rollout: Rollout | None, targets: list[str] | None) -> list[Preparation]:
    legs = rollout.legs if rollout else {}
    return [one for name in targets or legs if name in legs and (one := legs[name].preparation)]


def _compare(candidate: Candidate, version: str | None, renders: Renders) -> Comparison:
    old, targets = candidate.state.releases.get(version or ""), list(renders)
    sources, images = list(_sources(candidate, old)), _images(candidate, old, renders)
    return Comparison(
        runs=version,
        targets=targets,
        sources=sources,
        images=images,
        skipped=_skipped(candidate.state, old, candidate.release, candidate.environment.name) if old else [],
        takes_away=[
            *(losses_against(candidate, old) if old else ()),
            *(
                f"it takes away {'at least ' * one.log.is_cut}"
                f"{counted(len(one.log.removed) or 1, 'commit')} of {one.repo}"
                for one in sources
                if one.log and not one.log.descends
            ),
            *(f"it takes away the image {one.name}" for one in images if not one.new),
            *_pruning(candidate, targets),
        ],
    )


def _sources(candidate: Candidate, old: ReleaseState | None) -> Iterator[SourceChange]:
    # Targets that would tell the same log leave it to the first.
    logs = [log for one in _preparations(candidate.rollout, None) for log in one.commits or ()]
    for name, source in candidate.release.release.sources.items():
        before, after = (
            old.pins.get(source_pin(name)) if old else None,
            candidate.release.pins.get(source_pin(name)),
        )
        if after is None or before != after:
            log = next((one for one in logs if (one.source, one.old, one.new) == (name, before, after)), None)
            yield SourceChange(name=name, repo=source.repo, old=before, new=after, log=log)


def _images(candidate: Candidate, old: ReleaseState | None, renders: Renders) -> list[ImageChange]:
    name, before = candidate.environment.name, Images()
    if old:
        # Its last rollout there may be one with other values that has not gone in.
        last = _preparations(candidate.state.rollout_of(old.release.version, name), list(renders))
        held = set(renders.values())
        before = _used([one for one in last if one.render in held])
        passed = old.passed(name)
        before = before or {
            image: set(digests) for image, digests in (passed.images if passed else {}).items()
        }
    prepared = _preparations(candidate.rollout, list(renders))
    after = _used(prepared) if prepared else _chosen(candidate.release, name)
    return [
        ImageChange(name=image, old=sorted(before.get(image, ())), new=sorted(after.get(image, ())))
        for image in sorted(after.keys() | before.keys() if prepared else after)
        if _digests(before, image) != _digests(after, image)
    ]


def _used(preparations: list[Preparation]) -> Images:
    images: Images = {}
    for use in (use for one in preparations for use in one.images):
        images.setdefault(use.name, set()).add(_pinned(use.reference, use.digest))
    return images


def _chosen(release: ReleaseState, environment: str) -> Images:
    choices = release.as_ordered_in(environment).images
    return {one.name: {_pinned(one.reference, release.pins.get(pin_of(one)))} for one in choices}


def _pinned(reference: str, digest: str | None) -> str:
    return f"{reference.partition('@')[0]}@{digest}" if digest else reference


def _digests(images: Images, name: str) -> set[str]:
    return {one.rpartition("@")[2] for one in images.get(name, ())}


def _skipped(state: AppState, old: ReleaseState, new: ReleaseState, environment: str) -> list[SkippedRelease]:
    found = {one.number: SkippedRelease(version=version) for version, one in state.archived.items()}
    recalled = {one.version for one in state.recalls}
    for version, one in state.releases.items():
        outcome = one.visits[environment].outcome if environment in one.visits else None
        remarks = (
            version in recalled and "recalled",
            one.rolled_back_in and f"rolled back in {one.rolled_back_in}",
            outcome in ("failed", "rejected") and f"{outcome} in {environment}",
            one.release.irreversible and one.release.irreversible.version == version and "not reversible",
        )
        made, remark = one.release, ", ".join(one for one in remarks if isinstance(one, str))
        found[made.number] = SkippedRelease(
            version=version, by=made.by, at=made.at, origin=made.origin, remark=remark
        )
    return [found[number] for number in sorted(found) if old.release.number < number < new.release.number]


def _pruning(candidate: Candidate, targets: list[str]) -> list[str]:
    legs = candidate.rollout.legs if candidate.rollout else {}
    plans = (legs[name].prepare for name in targets if name in legs)
    most = max((one.changes.effects.get("pruned", 0) for one in plans if one and one.changes), default=0)
    return [f"it deletes up to {counted(most, 'object')} at a target, which its diff lists"] if most else []


def commits_in_words(source: SourceChange) -> str:
    way = f"{source.old[:12]} to " if source.old else ""
    way += source.new[:12] if source.new else "a commit that is not locked yet"
    if source.log is None:
        return way + (", which no agent has compared" if source.old and source.new else "")
    count = counted(len(source.log.added), "commit")
    return f"{way}, " + (f"only the latest {count} listed" if source.log.is_cut else count)


def authors_of(comparison: Comparison) -> list[str]:
    logs = (one.log for one in comparison.sources if one.log)
    return list(dict.fromkeys(commit.author for log in logs for commit in log.added))


def image_in_words(change: ImageChange) -> str:
    def short(references: list[str]) -> str:
        return ", ".join(one[: one.rfind("sha256:") + 19] if "sha256:" in one else one for one in references)

    if change.old and change.new:
        return f"{short(change.old)} to {short(change.new)}"
    return f"{short(change.new)} is new" if change.new else f"{short(change.old)} goes"


def skipped_in_words(release: SkippedRelease) -> str:
    built = release.origin.commit[:12] if release.origin and release.origin.commit else ""
    about = [release.by and f"by {release.by}", built and f"built from {built}", release.remark]
    return ", ".join(filter(None, [release.version, *about]))

"""Accepting a release: what it copies, what it carries over, and what its request already pins."""

import re

from towpath.model.base import canonical_json, content_hash
from towpath.model.errors import InputError
from towpath.model.facts import ReleaseAccepted
from towpath.model.image_reference import ImageReference
from towpath.model.release import BY_REQUEST, ImageChoice, LockEntry, Origin, Release, image_pin, source_pin
from towpath.model.requests import FROM_NOTHING, ReleaseRequest
from towpath.model.source import DEFAULT_SOURCE
from towpath.model.state import Archived, ReleaseState
from towpath.model.validation import suggestion
from towpath.rules.access import Refusal
from towpath.rules.refs import full_ref, ref_matches, short_ref
from towpath.rules.requests.case import Case, Decision, accept
from towpath.rules.wording import listing

_DEFAULT_LINE = ""
_FULL_COMMIT = re.compile(r"[0-9a-fA-F]{40}|[0-9a-fA-F]{64}")

Lock = dict[str, LockEntry]


def release(case: Case, request: ReleaseRequest) -> Decision:
    case.principal.require("release", request.app)
    sources = case.pipeline.spec.all_sources
    origin, revisions, chosen = _origin(case, request.origin), _revisions(case, request), _choices(request)
    asked = _fingerprint(request, origin, revisions, chosen)
    title = f"{request.app} {request.version}"
    if earlier := case.state.releases.get(request.version) or case.state.archived.get(request.version):
        if earlier.request != asked:
            raise Refusal(
                f"{title} exists and was asked for differently; a release never changes, so use a new version"
            )
        return accept([], f"{title} was already accepted")

    line = _line(case, origin.ref)
    lock: Lock = {}
    if request.based_on in (None, FROM_NOTHING):
        base = None if request.based_on else _head(case, line) or _head(case, _DEFAULT_LINE)
    else:
        base = _named_base(case, str(request.based_on))
        lock = dict(base.lock)
        for name, source in base.release.sources.items():
            if name in revisions or name not in sources or sources[name].repo != source.repo:
                lock.pop(source_pin(name), None)
            elif name in base.release.revisions:
                revisions[name] = base.release.revisions[name]
    carried = [(one, entry) for one, entry in _carried(case, base) if not _is_replaced(one, chosen)]
    lock |= {_pin_of(choice): entry for choice, entry in carried if entry}
    for choice in chosen:
        lock.pop(_pin_of(choice), None)
        if digest := ImageReference.parse(choice.reference).digest:
            lock[_pin_of(choice)] = LockEntry(value=digest, by=BY_REQUEST)
    for name, revision in revisions.items():
        if _FULL_COMMIT.fullmatch(revision):
            lock.setdefault(source_pin(name), LockEntry(value=revision.lower(), by=BY_REQUEST))

    is_based = base is not None and request.based_on is not None
    accepted = ReleaseAccepted(
        release=Release(
            app=request.app,
            version=request.version,
            number=case.state.last_release + 1,
            sources=sources,
            revisions=revisions,
            images=[*chosen, *(choice for choice, _ in carried)],
            origin=origin,
            annotations=request.annotations,
            based_on=base.release.version if base and is_based else None,
            by=case.principal.name,
            reason=request.reason,
            at=case.world.now,
        ),
        request=asked,
        # A hotfix that names no ref must not hand its old images on to the default branch's next release.
        line=None if is_based and origin.ref is None else line,
        carried_from=base.release.version if base else None,
        lock=lock,
    )
    details = [f"starts from the lock of {base.release.version}"] if base and is_based else []
    details += [f"carried over from {one.chosen_in}: {one.name}={one.reference}" for one, _ in carried]
    return accept([accepted], f"{title} was accepted", details=details)


def _origin(case: Case, claimed: Origin) -> Origin:
    ref, allowed = full_ref(claimed.ref) if claimed.ref else None, case.principal.refs
    if allowed is not None and not ref_matches(ref, allowed):
        claim = f"claim the ref {short_ref(ref)}" if ref else "release without --origin-ref"
        raise Refusal(f"{case.principal.name} may not {claim}; its refs are: {listing(allowed) or 'none'}")
    return Origin(
        ref=ref, commit=claimed.commit.lower() if claimed.commit else None, build_url=claimed.build_url
    )


def _revisions(case: Case, request: ReleaseRequest) -> dict[str, str]:
    sources = case.pipeline.spec.all_sources
    for name in request.sources:
        if name not in sources:
            raise Refusal(f"{request.app} has no source {name}{suggestion(name, sources)}")
    if request.commit and request.sources.get(DEFAULT_SOURCE, request.commit) != request.commit:
        raise Refusal(f"--commit and --source {DEFAULT_SOURCE} name different revisions")
    return request.sources | ({DEFAULT_SOURCE: request.commit} if request.commit else {})


def _choices(request: ReleaseRequest) -> list[ImageChoice]:
    choices: dict[str, ImageChoice] = {}
    for image in request.images:
        try:
            reference = ImageReference.parse(image.reference)
        except InputError as error:
            raise Refusal(str(error)) from None
        choice = ImageChoice(
            name=image.name or reference.repository, reference=str(reference), chosen_in=request.version
        )
        if choices.setdefault(choice.name, choice) != choice:
            raise Refusal(f"--image is given twice for {choice.name}")
    return list(choices.values())


def _fingerprint(
    request: ReleaseRequest, origin: Origin, revisions: dict[str, str], chosen: list[ImageChoice]
) -> str:
    """Leaves out the reason and the build's URL, which differ when a build is merely run again."""
    images = {choice.name: choice.reference for choice in chosen}
    return content_hash(
        canonical_json([revisions, images, request.based_on, origin.ref, origin.commit, request.annotations])
    )


def _line(case: Case, ref: str | None) -> str:
    default_refs = map(full_ref, ("main", "master", case.pipeline.spec.source.branch or "main"))
    return _DEFAULT_LINE if ref is None or ref in default_refs else ref


def _head(case: Case, line: str) -> ReleaseState | None:
    known: dict[str, ReleaseState | Archived] = {**case.state.archived, **case.state.releases}
    numbers = {
        version: one.number if isinstance(one, Archived) else one.release.number
        for version, one in known.items()
        if one.line == line
    }
    return case.release(max(numbers, key=numbers.__getitem__)) if numbers else None


def _named_base(case: Case, name: str) -> ReleaseState:
    if name not in case.world.configuration.environments(case.state.app):
        return case.release(name)
    if (current := case.state.environment(name).current) is None:
        raise Refusal(f"--from {name}: no release is current there")
    return case.release(current.version)


def _carried(case: Case, base: ReleaseState | None) -> list[tuple[ImageChoice, LockEntry | None]]:
    """A choice that proved not to exist gives way to the one it replaced, or it would fail every release."""
    carried: list[tuple[ImageChoice, LockEntry | None]] = []
    for choice in base.release.images if base else ():
        chooser = case.state.releases.get(choice.chosen_in)
        if base and choice.name not in (*base.bad_images, *(chooser.bad_images if chooser else ())):
            entries = (one.lock.get(_pin_of(choice)) for one in (base, chooser) if one)
            carried.append((choice, next(filter(None, entries), None)))
        elif (before := case.release(choice.chosen_in).carried_from) is not None:
            carried += [one for one in _carried(case, case.release(before)) if _is_replaced(one[0], [choice])]
    return carried


def _is_replaced(old: ImageChoice, new: list[ImageChoice]) -> bool:
    """By the same name, or by the repository of an image that was first chosen by name, or the reverse."""
    return any(
        one.name in (old.name, ImageReference.parse(old.reference).repository)
        or old.name == ImageReference.parse(one.reference).repository
        for one in new
    )


def _pin_of(choice: ImageChoice) -> str:
    return image_pin(ImageReference.parse(choice.reference))

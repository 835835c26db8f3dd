"""Accepting a release: what it copies, and what its request already pins."""

import re

from towpath.model.base import canonical_json, content_hash
from towpath.model.documents.source import DEFAULT_SOURCE
from towpath.model.documents.validation import suggestion
from towpath.model.errors import InputError
from towpath.model.events.facts import Fact, ReleaseAccepted
from towpath.model.events.requests import ReleaseRequest
from towpath.model.state.app import ReleaseState
from towpath.model.state.release import (
    BY_REQUEST,
    EarlierRelease,
    Irreversible,
    LockEntry,
    Release,
    source_pin,
)
from towpath.model.state.release_inputs import ImageChoice, Origin
from towpath.model.state.scope import IMAGE_FIELDS, described_images, placeholders_read
from towpath.model.text.image_reference import ImageReference, is_digest
from towpath.model.text.refs import full_ref, ref_matches, short_ref
from towpath.model.text.wording import listing
from towpath.rules.auth.access import Refusal
from towpath.rules.config.definition import define
from towpath.rules.gates.gate import Candidate
from towpath.rules.gates.ref import ref
from towpath.rules.image_choices import no_longer_carried, pin_of
from towpath.rules.recalls.coverage import recalls_of
from towpath.rules.requests.carried_images import (
    Carried,
    base_of,
    carried_over,
    change_everywhere,
    choosers_replaced,
    line_of,
    predecessor,
    remark_on,
    unwanted_in_line,
)
from towpath.rules.requests.context import Decision, RequestContext, accept

_FULL_COMMIT = re.compile(r"[0-9a-fA-F]{40}|[0-9a-fA-F]{64}")
_COMMIT = re.compile(r"[0-9a-fA-F]{7,64}")
_MOST_COMPARED = 10
Lock = dict[str, LockEntry]


def release(context: RequestContext, request: ReleaseRequest, charts: Lock | None = None) -> Decision:
    """`charts` are those that discovery has locked."""
    context.principal.require("release", request.app)
    origin, revisions, chosen = (
        _origin(context, request.origin),
        named_revisions(context, request),
        named_images(request),
    )
    asked, title = _fingerprint(request, origin, revisions, chosen), f"{request.app} {request.version}"
    if earlier := context.state.releases.get(request.version) or context.state.archived.get(request.version):
        if earlier.request == asked:
            return accept([], f"{title} was already accepted")
        raise Refusal(
            f"{title} exists and was asked for differently; a release never changes, so use a new version"
        )

    line = line_of(context, origin.ref)
    context = context.with_latest_of(line)
    base = base_of(context, request.based_on, line)
    based_on = base.version if base and base.is_named else None
    offered = carried_over(context, base.state, chosen) if base else []
    choosers = choosers_replaced(context, base.state, chosen) if base else set()
    ended = {
        one.choice: change
        for one in offered
        if base and (change := change_everywhere(context, base.state, one))
    }
    carried = [one for one in offered if one.choice not in ended]
    origins = {based_on, *(one.choice.chosen_in for one in carried)}
    if unwanted := [one for one in carried if context.state.unwanted(one.choice)]:
        if not based_on:
            raise _must_choose(context, request, unwanted[0].choice)
        carried = [_chosen_anew(one, request.version) if one in unwanted else one for one in carried]
    # A hotfix that names no ref must not hand its old images on to the default branch's next release.
    own_line = None if based_on and origin.ref is None and not unwanted_in_line(context, line) else line
    number, before = context.state.last_release + 1, base.state if base else predecessor(context, line)
    irreversible = before.release.irreversible if before else None
    inherited_lock, inherited_revisions = (
        _inherit(context, base.state, revisions) if base and based_on else ({}, {})
    )
    accepted = ReleaseAccepted(
        release=Release(
            app=request.app,
            version=request.version,
            number=number,
            sources=context.pipeline.spec.all_sources,
            revisions=inherited_revisions | revisions,
            images=[*chosen, *(one.choice for one in carried)],
            origin=origin,
            annotations=request.annotations,
            based_on=based_on,
            earlier=_earlier(context, own_line, origin, revisions, choosers),
            irreversible=Irreversible(version=request.version, number=number)
            if request.irreversible
            else irreversible,
            by=context.principal.name,
            reason=request.reason,
            at=context.world.now,
            traceparent=context.traceparent,
        ),
        request=asked,
        line=own_line,
        carried_from=base.version if base else None,
        lock=first_lock(context, inherited_lock | (charts or {}), carried, chosen, revisions),
        choices={one.choice.name: one.known for one in carried},
        revision=context.world.configuration.revision,
        person=context.principal.person,
    )
    _vet(context, accepted.release)
    overrides = _despite_recalls(context, request, accepted, origins)
    details = [f"starts from the lock of {based_on}"] if based_on else []
    details += [
        f"carried over from {one.chosen_in}: {one.as_flag}, unless Git has changed its tag since"
        + remark_on(context, base.state, one)
        for one, *_ in carried
        if base and one.chosen_in != request.version
    ]
    details += [
        f"takes {one.as_flag} although it was {lost.in_words}"
        for one, *_ in unwanted
        if (lost := context.state.unwanted(one))
    ]
    details += [no_longer_carried(choice, change) for choice, change in ended.items()]
    return accept([accepted, *overrides], f"{title} was accepted", details=details)


def _despite_recalls(
    context: RequestContext, request: ReleaseRequest, accepted: ReleaseAccepted, origins: set[str | None]
) -> list[Fact]:
    """An image that it names by a tag, or that Git names, shows only when a target prepares."""
    digests = {entry.value for entry in accepted.lock.values()}
    recalls = [
        one
        for one in recalls_of(context.state, context.world.configuration)
        if (one.digest in digests if one.digest else one.version in origins)
    ]
    if request.despite_recall:
        return context.override_recalls(request.version, None, recalls)
    if recalls:
        again = f"towpath release {request.app} {request.version}"
        given = f"--from {request.based_on} " if request.based_on else ""
        given += "".join(f"--image {one.as_flag} " for one in request.image_choices())
        other = [] if request.based_on else [f"next: {again} --image REFERENCE"]
        raise Refusal(
            f"{request.app} {request.version} would bring back what is recalled: {recalls[0].in_words}",
            [*other, f"next: {again} {given}--despite-recall --reason TEXT"],
        )
    return []


def _must_choose(context: RequestContext, request: ReleaseRequest, choice: ImageChoice) -> Refusal:
    """To carry it would bring it back, and to leave it out would swap it for whatever Git names."""
    lost = context.state.unwanted(choice)
    assert lost is not None
    again, name = (
        f"towpath release {request.app} {request.version}",
        choice.as_flag.partition(choice.reference)[0],
    )
    current = context.state.environment(lost.environment).current
    return Refusal(
        f"{request.app} {request.version} would carry over {choice.as_flag}, which was {lost.in_words}; "
        "send it again with one of these flags added",
        [
            f"next: {again} --image {name}REFERENCE",
            *([f"next: {again} --from {current.version} --commit REVISION"] if current else []),
        ],
    )


def _chosen_anew(carried: Carried, version: str) -> Carried:
    return carried._replace(choice=carried.choice.model_copy(update={"chosen_in": version}))


def _earlier(
    context: RequestContext, line: str | None, origin: Origin, revisions: dict[str, str], choosers: set[str]
) -> list[EarlierRelease]:
    """Only a commit that the request names can be an older one. A branch's tip never is.

    However old `choosers` are, a late build must not replace their images.
    """
    sources = context.pipeline.spec.all_sources
    named = {name: one.lower() for name, one in revisions.items() if _COMMIT.fullmatch(one)}
    if not (named or origin.commit):
        return []
    earlier, known = [], context.with_archived(sorted(choosers)).state.releases
    for other in sorted(known.values(), key=lambda one: one.release.number):
        if line is None or other.line != line:
            continue
        made, commits = other.release, {}
        for name in sorted(named.keys() & made.sources.keys()):
            commit = other.pins.get(source_pin(name)) or made.revisions.get(name, "").lower()
            if (
                made.sources[name].repo == sources[name].repo
                and _COMMIT.fullmatch(commit)
                and commit != named[name]
            ):
                commits[name] = commit
        built = made.origin.commit if origin.commit not in (None, made.origin.commit) else None
        if built or commits:
            earlier.append(
                EarlierRelease(version=made.version, number=made.number, origin=built, commits=commits)
            )
    return [one for one in earlier if one.version in choosers or one in earlier[-_MOST_COMPARED:]]


def _inherit(
    context: RequestContext, base: ReleaseState, revisions: dict[str, str]
) -> tuple[Lock, dict[str, str]]:
    """Its lock and revisions, but for sources that the request names anew or that have moved house."""
    today = context.pipeline.spec.all_sources
    replaced = {
        name
        for name, source in base.release.sources.items()
        if name in revisions or name not in today or today[name].repo != source.repo
    }
    pins = set(map(source_pin, replaced))
    return (
        {key: candidate for key, candidate in base.lock.items() if key not in pins},
        {name: revision for name, revision in base.release.revisions.items() if name not in replaced},
    )


def first_lock(
    context: RequestContext,
    inherited: Lock,
    carried: list[Carried],
    chosen: list[ImageChoice],
    revisions: dict[str, str],
) -> Lock:
    lock = inherited | {pin_of(choice): locked for choice, locked, _ in carried if locked}
    for choice in chosen:
        # Naming a tag again asks for what it points to now.
        lock.pop(pin_of(choice), None)
        if digest := ImageReference.parse(choice.reference).digest:
            lock[pin_of(choice)] = LockEntry(value=digest, by=BY_REQUEST)
    for name, revision in revisions.items():
        # An artifact is often tagged with a commit's id, and that is only a tag.
        is_artifact = context.pipeline.spec.all_sources[name].artifact
        if is_digest(revision) if is_artifact else _FULL_COMMIT.fullmatch(revision):
            lock[source_pin(name)] = LockEntry(value=revision.lower(), by=BY_REQUEST)
    return lock


def _origin(context: RequestContext, claimed: Origin) -> Origin:
    ref, allowed = full_ref(claimed.ref) if claimed.ref else None, context.principal.refs(context.state.app)
    if allowed is not None and not ref_matches(ref, allowed):
        claim = f"claim the ref {short_ref(ref)}" if ref else "release without --origin-ref"
        raise Refusal(f"{context.principal.name} may not {claim}; its refs are: {listing(allowed) or 'none'}")
    return Origin(
        ref=ref, commit=claimed.commit.lower() if claimed.commit else None, build_url=claimed.build_url
    )


def named_revisions(context: RequestContext, request: ReleaseRequest) -> dict[str, str]:
    sources = context.pipeline.spec.all_sources
    for name in request.sources:
        if name not in sources:
            raise Refusal(f"{request.app} has no source {name}{suggestion(name, sources)}")
    if request.commit and request.sources.get(DEFAULT_SOURCE, request.commit) != request.commit:
        raise Refusal(f"--commit and --source {DEFAULT_SOURCE} name different revisions")
    revisions = request.sources | ({DEFAULT_SOURCE: request.commit} if request.commit else {})
    for name, revision in revisions.items():
        if not sources[name].repo:
            raise Refusal(f"the source {name} is only a chart, and has no commits")
        if is_digest(revision) and not sources[name].artifact:
            raise Refusal(f"the source {name} is in Git, and {revision} is an artifact's digest")
    return revisions


def named_images(request: ReleaseRequest) -> list[ImageChoice]:
    try:
        return request.image_choices()
    except InputError as error:
        raise Refusal(str(error)) from None


def _fingerprint(
    request: ReleaseRequest, origin: Origin, revisions: dict[str, str], chosen: list[ImageChoice]
) -> str:
    """Leaves out the reason and the build's URL, which differ when a build is merely run again."""
    images = {choice.name: choice.reference for choice in chosen}
    asked = [revisions, images, request.based_on, origin.ref, origin.commit, request.annotations]
    return content_hash(canonical_json([*asked, True] if request.irreversible else asked))


def _vet(context: RequestContext, release: Release) -> None:
    configuration, candidate = context.world.configuration, ReleaseState(release=release, request="")
    # An agent finds every image's digest.
    pins = dict.fromkeys(map(pin_of, release.images), "digest")
    for name, environment in configuration.environments(release.app).items():
        if ref(Candidate(context.state, candidate, environment, context.world)):
            continue
        definition = define(configuration, release.app, name)
        known = described_images(release, definition.recipe, pins)
        distinct = {canonical_json([one.values, repr(one.customization)]): one for one in definition.targets}
        for target in distinct.values():
            for path in sorted(placeholders_read(release, definition.recipe, target)):
                if path.startswith("images.") and (key := path.removeprefix("images.")) not in known:
                    raise _lacking(release, name, path, key, known)


def _lacking(release: Release, environment: str, path: str, key: str, known: dict[str, str]) -> Refusal:
    image, _, field = key.rpartition(".")
    image = image if field in IMAGE_FIELDS else key
    cause = f"{known[image]} has no {field}" if image in known else f"the release has no image {image}"
    return Refusal(
        f"{environment} reads ${{{{ {path} }}}}, and {cause}",
        [f"next: towpath release {release.app} {release.version} --image {image}=REFERENCE"],
    )

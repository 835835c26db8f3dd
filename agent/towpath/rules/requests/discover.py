"""Taking what discovery has found: at most one release, with all that is new."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from pydantic import ValidationError

from towpath.model.documents.kinds import Grant
from towpath.model.documents.source import DEFAULT_SOURCE
from towpath.model.events.discovery import SubscriptionAdvanced
from towpath.model.events.facts import Fact, ReleaseAccepted
from towpath.model.events.requests import DiscoveryRequest, ImageRequest, ReleaseRequest
from towpath.model.state.app import AppState
from towpath.model.state.discovery import Finding, Verdict, shortened
from towpath.model.state.release import BY_REQUEST, DEFAULT_LINE, LockEntry, source_pin
from towpath.model.state.release_inputs import Origin
from towpath.model.text.image_reference import ImageReference, is_digest
from towpath.model.text.wording import listing
from towpath.rules.auth.access import Refusal
from towpath.rules.discovery.names import unused
from towpath.rules.discovery.verdicts import (
    is_current,
    is_premature,
    is_settled,
    last_found,
    latest_release,
    why_not_new,
)
from towpath.rules.discovery.watches import Watch, repository_of, watches_of
from towpath.rules.requests.context import Decision, RequestContext, accept
from towpath.rules.requests.release import release


class _Found(NamedTuple):
    watch: Watch
    finding: Finding


def discover(context: RequestContext, request: DiscoveryRequest) -> Decision:
    context.principal.require("discover", request.app)
    state, watches = context.state, watches_of(request.app, context.pipeline.spec)
    given = {one.subscription: one for one in request.findings}
    found = [
        _checked(_Found(watch, given[key]), context)
        for key, watch in watches.items()
        if key in given and is_current(state, watch, given[key])
        if not is_settled(state, watch, given[key].value)
    ]
    # Only now: discovery itself knows of no archived release.
    context = context.with_latest_of(DEFAULT_LINE).with_archived(one.finding.version for one in found)
    state = context.state
    if any(is_premature(state, one.watch, context.world.now) for one in found):
        return accept([], "the latest release is still being locked")
    verdicts: dict[str, tuple[Verdict, str]] = {
        one.watch.key: verdict for one in found if (verdict := why_not_new(state, *one))
    }
    facts: list[Fact] = []
    message, details = "there is nothing new to release", []
    for some in _attempts([one for one in found if one.watch.key not in verdicts]):
        try:
            facts, answer = _release(context, list(watches.values()), some, found)
        except Refusal as refusal:
            words = "; ".join([str(refusal), *refusal.details])
            verdicts |= {one.watch.key: ("refused", words) for one in some if one.watch.key not in verdicts}
            continue
        [made] = (fact.release for fact in facts if isinstance(fact, ReleaseAccepted))
        verdicts |= {one.watch.key: ("released", f"it was released as {made.version}") for one in some}
        message, details = answer.message, answer.details
        break
    advanced = (_advanced(state, one, *verdicts[one.watch.key]) for one in found)
    return accept([*facts, *filter(None, advanced)], message, details=details)


def _checked(found: _Found, context: RequestContext) -> _Found:
    watch, finding = found
    sources = context.pipeline.spec.all_sources
    if watch.kind == "commit":
        fits = bool(finding.ref) and watch.name in finding.sources and sources.keys() >= set(finding.sources)
    else:
        fits = len(finding.digests) == len(watch.subscriptions) and all(map(is_digest, finding.digests))
        fits &= watch.ordering.takes(finding.value) if watch.ordering else [finding.value] == finding.digests
    if not fits:
        raise Refusal(f"{finding.value} is not what the subscription {watch.key} of {watch.app} names")
    return found


def _attempts(new: list[_Found]) -> Iterator[list[_Found]]:
    """One finding that is refused, such as a recalled image, must not hold up the others."""
    if new:
        yield new
    if len(new) > 2:
        yield from ([one for one in new if one is not left_out] for left_out in new)
    if len(new) > 1:
        yield from ([one] for one in new)


def _release(
    context: RequestContext, watches: list[Watch], new: list[_Found], found: list[_Found]
) -> Decision:
    """What is subscribed to and not new stays as it was. Left to the agents, it could run ahead of the next
    finding, which would then be a step back."""
    state, latest = context.state, latest_release(context.state)
    news = {watch.key: finding for watch, finding in new}
    seen = {watch.key: finding for watch, finding in found}
    revisions, images, charts, origin = (
        dict[str, str](),
        list[ImageRequest](),
        dict[str, LockEntry](),
        Origin(),
    )
    for watch in watches:
        finding, known = news.get(watch.key), last_found(state, watch)
        if watch.kind == "image":
            images += _images(watch, finding) if finding else []
        elif watch.kind == "chart":
            kept = latest.lock.get(watch.pin) if latest else None
            own = finding and LockEntry(value=f"{finding.value}@{finding.digests[0]}", by=BY_REQUEST)
            charts |= {watch.pin: entry} if (entry := own or kept) else {}
        else:
            last = seen.get(watch.key) or known
            names = last.sources if last and last.sources else [watch.name]
            ref = last.ref if last else None
            if finding:
                revisions |= dict.fromkeys(names, finding.digests[0] if finding.digests else finding.value)
            elif not _is_rewritten(state, watch, seen.get(watch.key)):
                kept_commits = _kept_revisions(context, names)
                _refuse_recalled(context, kept_commits)
                revisions = kept_commits | revisions
                is_kept = DEFAULT_SOURCE in kept_commits
                if latest and is_kept and not _is_of_branch(state, watch, seen.get(watch.key)):
                    ref = latest.release.origin.ref
            if DEFAULT_SOURCE in names and ref:
                origin = Origin(ref=ref, commit=finding.value if finding else origin.commit)
    try:
        request = ReleaseRequest(
            app=state.app,
            version=unused(new[0].finding.version, state.releases.keys() | state.archived.keys()),
            sources=revisions,
            images=images,
            origin=origin,
            reason=f"found {listing(watch.in_words(finding.value) for watch, finding in new)}"[:2000],
        )
    except ValidationError:
        raise Refusal(f"{new[0].finding.value} cannot be released: it is no revision") from None
    releaser = replace(context.principal, grants=[Grant(role="release", apps=[state.app])])
    return release(replace(context, principal=releaser, default_ref=origin.ref), request, charts)


def _images(watch: Watch, finding: Finding) -> list[ImageRequest]:
    tag = watch.moving_tag or finding.value
    return [
        ImageRequest(
            name=one.name, reference=str(ImageReference.parse(f"{repository_of(one)}:{tag}@{digest}"))
        )
        for one, digest in zip(watch.subscriptions, finding.digests, strict=True)
    ]


def _kept_revisions(context: RequestContext, names: list[str]) -> dict[str, str]:
    latest, today = latest_release(context.state), context.pipeline.spec.all_sources
    return {
        name: commit
        for name in names
        if latest and (commit := latest.pins.get(source_pin(name))) and name in today
        if (today[name].repo, today[name].branch)
        == (latest.release.sources[name].repo, latest.release.sources[name].branch)
    }


def _refuse_recalled(context: RequestContext, commits: dict[str, str]) -> None:
    """A commit that only recalled releases have may be their fault, so no new image may bring it back."""
    recalls = {one.version: one for one in context.state.recalls}
    bases = (one.carried_from for version, one in context.state.releases.items() if version in recalls)
    state = context.with_archived(filter(None, bases)).state
    for name, commit in commits.items() if recalls else ():
        having = [
            version for version, one in state.releases.items() if one.pins.get(source_pin(name)) == commit
        ]
        if all(version in recalls for version in having):
            cause = f"it would bring back commit {commit[:12]}, and {recalls[having[0]].in_words}"
            raise Refusal(cause, ["push a fix, or release by hand"])


def _is_of_branch(state: AppState, watch: Watch, finding: Finding | None) -> bool:
    """Whether the latest release has the branch's files. If not, its ref could open a `start` rule."""
    latest, known = latest_release(state), last_found(state, watch)
    if latest is None or DEFAULT_SOURCE not in latest.release.revisions:
        return True
    if finding and (verdict := why_not_new(state, watch, finding)):
        return verdict.verdict == "present"
    return known is not None and (
        known.value == latest.pins.get(source_pin(DEFAULT_SOURCE))
        or (known.verdict == "present" and known.last_release == state.last_release)
    )


def _is_rewritten(state: AppState, watch: Watch, finding: Finding | None) -> bool:
    """No agent could fetch the latest release's commit, so the branch must do."""
    if finding and (verdict := why_not_new(state, watch, finding)):
        return _shows_rewrite(_Found(watch, finding), verdict.verdict)
    known = last_found(state, watch)
    return known is not None and known.is_rewritten and known.last_release == state.last_release


def _shows_rewrite(found: _Found, verdict: Verdict) -> bool:
    comparison = found.finding.comparison
    has_forked = verdict == "present" and comparison is not None and not comparison.is_contained
    return found.watch.kind == "commit" and (verdict == "older" or has_forked)


def _advanced(state: AppState, found: _Found, verdict: Verdict, message: str) -> SubscriptionAdvanced | None:
    watch, finding = found
    known = last_found(state, watch)
    if known and (known.value, known.verdict, verdict) == (finding.value, "refused", "refused"):
        return None
    is_passed = verdict in ("released", "present") and not watch.ordering
    passed = [*reversed(finding.earlier), shortened(finding.value)] if is_passed else []
    return SubscriptionAdvanced(
        subscription=watch.key,
        basis=watch.basis,
        value=finding.value,
        verdict=verdict,
        message=message,
        passed=[one for one in passed if not (known and one in known.passed)],
        ref=finding.ref,
        sources=finding.sources,
        is_rewritten=_shows_rewrite(found, verdict),
    )

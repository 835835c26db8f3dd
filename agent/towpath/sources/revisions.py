"""From what a release names to a commit that this agent permits."""

import re
from collections.abc import Iterable

from towpath.model.errors import PermanentError, TemporaryError
from towpath.model.patterns import fits_any
from towpath.model.refs import full_ref, short_ref
from towpath.model.validation import suggestion
from towpath.runtime.retry import retry
from towpath.sources.mirror import Mirror


class _NotPushedYet(TemporaryError):
    """An event can arrive a moment before the push that it announces."""


async def permitted_commit(mirror: Mirror, revision: str | None, branches: list[str], wait: float) -> str:
    """No revision means the default branch. Only a full commit id can be answered without the server."""
    pinned = revision.lower() if revision and re.fullmatch(r"[0-9a-fA-F]{40}", revision) else None
    known = await mirror.commit(pinned) if pinned else None
    if known and _any_permitted(await mirror.refs(containing=known), branches):
        return known

    async def look() -> str:
        # Fetching by id would also bring commits that lie on no branch, such as a stranger's pull request.
        await mirror.refresh()
        commit = await (_existing(mirror, pinned) if pinned else _named(mirror, revision))
        await _check_branches(mirror, commit, branches)
        return commit

    def only_wait_for_pushes(error: TemporaryError) -> None:
        if not isinstance(error, _NotPushedYet):
            raise error

    try:
        return await retry(look, seconds=wait, on_error=only_wait_for_pushes)
    except _NotPushedYet as error:
        raise PermanentError(f"repository {mirror.url}: {error}") from None


async def _existing(mirror: Mirror, object_id: str) -> str:
    if commit := await mirror.commit(object_id):
        return commit
    raise _NotPushedYet(
        f"no branch or tag has commit {object_id}; it was not pushed, or history was rewritten"
    )


async def _named(mirror: Mirror, revision: str | None) -> str:
    refs = await mirror.refs()
    if not refs:
        raise _NotPushedYet("it is empty; push a commit first")
    name = await mirror.default_branch() if revision in (None, "HEAD") else revision
    if name is None:
        raise _NotPushedYet(
            f"it has no default branch; set the source's `branch`{suggestion('', map(short_ref, refs))}"
        )
    found = [ref for ref in (name, f"refs/{name}", f"refs/heads/{name}", f"refs/tags/{name}") if ref in refs]
    # A branch may be called `refs/heads/main`; a full name still means the real one.
    if len(found) > 1 and name not in refs:
        raise PermanentError(
            f"repository {mirror.url}: {name} could be {' or '.join(found)}; name it in full"
        )
    if found:
        return await _existing(mirror, refs[found[0]])
    if re.fullmatch(r"[0-9a-fA-F]{4,39}", name):
        return await _existing(mirror, name)
    raise _NotPushedYet(
        f"no branch or tag {short_ref(name)}{suggestion(short_ref(name), map(short_ref, refs))}"
    )


async def _check_branches(mirror: Mirror, commit: str, branches: list[str]) -> None:
    refs = await mirror.refs(containing=commit)
    if not refs:
        raise _NotPushedYet(f"no branch or tag has commit {commit} any more; history was rewritten")
    if not _any_permitted(refs, branches):
        raise _NotPushedYet(
            f"commit {commit[:12]} is on {', '.join(map(short_ref, list(refs)[:3]))}, "
            f"but this agent's `git.branches` permits only {', '.join(branches) or 'nothing'}"
        )


def _any_permitted(refs: Iterable[str], patterns: list[str]) -> bool:
    return any(fits_any(ref, map(full_ref, patterns)) for ref in refs)

"""From what a release names to a commit that this agent permits."""

import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from towpath.git.commands import WITHOUT_USER_CONFIGURATION
from towpath.git.mirror import Mirror
from towpath.model.documents.validation import suggestion
from towpath.model.errors import InputError, PermanentError, TemporaryError
from towpath.model.text.patterns import fits_any
from towpath.model.text.refs import full_ref, short_ref
from towpath.runtime.files import read_file
from towpath.runtime.programs import find_program
from towpath.runtime.retry import retry
from towpath.runtime.room import require_room
from towpath.runtime.settings.git import Signers
from towpath.runtime.subprocesses import run_program

_CAUSES = {
    "N": "is not signed",
    "B": "has a bad signature",
    "X": "has an expired signature",
    "Y": "is signed by an expired key",
    "R": "is signed by a revoked key",
}


class Branches(NamedTuple):
    patterns: list[str]
    setting: str
    """Where they come from."""


class _NotPushedYet(TemporaryError):
    """An event can arrive a moment before the push that it announces."""


async def permitted_commit(mirror: Mirror, revision: str | None, branches: Branches, wait: float) -> str:
    """No revision means the default branch. Only a full commit id can be answered without the server."""
    pinned = revision.lower() if revision and re.fullmatch(r"[0-9a-fA-F]{40}", revision) else None
    known = await mirror.commit(pinned) if pinned else None
    if known and _any_permitted(await mirror.refs(containing=known), branches.patterns):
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


async def _check_branches(mirror: Mirror, commit: str, branches: Branches) -> None:
    refs = await mirror.refs(containing=commit)
    if not refs:
        raise _NotPushedYet(f"no branch or tag has commit {commit} any more; history was rewritten")
    if not _any_permitted(refs, branches.patterns):
        raise _NotPushedYet(
            f"commit {commit[:12]} is on {', '.join(map(short_ref, list(refs)[:3]))}, "
            f"but this agent's `{branches.setting}` permits only {', '.join(branches.patterns) or 'nothing'}"
        )


def _any_permitted(refs: Iterable[str], patterns: list[str]) -> bool:
    return any(fits_any(ref, map(full_ref, patterns)) for ref in refs)


async def check_signature(mirror: Mirror, commit: str, signers: Signers) -> None:
    # A home of its own holds only the admin's keys. Its path must be short enough for GnuPG's sockets.
    with tempfile.TemporaryDirectory() as home:
        ssh_keys = Path(home, "allowed_signers")
        ssh_keys.write_bytes(read_file(signers.ssh_keys_file) if signers.ssh_keys_file else b"")
        Path(home, "gpg.conf").write_text("trust-model always\nno-autostart\n")
        options = ["-c", f"gpg.ssh.allowedSignersFile={ssh_keys}", "-c", f"gpg.x509.program={os.devnull}"]
        if signers.ssh_keys_file:
            options += ["-c", f"gpg.ssh.program={find_program('ssh-keygen')}"]
        if signers.gpg_keys_file:
            await _import_keys(signers.gpg_keys_file, home)
            options += ["-c", f"gpg.program={find_program('gpg')}"]
        verdict = await mirror.git(
            *options,
            *("show", "--no-patch", "--format=%G?", commit),
            env={**WITHOUT_USER_CONFIGURATION, "GNUPGHOME": home},
        )
    if not verdict.startswith("G"):
        require_room(Path(home).parent)
        cause = _CAUSES.get(verdict[0], "is signed by an unknown key")
        raise PermanentError(
            f"repository {mirror.url}: commit {commit[:12]} {cause}, and this agent demands `git.signedBy`"
        )


async def _import_keys(file: Path, home: str) -> None:
    imported = await run_program(
        [find_program("gpg"), "--homedir", home, "--batch", "--import"], stdin=read_file(file), timeout=30
    )
    if imported.code:
        require_room(Path(home))
        raise InputError(f"{file}: holds no OpenPGP public keys")

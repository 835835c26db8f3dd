"""Whether a key that the cluster's admin named has signed a commit."""

import os
import tempfile
from pathlib import Path

from towpath.model.errors import InputError, PermanentError
from towpath.runtime.files import read_file
from towpath.runtime.programs import find_program
from towpath.runtime.settings.git import Signers
from towpath.runtime.subprocesses import run_program
from towpath.sources.git_commands import WITHOUT_USER_CONFIGURATION
from towpath.sources.mirror import Mirror

_CAUSES = {
    "N": "is not signed",
    "B": "has a bad signature",
    "X": "has an expired signature",
    "Y": "is signed by an expired key",
    "R": "is signed by a revoked key",
}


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
        cause = _CAUSES.get(verdict[0], "is signed by an unknown key")
        raise PermanentError(
            f"repository {mirror.url}: commit {commit[:12]} {cause}, and this agent demands `git.signedBy`"
        )


async def _import_keys(file: Path, home: str) -> None:
    imported = await run_program(
        [find_program("gpg"), "--homedir", home, "--batch", "--import"], stdin=read_file(file), timeout=30
    )
    if imported.code:
        raise InputError(f"{file}: holds no OpenPGP public keys")

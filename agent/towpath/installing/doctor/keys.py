import stat
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from towpath.bus.keys import PrivateKey
from towpath.installing.doctor.findings import Finding, failed, ok, party_of, warning
from towpath.model.errors import InputError
from towpath.runtime.settings.process import Settings


async def check_keys(settings: Settings) -> AsyncIterator[Finding]:
    party = party_of(settings)
    files = {"key": settings.key} | ({"agent.sealKey": settings.agent.seal_key} if party == "agent" else {})
    for setting, file in files.items():
        if file is None and party == "client":
            yield warning(
                "keys", "there is no `key`, so only viewing works", "`towpath keygen FILE` makes one"
            )
        else:
            for finding in _check_file(setting, file):
                yield finding
    if party == "agent" and (own := public_key(settings.key)) and own == public_key(settings.agent.seal_key):
        yield warning(
            "keys",
            "agent.sealKey is the same as key, so rotating that would void the stored renders",
            "when you rotate, keep this file as the sealKey",
        )
    if party != "coordinator" and not settings.coordinator_keys:
        yield failed("keys", "there are no `coordinatorKeys`", "copy them from the settings of an admin")


def public_key(file: Path | None) -> str | None:
    try:
        return PrivateKey.load(file).public
    except InputError:
        return None


def _check_file(setting: str, file: Path | None) -> Iterator[Finding]:
    remedy = f"restore the file, or make one with `towpath keygen FILE` and name it as `{setting}`"
    if file is None:
        yield failed("keys", f"`{setting}` is not set", remedy)
        return
    try:
        key = PrivateKey.load(file)
    except InputError as error:
        yield failed("keys", error, remedy)
        return
    if stat.S_IROTH & file.stat().st_mode:
        yield warning("keys", f"every user may read {file}", f"chmod 600 {file}")
    else:
        yield ok("keys", f"{setting} is {key.public}")

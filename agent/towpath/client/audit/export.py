"""Writes exports. A file is only ever replaced whole, and only by one that contains it."""

import asyncio
import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from pathlib import Path
from typing import BinaryIO

from towpath.bus import topics
from towpath.bus.connection import open_bus
from towpath.bus.interface import Message, Partition
from towpath.bus.signatures import Signer
from towpath.client.audit.export_file import SEAL, Trust, header_line, line_of, open_export
from towpath.client.audit.verifier import Verification, Verifier
from towpath.client.installation import BusInstallation, find_installation
from towpath.client.journal.checkpoints import latest_states
from towpath.client.journal.reading import journal_records, next_in_chain
from towpath.model.errors import InputError, PermanentError, TemporaryError
from towpath.model.events.storage import ExportSealed, Head
from towpath.rules.partition import PartitionState
from towpath.runtime.retry import retry
from towpath.runtime.settings.process import Settings

_LOOK_SECONDS = 1.0
Witnesses = dict[str, dict[str, Head]]
"""Heads that the journal must contain, by who says so."""


class _Copy:
    """The entries read so far, in a file that has no name."""

    def __init__(self, installation: BusInstallation, spool: BinaryIO, replaced: Path | None) -> None:
        self._installation, self._spool, self._replaced = installation, spool, replaced
        self._unmatched = _heads_in(replaced) if replaced else {}
        self._partition_states = {
            Partition(topics.JOURNAL, number): PartitionState() for number in range(installation.partitions)
        }
        self._read = dict.fromkeys(self._partition_states, 0)
        self._largest_entry = 0

    @property
    def heads(self) -> dict[str, Head]:
        return _heads_of(self._partition_states.values())

    async def catch_up(self) -> bool:
        """Says whether there were new entries."""
        ends, length = await self._installation.bus.ends(list(self._read)), self._spool.tell()
        if any(end < self._read[partition] for partition, end in ends.items()):
            raise TemporaryError("the journal has become shorter")
        if starts := {partition: start for partition, start in self._read.items() if start < ends[partition]}:
            async with aclosing(journal_records(self._installation, starts, ())) as records:
                async for record, believing in records:
                    partition_state = self._partition_states[record.partition]
                    # The export carries each entry's own signature, which must therefore be good.
                    if next_in_chain(believing, partition_state, record, by_links=False):
                        self._spool.write(line_of(record))
                        entry = Message(topics.JOURNAL, record.key, record.value, record.headers)
                        self._largest_entry = max(self._largest_entry, entry.size)
                        head = self._unmatched.get(record.key)
                        if head and head.hash == partition_state.chain(record.key).head:
                            del self._unmatched[record.key]
        self._read = ends
        for key, head in self._unmatched.items():
            raise PermanentError(
                f"{self._replaced} is left as it is: the journal lacks its entry {head.position} of {key}; "
                f"see `towpath journal verify --against {self._replaced}`, or export to another file"
            )
        return self._spool.tell() > length

    def write(self, out: BinaryIO, signer: Signer) -> None:
        out.write(header_line(self._installation.name, self._largest_entry))
        self._spool.seek(0)
        shutil.copyfileobj(self._spool, out)
        out.write(line_of(signer.message(topics.JOURNAL, SEAL, ExportSealed(heads=self.heads))))
        out.flush()


async def export_once(settings: Settings, signer: Signer, to: Path | BinaryIO) -> dict[str, Head]:
    async with _copying(settings, to if isinstance(to, Path) else None) as copy:
        if isinstance(to, Path):
            with _replacing(to) as out:
                copy.write(out, signer)
        else:
            copy.write(to, signer)
        return copy.heads


async def keep_exporting(
    settings: Settings,
    signer: Signer,
    path: Path,
    on_export: Callable[[dict[str, Head]], object],
    on_error: Callable[[TemporaryError], object],
) -> None:
    """After an outage it reads the whole journal again, since that may no longer be the same one."""

    async def follow() -> None:
        async with _copying(settings, path) as copy:
            while True:
                began = time.monotonic()
                with _replacing(path) as out:
                    copy.write(out, signer)
                on_export(copy.heads)
                # However large the file, writing it takes at most a tenth of the time.
                await asyncio.sleep(max(_LOOK_SECONDS, 9 * (time.monotonic() - began)))
                while not await copy.catch_up():
                    await asyncio.sleep(_LOOK_SECONDS)

    await retry(follow, on_error=on_error)


@asynccontextmanager
async def _copying(settings: Settings, path: Path | None) -> AsyncIterator[_Copy]:
    async with open_bus(settings.bus, settings.key) as bus:
        installation = await find_installation(settings, bus)
        try:
            with tempfile.TemporaryFile(dir=path.resolve().parent if path else None) as spool:
                copy = _Copy(installation, spool, path)
                await copy.catch_up()
                yield copy
        except BrokenPipeError:
            raise
        except OSError as error:
            raise PermanentError(f"{path or 'the export'}: {error.strerror}") from None


def _heads_in(path: Path) -> dict[str, Head]:
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return {}
    with open_export(path) as export:
        if seal := export.claimed_seal():
            return dict(seal.heads)
    raise InputError(f"{path} is left as it is: it has no valid seal; export to another file")


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """The draft has one name, so that kills leave no litter, and a lock, so that two writers never mix."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.partial")
    with draft.open("ab") as out:
        fcntl.flock(out, fcntl.LOCK_EX)
        if not (draft.exists() and os.path.samestat(draft.stat(), os.fstat(out.fileno()))):
            raise PermanentError(f"another process is exporting to {path}")
        out.truncate(0)
        if path.exists():
            shutil.copymode(path, draft)
        yield out
        os.fsync(out.fileno())
        draft.replace(path)


def _heads_of(partition_states: Iterable[PartitionState]) -> dict[str, Head]:
    chains = {
        key: chain for partition_state in partition_states for key, chain in partition_state.chains.items()
    }
    return {
        key: Head(position=one.position, hash=one.head) for key, one in sorted(chains.items()) if one.head
    }


def witnesses_in(kept: Iterable[Path], trust: Trust) -> Witnesses:
    witnesses = {}
    for path in kept:
        with open_export(path) as export:
            witnesses[str(path)] = export.require_intact(trust)[1].heads
    return witnesses


def verify_export(path: Path, trust: Trust, witnesses: Witnesses) -> Verification:
    with open_export(path) as export:
        verifier, seal = export.check(trust)
    for witness, heads in witnesses.items():
        verifier.expect(heads, witness)
    return verifier.conclude(tolerates_strays=False, seal=seal)


async def verify_bus(installation: BusInstallation, witnesses: Witnesses) -> Verification:
    numbers = range(installation.partitions)
    # Before the journal, so that no checkpoint is ahead of what is read.
    checkpoints = _heads_of((await latest_states(installation, numbers)).values())
    verifier, starts = (
        Verifier(installation.name),
        {Partition(topics.JOURNAL, number): 0 for number in numbers},
    )
    async with aclosing(journal_records(installation, starts, ())) as records:
        async for record, believing in records:
            place = f"partition {record.partition.number}, offset {record.offset}"
            if record.partition == installation.journal_of(record.key):
                verifier.take(record, believing.coordinator_keys, place)
            else:
                verifier.note_stray(f"{place} is not in the partition of its key")
    for witness, heads in ({"the latest checkpoint": checkpoints} | witnesses).items():
        verifier.expect(heads, witness)
    return verifier.conclude(tolerates_strays=True)

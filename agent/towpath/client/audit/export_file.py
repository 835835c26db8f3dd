"""An export is JSON lines: a header, each entry with its exact signed text, and a seal."""

import shutil
import tempfile
from codecs import BOM_UTF8
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, BinaryIO

from pydantic import Field, ValidationError

from towpath.bus import topics
from towpath.bus.interface import MAX_RECORD_BYTES, Message, Partition, Record
from towpath.bus.signatures import CONTENT_TYPE, KEY_HEADER, SIGNATURE_HEADER, Unacceptable, open_event
from towpath.client.audit.verifier import Seal, Verification, Verifier
from towpath.model.base import Model
from towpath.model.errors import InputError, PermanentError, check_format
from towpath.model.events.envelope import Event
from towpath.model.events.facts import Fact
from towpath.model.events.storage import LARGEST_ENTRY, ExportSealed

FORMAT = 2
"""It differs from the first only in that an entry may be larger than a record."""
_FORMAT_PREFIX = "towpath-journal/v"
SEAL = "_seal"
# Quoting a record's text at most doubles it.
_LONGEST_LINE = 3 * LARGEST_ENTRY
_MOST_TOLD = 5


class Header(Model):
    format: Annotated[str, Field(pattern=rf"^{_FORMAT_PREFIX}[0-9]{{1,6}}$")]
    installation: str


class _Line(Model):
    chain: str
    key: str
    signature: str
    event: str


@dataclass(frozen=True)
class Trust:
    """Whom to believe. Nothing in a file can add to it."""

    coordinators: Collection[str]
    exporters: Collection[str]
    """Besides the coordinators."""
    installation: str | None
    """None takes the file's own word, which every signature covers."""


def header_line(installation: str, largest_entry: int = 0) -> bytes:
    """It names the earliest format that will do, so that an earlier Towpath reads all that it can."""
    number = FORMAT if largest_entry > MAX_RECORD_BYTES else 1
    header = Header(format=f"{_FORMAT_PREFIX}{number}", installation=installation)
    return header.model_dump_json().encode() + b"\n"


def line_of(signed: Record | Message) -> bytes:
    key, signature = signed.headers[KEY_HEADER], signed.headers[SIGNATURE_HEADER]
    line = _Line(chain=signed.key, key=key, signature=signature, event=(signed.value or b"").decode())
    return line.model_dump_json().encode() + b"\n"


class Export:
    """It stays the same file, even if `export --follow` replaces it meanwhile."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path, self._file = path, file
        try:
            header = Header.model_validate_json(file.readline(MAX_RECORD_BYTES).removeprefix(BOM_UTF8))
        except ValidationError:
            raise InputError(f"{path}: not a file that `towpath journal export` wrote") from None
        check_format(str(path), int(header.format.removeprefix(_FORMAT_PREFIX)), FORMAT)
        self.installation, self._start = header.installation, file.tell()

    def records(self) -> Iterator[tuple[int, Record | None]]:
        """By line number. None for a line that is not even a record."""
        self._file.seek(self._start)
        for number, text in enumerate(iter(self._next_line, b""), 2):
            if not text.strip():
                continue
            try:
                line = _Line.model_validate_json(text, extra="forbid")
            except ValidationError:
                yield number, None
                continue
            headers = {"content-type": CONTENT_TYPE, KEY_HEADER: line.key, SIGNATURE_HEADER: line.signature}
            yield number, Record(Partition(topics.JOURNAL), number, line.chain, line.event.encode(), headers)

    def claimed_seal(self) -> Seal | None:
        """Whoever signed it."""
        for _, record in self.records():
            if record and record.key == SEAL:
                try:
                    return _open_seal(record, self.installation, [record.headers[KEY_HEADER]])
                except Unacceptable:
                    break
        return None

    def check(
        self, trust: Trust, on_entry: Callable[[Record, Event[Fact]], object] = lambda *_: None
    ) -> tuple[Verifier, Seal | None]:
        if trust.installation not in (None, self.installation):
            raise InputError(
                f"{self.path} is of the installation {self.installation}, not of {trust.installation}"
            )
        verifier, sealing = Verifier(self.installation), None
        for number, record in self.records():
            if record is None:
                verifier.note("altered", f"line {number} is damaged")
            elif sealing:
                verifier.note_stray(f"line {number} comes after the seal")
            elif record.key == SEAL:
                sealing = record
            elif event := verifier.take(record, trust.coordinators, f"line {number}"):
                on_entry(record, event)
        return verifier, self._check_seal(sealing, verifier, trust)

    def require_intact(
        self, trust: Trust, on_entry: Callable[[Record, Event[Fact]], object] = lambda *_: None
    ) -> tuple[Verifier, Seal]:
        verifier, seal = self.check(trust, on_entry)
        verification = verifier.conclude(tolerates_strays=False, seal=seal)
        if not verification.intact or seal is None:
            raise PermanentError("\n  ".join([f"{self.path} does not verify:", *_first_flaws(verification)]))
        return verifier, seal

    def _check_seal(self, record: Record | None, verifier: Verifier, trust: Trust) -> Seal | None:
        if record is None:
            verifier.note("unsealed", "the file does not end with its seal, so it was cut short")
            return None
        try:
            seal = _open_seal(record, self.installation, {*trust.coordinators, *trust.exporters})
        except Unacceptable as refusal:
            if refusal.kind == "unknown-key":
                verifier.note("untrusted", f"the seal: {refusal}; if you trust it, pass it as --exporter-key")
            else:
                verifier.note("altered", f"the seal (line {record.offset}): {refusal}")
            return None
        for key, head in verifier.heads.items():
            if head.position > (sealed := seal.heads[key].position if key in seal.heads else 0):
                verifier.note_stray(
                    f"{key} goes on to entry {head.position}, and the seal ends it at {sealed}"
                )
        verifier.expect(seal.heads, "the seal")
        return seal

    def _next_line(self) -> bytes:
        return self._file.readline(_LONGEST_LINE)


@contextmanager
def open_export(path: Path) -> Iterator[Export]:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: not a regular file")
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    with file:
        yield Export(path, file)


@contextmanager
def read_export(stream: BinaryIO, name: str) -> Iterator[Export]:
    """An export is read several times, which a pipe does not allow."""
    with tempfile.TemporaryFile() as file:
        try:
            shutil.copyfileobj(stream, file)
            file.seek(0)
        except OSError as error:
            raise InputError(f"{name}: {error.strerror}") from None
        yield Export(Path(name), file)


def _open_seal(record: Record, installation: str, trusted: Collection[str]) -> Seal:
    event = open_event(record, installation, trusted, [ExportSealed])
    return Seal(key=record.headers[KEY_HEADER], time=event.time, heads=event.data.heads)


def _first_flaws(verification: Verification) -> list[str]:
    told, rest = verification.flaws[:_MOST_TOLD], len(verification.flaws) - _MOST_TOLD
    return [*(f"{one.kind}: {one.message}" for one in told), *([f"and {rest} more"] if rest > 0 else [])]

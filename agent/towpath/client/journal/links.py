"""One signature does for a run of journal entries, because each entry names the hash of the one before.

Verifying takes twice as long as parsing. Nothing is parsed until a signature or a link has covered its bytes.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from pydantic_core import from_json

from towpath.bus import topics
from towpath.bus.interface import Partition, Record
from towpath.bus.keys import is_signed_by
from towpath.bus.signatures import KEY_HEADER, SIGNATURE_HEADER
from towpath.model.base import content_hash

LONGEST_RUN = 32
"""A reader that wants only the first pays for the links of all."""


class _Run:
    """Records that claim the same chain and signer. Strangers' may lie among them."""

    def __init__(self, signer: str) -> None:
        self.signer, self.records = signer, list[Record]()

    @cached_property
    def covered(self) -> set[bytes]:
        *earlier, last = self.records
        value = last.value or b""
        if not is_signed_by(self.signer, last.headers.get(SIGNATURE_HEADER, ""), value):
            return set()
        found, previous = {value}, _previous_in(value) if earlier else None
        for record in reversed(earlier):
            if content_hash(value := record.value or b"") == previous:
                found.add(value)
                previous = _previous_in(value)
        return found


@dataclass(frozen=True)
class _LinkedRecord(Record):
    run: _Run = field(compare=False, repr=False)


def is_covered(record: Record) -> bool:
    """By the signature of the key that it names. If not, its own may still be good."""
    return isinstance(record, _LinkedRecord) and record.value in record.run.covered


def linked(records: Sequence[Record], present_keys: Container[str]) -> list[Record]:
    """The same records. A run is checked when one of its records is first opened.

    A former key makes no runs: what a thief signs with it today would cover records from its own time.
    """
    runs, found = dict[tuple[Partition, str, str], _Run](), list[Record]()
    for one in records:
        signer = one.headers.get(KEY_HEADER, "")
        if one.partition.topic != topics.JOURNAL or signer not in present_keys:
            found.append(one)
            continue
        run = runs.get(name := (one.partition, one.key, signer))
        if run is None or len(run.records) == LONGEST_RUN:
            run = runs[name] = _Run(signer)
        run.records.append(one)
        found.append(_LinkedRecord(one.partition, one.offset, one.key, one.value, one.headers, run))
    return found


def _previous_in(value: bytes) -> object:
    try:
        return from_json(value)["previous"]
    except (ValueError, TypeError, KeyError):
        return None

"""Checks the signatures of a backlog of statuses on another core, ahead of their turn.

The library lets go of the interpreter's lock while it signs or verifies. So the thread gets to start a check
whenever an entry is signed. Nobody waits for it: whatever it has not reached is checked in its turn.
"""

import threading
from collections.abc import Container, Iterator, Sequence

from towpath.bus.interface import Record
from towpath.bus.keys import is_signed_by
from towpath.bus.signatures import KEY_HEADER, SIGNATURE_HEADER

_FEWEST = 20
_LEAD = 2


def verified_ahead(records: Sequence[Record], keys: Container[str]) -> Iterator[tuple[Record, bool]]:
    """Each record, and whether its signature is known to be that of the key it names, one of `keys`."""
    verified, turn = [False] * len(records), 0

    def verify() -> None:
        at = 0
        while (at := max(at + 1, turn + _LEAD)) < len(records):
            headers, value = records[at].headers, records[at].value
            if (key := headers.get(KEY_HEADER, "")) in keys and value is not None:
                verified[at] = is_signed_by(key, headers.get(SIGNATURE_HEADER, ""), value)

    if len(records) >= _FEWEST:
        threading.Thread(target=verify, name="verify-ahead", daemon=True).start()
    try:
        for turn, record in enumerate(records):
            yield record, verified[turn]
    finally:
        turn = len(records)

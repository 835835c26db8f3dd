"""Reading the journal: only what a coordinator signed, and each chain unbroken."""

from collections.abc import AsyncGenerator, Callable, Collection
from contextlib import aclosing

from towpath.bus import topics
from towpath.bus.interface import Partition, Record
from towpath.bus.signing import Unacceptable
from towpath.client.installation import Installation
from towpath.model.base import content_hash
from towpath.model.errors import PermanentError
from towpath.model.event import Event
from towpath.model.facts import FACTS, Fact
from towpath.rules.ledger import Ledger


def next_in_chain(installation: Installation, ledger: Ledger, record: Record) -> Event[Fact] | None:
    """Moves the record's chain on. None for what a stranger wrote, or wrote again."""
    place = f"the journal's partition {record.partition.number}, offset {record.offset}"
    try:
        event = installation.open(record, FACTS)
    except Unacceptable as refusal:
        if refusal.kind in ("unknown-type", "malformed"):
            raise PermanentError(f"{place} was written by a newer Towpath: {refusal}") from None
        # Taking a journal that we cannot verify for an empty one would be wrong about everything.
        if refusal.kind in ("unknown-key", "other-installation") and not ledger.chains:
            raise PermanentError(f"{place} cannot be believed, so check the settings: {refusal}") from None
        return None
    if event.subject != record.key or installation.journal_of(record.key) != record.partition:
        return None
    chain = ledger.chain(record.key)
    if (event.position or 0) <= chain.position:
        return None
    if (event.position, event.previous) != (chain.position + 1, chain.head):
        raise PermanentError(
            f"{place} is entry {event.position} of {record.key}, and does not follow entry {chain.position}: "
            "entries were lost or altered, or `coordinatorKeys` lacks an earlier key"
        )
    chain.position, chain.head = chain.position + 1, content_hash(record.value or b"")
    return event


async def read_history(installation: Installation, keys: Collection[str] = ()) -> AsyncGenerator[Event[Fact]]:
    """Every entry so far of the given chains, or of all. They are in order within a chain only."""
    numbers = {installation.partition_of(key) for key in keys} or range(installation.partitions)
    ledgers = {Partition(topics.JOURNAL, number): Ledger() for number in numbers}
    async with installation.bus.reader(dict.fromkeys(ledgers, 0)) as reader:
        async for record in reader.drain():
            if (not keys or record.key in keys) and (
                event := next_in_chain(installation, ledgers[record.partition], record)
            ):
                yield event


async def find_entry(
    installation: Installation, app: str, near: int, is_wanted: Callable[[Fact], bool]
) -> Fact:
    """The first such entry from the offset `near` on. Offsets differ in a journal that was restored."""
    for start in dict.fromkeys((near, 0)):
        async with aclosing(_entries_from(installation, app, start)) as entries:
            async for fact in entries:
                if is_wanted(fact):
                    return fact
    raise PermanentError(f"the journal of {app} lacks an entry that it cites, near offset {near}")


async def _entries_from(installation: Installation, app: str, start: int) -> AsyncGenerator[Fact]:
    async with installation.bus.reader({installation.journal_of(app): start}) as reader:
        async for record in reader.drain():
            try:
                if record.key == app and (event := installation.open(record, FACTS)).subject == app:
                    yield event.data
            except Unacceptable:
                continue

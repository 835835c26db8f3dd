"""Reading the journal: only what a coordinator signed, and each chain unbroken."""

from collections.abc import AsyncGenerator, Callable, Collection
from contextlib import aclosing
from dataclasses import replace
from typing import NamedTuple

from towpath.bus import topics
from towpath.bus.interface import Offsets, Partition, Record
from towpath.bus.signatures import KEY_HEADER, Unacceptable, open_event
from towpath.client.installation import BusInstallation, Installation, ServedInstallation
from towpath.client.journal.checkpoints import latest_states
from towpath.client.journal.links import is_covered
from towpath.client.journal.parts import journal_reader
from towpath.model.base import content_hash
from towpath.model.errors import PermanentError
from towpath.model.events.catalog import FACTS
from towpath.model.events.envelope import Event
from towpath.model.events.facts import Fact
from towpath.rules.partition import PartitionState


class PlacedEntry(NamedTuple):
    partition: int
    offset: int
    event: Event[Fact]


def _open_entry(installation: BusInstallation, record: Record, *, by_links: bool = True) -> Event[Fact]:
    is_verified = by_links and is_covered(record)
    return open_event(
        record, installation.name, installation.coordinator_keys, FACTS, is_verified=is_verified
    )


def next_in_chain(
    installation: BusInstallation, partition_state: PartitionState, record: Record, *, by_links: bool = True
) -> Event[Fact] | None:
    """Moves the record's chain on. None for what a stranger wrote, or wrote again.

    With `by_links`, a later entry's signature may stand for its own.
    """
    place = f"the journal's partition {record.partition.number}, offset {record.offset}"
    try:
        event = _open_entry(installation, record, by_links=by_links)
    except Unacceptable as refusal:
        if refusal.kind in ("unknown-type", "malformed"):
            raise PermanentError(f"{place} was written by a newer Towpath: {refusal}") from None
        # Taking a journal that we cannot verify for an empty one would be wrong about everything.
        if refusal.kind in ("unknown-key", "other-installation") and not partition_state.chains:
            raise PermanentError(f"{place} cannot be believed, so check the settings: {refusal}") from None
        return None
    if event.subject != record.key or installation.journal_of(record.key) != record.partition:
        return None
    chain = partition_state.chain(record.key)
    if (event.position or 0) <= chain.position:
        return None
    if (event.position, event.previous) != (chain.position + 1, chain.head):
        raise PermanentError(
            f"{place} is entry {event.position} of {record.key}, and does not follow entry {chain.position}: "
            "entries were lost or altered, or `coordinatorKeys` lacks an earlier key"
        )
    chain.position, chain.head = chain.position + 1, content_hash(record.value or b"")
    partition_state.note_signer(record.headers[KEY_HEADER], record.offset + 1)
    return event


async def read_history(installation: Installation, keys: Collection[str] = ()) -> AsyncGenerator[Event[Fact]]:
    """Every entry so far of the given chains, or of all. They are in order within a chain only."""
    async with aclosing(
        installation.server.journal(keys)
        if isinstance(installation, ServedInstallation)
        else _whole_chains(installation, keys)
    ) as events:
        async for event in events:
            yield event


async def find_entry(
    installation: Installation, app: str, near: int, is_wanted: Callable[[Fact], bool]
) -> Fact:
    """The first such entry from the offset `near` on. Offsets differ in a journal that was restored."""
    for start in dict.fromkeys((near, 0)):
        async with aclosing(
            installation.server.journal([app], start)
            if isinstance(installation, ServedInstallation)
            else chain_from(installation, app, start)
        ) as events:
            async for event in events:
                if is_wanted(event.data):
                    return event.data
    raise PermanentError(f"the journal of {app} lacks an entry that it cites, near offset {near}")


async def chain_from(installation: BusInstallation, key: str, start: int) -> AsyncGenerator[Event[Fact]]:
    async with aclosing(entries_from(installation, {installation.journal_of(key): start}, [key])) as entries:
        async for entry in entries:
            yield entry.event


async def entries_from(
    installation: BusInstallation, starts: Offsets, keys: Collection[str] = ()
) -> AsyncGenerator[PlacedEntry]:
    """From the middle of the journal, so each is known to be signed, but not that none is missing."""
    async with aclosing(journal_records(installation, starts, keys)) as records:
        async for record, believing in records:
            try:
                event = _open_entry(believing, record)
            except Unacceptable:
                continue
            if event.subject == record.key:
                yield PlacedEntry(record.partition.number, record.offset, event)


async def _whole_chains(installation: BusInstallation, keys: Collection[str]) -> AsyncGenerator[Event[Fact]]:
    numbers = {installation.partition_of(key) for key in keys} or range(installation.partitions)
    partition_states = {Partition(topics.JOURNAL, number): PartitionState() for number in numbers}
    async with aclosing(journal_records(installation, dict.fromkeys(partition_states, 0), keys)) as records:
        async for record, believing in records:
            if event := next_in_chain(believing, partition_states[record.partition], record):
                yield event


async def journal_records(
    installation: BusInstallation, starts: Offsets, keys: Collection[str]
) -> AsyncGenerator[tuple[Record, BusInstallation]]:
    """Each with whom to believe about it."""
    belief = Belief(installation)
    async with journal_reader(installation, starts) as reader:
        async for record in reader.drain():
            if not keys or record.key in keys:
                yield record, await belief.about(record)


class Belief:
    """Whom to believe about a record: a former key counts as far as a checkpoint vouches for it."""

    def __init__(self, installation: BusInstallation) -> None:
        self._installation = installation
        self._vouched: dict[int, dict[str, int]] = {}

    async def about(self, record: Record) -> BusInstallation:
        installation, number = self._installation, record.partition.number
        if (signer := record.headers.get(KEY_HEADER, "")) in installation.coordinator_keys:
            return installation
        if number not in self._vouched:
            self._vouched[number] = (await latest_states(installation, [number]))[number].signers
        is_vouched = record.offset < self._vouched[number].get(signer, 0)
        return replace(installation, coordinator_keys=[signer]) if is_vouched else installation

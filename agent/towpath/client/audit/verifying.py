"""Verifies the journal on the bus, or an export."""

from collections.abc import Iterable
from contextlib import aclosing
from pathlib import Path

from towpath.bus import topics
from towpath.bus.interface import Partition
from towpath.client.audit.export_file import Trust, open_export
from towpath.client.audit.verifier import Verification, Verifier
from towpath.client.checkpoints import latest_ledgers
from towpath.client.installation import BusInstallation
from towpath.client.journal import journal_records
from towpath.model.export import Head
from towpath.rules.ledger import Ledger

Witnesses = dict[str, dict[str, Head]]
"""Heads that the journal must contain, by who says so."""


def heads_of(ledgers: Iterable[Ledger]) -> dict[str, Head]:
    chains = {key: chain for ledger in ledgers for key, chain in ledger.chains.items()}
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
    checkpoints = heads_of((await latest_ledgers(installation, numbers)).values())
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

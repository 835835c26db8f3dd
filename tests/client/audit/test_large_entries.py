"""An entry that is larger than a record is one entry to every reader."""

import json
import os
from dataclasses import replace

import pytest

from tests.client.audit.journals import Journal
from tests.client.audit.test_importing import restore, verified
from towpath.bus import topics
from towpath.bus.interface import MAX_RECORD_BYTES, Partition
from towpath.bus.keys import PrivateKey
from towpath.bus.signatures import Signer, Unacceptable
from towpath.client.audit.export import export_once, verify_bus, verify_export
from towpath.client.bus_follower import follow
from towpath.client.installation import connect
from towpath.client.journal.parts import journal_reader, stored_as
from towpath.client.journal.reading import entries_from, read_history
from towpath.model.events.catalog import FACTS
from towpath.model.events.facts import RolloutOpened

JOURNAL = Partition(topics.JOURNAL, 0)


@pytest.fixture
def journal(monkeypatch):
    monkeypatch.setattr("towpath.model.events.storage.PART_SIZE", 300_000)
    namespaces = ", ".join(f"shop-{number}" for number in range(11))
    rule = f"{{cluster: lab, namespaces: [{namespaces}], values: {{notice: x{os.urandom(50_000).hex()}}}}}"
    return Journal(f"cluster lab\npipeline shop\n  environments: [{{name: dev, targets: [{rule}]}}]").play(
        "release shop 1"
    )


@pytest.fixture
def split(journal):
    """The records before the large entry, its parts, and the records after it."""
    [at] = [at for at, one in enumerate(journal.messages) if one.size > MAX_RECORD_BYTES]
    parts = stored_as(journal.messages[at], journal.signer)
    assert len(parts) > 2
    return journal.messages[:at], parts, journal.messages[at + 1 :]


async def history(stored):
    async with connect(stored.settings) as installation:
        return [event.id async for event in read_history(installation)]


@pytest.mark.parametrize("bus", ["sqlite", "kafka"])
async def test_it_is_imported_followed_verified_and_exported_whole(
    bus, journal, new_journal, tmp_path, request
):
    url = f"kafka://{request.getfixturevalue('kafka').address}" if bus == "kafka" else "sqlite:bus.db"
    stored, path = new_journal(url), journal.export(tmp_path / "first.jsonl")
    await restore(stored, journal, path)
    await export_once(stored.settings, stored.signer, again := tmp_path / "second.jsonl")

    header, *lines = again.read_text().splitlines()
    assert json.loads(header)["format"] == "towpath-journal/v2"
    assert set(path.read_text().splitlines()[1:-1]) < set(lines)
    assert verify_export(again, stored.trust, {}).intact and (await verified(stored, path)).intact
    assert {event.id for event in journal.events} < set(await history(stored))


async def test_no_position_lies_within_it_and_its_offset_finds_it_again(
    journal, new_journal, split, monkeypatch
):
    monkeypatch.setattr("towpath.bus.sqlite.tables._BATCH_RECORDS", 2)
    (before, parts, after), stored = split, new_journal(partitions=1)
    await stored.store([*before, *parts, *after])

    async with connect(stored.settings) as installation:
        async with journal_reader(installation, {JOURNAL: 0}) as reader:
            read, positions = [], set()
            while len(read) < len(journal.messages):
                read += await reader.poll(1)
                positions.add(reader.positions[JOURNAL])
        offset = read[len(before)].offset
        assert [one.value for one in read] == [one.value for one in journal.messages]
        assert offset in positions and positions.isdisjoint(range(offset + 1, offset + len(parts)))
        for start, count in ((offset, len(after) + 1), (offset + 1, len(after))):
            found = [one.event async for one in entries_from(installation, {JOURNAL: start})]
            assert found == journal.events[-count:]
        async with follow(installation) as follower:
            assert follower.apps == journal.partition_state.apps


async def test_a_reader_that_knows_no_parts_meets_an_unknown_type(journal, new_journal, split):
    await (stored := new_journal(partitions=1)).store(split[1])

    async with connect(stored.settings) as installation, installation.bus.reader({JOURNAL: 0}) as reader:
        with pytest.raises(Unacceptable) as refusal:
            installation.open((await reader.poll(1))[0], FACTS)
    assert refusal.value.kind == "unknown-type"


async def test_a_strangers_parts_and_repeated_ones_neither_spoil_it_nor_hold_a_reader_up(
    journal, new_journal, split
):
    (before, parts, after), stored = split, new_journal(partitions=1)
    entry = journal.messages[len(before)]
    altered = replace(entry, value=entry.value.replace(b"shop-7", b"shop-x"))
    forged = stored_as(altered, Signer(PrivateKey(), "towpath", "stranger"))
    mixed = [one for pair in zip(forged, parts, parts, strict=True) for one in pair]
    await stored.store([*before, *mixed, *after, parts[0], forged[0]])

    assert await history(stored) == [event.id for event in journal.events]


@pytest.mark.parametrize("flaw", ["removed", "altered"])
async def test_verify_names_the_entry_of_a_missing_or_altered_part(flaw, journal, new_journal, split):
    (before, parts, after), stored = split, new_journal(partitions=1)
    damaged = [replace(parts[1], value=parts[1].value.replace(b'"index":1', b'"index":2'))]
    await stored.store([*before, parts[0], *(damaged if flaw == "altered" else []), *parts[2:], *after])

    async with connect(stored.settings) as installation:
        [found] = (await verify_bus(installation, {})).flaws
    [opened] = [one for one in journal.events if isinstance(one.data, RolloutOpened)]
    assert (found.kind, found.chain, found.first) == (flaw, "shop", opened.position)

"""The index saves reading, and whatever is wrong with it costs only that."""

import asyncio
import json
import sqlite3
from contextlib import closing, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from types import SimpleNamespace

import pytest
from structlog.testing import capture_logs

from tests.client.index.journals import Questions, played
from tests.rules.fleet import MONDAY_NOON
from tests.support.waiting import eventually
from towpath.bus import topics
from towpath.bus.interface import Message, Partition
from towpath.bus.keys import PrivateKey
from towpath.bus.signatures import Signer
from towpath.client.audit.chains import read_chains
from towpath.client.audit.documents import document_of
from towpath.client.index import building
from towpath.client.index.partition import PartitionIndex, open_index
from towpath.client.index.replay import replayed
from towpath.client.index.store import HEAD, IndexStore
from towpath.client.journal import reading as journal_reading
from towpath.client.journal.checkpoints import parts_of
from towpath.coordinator import indexer
from towpath.install.doctor import index as doctor
from towpath.model.errors import PermanentError
from towpath.model.events.index import INDEX_FORMAT, IndexPart
from towpath.rules.auth.access import administrator
from towpath.rules.auth.visibility import Visibility
from towpath.views.history.events import EVENTS, MILESTONES, Selection
from towpath.views.history.segments import IndexHead, Segment, Wanted
from towpath.views.history.snapshots import Snapshot
from towpath.views.reports.output import compile_document

START = """
images ghcr.io/acme/web:1
pipeline shop
  environments: [{name: dev, targets: [lab/shop]}, {name: prod, targets: [us/shop]}]
pipeline cart
  environments: [{name: dev, targets: [lab/cart]}]
release cart 1
"""
SECOND_DAY = Selection(EVENTS, "shop", since=MONDAY_NOON + timedelta(1), until=MONDAY_NOON + timedelta(2))


def daily(first, last, fleet=None):
    fleet = fleet or played(START)
    for number in range(first, last + 1):
        played(f"release shop {number} --image ghcr.io/acme/web:{number}", fleet)
        fleet.wait(timedelta(days=1), most_ticks=1)
    return fleet


@pytest.fixture(scope="module")
def entries():
    return daily(1, 8).journal


@pytest.fixture
async def journal(new_journal, entries):
    journal = await new_journal(partitions=1)
    await journal.add(entries)
    await journal.index()
    return journal


@pytest.fixture
def opened(monkeypatch):
    """The journal's records that were verified and parsed."""
    records, open_event = [], journal_reading.open_event

    def counting(record, *rest, **named):
        records.append(record)
        return open_event(record, *rest, **named)

    monkeypatch.setattr(journal_reading, "open_event", counting)
    return records


async def is_quick(journal, opened):
    opened.clear()
    await Questions(journal).history(SECOND_DAY)
    return len(opened) < len(journal.events) / 2


async def answers_rightly(journal):
    questions = Questions(journal)
    await questions.ask_some(rounds=2)
    await questions.history(Selection(EVENTS))
    await questions.page(await journal.page(), Selection(MILESTONES), most=500)


def execute(journal, topic, statement, *values):
    with closing(sqlite3.connect(journal.settings.url.removeprefix("sqlite:"))) as connection, connection:
        log = "log IN (SELECT id FROM logs WHERE topic = ?)"
        assert connection.execute(
            f"{statement} AND {log}", (*values, journal.settings.prefix + topic)
        ).rowcount


async def test_a_question_reads_as_many_entries_however_long_the_journal_is(new_journal, opened, monkeypatch):
    monkeypatch.setattr("towpath.rules.decide.RECENT_RELEASES", 3)
    journal, counts, fleet = await new_journal(partitions=1), [], None
    for first, last in ((1, 8), (9, 40)):
        await journal.add((fleet := daily(first, last, fleet)).journal)
        await journal.index()
        questions, cache = Questions(journal), await journal.page()
        for question in (
            questions.history(SECOND_DAY),
            questions.history(Selection(EVENTS, "cart")),
            questions.release("shop", "2"),
            questions.status_at(None, SECOND_DAY.until),
            questions.where("acme/web"),
            questions.where("acme/web:2", SECOND_DAY.until),
            questions.delivery(fleet.now - timedelta(days=2)),
            questions.page(cache, Selection(MILESTONES, "shop")),
        ):
            opened.clear()
            await question
            counts.append(len(opened))

    short, long = counts[:8], counts[8:]
    assert all(after <= before + building.SEGMENT_RECORDS for before, after in zip(short, long, strict=True))
    assert max(long) < len(journal.events) / 8


async def test_a_report_starts_at_its_release_and_has_the_same_text(journal, opened):
    await save_checkpoint(journal)
    chain, system = ([one for one in journal.events if one.subject == key] for key in ("shop", "_system"))

    async def read(name, version):
        return await read_chains(journal.installation, name, version)

    opened.clear()
    document = await document_of(read, "result", "shop", "7", ["prod"])

    assert len(opened) < len(chain) / 2
    assert document == compile_document(
        "result", "7", ["prod"], chain, journal.state.chain("shop").head, system
    )


async def save_checkpoint(journal, *former_keys):
    (journal.state.offset,) = (await journal.bus.ends([Partition(topics.JOURNAL)])).values()
    journal.state.signers = dict.fromkeys(former_keys, journal.state.offset)
    parts = parts_of(journal.state, 0)
    await journal.bus.publish_all([journal.signer.message(topics.CHECKPOINTS, "0", one, 0) for one in parts])


async def deleted(journal, _):
    execute(journal, topics.INDEX, "DELETE FROM records WHERE true")


async def snapshots_lost(journal, _):
    execute(journal, topics.INDEX, "DELETE FROM records WHERE key LIKE '%/snapshot/%'")


async def snapshots_altered(journal, _):
    other = json.dumps({"data": {"content": "eJyrrgUAAXUA+Q=="}}).encode()
    execute(journal, topics.INDEX, "UPDATE records SET value = ? WHERE key LIKE '%/snapshot/%'", other)


async def groups_lost(journal, _):
    execute(journal, topics.INDEX, "DELETE FROM records WHERE key LIKE '%/group-%'")


async def of_a_newer_version(journal, _):
    head = IndexPart(format=INDEX_FORMAT + 1, partition=0, name=HEAD, index=0, count=1, content="?")
    await journal.bus.publish(journal.signer.message(topics.INDEX, f"{HEAD}/0", head, 0))


async def of_another_journal(journal, new_journal):
    """The same entries at other offsets, as after a move."""
    other = await new_journal(partitions=1)
    other.signer, other.installation = journal.signer, replace(journal.installation, bus=other.bus)
    await other.bus.publish_all([Message(topics.JOURNAL, "noise", b"{}"), *journal.messages])
    await other.index()
    async with open_index(other.installation, 0) as theirs, open_index(journal.installation, 0) as ours:
        assert await theirs.read_head()
        await ours.store.save(journal.signer, HEAD, theirs.head.model_dump_json().encode())


async def of_a_former_key(journal, _):
    former = journal.signer.key.public
    journal.rotate_key()
    await save_checkpoint(journal, former)


@pytest.fixture
async def start_indexer(monkeypatch):
    monkeypatch.setattr(indexer, "LOOK_SECONDS", 0.02)
    monkeypatch.setattr(indexer, "RETRY_SECONDS", 0.02)
    tasks = []

    def start(journal, create_topics=True, owned=(0,)):
        (is_open := asyncio.Event()).set()
        context = SimpleNamespace(
            installation=journal.installation,
            signer=journal.signer,
            create_topics=create_topics,
            is_open=is_open,
        )
        tasks.append(asyncio.create_task(indexer.Indexer(context, owned).run()))

    yield start
    for task in tasks:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


@pytest.mark.parametrize(
    "fault",
    [
        deleted,
        snapshots_lost,
        snapshots_altered,
        groups_lost,
        of_a_newer_version,
        of_another_journal,
        of_a_former_key,
    ],
)
async def test_a_bad_index_changes_no_answer_and_is_rebuilt(
    journal, new_journal, opened, start_indexer, fault
):
    assert await is_quick(journal, opened)
    await fault(journal, new_journal)

    assert not await is_quick(journal, opened)
    await answers_rightly(journal)

    start_indexer(journal)
    await eventually(lambda: is_quick(journal, opened))
    await answers_rightly(journal)


async def test_what_strangers_write_to_either_topic_is_passed_over(new_journal, entries, opened):
    journal, stranger = await new_journal(partitions=1), Signer(PrivateKey(), "towpath", "stranger")
    await journal.add(entries[:60])
    forged = stranger.seal(topics.JOURNAL, "shop", journal.events[-1].model_copy(update={"position": 999}))
    await journal.bus.publish_all([forged, Message(topics.JOURNAL, "shop", b"?"), *journal.messages[:20]])
    await journal.add(entries)
    await journal.index()
    async with open_index(journal.installation, 0) as index:
        await index.store.save(stranger, HEAD, b"{}")

    assert await is_quick(journal, opened)
    await answers_rightly(journal)


async def test_entries_snapshots_and_heads_may_all_be_in_parts(new_journal, entries, opened, monkeypatch):
    monkeypatch.setattr("towpath.client.journal.parts.MAX_RECORD_BYTES", 900)
    monkeypatch.setattr("towpath.model.events.storage.PART_SIZE", 300)
    journal = await new_journal(partitions=1)
    await journal.add(entries)
    await journal.index()

    assert len(journal.messages) > 1.5 * len(entries)
    assert await is_quick(journal, opened)
    await answers_rightly(journal)


@pytest.mark.parametrize(
    "statement", ["DELETE FROM records", "UPDATE records SET value = CAST(value || ' ' AS BLOB)"]
)
async def test_the_index_hides_no_fault_in_the_entries_that_it_leads_to(journal, statement):
    offset = next(number for number, one in enumerate(journal.events) if one.time >= SECOND_DAY.since)
    execute(journal, topics.JOURNAL, f"{statement} WHERE position = ?", offset)

    with pytest.raises(PermanentError, match="entries were lost or altered"):
        await Questions(journal).history(SECOND_DAY)


async def test_an_entry_that_was_lost_before_it_was_indexed_is_missed_aloud(new_journal, entries):
    journal = await new_journal(partitions=1)
    await journal.add(entries[: next(at for at, one in enumerate(entries) if one.key == "shop")])
    await journal.index()
    await journal.add(entries)
    later = next(at for at, one in enumerate(entries) if one.at >= SECOND_DAY.until)
    execute(journal, topics.JOURNAL, "DELETE FROM records WHERE key = 'shop' AND position < ?", later)

    for _ in ("after the index's end", "within it"):
        questions, cache = Questions(journal), await journal.page()
        for ask in (
            partial(questions.history, SECOND_DAY),
            partial(questions.where, "only/in-the-lost-entries"),
            partial(questions.page, cache, SECOND_DAY),
        ):
            with pytest.raises(PermanentError, match="entries were lost or altered"):
                await ask()
        await journal.index()


async def test_a_stranger_s_date_does_not_stop_the_past_early(new_journal, entries):
    journal = await new_journal(partitions=1)
    await journal.add(entries[:60])
    await journal.bus.publish(Message(topics.JOURNAL, "shop", b'{"time": "3000-01-01T00:00:00Z"}'))
    await journal.add(entries)
    await journal.index()

    await Questions(journal).status_at("shop", entries[-1].at)
    assert await Questions(journal).where("acme/web:8", entries[-1].at)


async def test_a_stranger_s_record_in_another_partition_hides_no_app(new_journal, entries):
    journal = await new_journal(partitions=2)
    await journal.add(entries)
    last = {one.key: one for one in journal.messages}.values()
    await journal.bus.publish_all(
        [replace(one, partition=1 - journal.installation.partition_of(one.key)) for one in last]
    )
    await journal.index()

    items = [one async for one in replayed(journal.installation, (), Wanted())]

    assert sorted(one.chain for one in items if isinstance(one, Snapshot)) == ["_system", "cart", "shop"]
    await answers_rightly(journal)


async def test_a_head_of_another_key_is_not_signed_anew(journal, opened, start_indexer):
    """Whoever stole the former key could else have a false past outlast it."""
    async with open_index(journal.installation, 0) as index:
        await index.read_head()
        del index.head.chains["cart"]
        await index.store.save(journal.signer, HEAD, index.head.model_dump_json().encode())
    former = journal.signer.key.public
    await of_a_former_key(journal, None)
    both = replace(journal.installation, coordinator_keys=[former, journal.signer.key.public])

    start_indexer(SimpleNamespace(installation=both, signer=journal.signer))

    await eventually(lambda: is_quick(journal, opened))
    await Questions(journal).history(Selection(EVENTS, "cart"))


async def test_a_coordinator_stops_indexing_a_partition_that_it_has_lost(journal, start_indexer, monkeypatch):
    await deleted(journal, None)
    owned, saved, save = {0}, [], IndexStore.save
    looks, look = [], indexer.Indexer._update_all

    async def save_and_lose(store, signer, name, text):
        owned.clear()
        saved.append(name)
        return await save(store, signer, name, text)

    async def counting(self):
        await look(self)
        looks.append(len(saved))

    monkeypatch.setattr(IndexStore, "save", save_and_lose)
    monkeypatch.setattr(indexer.Indexer, "_update_all", counting)
    start_indexer(journal, owned=owned)

    await eventually(lambda: any(looks))
    assert len(saved) <= 2
    assert HEAD not in saved


async def test_the_page_passes_over_an_index_whose_journal_is_empty(journal, new_journal):
    """As after an import of an export from before the partition's first entry."""
    empty = await new_journal(partitions=1)
    empty.installation = replace(journal.installation, bus=empty.bus)
    async with open_index(journal.installation, 0) as old, open_index(empty.installation, 0) as left:
        await old.read_head()
        head = IndexHead(anchor=old.head.anchor, chains={"shop": [Segment()]})
        head.chains["shop"][0].add(5, 1)
        head.chains["shop"][0].date(MONDAY_NOON)
        await left.store.save(journal.signer, HEAD, head.model_dump_json().encode())

    await Questions(empty).page(await empty.page(), Selection(MILESTONES))


@pytest.mark.parametrize("bus_url", ["sqlite", "kafka"], indirect=True)
async def test_without_its_topic_all_works_and_doctor_says_what_helps(
    new_journal, entries, opened, start_indexer, monkeypatch
):
    monkeypatch.setattr(doctor, "NOTICEABLE_OFFSETS", 50)
    journal = await new_journal(partitions=1, has_index=False)
    await journal.add(entries)
    finding = await doctor.check_index(journal.settings, journal.installation)
    assert (finding.state, "towpath topics" in finding.remedy) == ("warning", True)
    start_indexer(journal, create_topics=False)
    await answers_rightly(journal)
    assert not await journal.bus.describe([topics.INDEX])

    await journal.bus.create([topics.index_topic(1)])

    await eventually(lambda: is_quick(journal, opened))

    async def is_well():
        return (await doctor.check_index(journal.settings, journal.installation)).state == "ok"

    await eventually(is_well)


@pytest.mark.parametrize("has_index", [True, False])
async def test_a_page_that_cannot_wait_says_so_and_the_next_goes_on(journal, has_index, opened, monkeypatch):
    if not has_index:
        await deleted(journal, None)
    cache, state, entry = await journal.page(), journal.state, PartitionIndex.entry

    async def entry_as_time_runs_out(*arguments):
        if len(opened) % 10 == 9:
            cache._patience.reschedule(0)
        return await entry(*arguments)

    monkeypatch.setattr(PartitionIndex, "entry", entry_as_time_runs_out)
    visibility, calls = Visibility(administrator("admin"), state.configuration, state.apps), 1
    while (await cache.excerpt(visibility, Selection(MILESTONES), 500)).is_reading:
        calls += 1

    assert calls > 10
    assert len(opened) == len(journal.events)
    await Questions(journal).page(cache, Selection(MILESTONES), most=500)


async def test_a_page_does_not_wait_for_a_snapshot_and_the_next_has_it(journal, monkeypatch):
    cache, state, snapshot = await journal.page(), journal.state, IndexStore.snapshot
    visibility = Visibility(administrator("admin"), state.configuration, state.apps)
    is_read, asked = asyncio.Event(), []

    async def slow_snapshot(store, stored, pause):
        asked.append(stored.hash)
        await is_read.wait()
        return await snapshot(store, stored, pause)

    async def is_asked_for():
        assert (await cache.excerpt(visibility, Selection(MILESTONES, "shop"), 5)).is_reading
        return asked

    monkeypatch.setattr(IndexStore, "snapshot", slow_snapshot)
    with monkeypatch.context() as hurried:
        hurried.setattr("towpath.server.web.history.PATIENCE_SECONDS", 0.2)
        await eventually(is_asked_for)
    is_read.set()

    await Questions(journal).page(cache, Selection(MILESTONES, "shop"))
    assert asked.count(asked[0]) == 1


async def test_the_page_keeps_few_copies_of_a_large_app(new_journal, entries, monkeypatch):
    monkeypatch.setattr("towpath.server.web.history._TARGETS_PER_REPLAY", 0.1)
    monkeypatch.setattr("towpath.server.web.history._SCANNED_PER_HEAD", 0)
    journal, cache = await new_journal(partitions=1), None
    for end in range(60, len(entries), 45):
        await journal.add(entries[: end - 8])
        await journal.index()
        await journal.add(entries[:end])
        cache = await journal.page(cache)
        await Questions(journal).page(cache, Selection(MILESTONES, "shop"), most=1)

        assert sum(chain == "shop" for chain, _ in cache._replays) <= 1


async def test_an_indexer_that_is_refused_warns_once_and_goes_on_when_it_may(
    journal, opened, start_indexer, monkeypatch
):
    await deleted(journal, None)
    refusals = []

    async def refuse(names):
        refusals.append(names)
        raise PermanentError("Kafka denies access to the topic")

    with capture_logs() as logs, monkeypatch.context() as patch:
        patch.setattr(journal.bus, "describe", refuse)
        start_indexer(journal)
        await eventually(lambda: len(refusals) > 3)

    assert [one["log_level"] for one in logs] == ["warning"]
    await eventually(lambda: is_quick(journal, opened))


async def test_doctor_tells_of_an_index_that_is_far_behind(journal, monkeypatch):
    monkeypatch.setattr(doctor, "NOTICEABLE_OFFSETS", 50)
    await deleted(journal, None)

    finding = await doctor.check_index(journal.settings, journal.installation)

    assert finding.state == "warning"
    assert f"lacks {len(journal.messages)} offsets" in finding.message

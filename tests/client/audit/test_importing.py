import asyncio
import contextlib
from datetime import timedelta

import pytest
from structlog.testing import capture_logs

from tests.client.audit.journals import Journal
from tests.support.waiting import eventually
from towpath.bus import topics
from towpath.bus.interface import Partition
from towpath.bus.keys import PrivateKey
from towpath.client.audit.export import verify_bus, witnesses_in
from towpath.client.audit.export_file import open_export
from towpath.client.bus_follower import follow
from towpath.client.installation import connect
from towpath.client.requests import send
from towpath.client.roll_calls import COORDINATOR
from towpath.coordinator import journal_import
from towpath.coordinator.journal_import import import_journal, wait_for_import
from towpath.coordinator.process import run_coordinator
from towpath.model.errors import PermanentError
from towpath.model.events.promotion import Promotion
from towpath.model.events.requests import RollbackRequest
from towpath.model.events.status import Heartbeat


async def restore(stored, journal, path, key=None):
    with open_export(path) as export:
        await import_journal(stored.settings, key or journal.signer.key, export, stored.trust, "drill")


async def verified(stored, path):
    async with connect(stored.settings) as installation:
        return await verify_bus(installation, witnesses_in([path], stored.trust))


async def orders(installation, cluster):
    async with installation.bus.reader({Partition(topics.promotions(cluster)): 0}) as reader:
        return [installation.open(record, [Promotion]).data async for record in reader.drain()]


async def test_a_coordinator_goes_on_from_an_import_into_kafka_with_another_partition_count(
    journal, new_journal, kafka, tmp_path
):
    long = Journal()
    long.signer = journal.signer
    long.play("pipeline shop\n  environments: [{name: dev, targets: [lab/shop]}]")
    long.play("".join(f"release shop {number}\n" for number in range(1, 23)))
    stored, path = (
        new_journal(f"kafka://{kafka.address}", partitions=3),
        long.export(tmp_path / "journal.jsonl"),
    )
    await restore(stored, journal, path)

    async with connect(stored.settings) as installation:
        [asked] = await orders(installation, "lab")
        assert (asked.release.version, asked.withdrawn) == ("22", True)
        running = asyncio.create_task(run_coordinator(stored.settings, installation.bus, journal.signer.key))
        try:
            # The entry that holds the archived release is cited by an offset of the lost bus.
            request = RollbackRequest(app="shop", environment="dev", to="1")
            sent = await send(installation, stored.signer.key, request, timedelta(seconds=60))
            assert sent.answer.accepted, sent.answer
            back = (await orders(installation, "lab"))[1]
            assert back.release.version == "1" and back.epoch > asked.epoch
        finally:
            running.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await running
    assert (await verified(stored, path)).intact


async def test_an_import_that_dies_holds_coordinators_back_until_it_is_run_again(
    journal, new_journal, tmp_path, monkeypatch
):
    stored, path, batches = new_journal(), journal.export(tmp_path / "journal.jsonl"), journal_import._batches

    def die_after_one(*arguments):
        yield next(batches(*arguments))[:20]
        raise asyncio.CancelledError

    with monkeypatch.context() as patch, pytest.raises(asyncio.CancelledError):
        patch.setattr(journal_import, "_batches", die_after_one)
        await restore(stored, journal, path)
    async with connect(stored.settings) as installation:
        waiting = asyncio.create_task(wait_for_import(installation))
        with capture_logs() as logs:
            await eventually(lambda: any("has not finished" in line.get("cause", "") for line in logs))
        assert not waiting.done()
        await restore(stored, journal, path)
        await eventually(waiting.done)
    verification = await verified(stored, path)
    assert (verification.intact, verification.ignored) == (True, [])
    assert {key: head.position - 1 for key, head in verification.heads.items()} == {
        key: head.position for key, head in journal.heads.items()
    }


async def test_a_new_coordinator_key_can_take_over_and_readers_need_only_that(journal, new_journal, tmp_path):
    stored, key = new_journal(), PrivateKey()
    await restore(stored, journal, journal.export(tmp_path / "journal.jsonl"), key)
    settings = stored.settings.model_copy(update={"coordinator_keys": [key.public]})
    async with connect(settings) as installation, follow(installation) as follower:
        assert follower.app("cart").environment("dev").current.version == "1"
        assert (await verify_bus(installation, {})).intact


async def test_a_bus_that_has_a_journal_is_left_alone(journal, new_journal, tmp_path):
    stored, path = new_journal(), journal.export(tmp_path / "journal.jsonl")
    await stored.store(journal.messages)
    with pytest.raises(PermanentError, match="already has a journal"):
        await restore(stored, journal, path)
    assert (await verified(stored, path)).heads == journal.heads


async def test_nothing_is_imported_under_a_running_coordinator(journal, new_journal, tmp_path):
    stored, beat = new_journal(), Heartbeat(version="0", interval="5s")
    await stored.store([journal.signer.message(topics.HEARTBEATS, COORDINATOR, beat)])
    importing_ = asyncio.create_task(restore(stored, journal, journal.export(tmp_path / "journal.jsonl")))
    async with connect(stored.settings) as installation:
        while not importing_.done():
            await installation.bus.publish(journal.signer.message(topics.HEARTBEATS, COORDINATOR, beat))
            await asyncio.wait([importing_], timeout=0.1)
    with pytest.raises(PermanentError, match="a coordinator is running"):
        importing_.result()


async def test_a_flawed_export_is_refused_before_the_bus_is_touched(journal, new_journal, tmp_path):
    del journal.messages[10]
    stored = new_journal()
    with pytest.raises(PermanentError, match="removed: entry"):
        await restore(stored, journal, journal.export(tmp_path / "journal.jsonl"))
    assert not (stored.config.parent / "bus.db").exists()

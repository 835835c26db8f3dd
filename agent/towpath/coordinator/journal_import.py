"""Restores an export onto an empty bus. It may be killed at any moment, and run again.

A marker comes first, which keeps coordinators from deciding on half a journal. The checkpoints that lift it
come last, in one transaction with the entries that begin the new epoch and with the targets' last orders.
"""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from datetime import UTC, datetime

import structlog

from towpath.bus import topics
from towpath.bus.connection import open_bus
from towpath.bus.interface import Bus, Message, Offsets, Partition, Record
from towpath.bus.keys import PrivateKey
from towpath.bus.signatures import KEY_HEADER, SIGNATURE_HEADER, Signer, Unacceptable
from towpath.client.audit.export_file import SEAL, Export, Trust
from towpath.client.audit.verifier import Seal, Verifier
from towpath.client.installation import BusInstallation, find_installation
from towpath.client.journal.checkpoints import parts_of
from towpath.client.journal.parts import journal_reader, stored_as
from towpath.client.presence import BusPresence
from towpath.client.roll_calls import COORDINATOR
from towpath.coordinator.transaction import Transaction
from towpath.model.errors import PermanentError, TemporaryError
from towpath.model.events.envelope import Event
from towpath.model.events.facts import Fact
from towpath.model.events.requests import SYSTEM
from towpath.model.events.storage import ImportBegun
from towpath.model.state.rollout import Attribution
from towpath.rules.config.configuration import Configuration
from towpath.rules.engine import Engine
from towpath.rules.journal_import import JournalImport
from towpath.rules.partition import PartitionState
from towpath.runtime.retry import retry
from towpath.runtime.settings.process import Settings

_MARKERS = Partition(topics.CHECKPOINTS, 0)
_BATCH_BYTES = 4_000_000
Remainder = Callable[[Configuration], Awaitable[list[Message]]]
"""What a stopped bus holds besides the journal. With it nothing is in doubt, so no new epoch begins."""


async def wait_for_import(installation: BusInstallation) -> None:
    async def require_finished() -> None:
        if await _is_unfinished(installation):
            raise TemporaryError("`towpath journal import` has not finished; if it was stopped, run it again")

    log = structlog.get_logger()
    await retry(require_finished, on_error=lambda error: log.warning("not starting yet", cause=str(error)))


async def import_journal(
    settings: Settings,
    key: PrivateKey,
    export: Export,
    trust: Trust,
    reason: str,
    remainder: Remainder | None = None,
) -> Seal:
    engine, signer = Engine(PartitionState()), Signer(key, settings.installation, "towpath/coordinator")
    restoring, signers = JournalImport(engine), dict[str, None]()

    def replay(record: Record, event: Event[Fact]) -> None:
        signers[record.headers[KEY_HEADER]] = None
        restoring.replay(record.key, event.data, event.time)

    # A flawed chain must be told as such, before the rules stumble over it.
    verifier, seal = export.require_intact(trust)
    if not seal.heads:
        raise PermanentError(f"{export.path} has no entries")
    export.check(trust, replay)
    # What is dispatched here goes straight to its route, and nothing left on another may replace it.
    engine.partition_state.orders_moved = engine.partition_state.configuration.last_move
    for name, head in seal.heads.items():
        engine.partition_state.chain(name).position, engine.partition_state.chain(name).head = (
            head.position,
            head.hash,
        )

    async with open_bus(settings.bus, settings.key) as bus:
        installation = await _provide(settings, bus, engine.partition_state.configuration)
        stored = await _already_stored(installation, verifier)
        await _outwait_coordinators(installation)
        async with bus.writer(0) as writer:
            await writer.commit(
                [signer.message(_MARKERS.topic, "import", ImportBegun(), _MARKERS.number)], {}
            )
            for batch in _batches(stored_as(entry, signer) for entry in _entries(export, stored)):
                await writer.commit(batch, {})
            if remainder:
                for batch in _batches([one] for one in await remainder(engine.partition_state.configuration)):
                    await writer.commit(batch, {})
            transaction = Transaction(signer, engine)
            for partition, end in (await _ends(bus, topics.JOURNAL)).items():
                partition_state = _share(engine.partition_state, installation, partition.number)
                partition_state.offset, partition_state.signers = end, dict.fromkeys(signers, end)
                for part in parts_of(partition_state, partition.number):
                    transaction.post(topics.CHECKPOINTS, str(partition.number), part, partition.number)
            skipped: Offsets = {}
            if remainder:
                restoring.finish_move(datetime.now(UTC))
            else:
                attribution = Attribution(by=COORDINATOR, at=datetime.now(UTC), reason=reason)
                restoring.finish(seal.time, attribution)
                # Statuses that agents had queued for the lost bus bear its numbers, and outrank new ones.
                skipped = await _ends(bus, topics.STATUS)
            transaction.collect()
            await transaction.route(installation, 0, engine.partition_state.configuration)
            await transaction.commit(writer, skipped)
    return seal


async def _provide(settings: Settings, bus: Bus, configuration: Configuration) -> BusInstallation:
    partitions = await topics.partition_count(bus, settings.bus.partitions)
    wanted = topics.required_topics(partitions, configuration.order_readers)
    await topics.ensure_topics(bus, wanted, create=settings.bus.create_topics)
    return await find_installation(settings, bus)


async def _is_unfinished(installation: BusInstallation) -> bool:
    is_marked = False
    async with installation.bus.reader({_MARKERS: 0}) as reader:
        async for record in reader.drain():
            try:
                is_marked = bool(installation.open(record, [ImportBegun]))
            except Unacceptable:
                return False
    return is_marked


async def _already_stored(installation: BusInstallation, export: Verifier) -> set[str]:
    """The signatures of the entries that an unfinished import of this export has written."""
    is_resumed, stored = await _is_unfinished(installation), set[str]()
    async with journal_reader(
        installation, dict.fromkeys(await installation.bus.partitions(topics.JOURNAL), 0)
    ) as reader:
        async for record in reader.drain():
            if not (is_resumed and export.has(record)):
                raise PermanentError(
                    "this bus already has a journal; import onto an empty one, or under another bus.prefix"
                )
            stored.add(record.headers[SIGNATURE_HEADER])
    return stored


async def _outwait_coordinators(installation: BusInstallation) -> None:
    """One that was just stopped is given the time to prove silent."""
    presence, heartbeats = BusPresence(installation, None), Partition(topics.HEARTBEATS)
    async with installation.bus.reader({heartbeats: 0}) as reader:
        presence.take([record async for record in reader.drain()], Configuration(), are_live=False)
        last = presence.sightings.get(COORDINATOR)
        while last and last.is_recent(datetime.now(UTC)):
            presence.take(await reader.poll(1), Configuration(), are_live=True)
            if presence.sightings[COORDINATOR] is not last:
                raise PermanentError(
                    "a coordinator is running on this bus: stop it, import, and start it again"
                )


def _entries(export: Export, stored: set[str]) -> Iterator[Message]:
    for _, record in export.records():
        if record and record.key != SEAL and record.headers[SIGNATURE_HEADER] not in stored:
            yield Message(topics.JOURNAL, record.key, record.value, record.headers)


def _batches(groups: Iterable[list[Message]]) -> Iterator[list[Message]]:
    """No group is divided."""
    batch: list[Message] = []
    size = 0
    for group in groups:
        batch += group
        if (size := size + sum(message.size for message in group)) > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _share(whole: PartitionState, installation: BusInstallation, number: int) -> PartitionState:
    keys = [key for key in whole.chains if installation.partition_of(key) == number]
    return PartitionState(
        chains={key: whole.chains[key] for key in keys},
        apps={key: whole.apps[key] for key in keys if key in whole.apps},
        configuration=whole.configuration if SYSTEM in keys else Configuration(),
        holds=whole.holds if SYSTEM in keys else {},
        orders_moved=whole.orders_moved,
    )


async def _ends(bus: Bus, topic: str) -> Offsets:
    return await bus.ends(await bus.partitions(topic))

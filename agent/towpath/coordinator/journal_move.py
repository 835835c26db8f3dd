"""Moves a stopped installation from a SQLite bus to another bus. It may be killed, and run again.

It is an import that also has the former bus at hand. So nothing is in doubt: the epoch stays, rollouts stay
open, and the orders that stand and the input that no coordinator has taken come along. The former bus keeps
all its records.
"""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import partial
from pathlib import Path

from towpath.bus import topics
from towpath.bus.connection import open_bus
from towpath.bus.interface import Bus, Message, Offsets, Partition, Record
from towpath.bus.keys import PrivateKey
from towpath.bus.signatures import Signer
from towpath.client.audit.export import export_once
from towpath.client.audit.export_file import Trust, open_export
from towpath.client.audit.verifier import Seal
from towpath.client.installation import BusInstallation, find_installation
from towpath.client.journal.checkpoints import latest_states
from towpath.client.roll_calls import COORDINATOR
from towpath.coordinator.journal_import import import_journal
from towpath.coordinator.routes import moved_orders
from towpath.model.errors import InputError, PermanentError
from towpath.model.events.roll_call import ROLL_CALL_KEYS
from towpath.rules.config.configuration import Configuration
from towpath.runtime.settings.process import Settings

_LOCK_SECONDS = 2


async def move_journal(settings: Settings, key: PrivateKey, file: Path, prefix: str) -> Seal:
    if not file.is_file():
        raise InputError(f"{file}: no such file")
    former = settings.bus.model_copy(update={"url": f"sqlite:{file.resolve()}", "prefix": prefix})
    if (settings.bus.url, settings.bus.prefix) == (former.url, prefix):
        raise InputError(f"bus.url is {file} itself: use the coordinator's settings for the new bus")
    reading = settings.model_copy(update={"bus": former})
    async with open_bus(former) as bus, _keeping_coordinators_out(bus, file, prefix):
        installation = await find_installation(reading, bus)
        states = await latest_states(installation, range(installation.partitions))
        signers = {*settings.coordinator_keys, *(one for state in states.values() for one in state.signers)}
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "journal.jsonl")
            await export_once(reading, Signer(key, settings.installation, "towpath/export"), path)
            with open_export(path) as export:
                trust = Trust(signers, (), settings.installation)
                return await import_journal(
                    settings, key, export, trust, "", partial(_remainder, installation)
                )


@asynccontextmanager
async def _keeping_coordinators_out(bus: Bus, file: Path, prefix: str) -> AsyncIterator[None]:
    if not await bus.describe([topics.JOURNAL]):
        raise InputError(f"{file} has no journal under the prefix {prefix!r}: pass its own as --prefix")
    async with aclosing(bus.assignments(topics.REQUESTS)) as assignments:
        try:
            async with asyncio.timeout(_LOCK_SECONDS):
                await anext(assignments)
        except TimeoutError:
            raise PermanentError(
                f"a coordinator is running on {file}: stop it and the server first"
            ) from None
        yield


async def _remainder(installation: BusInstallation, configuration: Configuration) -> list[Message]:
    bus = installation.bus
    orders = map(topics.promotions, configuration.order_readers)
    compacted = [topics.VERSIONS, topics.HEARTBEATS, topics.NOTIFICATIONS, *orders]
    standing: dict[tuple[str, str], Record] = {}
    async with bus.reader({Partition(name): 0 for name in await bus.describe(compacted)}) as reader:
        async for record in reader.drain():
            # A roll call sums up the records before an offset, which means nothing on another bus.
            if not record.key.startswith(ROLL_CALL_KEYS):
                standing.pop(place := (record.partition.topic, record.key), None)
                standing[place] = record
    standing.pop((topics.HEARTBEATS, COORDINATOR), None)
    # The bookmark is made of the former journal's offsets. The next one confirms the unsent notices.
    for key in (topics.BOOKMARK_KEY, topics.SENDER_KEY):
        standing.pop((topics.NOTIFICATIONS, key), None)
    untaken: Offsets = {}
    for requests in await bus.partitions(topics.REQUESTS):
        async with bus.writer(requests.number) as writer:
            untaken |= await writer.consumed([requests, Partition(topics.STATUS, requests.number)])
    async with bus.reader(untaken) as reader:
        records = [*standing.values(), *[record async for record in reader.drain()]]
    messages = [Message(one.partition.topic, one.key, one.value, one.headers) for one in records]
    # The coordinator may have been stopped before it had taken a cluster's orders to their new route.
    for number in range(installation.partitions):
        messages += await moved_orders(installation, number, configuration, since=0)
    needed = {topics.REQUESTS, topics.STATUS, *compacted}
    return [one for one in messages if one.topic in needed]

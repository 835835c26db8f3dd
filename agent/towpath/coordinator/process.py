"""The coordinator: checks the topics, joins its group, and owns the partitions that it is given."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace
from datetime import timedelta
from typing import TypeVar

import structlog

from towpath import __version__
from towpath.bus import topics
from towpath.bus.interface import Bus, Partition
from towpath.bus.keys import PrivateKey
from towpath.bus.signatures import Refusals, Signer
from towpath.client.installation import find_installation
from towpath.client.roll_calls import COORDINATOR
from towpath.coordinator.indexer import Indexer
from towpath.coordinator.intake import CoordinatorContext
from towpath.coordinator.journal_import import wait_for_import
from towpath.coordinator.metrics import installation_samples
from towpath.coordinator.partition import own_partition
from towpath.coordinator.shared_state import SharedState
from towpath.model.documents.kinds import AnyDocument
from towpath.model.errors import InputError, TemporaryError
from towpath.model.events.status import Heartbeat
from towpath.runtime.metrics import exporting, refusal_samples
from towpath.runtime.monitoring import Readiness
from towpath.runtime.retry import retry
from towpath.runtime.settings.process import Settings

T = TypeVar("T")

HEARTBEAT = timedelta(seconds=5)


async def run_coordinator(
    settings: Settings,
    bus: Bus,
    key: PrivateKey,
    readiness: Readiness | None = None,
    first_documents: Sequence[AnyDocument] = (),
) -> None:
    """Runs until cancelled. It waits for a bus that is not there yet, but not for one that refuses it."""
    if not settings.coordinator.admins:
        raise InputError("the settings have no `coordinator.admins`, so nobody could configure anything")
    if settings.bus.is_relayed:
        raise InputError("bus.url: a coordinator needs the bus itself, kafka:// or sqlite:")
    is_member, is_open = asyncio.Event(), asyncio.Event()
    if readiness:
        readiness.require(
            {
                "bus": lambda: bus.require_usable(Partition(topics.REQUESTS)),
                "group": lambda: asyncio.gather(is_member.wait(), is_open.wait()),
            }
        )
    await _patiently(lambda: provide_topics(settings, bus))
    installation = await _patiently(lambda: find_installation(settings, bus))
    context = CoordinatorContext(
        installation=replace(installation, coordinator_keys={key.public, *settings.coordinator_keys}),
        signer=Signer(key, settings.installation, "towpath/coordinator"),
        admins=settings.coordinator.admins,
        refusals=Refusals(),
        create_topics=settings.bus.create_topics,
        checkpoint_every=settings.coordinator.checkpoint_every,
        first_documents=first_documents,
        is_open=is_open,
    )
    await wait_for_import(context.installation)
    shared_state = SharedState(context.installation, context.refusals)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(shared_state.run())
        # First, because a killed coordinator's open transaction hides the journal until it is fenced.
        serving = tasks.create_task(_keep_serving(context, shared_state, is_member))
        await _patiently(shared_state.caught_up)
        wanted = [topics.promotions_topic(name) for name in shared_state.world().configuration.order_readers]
        if wanted:
            await _patiently(lambda: topics.ensure_topics(bus, wanted, create=context.create_topics))
        is_open.set()
        tasks.create_task(_beat(context))
        with (
            exporting(lambda: installation_samples(installation.partitions, shared_state.world())),
            exporting(lambda: refusal_samples(context.refusals.counts)),
        ):
            await serving


async def provide_topics(settings: Settings, bus: Bus) -> None:
    partitions = await topics.partition_count(bus, settings.bus.partitions)
    await topics.ensure_topics(bus, topics.required_topics(partitions), create=settings.bus.create_topics)
    for name, copies in (await bus.copies([topics.JOURNAL])).items():
        if risk := topics.single_copy(copies):
            structlog.get_logger().error("too few copies", topic=name, cause=risk, next="towpath doctor")


async def _patiently(attempt: Callable[[], Awaitable[T]]) -> T:
    log = structlog.get_logger()
    return await retry(attempt, on_error=lambda error: log.warning("waiting for the bus", cause=str(error)))


async def _keep_serving(
    context: CoordinatorContext, shared_state: SharedState, is_member: asyncio.Event
) -> None:
    await retry(
        lambda: _serve(context, shared_state, is_member),
        on_error=lambda error: structlog.get_logger().warning("left the group", cause=str(error)),
    )


async def _serve(context: CoordinatorContext, shared_state: SharedState, is_member: asyncio.Event) -> None:
    owned: dict[int, asyncio.Task[None]] = {}
    lost: TemporaryError | None = None
    async with (
        asyncio.TaskGroup() as tasks,
        aclosing(context.installation.bus.assignments(topics.REQUESTS)) as assignments,
    ):
        indexing = tasks.create_task(Indexer(context, owned).run())
        try:
            async for assigned in assignments:
                is_member.set()
                for number in owned.keys() - assigned:
                    owned.pop(number).cancel()
                for number in assigned - owned.keys():
                    owned[number] = tasks.create_task(_own(context, shared_state, number))
        except TemporaryError as error:
            lost = error
        is_member.clear()
        for task in (indexing, *owned.values()):
            task.cancel()
    raise lost or TemporaryError("the bus ended the group")


async def _own(context: CoordinatorContext, shared_state: SharedState, number: int) -> None:
    async with asyncio.TaskGroup() as tasks:
        if number == 0:
            tasks.create_task(shared_state.call_rolls(context.signer))
        await own_partition(context, shared_state, number)


async def _beat(context: CoordinatorContext) -> None:
    heartbeat = Heartbeat(version=__version__, interval=HEARTBEAT)
    while True:
        try:
            await context.installation.bus.publish(
                context.signer.message(topics.HEARTBEATS, COORDINATOR, heartbeat)
            )
        except TemporaryError as error:
            structlog.get_logger().warning("could not send a heartbeat", cause=str(error))
        await asyncio.sleep(HEARTBEAT.total_seconds())

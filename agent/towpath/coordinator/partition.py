"""Owns one partition: reads its inputs, decides, and commits the results with the input offsets."""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import structlog

from towpath.bus import topics
from towpath.bus.interface import Offsets, Partition, Reader, Record, Writer
from towpath.bus.signatures import Unacceptable
from towpath.client.bus_follower import replay
from towpath.client.journal.checkpoints import latest_states, parts_of
from towpath.client.journal.parts import journal_reader
from towpath.coordinator import metrics
from towpath.coordinator.backlog import LARGE_BATCH, Backlog
from towpath.coordinator.intake import CoordinatorContext, Intake
from towpath.coordinator.key_rotation import orders_signed_anew
from towpath.coordinator.pacing import TICK_SECONDS
from towpath.coordinator.shared_state import SharedState
from towpath.coordinator.transaction import Transaction
from towpath.coordinator.verify_ahead import verified_ahead
from towpath.model.errors import TemporaryError
from towpath.model.events.requests import SYSTEM, RevisionAdopted
from towpath.model.state.app import CurrentVersions
from towpath.model.state.product import Bulletin
from towpath.rules.decide import is_restless
from towpath.rules.engine import Engine
from towpath.rules.partition import PartitionState
from towpath.rules.products.bulletins import bulletin_of, has_bulletin
from towpath.rules.world import World
from towpath.runtime.metrics import Sample, exporting
from towpath.runtime.rate_limit import RateLimit
from towpath.runtime.retry import backoff

# Checkpoints expire, so a quiet partition renews its own.
_RENEW_CHECKPOINT_SECONDS = 24 * 3600
# The loaded one may be about to expire, and a coordinator may be restarted more often than daily.
_FIRST_RENEWAL_SECONDS = 600
_SOONER_IN_A_LULL = 5
_BYTES_PER_ENTRY = 1000
_QUARANTINE_SECONDS = 60
_SHORTEST_POLL = 0.01
_STALL = timedelta(seconds=10)

Suspect = str | tuple[Partition, int]
"""An app that was being advanced, or the place of a record that was being taken."""


class _Fault(TemporaryError):
    """A bug of ours, met while deciding. The state is suspect, so it is loaded again."""


async def own_partition(context: CoordinatorContext, shared_state: SharedState, number: int) -> None:
    """Runs until it is cancelled. After any failure all state is dropped and built again from the bus."""
    quarantine: dict[Suspect, float] = {}
    delays = backoff(longest=3)
    while True:
        try:
            async with context.installation.bus.writer(number) as writer:
                await _Ownership(context, shared_state, number, writer, quarantine).run()
        except TemporaryError as error:
            structlog.get_logger().warning("reloading a partition", partition=number, cause=str(error))
            metrics.RELOADS.inc()
            await asyncio.sleep(next(delays))


class _Ownership:
    """From fencing the former owner until the first failure."""

    def __init__(
        self,
        context: CoordinatorContext,
        shared_state: SharedState,
        number: int,
        writer: Writer,
        quarantine: dict[Suspect, float],
    ) -> None:
        self._context, self._shared_state, self._number, self._writer = context, shared_state, number, writer
        self._quarantine = quarantine
        self._engine = Engine(PartitionState())
        self._transaction = Transaction(context.signer, self._engine)
        self._intake = Intake(context, self._engine, self._transaction, shared_state)
        self._consumed: Offsets = {}
        self._adopted = -1
        self._pacing = context.pacing
        self._restless: set[str] = set()
        self._turns: dict[str, float] = {}
        """When to look at each app that has news."""
        self._announced: dict[str, dict[str, str]] = {}
        self._posted: dict[str, Bulletin] = {}
        self._bulletins_heard = 0
        self._listening_since = self._last_seen = datetime.now(UTC)
        self._backlog = Backlog()
        self._prompt_commits = RateLimit(burst=30, per_minute=240)
        self._unsaved_entries, self._saved_bytes = 0, 20 * _BYTES_PER_ENTRY
        self._saved_at = self._next_tick = self._next_hold_check = time.monotonic()
        self._renew_at = self._saved_at + _FIRST_RENEWAL_SECONDS

    async def run(self) -> None:
        await self._context.is_open.wait()
        await self._load()
        self._consumed = await self._writer.consumed(
            [Partition(topic, self._number) for topic in (topics.REQUESTS, topics.STATUS)]
        )
        if next(reversed(self._engine.partition_state.signers), None) not in (
            None,
            self._context.signer.key.public,
        ):
            await self._succeed_former_key()
        is_of_system = self._context.installation.partition_of(SYSTEM) == self._number
        if is_of_system and self._context.first_documents and not self._world().configuration.revision:
            await self._intake.configure_first(self._world())
        try:
            with exporting(self._samples):
                await self._work()
        finally:
            self._pacing.forget(self._number, self._engine.partition_state.apps)

    def _samples(self) -> Iterator[Sample]:
        partition_state, world = self._engine.partition_state, self._world()
        yield from metrics.partition_samples(self._number, partition_state, world)
        for app in world.configuration.subscribers:
            if self._context.installation.partition_of(app) == self._number:
                yield from metrics.subscription_samples(partition_state.app(app), world)

    async def _work(self) -> None:
        async with self._context.installation.bus.reader(dict(self._consumed)) as reader:
            at_start = await reader.ends()
            while True:
                records = await self._next_records(reader) if self._adopted >= 0 else []
                now = datetime.now(UTC)
                is_behind = any(reader.positions[partition] < end for partition, end in at_start.items())
                # Nothing is overdue merely because we were away, were paused, or our clock jumped.
                if is_behind or abs(now - self._last_seen) > _STALL:
                    self._listening_since = now
                self._last_seen = now
                if Partition(topics.STATUS, self._number) in reader.missed:
                    self._make_up_for_lost_statuses(reader)
                await self._decide(records)
                await self._backlog.note_batch(reader, len(records), now)
                # A steady trickle costs the brokers a transaction for each record, unless it may gather.
                # With few apps under way nothing would: their next records wait for what we commit.
                is_trickle = 0 < len(records) < LARGE_BATCH <= len(self._restless)
                if is_trickle and not self._prompt_commits.take():
                    await asyncio.sleep(self._prompt_commits.seconds_per_turn)

    def _make_up_for_lost_statuses(self, reader: Reader) -> None:
        """The gap is passed in the commit that asks the agents again, so a crash before it finds it anew."""
        structlog.get_logger().warning("statuses expired unread, so asking again", partition=self._number)
        reader.missed, self._listening_since = frozenset(), datetime.now(UTC)
        status, world = Partition(topics.STATUS, self._number), self._world()
        self._consumed[status] = reader.positions[status]
        for app in self._engine.partition_state.apps:
            if time.monotonic() >= self._quarantine.get(app, 0):
                with self._suspecting(app):
                    self._engine.note_lost_statuses(app, world)

    async def _load(self) -> None:
        installation, journal = self._context.installation, Partition(topics.JOURNAL, self._number)
        self._engine.partition_state = partition_state = (await latest_states(installation, [self._number]))[
            self._number
        ]
        async with journal_reader(installation, {journal: partition_state.offset}) as reader:
            async for record in reader.drain():
                await self._pacing.let_others_run()
                self._unsaved_entries += replay(installation, partition_state, record) is not None
            partition_state.offset = reader.positions[journal]
        await self._shared_state.caught_up()
        self._announced = {app: dict(versions) for app, versions in self._world().versions.items()}
        structlog.get_logger().info(
            "took a partition",
            partition=self._number,
            apps=len(partition_state.apps),
            replayed=self._unsaved_entries,
        )

    async def _succeed_former_key(self) -> None:
        """Afterwards nobody needs that key. The checkpoint comes last, so a crash starts this over."""
        configuration = self._world().configuration
        await self._transaction.route(self._context.installation, self._number, configuration)
        await self._transaction.commit(self._writer, self._consumed)
        orders = await orders_signed_anew(self._context, self._engine.partition_state, configuration)
        for message in orders:
            self._transaction.add(message)
        self._announced = {}
        await self._commit_checkpoint()
        structlog.get_logger().info("signed with a new key", partition=self._number, orders=len(orders))

    async def _next_records(self, reader: Reader) -> list[Record]:
        """Gives none when something else is due, the configuration has changed or a bulletin has come."""
        due = min([self._next_checkpoint(), *self._turns.values()])
        longest = TICK_SECONDS if self._restless else 10 * TICK_SECONDS
        polling = asyncio.ensure_future(
            reader.poll(max(_SHORTEST_POLL, min(longest, due - time.monotonic())))
        )
        revised = asyncio.ensure_future(self._shared_state.changed(self._adopted, self._bulletins_heard))
        try:
            await asyncio.wait([polling, revised], return_when=asyncio.FIRST_COMPLETED)
            return polling.result() if polling.done() else []
        finally:
            polling.cancel()
            revised.cancel()
            await asyncio.gather(polling, revised, return_exceptions=True)

    async def _decide(self, records: list[Record]) -> None:
        asked, told = await self._take(records)
        world = self._world()
        if is_revised := world.configuration.revision > self._adopted:
            asked |= self._engine.partition_state.apps.keys()
        if self._bulletins_heard != self._shared_state.bulletins_heard:
            self._bulletins_heard = self._shared_state.bulletins_heard
            under_way = {name: one.rollouts for name, one in world.products.items() if one.rollouts}
            told |= {*under_way, *(app for some in under_way.values() for one in some for app in one.members)}
            told |= {app for app, one in self._posted.items() if one.standings}
        began = time.monotonic()
        await self._advance_those_due(asked, told, world)
        if self._context.installation.partition_of(SYSTEM) == self._number and self._next_hold_check <= began:
            self._next_hold_check = began + TICK_SECONDS
            self._engine.note_holds(world)
            self._transaction.collect()
        if is_revised:
            self._adopted = world.configuration.revision
            self._transaction.post(
                topics.REPLIES, SYSTEM, RevisionAdopted(partition=self._number, revision=self._adopted)
            )
        self._intake.reply()
        await self._transaction.route(self._context.installation, self._number, world.configuration)
        if records or not self._transaction.is_empty:
            self._unsaved_entries += await self._transaction.commit(self._writer, self._consumed)
        if records:
            self._pacing.note_input()
        if time.monotonic() >= self._next_checkpoint():
            await self._commit_checkpoint()

    async def _take(self, records: list[Record]) -> tuple[set[str], set[str]]:
        """Gives the apps that had a request, and those that had a status."""
        asked, told = set[str](), set[str]()
        world = self._world()
        for record, is_verified in verified_ahead(records, world.configuration.cluster_by_key):
            await self._pacing.let_others_run()
            self._consumed[record.partition] = record.offset + 1
            if (record.partition, record.offset) in self._quarantine:
                self._intake.refuse(
                    record, Unacceptable("fault", "the coordinator failed on it; see its log")
                )
                continue
            is_status = record.partition.topic == topics.STATUS
            with self._suspecting((record.partition, record.offset)):
                app = await self._intake.take(record, world if is_status else self._world(), is_verified)
            if app:
                (told if is_status else asked).add(app)
            # A status changes nothing of the world, and the whole batch was there before it was taken.
            world = world if is_status else self._world()
        return asked, told

    async def _advance_those_due(self, asked: set[str], told: set[str], world: World) -> None:
        """All that follows from a request or a revision is committed with it. Other news may gather."""
        known = self._engine.partition_state.apps.keys()
        for app in (told & known) - asked - self._turns.keys():
            self._turns[app] = self._pacing.take_turn(app)
        now = time.monotonic()
        due = {app for app, turn in self._turns.items() if turn <= now}
        is_tick = now >= self._next_tick
        for app in (asked & known) | due | (self._restless if is_tick else set()):
            await self._pacing.let_others_run()
            await self._advance(app, world)
        if is_tick:
            self._next_tick = self._pacing.next_tick()

    async def _advance(self, app: str, world: World) -> None:
        self._restless.add(app)
        self._turns.pop(app, None)
        began, chain = time.thread_time(), self._engine.partition_state.chain(app)
        position = chain.position
        if time.monotonic() >= self._quarantine.get(app, 0):
            await self._ask_rules(app, world)
        seconds, is_idle = time.thread_time() - began, chain.position == position
        self._pacing.note_look(app, seconds if is_idle else None, is_restless=app in self._restless)
        if not is_idle and self._pacing.may_have_grown(app, seconds):
            await self._advance(app, world)

    async def _ask_rules(self, app: str, world: World) -> None:
        state = self._engine.partition_state.apps[app]
        with self._suspecting(app):
            await self._intake.advance(app, world)
            if not is_restless(state, world.configuration):
                self._restless.remove(app)
        # Every reader goes through this topic, so it has only what `dependsOn` asks about.
        told = state.environments if app in world.configuration.needed_apps else {}
        versions = {name: one.current.version for name, one in told.items() if one.current}
        if versions != self._announced.get(app, {}):
            self._announced[app] = versions
            self._transaction.post(topics.VERSIONS, app, CurrentVersions(app=app, versions=versions))

        if has_bulletin(state, world.configuration):
            with self._suspecting(app):
                self._post(bulletin_of(state, world), world)

    def _post(self, bulletin: Bulletin, world: World) -> None:
        if bulletin != self._posted.get(bulletin.app):
            self._posted[bulletin.app] = bulletin
            mark = (world.configuration.epoch, self._engine.partition_state.chain(bulletin.app).position)
            self._transaction.post(topics.VERSIONS, bulletin.key, bulletin.model_copy(update={"mark": mark}))

    @contextmanager
    def _suspecting(self, suspect: Suspect) -> Iterator[None]:
        """One app or record that the rules cannot handle must not stop the partition's others."""
        try:
            yield
            self._transaction.collect()
        except TemporaryError:
            raise
        except Exception as error:
            about = {"app": suspect} if isinstance(suspect, str) else {"record": str(suspect)}
            structlog.get_logger().exception("could not decide", **about)
            metrics.FAULTS.inc()
            self._quarantine[suspect] = time.monotonic() + _QUARANTINE_SECONDS
            raise _Fault(f"{type(error).__name__} while deciding on {suspect}") from None

    def _world(self) -> World:
        world, partition_state = self._shared_state.world(), self._engine.partition_state
        return replace(
            world,
            # The owner of `_system` is ahead of what it has committed.
            configuration=max(
                world.configuration, partition_state.configuration, key=lambda one: one.revision
            ),
            admins=self._context.admins.keys(),
            listening_since=self._listening_since,
            read_until=self._backlog.read_until,
            journal_offset=partition_state.offset,
        )

    def _next_checkpoint(self) -> float:
        """If no more input comes."""
        every, pacing, last = self._context.checkpoint_every, self._pacing, self._saved_at
        times = [self._renew_at if self._engine.partition_state.chains else math.inf]
        if self._unsaved_entries >= every:
            times.append(pacing.next_checkpoint(last, in_a_lull=False))
        # A lull is a cheap moment to shorten what every command must replay. A small state is saved as soon
        # as that takes no more room than the entries that it spares them.
        if self._unsaved_entries >= min(every / _SOONER_IN_A_LULL, self._saved_bytes / _BYTES_PER_ENTRY):
            times.append(pacing.next_checkpoint(last, in_a_lull=True))
        return min(times)

    async def _commit_checkpoint(self) -> None:
        await self._pacing.let_others_run()
        partition_state = self._engine.partition_state
        partition_state.note_signer(self._context.signer.key.public, partition_state.offset)
        began, self._saved_bytes = time.thread_time(), 0
        for part in parts_of(partition_state, self._number):
            self._saved_bytes += len(part.content)
            self._transaction.post(topics.CHECKPOINTS, str(self._number), part, self._number)
        self._pacing.note_checkpoint(self._number, time.thread_time() - began)
        await self._transaction.commit(self._writer, self._consumed)
        self._unsaved_entries, self._saved_at = 0, time.monotonic()
        self._renew_at = self._saved_at + _RENEW_CHECKPOINT_SECONDS

"""Follows this cluster's topic of orders."""

import asyncio

import structlog

from towpath.agent.dispatcher import Dispatcher
from towpath.agent.features import ReceivedPromotion
from towpath.bus import topics
from towpath.bus.interface import Bus, Partition, Reader, Record
from towpath.bus.signatures import Refusals, Unacceptable, open_event
from towpath.model.errors import TemporaryError
from towpath.model.events.promotion import Promotion
from towpath.runtime.metrics import exporting, refusal_samples
from towpath.runtime.retry import backoff
from towpath.runtime.settings.process import Settings


class OrderReader:
    def __init__(self, settings: Settings, cluster: str, bus: Bus, dispatcher: Dispatcher) -> None:
        self._settings = settings
        self._cluster = cluster
        self._bus = bus
        self._dispatcher = dispatcher
        self._partition = Partition(topics.promotions(cluster))
        self._refusals = Refusals()
        self._last_error = ""

    async def follow(self) -> None:
        """Starts over after every error: that repeats no work, and survives a recreated topic."""
        with exporting(lambda: refusal_samples(self._refusals.counts)):
            for delay in backoff(longest=2):
                try:
                    await self._read()
                except TemporaryError as error:
                    if str(error) != self._last_error:
                        structlog.get_logger().warning("waiting for orders", cause=str(error))
                    self._last_error = str(error)
                await asyncio.sleep(delay)

    async def _read(self) -> None:
        while True:
            self._dispatcher.forget_notes()
            async with self._bus.reader({self._partition: 0}) as reader:
                await self._act_on(reader)

    async def _act_on(self, reader: Reader) -> None:
        while True:
            async for record in reader.drain():
                self._note(record)
            if reader.may_have_been_replaced():
                return
            self._dispatcher.act()
            self._last_error = ""
            for record in await reader.poll(reader.idle_seconds):
                self._note(record)

    def _note(self, record: Record) -> None:
        try:
            if record.value is None:
                self._note_tombstone(record)
            else:
                self._dispatcher.note(self._open(record))
        except Unacceptable as refusal:
            self._refusals.note(record, refusal)

    def _note_tombstone(self, record: Record) -> None:
        if not self._dispatcher.note_tombstone(record.key):
            raise Unacceptable("empty", "it has no value, and only a prepare can be deleted")

    def _open(self, record: Record) -> Promotion:
        settings = self._settings
        order = open_event(record, settings.installation, settings.coordinator_keys, [ReceivedPromotion]).data
        if order.target.cluster != self._cluster:
            raise Unacceptable("other-cluster", f"it is meant for the cluster {order.target.cluster}")
        if order.key != record.key:
            raise Unacceptable("wrong-key", f"it is stored under another key than its own, {order.key}")
        if order.deadline and order.deadline.tzinfo is None:
            raise Unacceptable("malformed", "its deadline has no time zone")
        return order

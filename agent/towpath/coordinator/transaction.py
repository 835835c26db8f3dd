"""What one transaction will hold: the engine's decisions as signed messages."""

import itertools
import logging
import secrets
from collections.abc import Iterable

import structlog
from structlog.typing import FilteringBoundLogger

from towpath.bus import topics
from towpath.bus.interface import Message, Offsets, Writer
from towpath.bus.signatures import Signer
from towpath.client.installation import BusInstallation
from towpath.client.journal.parts import stored_as
from towpath.coordinator import metrics, routes
from towpath.model.base import content_hash
from towpath.model.events import facts
from towpath.model.events.envelope import Payload
from towpath.model.events.facts import Fact
from towpath.model.events.products import ProductEnded
from towpath.model.events.requests import SYSTEM
from towpath.rules.config.configuration import Configuration
from towpath.rules.engine import Decided, Engine

_ROUTINE = (facts.TargetReported, facts.ChangesListed)


class Transaction:
    def __init__(self, signer: Signer, engine: Engine) -> None:
        self._signer, self._engine = signer, engine
        self._messages: list[Message] = []
        self._decided: list[Decided] = []
        self._orders: list[tuple[str, Message]] = []
        # Unlike the system's randomness, a count takes no call to the kernel for each entry.
        self._ids = map("{:032x}".format, itertools.count(secrets.randbits(127)))

    def add(self, message: Message) -> None:
        # The commit would refuse one that is too large as well, but could not say whose it was.
        message.destination(partitions=1 + (message.partition or 0))
        self._messages.append(message)

    def post(self, topic: str, key: str, data: Payload, partition: int | None = None) -> None:
        self.add(self._signer.message(topic, key, data, partition))

    def collect(self) -> None:
        """Takes what the engine has decided, and links each entry into its chain."""
        for decided in self._engine.entries:
            chain = self._engine.partition_state.chain(decided.key)
            event = self._signer.event(
                decided.fact,
                decided.key,
                id=next(self._ids),
                time=decided.at,
                position=chain.position + 1,
                previous=chain.head,
                revision=decided.revision,
                traceparent=decided.traceparent,
            )
            message = self._signer.seal(topics.JOURNAL, decided.key, event)
            self._messages += stored_as(message, self._signer)
            chain.position, chain.head = chain.position + 1, content_hash(message.value or b"")
        for cluster, key, promotion in self._engine.dispatches:
            order = Message(topics.promotions(cluster), key, None)
            if promotion:
                trace = promotion.release.traceparent
                ordered = self._signer.event(promotion, key, id=next(self._ids), traceparent=trace)
                order = self._signer.seal(order.topic, key, ordered)
                # Whichever route it takes, now or after a move.
                routes.placed(order, cluster, is_relayed=True).require_fitting()
            self._orders.append((cluster, order))
        for reported in self._engine.plan_reports:
            self.post(topics.REPLIES, reported.key, reported)
        self._decided += self._engine.entries
        self._engine.entries, self._engine.dispatches, self._engine.plan_reports = [], [], []

    async def route(self, installation: BusInstallation, number: int, configuration: Configuration) -> None:
        """Call it before each commit with orders, and after each revision. `number` is the partition's."""
        state, orders, self._orders = self._engine.partition_state, self._orders, []
        if state.orders_moved < configuration.last_move:
            self._messages += await routes.moved_orders(
                installation, number, configuration, state.orders_moved
            )
            state.orders_moved = configuration.last_move
        self._messages += await routes.deliverable(installation.bus, orders, configuration)

    def uncommitted(self, key: str) -> list[Fact]:
        return [one.fact for one in (*self._decided, *self._engine.entries) if one.key == key]

    @property
    def is_empty(self) -> bool:
        return not self._messages

    async def commit(self, writer: Writer, consumed: Offsets) -> int:
        """Gives the number of journal entries that it held."""
        assert not self._orders, "route() first"
        messages, decided, self._messages, self._decided = self._messages, self._decided, [], []
        with metrics.COMMIT_SECONDS.time():
            offsets = await writer.commit(messages, consumed)
        for message, offset in zip(messages, offsets, strict=True):
            if message.topic == topics.JOURNAL:
                self._engine.partition_state.offset = offset + 1
        _log_entries(decided)
        for one in (one for one in decided if type(one.fact) not in _ROUTINE):
            metrics.count(one, self._engine.partition_state.app(one.key))
        return len(decided)


def _log_entries(entries: Iterable[Decided]) -> None:
    """A log line for each journal entry that has been committed. Routine ones show at the level `debug`."""
    log = structlog.get_logger().bind()
    takes_routine = log.is_enabled_for(logging.DEBUG)
    for decided in entries:
        if takes_routine or type(decided.fact) not in _ROUTINE:
            _log_entry(log, decided)


def _log_entry(log: FilteringBoundLogger, decided: Decided) -> None:
    fact = decided.fact
    about = decided.request or (fact.release if isinstance(fact, facts.ReleaseAccepted) else fact)
    fields = {name: getattr(about, name, None) for name in ("app", "version", "environment", "target")}
    fields |= {} if decided.key == SYSTEM else {"app": decided.key}
    log = log.bind(**fields, traceparent=decided.traceparent)
    match fact:
        case facts.RequestAnswered(answer=answer):
            verdict = "accepted" if answer.accepted else "refused"
            log.info(verdict, by=fact.by, via=fact.via, answer=answer.message)
        case facts.RolloutOpened():
            log.info("rollout opened", kind=fact.kind)
        case facts.RolloutWaited() if fact.waits:
            log.info("rollout waiting", kind=fact.kind, gates=[wait.gate for wait in fact.waits])
        case facts.RolloutStarted():
            log.info("rollout started", kind=fact.kind)
        case facts.RolloutEnded() | ProductEnded():
            write = log.warning if fact.outcome == "failed" else log.info
            write(f"rollout {fact.outcome}", kind=fact.kind, detail=fact.message)
        case _:
            log.debug("journaled", type=fact.event_type)

"""Reads the journal from the bookmark on, and writes a notice for each Notification that asks for one."""

import asyncio
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, get_args

from towpath.bus import topics
from towpath.bus.interface import Partition, Reader, Record
from towpath.bus.signatures import KEY_HEADER
from towpath.client.journal.checkpoints import latest_states
from towpath.client.journal.parts import journal_reader
from towpath.client.journal.reading import next_in_chain
from towpath.client.roll_calls import COORDINATOR
from towpath.model.base import canonical_json, content_hash
from towpath.model.documents.notification import Bookmark, Notice, Occasion
from towpath.model.events import facts, products
from towpath.model.events.checks import CheckGiven
from towpath.model.events.envelope import Event
from towpath.model.events.requests import SYSTEM
from towpath.model.state.app import AppState
from towpath.model.state.rollout import Wait
from towpath.model.text.wording import counted, harmless
from towpath.rules.config.notifications import asks_for
from towpath.rules.gates.checks import check_command
from towpath.rules.partition import PartitionState
from towpath.rules.world import World
from towpath.server.follower import Place, SharedFollower
from towpath.server.notifications.topic import NotificationTopic, QueuedNotice
from towpath.views.history.events import HistoryEvent
from towpath.views.history.narrator import Narrator
from towpath.views.status.clusters import view_coordinator
from towpath.views.why.findings import evidence

LONGEST_LINE = 500
_MOST_DETAILS = 10
_COPIED = {"app", "version", "environment", "target", "by", "chain", "position"}
STALE_AFTER = timedelta(days=1)
_LOOK_SECONDS = 1.0
_BOOKMARK_SECONDS = 10.0
_POSTED_AT_ONCE = 100
_WAITS = facts.RolloutWaited | products.ProductWaited
_ENDS_A_WAIT = (
    facts.RolloutStarted | facts.RolloutEnded | products.ProductApprovalsVoided | products.ProductEnded
)


class DatedNotice(NamedTuple):
    id: str
    time: datetime
    notice: Notice
    traceparent: str | None = None


def _news_id(*cause: object) -> str:
    """Whichever server meets the same cause gives it the same id."""
    return content_hash(canonical_json(cause))[:32]


def _one_line(text: str) -> str:
    """A line break would let a reason pose as a further line of ours."""
    line = harmless(" ".join(text.split()))
    return line if len(line) <= LONGEST_LINE else line[:LONGEST_LINE] + "…"


class NoticeWriter:
    def __init__(self, states: Mapping[str, AppState]) -> None:
        """`states` are those before the first entry that it is given."""
        self._narrator = Narrator(states)
        self._awaiting_approval = {
            (app, rollout.id)
            for app, state in states.items()
            for rollout in (state.product or state).open_rollouts()
            if _approval_among(rollout.waits)
        }
        self._asked = {
            (app, rollout.version, rollout.environment): set(names)
            for app, state in states.items()
            for rollout in state.open_rollouts()
            if (names := _checks_due(rollout.waits))
        }

    def news_in(self, event: Event[facts.Fact]) -> Iterator[DatedNotice]:
        """Give it every entry of a chain, in order."""
        approval, checks = self._newly_awaited(event), self._newly_asked(event)
        for index, told in enumerate(self._narrator.tell(event)):
            for name in checks:
                yield DatedNotice(
                    _news_id(event.id, name), event.time, _asking(told, name), event.traceparent
                )
            if approval:
                look = f"towpath diff {told.app} {told.version} --env {told.environment}"
                look += " --removal" if getattr(event.data, "kind", None) == "remove" else ""
                notice = _notice(told, event="approval", next=list(dict.fromkeys([look, approval.remedy])))
            elif told.event in get_args(Occasion):
                notice = _notice(
                    told,
                    event=told.event,
                    check=told.check and told.check.name,
                    **_about_ending(event.data, told),
                )
            else:
                continue
            yield DatedNotice(_news_id(event.id, index), event.time, notice, event.traceparent)

    def _newly_awaited(self, event: Event[facts.Fact]) -> Wait | None:
        """Approvers are called once, and not again whenever another gate moves or one of them answers."""
        fact = event.data
        if not isinstance(fact, _WAITS | _ENDS_A_WAIT):
            return None
        rollout = (event.subject or "", fact.rollout)
        wait = _approval_among(fact.waits) if isinstance(fact, _WAITS) else None
        if wait is None:
            self._awaiting_approval.discard(rollout)
        elif rollout not in self._awaiting_approval:
            self._awaiting_approval.add(rollout)
            return wait
        return None

    def _newly_asked(self, event: Event[facts.Fact]) -> list[str]:
        """Each check is asked for once in a rollout, and again only if it has passed and no longer counts."""
        fact = event.data
        if not isinstance(fact, CheckGiven | facts.RolloutWaited | facts.RolloutStarted | facts.RolloutEnded):
            return []
        visit = (event.subject or "", fact.version, fact.environment)
        asked = self._asked.get(visit, set())
        if isinstance(fact, CheckGiven):
            # Whoever has failed it needs no call to look at it.
            if fact.result.passed:
                asked.discard(fact.name)
            elif visit in self._asked:
                asked.add(fact.name)
        elif isinstance(fact, facts.RolloutWaited):
            if new := [name for name in _checks_due(fact.waits) if name not in asked]:
                self._asked[visit] = {*asked, *new}
            return new
        elif fact.kind == "release":
            self._asked.pop(visit, None)
        return []


def _approval_among(waits: list[Wait]) -> Wait | None:
    """For its members, a product calls the approvers once."""
    if any(wait.gate == "product" for wait in waits):
        return None
    return next((wait for wait in waits if wait.gate == "approval" and wait.needs_person), None)


def _checks_due(waits: list[Wait]) -> tuple[str, ...]:
    """None before the release has passed the earlier environments, where a test would look for it."""
    is_early = any(wait.gate == "after" for wait in waits)
    return () if is_early else next((wait.checks for wait in waits if wait.checks), ())


def _asking(told: HistoryEvent, name: str) -> Notice:
    app, version, environment = told.app or "", told.version or "", told.environment or ""
    asking = told.model_copy(update={"summary": f"{app} {version} needs the check {name} in {environment}"})
    return _notice(asking, event="check", check=name, next=[check_command(app, version, environment, name)])


def _about_ending(fact: facts.Fact, event: HistoryEvent) -> dict[str, list[str]]:
    if not isinstance(fact, facts.RolloutEnded | products.ProductEnded) or fact.outcome != "failed":
        return {}
    look = f"why {event.app} {fact.version}" if fact.kind == "release" else f"status {event.app}"
    found = evidence(fact.problems) if isinstance(fact, facts.RolloutEnded) else []
    details = [*found, *fact.notes]
    if len(details) > _MOST_DETAILS:
        # The notes say what was rolled back, which matters more than a tenth problem.
        notes = fact.notes[: _MOST_DETAILS // 2]
        kept = found[: _MOST_DETAILS - len(notes) - 1]
        details = [*kept, *notes, f"and {counted(len(details) - len(kept) - len(notes), 'more line')}"]
    return {
        "details": list(map(_one_line, details)),
        "next": [f"towpath {look} --env {fact.environment}"],
    }


def _notice(told: HistoryEvent, **fields: Any) -> Notice:
    copied = {name: getattr(told, name) for name in _COPIED}
    return Notice(summary=_one_line(told.summary), reason=_one_line(told.reason), **copied, **fields)


class NoticeProducer:
    """It has a reader of its own: an entry is told against the state before it, which the fleet has left."""

    def __init__(
        self, journal: SharedFollower, topic: NotificationTopic, start: Place, silent_after: timedelta
    ) -> None:
        self._journal, self._topic, self._start = journal, topic, start
        self._silences = Silences(topic.bookmark.silent if topic.bookmark else (), silent_after)
        self._partition_states: dict[int, PartitionState] = {}
        self._vouched: dict[int, dict[str, int]] = {}
        self._reporter = NoticeWriter({})
        self._written_at = self._looked_at = time.monotonic()

    async def run(self) -> None:
        await self._go_back()
        starts = {
            Partition(topics.JOURNAL, number): one.offset for number, one in self._partition_states.items()
        }
        async with journal_reader(self._journal.installation, starts) as reader:
            # One bookmark for the whole backlog, as it also confirms what a predecessor left half written.
            await self._write(
                [news async for record in reader.drain() for news in self._read(record)], reader
            )
            while True:
                news = [one for record in await reader.poll(_LOOK_SECONDS) for one in self._read(record)]
                if time.monotonic() - self._looked_at >= _LOOK_SECONDS:
                    self._looked_at = time.monotonic()
                    news += self._silences.news_in(self._journal.follower.world())
                is_due = time.monotonic() - self._written_at >= _BOOKMARK_SECONDS
                if news or (is_due and self._bookmark(reader) != self._topic.bookmark):
                    await self._write(news, reader)

    async def _go_back(self) -> None:
        installation = self._journal.installation
        latest = await latest_states(installation, self._start)
        self._vouched = {number: dict(partition_state.signers) for number, partition_state in latest.items()}
        overtaken = {number: at for number, at in self._start.items() if latest[number].offset > at}
        self._partition_states = latest | (
            await latest_states(installation, overtaken, overtaken) if overtaken else {}
        )
        states = {app: state for one in self._partition_states.values() for app, state in one.apps.items()}
        self._reporter = NoticeWriter(states)
        for partition_state in self._partition_states.values():
            partition_state.apps = {}

    def _read(self, record: Record) -> Iterator[DatedNotice]:
        number, signer = record.partition.number, record.headers.get(KEY_HEADER, "")
        believing = self._journal.installation
        if record.offset < self._vouched[number].get(signer, 0):
            believing = replace(believing, coordinator_keys=[signer])
        if event := next_in_chain(believing, self._partition_states[number], record):
            is_new = record.offset >= self._start[number] and datetime.now(UTC) - event.time < STALE_AFTER
            yield from (news for news in self._reporter.news_in(event) if is_new)

    def _bookmark(self, reader: Reader) -> Bookmark:
        offsets = {partition.number: offset for partition, offset in reader.positions.items()}
        return Bookmark(offsets=offsets, silent=sorted(self._silences.told))

    async def _write(self, news: list[DatedNotice], reader: Reader) -> None:
        await self._journal.caught_up([SYSTEM])
        configuration = self._journal.follower.configuration
        notices = [
            QueuedNotice(name, *one)
            for one in news
            for name, document in configuration.notifications.items()
            if asks_for(document.spec, one.notice, configuration)
        ]
        for first in range(0, len(notices), _POSTED_AT_ONCE):
            async with asyncio.TaskGroup() as tasks:
                for queued in notices[first : first + _POSTED_AT_ONCE]:
                    tasks.create_task(self._topic.add(queued))
        await self._topic.seen(await self._topic.post(self._bookmark(reader)))
        self._written_at = time.monotonic()


class Silences:
    """Clusters, and the coordinator, that fall silent or are heard again. The journal has nothing of that."""

    def __init__(self, told: Iterable[str], patience: timedelta) -> None:
        self.told = set(told)
        self._patience = patience.total_seconds()
        # Counted while we are on the bus ourselves, so that after its outage the agents have time to return.
        self._since: dict[str, float] = {}

    def news_in(self, world: World) -> Iterator[DatedNotice]:
        """A cluster that is suspended, or whose agent has yet to be installed, is not missed."""
        active = (name for name, one in world.configuration.clusters.items() if not one.spec.suspended)
        expected = {name for name in (*active, COORDINATOR) if name in world.sightings}
        troubles = dict.fromkeys(sorted(name for name in expected if _is_silent(name, world)))
        now = time.monotonic()
        self._since = {name: self._since.get(name, now) for name in troubles}
        self.told &= expected
        for name in sorted(self.told - troubles.keys()):
            self.told.remove(name)
            yield _news(name, _return(name), world)
        for name in troubles:
            if name not in self.told and now - self._since[name] >= self._patience:
                self.told.add(name)
                yield _news(name, _silence(name, world), world)


def _is_silent(name: str, world: World) -> bool:
    return (
        not world.sightings[name].is_recent(world.now) if name == COORDINATOR else bool(world.silence(name))
    )


def _silence(name: str, world: World) -> Notice:
    if name != COORDINATOR and (silence := world.silence(name)):
        return Notice(event="silent", summary=_one_line(silence.cause), next=[silence.remedy], cluster=name)
    trouble = view_coordinator(world.sightings[name], world.now).trouble
    return Notice(event="silent", summary=trouble, next=["start one"])


def _return(name: str) -> Notice:
    if name == COORDINATOR:
        return Notice(event="heard", summary="a coordinator is heard again")
    return Notice(event="heard", summary=f"the agent of {name} is heard again", cluster=name)


def _news(name: str, notice: Notice, world: World) -> DatedNotice:
    return DatedNotice(
        _news_id(notice.event, name, world.sightings[name].sent.isoformat()), world.now, notice
    )

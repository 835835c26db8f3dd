"""Who is alive and what is current elsewhere: the two compacted topics that every partition needs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from towpath.bus import topics
from towpath.bus.interface import Message, Partition, Record
from towpath.bus.signatures import KEY_HEADER, Refusals, Signer, Unacceptable, open_event
from towpath.client.installation import BusInstallation
from towpath.client.roll_calls import (
    COORDINATOR,
    HEARTBEATS,
    FoundRollCall,
    last_roll_call,
    roll_call_messages,
)
from towpath.model.events.discovery import FEED_KEYS, FeedChecked
from towpath.model.events.roll_call import ROLL_CALL_KEYS
from towpath.model.events.status import Heartbeat
from towpath.model.state.app import CurrentVersions
from towpath.model.state.product import Bulletin
from towpath.rules.auth.access import principal_for
from towpath.rules.config.configuration import Configuration
from towpath.rules.world import CLOCK_TOLERANCE, Sighting

PRESENCE = (HEARTBEATS, Partition(topics.VERSIONS))
LARGE_FLEET = 200
_BETWEEN_LOOKS = timedelta(seconds=1)
_MARGIN = timedelta(seconds=10)
"""For the next look, the longest poll, and passing a sighting on to those who follow through a server."""


@dataclass
class Presence:
    sightings: dict[str, Sighting] = field(default_factory=dict)
    """By the key of each heartbeat, and under COORDINATOR."""
    versions: dict[str, dict[str, str]] = field(default_factory=dict)
    feeds: dict[str, FeedChecked] = field(default_factory=dict)
    """By their keys."""
    products: dict[str, Bulletin] = field(default_factory=dict)
    members: dict[str, Bulletin] = field(default_factory=dict)
    bulletins_heard: int = 0

    def hear(self, bulletin: Bulletin) -> None:
        """Its mark and not its time tells a replay, since the next coordinator's clock may be behind."""
        last = self.members.get(bulletin.app)
        if last is None or last.mark <= bulletin.mark:
            self.bulletins_heard += 1
            self.members[bulletin.app] = bulletin
            if bulletin.last_rollout:
                self.products[bulletin.app] = bulletin


class _Unverified(NamedTuple):
    record: Record
    heard: datetime | None
    """None if it was read as part of the past."""
    due: datetime


class BusPresence(Presence):
    """In a large fleet, a heartbeat that only repeats the last one is left for the next roll call to confirm.

    It counts for nothing until then. It waits half its interval at the most, and only while the last one
    keeps its cluster present, so waiting never changes whether a cluster is silent.
    """

    def __init__(self, installation: BusInstallation, refusals: Refusals | None) -> None:
        super().__init__()
        self._installation = installation
        self._refusals = refusals
        self._versions_at: dict[str, datetime] = {}
        self._feeds_at: dict[str, datetime] = {}
        self.feeds_heard: dict[str, datetime] = {}
        self.position = 0
        """In `heartbeats`: it has taken all before."""
        self._seen_at: dict[str, datetime] = {}
        self._unverified: dict[str, _Unverified] = {}
        self._looked_at = datetime.now(UTC)
        self._has_roll_calls = False

    def is_news(self, key: str, since: datetime) -> bool:
        """Its sighting has changed since then."""
        return self._seen_at[key] >= since

    def take(self, records: Iterable[Record], configuration: Configuration, *, are_live: bool) -> None:
        now, records = datetime.now(UTC), list(records)
        if last := next((one for one in reversed(records) if one.partition == HEARTBEATS), None):
            self.position = last.offset + 1
        roll_call = last_roll_call(self._installation, records)
        self._has_roll_calls |= roll_call is not None
        records = [one for one in records if not _is_roll_call(one)]
        if are_live:
            self._take_live(records, configuration, now)
            if roll_call and self._unverified:
                self._confirm(roll_call, configuration, now)
        else:
            self._take_past(records, roll_call, configuration, now)
        if abs(now - self._looked_at) >= _BETWEEN_LOOKS:
            self._looked_at = now
            self._verify([key for key, one in self._unverified.items() if one.due <= now], configuration, now)

    def roll_call(self, signer: Signer, configuration: Configuration) -> list[Message]:
        self._verify(list(self._unverified), configuration, datetime.now(UTC))
        sightings = {key: one for key, one in self.sightings.items() if _is_known(key, configuration)}
        feeds = [(one, self._feeds_at[key]) for key, one in self.feeds.items()]
        return roll_call_messages(signer, self.position, sightings, feeds)

    def _take_live(self, records: Sequence[Record], configuration: Configuration, now: datetime) -> None:
        is_large = self._has_roll_calls and len(self.sightings) >= LARGE_FLEET
        for record in records:
            last = None
            if is_large and record.partition == HEARTBEATS:
                self._verify(self._unverified.keys() & {record.key}, configuration, now)
                last = self.sightings.get(record.key)
            if last and (due := _due(last, [record], now)):
                self._unverified[record.key] = _Unverified(record, now, due)
            else:
                self._take_one(record, configuration, now, heard=now)

    def _take_past(
        self,
        records: Sequence[Record],
        roll_call: FoundRollCall | None,
        configuration: Configuration,
        now: datetime,
    ) -> None:
        self._verify(list(self._unverified), configuration, now)
        called = self._take_roll_call(roll_call, configuration, now) if roll_call else {}
        by_key: defaultdict[tuple[Partition, str], list[Record]] = defaultdict(list)
        for record in records:
            if not roll_call or record.partition != HEARTBEATS or record.offset >= roll_call.offset:
                by_key[record.partition, record.key].append(record)
        for (partition, key), some in by_key.items():
            last = called.get(key) if partition == HEARTBEATS and len(called) >= LARGE_FLEET else None
            if last and (due := _due(last, some, now)):
                self._unverified[key] = _Unverified(some[-1], None, due)
                continue
            # Only the last word that verifies is taken: the newest segment is never compacted.
            heard: set[str | None] = set()
            for record in reversed(some):
                signer = record.headers.get(KEY_HEADER)
                if signer not in heard and self._take_one(record, configuration, now, heard=None):
                    heard.add(signer)

    def _take_roll_call(
        self, roll_call: FoundRollCall, configuration: Configuration, now: datetime
    ) -> dict[str, Sighting]:
        for report, time in roll_call.content.feeds:
            if _keys_of_discovery(report.by, configuration):
                self._note_feed(report, time)
        keys = [key for key in roll_call.content.senders if _is_known(key, configuration)]
        for key in keys:
            self._see(key, *roll_call.heartbeat_of(key), now, heard=None)
        return {key: self.sightings[key] for key in keys}

    def _confirm(self, roll_call: FoundRollCall, configuration: Configuration, now: datetime) -> None:
        for key in [key for key, one in self._unverified.items() if one.record.offset < roll_call.offset]:
            if key in roll_call.content.senders:
                (heartbeat, sent), last = roll_call.heartbeat_of(key), self.sightings[key]
                if sent > last.sent and heartbeat == last.heartbeat:
                    self._see(key, last.heartbeat, sent, now, self._unverified.pop(key).heard)
                    continue
            self._verify([key], configuration, now)

    def _verify(self, keys: Iterable[str], configuration: Configuration, now: datetime) -> None:
        for record, heard, _ in map(self._unverified.pop, keys):
            self._take_one(record, configuration, now, heard)

    def _take_one(
        self, record: Record, configuration: Configuration, now: datetime, heard: datetime | None
    ) -> bool:
        try:
            if record.partition.topic == topics.VERSIONS:
                self._take_versions(record)
            elif record.key.startswith(FEED_KEYS):
                self._take_feed(record, configuration)
            else:
                self._see(record.key, *self._open_heartbeat(record, configuration), now, heard)
        except Unacceptable as refusal:
            if self._refusals:
                self._refusals.note(record, refusal)
            return False
        return True

    def _take_versions(self, record: Record) -> None:
        if record.key.endswith("/bulletin"):
            self.hear(self._installation.open(record, [Bulletin]).data)
            return
        event = self._installation.open(record, [CurrentVersions])
        if _is_newer(event.time, self._versions_at.get(event.data.app)):
            self._versions_at[event.data.app], self.versions[event.data.app] = event.time, event.data.versions

    def _take_feed(self, record: Record, configuration: Configuration) -> None:
        keys = _keys_of_discovery(record.key.removeprefix(FEED_KEYS).partition("/")[0], configuration)
        event = open_event(record, self._installation.name, keys, [FeedChecked])
        if event.data.key != record.key:
            raise Unacceptable("other-cluster", f"{record.key} holds a report by {event.data.by}")
        self._note_feed(event.data, event.time)

    def _note_feed(self, report: FeedChecked, time: datetime) -> None:
        if _is_newer(time, self._feeds_at.get(key := report.key)):
            self._feeds_at[key], self.feeds_heard[key], self.feeds[key] = time, datetime.now(UTC), report

    def _open_heartbeat(self, record: Record, configuration: Configuration) -> tuple[Heartbeat, datetime]:
        if record.key == COORDINATOR:
            event = self._installation.open(record, [Heartbeat])
        else:
            cluster = configuration.clusters.get(record.key.partition("/")[0])
            event = open_event(
                record, self._installation.name, cluster.spec.keys if cluster else (), [Heartbeat]
            )
        if (event.data.key or COORDINATOR) != record.key:
            raise Unacceptable("other-cluster", f"{record.key} sent a heartbeat for {event.data.cluster}")
        return event.data, event.time

    def _see(
        self, key: str, heartbeat: Heartbeat, sent: datetime, now: datetime, heard: datetime | None
    ) -> None:
        last = self.sightings.get(key)
        if _is_newer(sent, last.sent if last else None):
            # Heartbeats of the past are skipped, so one of those continues no unbroken run.
            sighting = Sighting(heartbeat, sent, heard or min(now, sent))
            self.sightings[key], self._seen_at[key] = sighting.after(last if heard else None), now


def _is_roll_call(record: Record) -> bool:
    return record.key.startswith(ROLL_CALL_KEYS) and record.partition == HEARTBEATS


def _is_known(key: str, configuration: Configuration) -> bool:
    return key == COORDINATOR or key.partition("/")[0] in configuration.clusters


def _keys_of_discovery(name: str, configuration: Configuration) -> Sequence[str]:
    sender = configuration.identities.get(name)
    return sender.spec.keys if sender and principal_for(sender).has_role("discover") else ()


def _due(last: Sighting, records: Sequence[Record], now: datetime) -> datetime | None:
    """Until when these may wait to be verified, if they may. Bytes that differ in any way are news."""
    beat = last.heartbeat
    due = now + beat.interval / 2
    if not (beat.cluster and last.is_on_time and last.is_recent(due + _MARGIN)):
        return None
    same = b'"data":%b}' % beat.__pydantic_serializer__.to_json(beat, exclude_none=True)
    return due if all(one.value and one.value.endswith(same) for one in records) else None


def _is_newer(time: datetime, last: datetime | None) -> bool:
    """A replay is not. But a word from a clock that ran far ahead must not outrank all that follow it."""
    return last is None or time > last or (time < last and last > datetime.now(UTC) + CLOCK_TOLERANCE)

"""Roll calls: to `heartbeats` what checkpoints are to the journal. They stand in that topic itself."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from towpath.bus import topics
from towpath.bus.interface import Message, Partition, Record
from towpath.bus.signatures import Signer, Unacceptable
from towpath.client.installation import BusInstallation
from towpath.model.events.discovery import FeedChecked
from towpath.model.events.roll_call import ROLL_CALL_KEYS, RollCall, RollCallPart
from towpath.model.events.status import Heartbeat
from towpath.model.events.storage import pieces_of, text_in
from towpath.rules.config.configuration import Configuration
from towpath.rules.world import Sighting

HEARTBEATS = Partition(topics.HEARTBEATS)
COORDINATOR = "_coordinator"
_FEWEST_BETWEEN = 50
_FURTHER_BACK = 4


def records_between(configuration: Configuration) -> int:
    """How many heartbeats a roll call is due after. It depends on the fleet's size, and not on its rate."""
    return max(_FEWEST_BETWEEN, len(configuration.clusters) // 4)


def roll_call_messages(
    signer: Signer,
    offset: int,
    sightings: Mapping[str, Sighting],
    feeds: Iterable[tuple[FeedChecked, datetime]],
) -> list[Message]:
    places: dict[tuple[object, ...], int] = {}
    heartbeats: list[Heartbeat] = []
    senders = {}
    for key, sighting in sightings.items():
        beat = sighting.heartbeat
        content = (beat.version, beat.interval, beat.trouble, beat.stands_by_for, beat.is_on_bus, *beat.holds)
        if (place := places.setdefault(content, len(places))) == len(heartbeats):
            heartbeats.append(beat.model_copy(update={"cluster": None, "boot": None}))
        senders[key] = place, beat.boot, sighting.sent
    roll_call = RollCall(heartbeats=heartbeats, senders=senders, feeds=list(feeds))
    pieces, now = pieces_of(roll_call.model_dump_json(exclude_none=True).encode()), datetime.now(UTC)
    return [
        signer.seal(topics.HEARTBEATS, key, signer.event(part, key, time=now))
        for index, piece in enumerate(pieces)
        for key in [f"{ROLL_CALL_KEYS}{index}"]
        for part in [RollCallPart(offset=offset, index=index, count=len(pieces), content=piece)]
    ]


@dataclass(frozen=True)
class FoundRollCall:
    offset: int
    pieces: list[str]

    @cached_property
    def content(self) -> RollCall:
        return RollCall.model_validate_json(text_in(self.pieces))

    def heartbeat_of(self, key: str) -> tuple[Heartbeat, datetime]:
        place, boot, sent = self.content.senders[key]
        cluster = None if key == COORDINATOR else key.partition("/")[0]
        return self.content.heartbeats[place].model_copy(update={"cluster": cluster, "boot": boot}), sent


def last_roll_call(installation: BusInstallation, records: Sequence[Record]) -> FoundRollCall | None:
    """The last whole one. One that is replayed sums up less, which only leaves more to read."""
    pieces: defaultdict[tuple[datetime, int], dict[int, str]] = defaultdict(dict)
    for record in reversed(records):
        if record.partition != HEARTBEATS or not record.key.startswith(ROLL_CALL_KEYS):
            continue
        try:
            event = installation.open(record, [RollCallPart])
        except Unacceptable:
            continue
        part = event.data
        (found := pieces[event.time, part.offset])[part.index] = part.content
        if len(found) == part.count and part.offset <= record.offset:
            return FoundRollCall(part.offset, [found[index] for index in sorted(found)])
    return None


async def likely_start(installation: BusInstallation, configuration: Configuration) -> int:
    """From here on there is usually a roll call, and all that it does not sum up."""
    end = (await installation.bus.ends([HEARTBEATS]))[HEARTBEATS]
    return max(0, end - records_between(configuration) * 3 // 2)


async def since_roll_call(installation: BusInstallation, start: int, records: list[Record]) -> list[Record]:
    """Goes further back than `start`, where these begin, until a roll call sums up the rest."""
    step = _FEWEST_BETWEEN + len(records)
    while start and not ((found := last_roll_call(installation, records)) and found.offset >= start):
        until, start = start, found.offset if found else max(0, start - step)
        async with installation.bus.reader({HEARTBEATS: start}) as reader:
            earlier = [one async for one in reader.drain({HEARTBEATS: until}) if one.offset < until]
        records, step = earlier + records, step * _FURTHER_BACK
    return records

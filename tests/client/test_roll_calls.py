"""What a reader of the heartbeats costs, and that roll calls change nothing of what it concludes."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest

from tests.coordinator.conftest import bus_url, document, hub  # noqa: F401
from tests.support.waiting import PATIENCE
from towpath.bus import signatures, topics
from towpath.bus.interface import Record
from towpath.bus.keys import PrivateKey
from towpath.bus.signatures import SIGNATURE_HEADER, Refusals, Signer
from towpath.client import presence as presence_module
from towpath.client.bus_follower import follow
from towpath.client.installation import BusInstallation
from towpath.client.presence import BusPresence
from towpath.client.roll_calls import COORDINATOR, HEARTBEATS, last_roll_call
from towpath.model.events.status import Heartbeat
from towpath.rules.config.configuration import Configuration
from towpath.rules.world import World

NAMES = [f"store-{number}" for number in range(4)]


def beats(hub, cluster, times, **fields):  # noqa: F811
    beat = Heartbeat(cluster=cluster, boot=3, version="0", interval="1h", **fields)
    return [hub.signer(cluster).message(topics.HEARTBEATS, cluster, beat) for _ in range(times)]


async def test_a_command_reads_only_the_end_of_the_heartbeats_and_knows_what_came_before(hub, monkeypatch):  # noqa: F811
    await hub.bus.publish_all(beats(hub, "us", 1, holds=[{"reason": "stocktaking"}]))
    async with hub.bus.reader({HEARTBEATS: 0}) as reader, asyncio.timeout(PATIENCE):
        *_, last = await hub.bus.publish_all(beats(hub, "lab", 1000))
        while not (
            (found := last_roll_call(hub.installation, await reader.poll(1))) and found.offset > last - 50
        ):
            pass
    await hub.stop_for_good()
    taken, take = [], BusPresence.take
    monkeypatch.setattr(
        BusPresence,
        "take",
        lambda self, records, *rest, **named: taken.extend(records) or take(self, records, *rest, **named),
    )
    # With no coordinator, the last roll call is further back than a reader expects.
    for more, most in ((1, 100), (300, 900)):
        await hub.bus.publish_all(beats(hub, "lab", more, trouble=f"trouble {more}"))
        taken.clear()
        async with follow(hub.installation, []) as follower:
            sightings = follower.presence.sightings
        assert len(taken) < most
        assert sightings.keys() == {"lab", "us", COORDINATOR}
        assert sightings["lab"].heartbeat.trouble == f"trouble {more}"
        assert sightings["us"].heartbeat == Heartbeat(
            cluster="us", boot=3, version="0", interval="1h", holds=[{"reason": "stocktaking"}]
        )


class Fleet:
    """On a virtual clock. `caller` verifies everything and calls the roll, and `reader` relies on it."""

    def __init__(self, monkeypatch):
        self.now, self.verified, self.log, self._offsets = datetime.now(UTC), 0, [], count()
        self.signers = {name: Signer(PrivateKey(), "towpath", name) for name in (*NAMES, COORDINATOR)}
        documents = {
            f"Cluster/{name}": document("Cluster", name, keys=[self.signers[name].key.public])
            for name in NAMES
        }
        self.configuration = Configuration(documents=documents)
        self.installation = BusInstallation(None, "towpath", [self.signers[COORDINATOR].key.public], 1)
        clock = type("Clock", (), {"now": staticmethod(lambda _: self.now)})
        monkeypatch.setattr(presence_module, "datetime", clock)
        monkeypatch.setattr(presence_module, "LARGE_FLEET", len(NAMES))
        monkeypatch.setattr(signatures, "is_signed_by", self._counting(signatures.is_signed_by))
        self.refusals = Refusals()
        self.caller = BusPresence(self.installation, None)
        self.reader = BusPresence(self.installation, self.refusals)
        self.beat(*NAMES)
        self.call_roll()

    def _counting(self, verify):
        def counted(*arguments):
            self.verified += 1
            return verify(*arguments)

        return counted

    def message(self, name, **fields):
        signer, beat = (
            self.signers[name],
            Heartbeat(cluster=name, boot=1, version="0", interval="10s", **fields),
        )
        return signer.seal(topics.HEARTBEATS, name, signer.event(beat, name, time=self.now))

    def send(self, messages):
        records = [
            Record(HEARTBEATS, next(self._offsets), one.key, one.value, one.headers) for one in messages
        ]
        self.log += records
        for one in (self.caller, self.reader):
            one.take(records, self.configuration, are_live=True)

    def beat(self, *names, **fields):
        self.send([self.message(name, **fields) for name in names])

    def call_roll(self):
        self.send(self.caller.roll_call(self.signers[COORDINATOR], self.configuration))

    def wait(self, seconds):
        for _ in range(seconds):
            self.now += timedelta(seconds=1)
            self.send([])

    def command(self):
        presence = BusPresence(self.installation, None)
        presence.take(self.log, self.configuration, are_live=False)
        return presence

    def silent(self, presence):
        world = World(self.now, self.configuration, presence.sightings)
        return [name for name in NAMES if world.silence(name)]


@pytest.fixture
def fleet(monkeypatch):
    return Fleet(monkeypatch)


def test_a_heartbeat_that_repeats_the_last_is_verified_by_one_process_alone(fleet):
    fleet.wait(10)
    fleet.verified, heard = 0, fleet.now
    fleet.beat(*NAMES)
    fleet.command()
    assert fleet.verified == 1, "the last roll call, by the command"
    fleet.wait(2)
    fleet.call_roll()
    assert fleet.verified == 1 + len(NAMES) + 2
    assert fleet.reader.sightings == fleet.caller.sightings
    assert fleet.reader.sightings[NAMES[0]].heard == heard
    assert fleet.reader.is_news(NAMES[0], fleet.now)


def test_news_counts_at_once(fleet):
    fleet.wait(10)
    fleet.beat(NAMES[0], trouble="the API server is down")
    assert fleet.silent(fleet.reader) == fleet.silent(fleet.command()) == NAMES[:1]


@pytest.mark.parametrize("rolls_are_called", [True, False])
def test_a_cluster_is_silent_from_the_same_second_as_if_all_were_verified(fleet, rolls_are_called):
    pauses, last = dict(zip(NAMES, (10, 19, 34, 50), strict=True)), dict.fromkeys(NAMES, 0)
    for second in range(1, 160):
        fleet.wait(1)
        beating = [name for name, pause in pauses.items() if second % pause == 0 and second <= 100]
        fleet.beat(*beating)
        last |= dict.fromkeys(beating, second)
        if rolls_are_called and second % 3 == 0:
            fleet.call_roll()
        silent = [name for name in NAMES if second - last[name] > 35]
        assert fleet.silent(fleet.reader) == fleet.silent(fleet.command()) == silent


def test_a_forged_or_replayed_heartbeat_keeps_no_cluster_present(fleet):
    replayed = fleet.log[1]
    for _ in range(4):
        fleet.wait(9)
        forged = fleet.message(NAMES[0])
        signature = replayed.headers[SIGNATURE_HEADER]
        fleet.send([replace(forged, headers={**forged.headers, SIGNATURE_HEADER: signature}), replayed])
        fleet.beat(*NAMES[2:])
        fleet.call_roll()
    assert fleet.silent(fleet.reader) == fleet.silent(fleet.command()) == NAMES[:2]
    assert fleet.refusals.counts == {"bad-signature": 4}


def test_only_a_coordinator_can_call_the_roll(fleet):
    fleet.wait(40)
    fleet.caller.sightings[NAMES[0]] = replace(fleet.caller.sightings[NAMES[0]], sent=fleet.now)
    fleet.send(fleet.caller.roll_call(fleet.signers[NAMES[0]], fleet.configuration))
    assert fleet.silent(fleet.command()) == NAMES

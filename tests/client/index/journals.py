"""Journals that the real rules wrote, on a real bus, and the answers that a plain replay gives."""

import asyncio
import re
from collections import Counter
from dataclasses import replace
from datetime import timedelta
from functools import partial
from random import Random
from types import SimpleNamespace

from tests.rules import transcript
from tests.rules.commands import run
from tests.rules.fleet import Fleet
from towpath.bus import topics
from towpath.bus.keys import PrivateKey
from towpath.bus.signatures import Signer
from towpath.client.index.building import IndexBuilder
from towpath.client.index.partition import open_index
from towpath.client.index.questions import find_events, read_past, record_of
from towpath.client.index.replay import replay
from towpath.client.installation import BusInstallation
from towpath.client.journal.parts import stored_as
from towpath.model.base import content_hash
from towpath.model.events.facts import TargetReported
from towpath.model.events.requests import SYSTEM
from towpath.rules.auth.access import administrator
from towpath.rules.auth.visibility import Visibility
from towpath.rules.partition import PartitionState
from towpath.server.web.history import HistoryCache
from towpath.views.history.archive import with_archived
from towpath.views.history.events import EVENTS, MILESTONES, Selection, order_of
from towpath.views.history.narrator import Narrator
from towpath.views.history.past import Past
from towpath.views.history.segments import Wanted
from towpath.views.history.whereabouts import Search, Tracker
from towpath.views.reports.delivery import DeliveryMeter
from towpath.views.status.overview import view_status, world_at
from towpath.views.why.provenance import last_admission


def played(script, fleet=None):
    fleet = fleet or Fleet()
    for written in re.findall(r"(?m)^\S.*(?:\n .*)*", script):
        if written.split()[0] not in transcript.QUESTIONS:
            run(fleet, written)
    return fleet


class StoredJournal:
    def __init__(self, settings, bus, partitions):
        self.settings, self.bus = settings, bus
        self.signer = Signer(PrivateKey(), "towpath", "towpath/coordinator")
        self.installation = BusInstallation(bus, "towpath", [self.signer.key.public], partitions)
        self.events, self.messages, self.state = [], [], PartitionState()

    def rotate_key(self):
        self.signer = Signer(PrivateKey(), "towpath", "towpath/coordinator")
        self.installation = replace(self.installation, coordinator_keys=[self.signer.key.public])

    async def add(self, entries):
        """Those of the rules' entries that it does not have yet."""
        messages = []
        for one in entries[len(self.events) :]:
            chain = self.state.chain(one.key)
            place = {"position": chain.position + 1, "previous": chain.head, "revision": one.revision}
            self.events.append(event := self.signer.event(one.fact, one.key, time=one.at, **place))
            messages += stored_as(whole := self.signer.seal(topics.JOURNAL, one.key, event), self.signer)
            chain.position, chain.head = chain.position + 1, content_hash(whole.value)
            self.state.apply(one.key, one.fact, one.at)
        self.messages += messages
        await self.bus.publish_all(messages)

    async def index(self):
        for number in range(self.installation.partitions):
            async with open_index(self.installation, number) as index:
                await index.read_head()
                await IndexBuilder(index, self.signer, partial(asyncio.sleep, 0)).catch_up()

    async def page(self, cache=None):
        """As a server's follower has it."""
        ends = await self.bus.ends(await self.bus.partitions(topics.JOURNAL))

        def place(keys):
            numbers = set(map(self.installation.partition_of, keys))
            return {one.number: end for one, end in ends.items() if one.number in (numbers or [one.number])}

        follower = SimpleNamespace(installation=self.installation, place=place)
        cache = cache or HistoryCache(follower)
        cache._journal = follower
        return cache


class Questions:
    """Asks through the index, and compares with what the views make of every entry."""

    def __init__(self, journal, installation=None, visibility=None):
        self._journal, self._installation = journal, installation or journal.installation
        self._state = state = journal.state
        self._visibility = visibility or Visibility(administrator("admin"), state.configuration, state.apps)
        self._events = list(filter(None, map(self._visibility.entry, journal.events)))
        self._apps = [app for app in state.apps if self._visibility.shows_app(app)]
        narrator = Narrator({})
        self._told = sorted((one for event in self._events for one in narrator.tell(event)), key=order_of)
        self.found = Counter()
        """How many answers of each kind had something in them."""

    async def ask_some(self, seed=0, rounds=3):
        random = Random(seed)
        for _ in range(rounds if self._apps else 0):
            app, one = random.choice(self._apps), random.choice(self._told)
            since, until = sorted(random.choice(self._events).time for _ in range(2))
            await self.history(Selection(EVENTS, app, since=since, until=until + timedelta(seconds=1)))
            await self.history(random.choice(self.selections_like(one)))
            await self.status_at(random.choice([app, None]), random.choice([since, until]))
            await self.delivery(since)
            state = self._state.apps[app]
            if versions := list(state.archived or state.releases):
                await self.release(app, random.choice(versions))
            if searches := self._searches():
                await self.where(random.choice(searches), random.choice([None, since, until]))

    def selections_like(self, one):
        return [
            Selection(MILESTONES, versions=[one.version or "none"]),
            Selection([one.event], one.app),
            Selection(EVENTS, by=[one.by or "nobody"]),
            Selection(MILESTONES, environments=[one.environment or "nowhere"]),
        ]

    async def history(self, selection):
        found = await find_events(self._installation, selection, Narrator({}), Wanted.by_selection(selection))
        assert found == list(filter(selection.takes, self._told)), selection
        self.found["history"] += bool(found)

    async def page(self, cache, selection, most=5, skip=0):
        excerpt = await cache.excerpt(self._visibility, selection, most, skip)
        fitting = [one for one in reversed(self._told) if selection.takes(one) and one.event in MILESTONES]
        assert not excerpt.is_reading
        assert (excerpt.events, excerpt.has_more) == (fitting[skip:][:most], len(fitting) > skip + most)

    async def status_at(self, app, time):
        past = Past(time)
        for event in self._events:
            past.take(event)
        then = await read_past(self._installation, self._state.apps, app, time)
        assert view_status(*then, None, app) == view_status(*past.view(), None, app), (app, time)
        for name, state in then[0].items():
            whole = past.view()[0][name]
            assert state.archived.keys() == whole.archived.keys()
            assert state.model_dump(exclude={"archived"}) == whole.model_dump(exclude={"archived"})
        self.found["status"] += bool(then[0])

    async def release(self, app, version):
        state, chain = self._state.apps[app], [one for one in self._events if one.subject == app]
        record = await record_of(self._installation, app, version)
        whole = state if version in state.releases else with_archived(state, [version], chain)
        assert record.added_to(state).model_dump() == whole.model_dump()
        own = [one.position for one in chain if getattr(one.data, "version", None) == version]
        assert set(own) <= {one.position for one in record.entries}
        for name in state.environments:
            assert last_admission(record.entries, version, name) == last_admission(chain, version, name)
        self.found["archived"] += version in state.archived

    async def where(self, text, at=None):
        search, world = Search.parse(text), world_at({}, self._state.configuration, self._events[-1].time)
        indexed, whole = await self._both(
            partial(Tracker, search, at), Wanted.at(at, search.commit, search.terms)
        )
        assert indexed.view(world) == whole.view(world), (text, at)
        self.found["where"] += bool(placements := whole.view(world).placements)
        return placements

    async def delivery(self, since):
        indexed, whole = await self._both(DeliveryMeter, Wanted(take="onwards", since=since))
        period = None, since, since + timedelta(days=400)
        assert indexed.report(*period) == whole.report(*period), since
        self.found["delivery"] += bool(whole.report(*period).environments)

    async def _both(self, new, wanted):
        indexed, whole = new(), new()
        await replay(self._installation, self._apps, wanted, indexed.take)
        for event in (one for one in self._events if one.subject != SYSTEM):
            whole.take(event)
        return indexed, whole

    def _searches(self):
        reports = (one.data.report for one in self._events if isinstance(one.data, TargetReported))
        made = [one.preparation for one in reports if one.preparation]
        names = {
            name for one in made for use in one.images for name in (use.name, use.reference.split("@")[0])
        }
        pins = {pin for one in made for pin in one.pins.values() if re.fullmatch("[0-9a-f]{7,}", pin)}
        return sorted(names | pins)

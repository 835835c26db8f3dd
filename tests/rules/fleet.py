"""An installation on a virtual clock: the real engine and state, stand-in agents, and lists for a bus.

`Fleet` does what the coordinator's process does around the rules. `commands.run` drives it with short text.
"""

import itertools
import re
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

from tests.rules.agents import HEARTBEAT, Agent
from tests.rules.sources import Sources
from towpath.client.presence import Presence
from towpath.model.base import content_hash
from towpath.model.events.envelope import Event
from towpath.model.events.facts import ReleaseArchived, RequestAnswered
from towpath.model.events.requests import SYSTEM, Answer
from towpath.model.state.rollout import Attribution
from towpath.rules.auth.access import Refusal, principal_of, represented
from towpath.rules.decide import is_restless
from towpath.rules.engine import Engine
from towpath.rules.journal_import import JournalImport
from towpath.rules.partition import PartitionState
from towpath.rules.products.bulletins import bulletin_of, has_bulletin
from towpath.rules.requests.context import NeedsArchived
from towpath.rules.world import Sighting, World
from towpath.views.plans.result import Reports, view_plan

MONDAY_NOON = datetime(2026, 1, 5, 12, tzinfo=UTC)
ADMIN = "admin"
VALIDITY = timedelta(minutes=5)
_ENVELOPE = Event.model_construct(source="test", installation="test")


def key_of(name):
    return f"ed25519:{name.replace('-', '+'):/<43}="


def through_json(model):
    return type(model).model_validate_json(model.model_dump_json(exclude_none=True))


class _Engine(Engine):
    """The rules are pure, so asking twice about the same things only takes time."""

    at_rest = None
    """An app of which the rules are known to have nothing more to say."""

    def advance(self, app, world):
        if app != self.at_rest or world.unarchived:
            super().advance(app, world)


class Fleet:
    def __init__(self, new_agent=Agent):
        self._new_agent = new_agent
        self.time = MONDAY_NOON
        """The true time. The coordinator's clock and each agent's may be off."""
        self.skew = timedelta()
        self.outside = Sources()
        self.agents = {}
        self.engine = _Engine(PartitionState())
        self.is_up = True
        self.journal = []
        """Every `Decided`. An entry's index is its offset."""
        self.requests = []
        self.people = {}
        self.statuses = []
        self.unread = []
        self.plan_reports = []
        self.plans = []
        """Each request for one that was accepted, with its answer."""
        self.acts = []
        self.listeners = []
        """Each is called with every journal entry, and every `Act` in a cluster."""
        self.stalled = set()
        """Apps and products whose partition has no coordinator."""
        self.bulletins, self.unheard, self.is_lagging = Presence(), [], False
        """While it is lagging, bulletins stay in `unheard`."""
        self._posted = {}
        self._sightings = {}
        self._beating = {}
        self._entries, self._news = Counter(), Counter()
        """By key. An answer is no news to the rules. Under None, the sightings and bulletins."""
        self._decided_on = {}
        self._listening_since = None
        self._ids = itertools.count(1)

    @property
    def partition_state(self):
        return self.engine.partition_state

    @property
    def configuration(self):
        return self.partition_state.configuration

    @property
    def now(self):
        return self.time + self.skew

    def _versions(self):
        return {
            app: {name: one.current.version for name, one in state.environments.items() if one.current}
            for app, state in self.partition_state.apps.items()
        }

    def world(self):
        return World(
            now=self.now,
            configuration=self.configuration,
            sightings=self._sightings,
            versions=self._versions(),
            admins=[ADMIN],
            listening_since=self._listening_since,
            journal_offset=len(self.journal),
            products=self.bulletins.products,
            members=self.bulletins.members,
        )

    def agent(self, cluster):
        if cluster not in self.agents:
            self.agents[cluster] = self._new_agent(cluster, self)
        return self.agents[cluster]

    def ask(self, request, by=ADMIN, validity=VALIDITY):
        """Gives the answer. Nothing follows from it until `settle` or `decide`."""
        self.requests.append((by, self._event(request, self.time, expirytime=self.time + validity)))
        answer = self.take_request(*self.requests[-1])
        self.plans += [(request, answer)] if answer and answer.plan else []
        return answer

    def result_of(self, request, answer):
        """What the asker of a plan would make of the reports so far."""
        reports = Reports(answer.plan)
        reports.take(map(through_json, self.plan_reports))
        return view_plan(request, answer, reports)

    def take_request(self, by, event):
        """None if the signer is unknown."""
        try:
            principal = self._principal(self.people.get(by, by), event)
        except Refusal as refusal:
            return Answer(accepted=False, message=str(refusal))
        if event.data.key in self.configuration.products:
            self.hear_bulletins()
        if not principal:
            return None
        engine, key = self.engine, event.data.key
        engine.at_rest = key if self._is_decided(key, self._versions()) else None
        try:
            return self._with_archive(key, partial(engine.request, principal, event, event.id))
        finally:
            engine.at_rest = None

    def _with_archive(self, app, decide):
        world = self.world()
        while True:
            try:
                return decide(world)
            except NeedsArchived as needed:
                self._commit()
                unarchived = {**world.unarchived, needed.version: self._read_archived(app, needed)}
                world = replace(world, unarchived=unarchived)
            finally:
                self._commit()

    def _principal(self, by, event):
        if "@" not in by:
            return principal_of(key_of(by), {ADMIN: key_of(ADMIN)}, self.configuration)
        name, account, identities = re.fullmatch(r"([^=]+)(?:=(.+))?/(.+)", by).groups()
        person = {
            "onbehalfof": name,
            "account": content_hash((account or name).encode())[:32],
            "identities": identities.replace(",", " "),
        }
        return represented("serve", event.model_copy(update=person), [ADMIN], self.configuration)

    def send(self, status, time):
        self.statuses.append(event := self._event(status, time))
        self.unread.append(event)

    def take_status(self, event):
        if event.data.cluster in self.configuration.clusters:
            self.engine.status(event, self.world())
            self._commit()

    def hear(self, agent):
        last = self._sightings.get(agent.name)
        if not agent.is_heard or agent.name not in self.configuration.clusters:
            self._beating.pop(agent.name, None)
            return
        beat = (agent.boot, agent.trouble, agent.hold, agent.now, self.now)
        if self._beating.get(agent.name) == beat:
            return
        if agent.name in self._beating:
            # A long tick stands for all the heartbeats that were sent meanwhile.
            last = replace(last, heard=self.now)
        self._beating[agent.name] = beat
        self._news[None] += 1
        self._sightings[agent.name] = Sighting(agent.heartbeat(), agent.now, self.now).after(last)

    def decide(self):
        """Again if a current version has changed, since other apps may depend on it."""
        versions = None
        while (versions != (versions := self._versions())) | (not self.is_lagging and self.hear_bulletins()):
            for app in self.partition_state.apps:
                if app not in self.stalled and not self._is_decided(app, versions):
                    self._with_archive(app, partial(self.engine.advance, app))
                    self._post(app)
                    self._decided_on[app] = self._inputs(app, versions)

    def _post(self, app):
        state = self.partition_state.apps[app]
        if has_bulletin(state, self.configuration):
            bulletin = bulletin_of(state, self.world())
            if bulletin != self._posted.get(app):
                self._posted[app] = bulletin
                mark = (self.configuration.epoch, self._entries[app])
                self.unheard.append(bulletin.model_copy(update={"mark": mark}))

    def hear_bulletins(self, most=None):
        heard = self.unheard[:most]
        del self.unheard[:most]
        for bulletin in heard:
            self._news[None] += 1
            self.bulletins.hear(through_json(bulletin))
        return bool(heard)

    def _is_decided(self, app, versions):
        return self._decided_on.get(app) == self._inputs(app, versions)

    def _inputs(self, app, versions):
        news, others = self._news, [one for name, one in versions.items() if name != app]
        return news[app], news[SYSTEM], news[None], self.now, self._listening_since, self.engine, others

    def listen(self):
        """As in the coordinator, the rules see new heartbeats before a backlog of statuses is read."""
        if self.is_up:
            for agent in self.agents.values():
                self.hear(agent)
            self.engine.note_holds(self.world())
            self._commit()
            self.decide()

    def settle(self):
        """Lets everything happen that takes no time."""
        self.listen()
        self._exchange()

    def _exchange(self):
        while True:
            if self.is_up and self.unread:
                while self.unread:
                    self.take_status(self.unread.pop(0))
                self.decide()
            if not sum(agent.work() for agent in self.agents.values()):
                return

    def wait(self, duration, most_ticks=120):
        end = self.time + duration
        ticks = (HEARTBEAT, timedelta(minutes=1), timedelta(minutes=10), timedelta(hours=1))
        tick = next((one for one in ticks if one * most_ticks >= duration), duration / most_ticks)
        while self.time < end:
            self.time = min(end, self.time + tick)
            self.tick()

    def tick(self):
        """After time has passed. The coordinator's process would only ask about apps that are restless."""
        entries = len(self.journal)
        is_quiet = not any(is_restless(one, self.configuration) for one in self.partition_state.apps.values())
        self.listen()
        assert not is_quiet or all(one.key == SYSTEM for one in self.journal[entries:]), (
            "it would have missed its tick"
        )
        self._exchange()

    def restart(self):
        """From a checkpoint."""
        self.engine, self.is_up, self._listening_since = (
            _Engine(through_json(self.partition_state)),
            True,
            self.now,
        )

    def restore(self, entries):
        """Loses the bus, and imports an export of the journal's first so many entries."""
        del self.journal[entries:]
        self.engine, self.acts, self.unread = _Engine(PartitionState()), [], []
        self.bulletins, self.unheard, self._posted = Presence(), [], {}
        restoring = JournalImport(self.engine)
        for key, fact, at, *_ in self.journal:
            restoring.replay(key, through_json(fact), at)
        for agent in self.agents.values():
            agent.topic, agent.boot = [], -1
            if agent.is_up:
                agent.start()
        restoring.finish(self.journal[-1].at, Attribution(by="_coordinator", at=self.now))
        self._commit()
        self.restart()

    def jump(self, skew):
        self.skew = skew
        self._listening_since = self.now

    def witness(self, act):
        self.acts.append(act)
        self._tell(act)

    def _tell(self, what):
        for listener in self.listeners:
            listener(what)

    def _commit(self):
        entries, dispatches = self.engine.entries, self.engine.dispatches
        self.engine.entries, self.engine.dispatches = [], []
        self.plan_reports += self.engine.plan_reports
        self.engine.plan_reports = []
        for entry in entries:
            self.journal.append(entry)
            self._entries[entry.key] += 1
            self._news[entry.key] += not isinstance(entry.fact, RequestAnswered)
            self._tell(entry)
        for cluster, key, promotion in dispatches:
            self.agents[cluster].topic.append((key, promotion))

    def _read_archived(self, app, needed):
        for key, fact, *_ in self.journal[needed.near :]:
            if (
                key == app
                and isinstance(fact, ReleaseArchived)
                and fact.state.release.version == needed.version
            ):
                return through_json(fact.state)
        raise AssertionError(f"the journal lacks the archived release {needed.version}")

    def _event(self, data, time, **fields):
        identifier = str(next(self._ids))
        return _ENVELOPE.model_copy(
            update={"id": identifier, "type": data.event_type, "time": time, "data": data, **fields}
        )

"""States built by the real rules, on the virtual clock of tests/rules."""

import textwrap
from datetime import timedelta

import pytest

from tests.rules.commands import run
from tests.rules.fleet import Fleet
from towpath.model.event import Event
from towpath.model.facts import ChangesListed
from towpath.views.archive import with_archived
from towpath.views.clusters import CoordinatorView
from towpath.views.diff import view_diff
from towpath.views.history import MILESTONES, Selection
from towpath.views.narrating import Narrator
from towpath.views.status import view_status
from towpath.views.verdict import Goal, judge
from towpath.views.why import view_why

ALIVE = CoordinatorView(state="ok")


class Scene:
    def __init__(self):
        self.fleet = Fleet()

    def pipeline(self, *environments, app="shop"):
        spec = "environments:\n" + "".join(f"- {{{one}}}\n" for one in environments)
        self.do(f"pipeline {app}\n{textwrap.indent(spec, '  ')}")

    def do(self, *commands):
        for command in commands:
            answer = run(self.fleet, command)
            assert answer is None or answer.accepted, answer
        return answer

    def events(self, *keys):
        entries = (entry for entry in self.fleet.journal if entry.key in keys or not keys)
        return [
            Event.model_construct(subject=entry.key, time=entry.at, position=position, data=entry.fact)
            for position, entry in enumerate(entries, 1)
        ]

    def state(self, version=None):
        state = self.fleet.ledger.app("shop")
        return with_archived(state, version, self.events("shop")) if version in state.archived else state

    def verdict(self, version, answer=None, until=None):
        state, world = self.state(version), self.fleet.world()
        rollout = state.rollouts[answer.rollout] if answer else None
        return judge(state, Goal(version, world.now + timedelta(minutes=10), rollout, until), world)

    def status(self, app=None, environment=None, coordinator=ALIVE):
        return view_status(self.fleet.ledger.apps, self.fleet.world(), coordinator, app, environment)

    def environment(self, name, **options):
        return self.status("shop", name, **options).apps[0].environments[0]

    def history(self, events=MILESTONES, **filters):
        narrator, selection = Narrator({}), Selection(events, **filters)
        return [one for event in self.events() for one in narrator.tell(event) if selection.takes(one)]

    def why(self, version, environment=None):
        return view_why(self.state(version), version, self.fleet.world(), self.events("shop"), environment)

    def diff(self, version, environment, changes_at=None):
        listed = [event.data for event in self.events("shop") if isinstance(event.data, ChangesListed)]
        changes = {one.promotion: changes_at(one.target) if changes_at else one.changes for one in listed}
        return view_diff(self.state(version), version, self.fleet.world(), changes, environment)


@pytest.fixture
def scene():
    return Scene()

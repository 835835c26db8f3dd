"""One seeded history: random people and faults, and then calm, in which everything must settle."""

import random as jitter
from datetime import timedelta
from functools import partial
from random import Random
from unittest import mock

from tests.rules.commands import configure, document, perform
from tests.rules.fleet import Fleet
from tests.rules.transcript import entry_lines
from tests.simulation import disruptions, faults, gates, people, plans, recalls
from tests.simulation.cluster import SimulatedCluster, silent_agents
from tests.simulation.faults import TICK
from tests.simulation.final_checks import (
    check_all_hold,
    check_diverged_stay,
    check_nothing_is_repaired,
    check_replay,
    check_settled,
    what_is_held,
)
from tests.simulation.model import Model, promise
from tests.simulation.plans import APP, APPROVERS, CLUSTERS, NEEDED_APP

STEPS = 40


class History:
    def __init__(self, seed):
        self.seed = seed
        self.random = random = Random(seed)
        jitter.seed(seed)
        self.fleet = fleet = Fleet(partial(SimulatedCluster, random))
        fleet.model = self.model = Model(fleet, plans.random_plans(random))
        fleet.listeners += [self._narrate, self.model.notice]
        self.further_documents = []
        further_moves = gates.add_gates(self)
        self.log = [str(plan) for plan in self.model.plans.values()]
        """What happened, in the scenarios' language."""
        self.versions, self.answers, self.moments = [], [], 0
        # With two wrong clocks that agree, nobody could tell.
        self.wrong_clock = random.choice(("coordinator", f"agent {random.choice(CLUSTERS)}"))
        self._moves = {
            people.release: 7,
            people.promote: 3,
            people.approve: 3,
            people.stop_it: 1,
            faults.overtake_an_order: 1,
            people.roll_back: 2,
            people.freeze: 3,
            people.suspend: 1.2,
            people.suspend_a_release_that_hangs: 0.3,
            people.take_back_other_values: 0.7,
            people.reconfigure: 1.5,
            people.change_a_cluster: 1,
            faults.trouble_an_agent: 4,
            faults.trouble_a_connection: 1.5,
            people.roll_back_locally: 1,
            faults.trouble_the_coordinator: 1,
            faults.trouble_an_app: 3,
            faults.jump: 1,
            faults.repeat: 2,
            faults.let_a_moment_pass: 3,
            faults.wait: 5,
            **further_moves,
        }

    def run(self):
        # So few that releases are archived and unarchived all the time.
        with mock.patch("towpath.rules.decide.RECENT_RELEASES", self.pick(1, 3, 20)), silent_agents():
            try:
                self._run()
            finally:
                for agent in self.fleet.agents.values():
                    agent.stop()

    def _run(self):
        fleet, random = self.fleet, self.random
        spec = {"groups": ["managers"], "roles": ["approve", "release", "freeze", "suspend"]}
        identities = [document("Identity", name, spec) for name in APPROVERS]
        # The model must hold as well if they are persons who share one Identity.
        if self.seed % 2:
            rule = {
                "issuer": "https://login.example.com",
                "audience": "towpath",
                "claims": {"groups": "team"},
            }
            team = document("Identity", "team", spec | {"oidc": [rule], "groups": ["managers", "ann"]})
            identities = [team, document("Identity", "serve", {"speaksFor": ["team"]})]
            fleet.people = {name: f"{name}@example.com/team" for name in APPROVERS}
        clusters = [document("Cluster", name, {}, {"timezone": plans.ZONES[name]}) for name in CLUSTERS]
        identities += self.further_documents
        fleet.outside.images[None] = ["acme/web:stable"]
        for cluster in CLUSTERS:
            fleet.agent(cluster)
        assert configure(fleet, [*identities, *clusters, *plans.pipelines(self.model.plans)]).accepted
        fleet.settle()
        for _ in range(self.pick(0, 1, 1, 2)):
            self.deliver_a_good_release()
        for move in random.choices(list(self._moves), list(self._moves.values()), k=STEPS):
            move(self)
            self.stir()
        self._calm_down()
        check_settled(fleet, self.model)
        self.deliver_a_good_release()
        check_replay(fleet)
        if (luck := random.random()) < 0.15:
            self._lose_the_bus()
        elif luck < 0.3:
            disruptions.rename_environments(self)
        elif luck < 0.4:
            disruptions.restore_a_backup(self)
        elif luck < 0.55:
            disruptions.undo_a_release_on_its_way(self)
        elif luck > 0.85:
            recalls.recall_under_fire(self)

    def _lose_the_bus(self):
        """An export goes stale and is imported. Nobody asks for anything then, but for one more release."""
        fleet, exported = self.fleet, len(self.fleet.journal)
        exported_plans, in_export = dict(self.model.plans), what_is_held(fleet)
        for move in self.random.choices(
            (people.release, people.roll_back, people.promote, people.approve), k=4
        ):
            move(self)
            fleet.settle()
        self._calm_down()
        # The model follows one journal, and this is another.
        fleet.listeners.remove(self.model.notice)
        self.log.append(f"> journal import, of the first {exported} entries")
        in_truth = what_is_held(fleet)
        fleet.restore(exported)
        self.let_pass(20 * TICK, tick=10 * TICK)
        promise(what_is_held(fleet) == in_truth, "recovery: an import changes no target")
        self.ask(f"release {APP} 99 --origin-ref main --annotation ticket=1")
        self.let_pass(20 * TICK, tick=10 * TICK)
        check_diverged_stay(fleet, exported_plans, in_export, in_truth)

    def do(self, command):
        fleet = self.fleet
        self.log.append(f"> {command}")
        answer = perform(fleet, command)
        if answer:
            self.log.append(f"{'ok' if answer.accepted else 'refused'}: {answer.message}")
        if answer and answer.accepted:
            self.answers.append((*fleet.requests[-1], answer))
            self.model.accepted(fleet.requests[-1][0], fleet.requests[-1][1].data, answer)
        return answer is not None and answer.accepted

    def ask(self, command):
        if not self.fleet.is_up:
            return False
        is_accepted = self.do(command)
        self.fleet.listen()
        return is_accepted

    def stir(self):
        """Some agents move, and some statuses arrive, in any order. The others are delayed."""
        fleet, random = self.fleet, self.random
        self.fleet.listen()
        for _ in range(random.randrange(5)):
            for agent in fleet.agents.values():
                if (luck := random.random()) < 0.7:
                    agent.work()
                elif luck < 0.85 and agent.work(most=random.randrange(1, 30)) and luck < 0.75:
                    self.do(f"agent {agent.name} starts")
            random.shuffle(fleet.unread)
            if fleet.is_up and fleet.unread:
                while fleet.unread and random.random() < 0.9:
                    fleet.take_status(fleet.unread.pop())
                fleet.decide()

    def pick(self, *choices):
        return self.random.choice(choices)

    def let_pass(self, duration, tick=TICK):
        self.log.append(f"> wait {duration}")
        self.moments = 0
        self.fleet.settle()
        for _ in range(duration // tick):
            self.fleet.time += tick
            for agent in self.fleet.agents.values():
                if agent.is_watching:
                    self.model.look(agent)
            self.fleet.tick()

    def end_faults(self):
        fleet = self.fleet
        self.do(f"{self.wrong_clock} clock right")
        for key, fault in fleet.outside.faults.items():
            fleet.outside.faults[key] = fault if fault == "invalid" else None
        for agent in fleet.agents.values():
            agent.sick, agent.hold, agent.trouble = set(), None, ""
            agent.is_cut_off = agent.is_flaky = False
            agent.end_backoffs()
            if not agent.is_up:
                agent.start()
        for cluster in sorted(self.model.inactive):
            people.bring_back(self, cluster)
        gates.correct_the_labels(self)

    def _calm_down(self):
        fleet = self.fleet
        self.end_faults()
        for freeze in fleet.configuration.freezes_at(fleet.now):
            place = f"--env {freeze.environment}" if freeze.environment else ""
            self.ask(f"unfreeze {APP} {place} --id {freeze.revision}")
        if suspended := [
            name for name, one in fleet.partition_state.app(APP).environments.items() if one.suspensions
        ]:
            self.let_pass(TICK)
            check_nothing_is_repaired(fleet, self.model)
            for name in suspended:
                self.ask(f"resume {APP} --env {name} --all")
        self.ask(f"release {NEEDED_APP} 3")
        # Long enough for retries, and for what was timed by a clock that ran ahead.
        self.let_pass(timedelta(hours=3), tick=30 * TICK)
        self._pass_until_quiet()

    def _pass_until_quiet(self):
        # Where windows open once an hour, each rollout in a queue takes an hour more.
        queued = len(self.fleet.partition_state.app(APP).open_rollouts())
        for _ in range(50 + 6 * queued):
            rollouts = self.fleet.partition_state.app(APP).open_rollouts()
            # Windows open and shut for ever in front of one that waits for a person.
            unattended = (one for one in rollouts if not any(wait.needs_person for wait in one.waits))
            is_timed = any(wait.until for one in unattended for wait in one.waits)
            if not is_timed and not any(one.phase == "running" for one in rollouts):
                return
            self.let_pass(10 * TICK, tick=10 * TICK)
        promise(False, "every rollout ends")

    def deliver_a_good_release(self):
        version = str(len(self.versions) + 1)
        self.versions.append(version)
        if any(plan.depends for plan in self.model.plans.values()):
            self.ask(f"release {NEEDED_APP} 2.{version}")
        assert self.ask(f"release {APP} {version} --origin-ref main --annotation ticket=1")
        for name, plan in self.model.plans.items():
            self.fleet.settle()
            if self.model.current.get(name) != version:
                self.ask(f"promote {APP} {version} --env {name}")
                self.fleet.settle()
                gates.pass_the_check(self, version, name)
                for approver in APPROVERS[: plan.approvals]:
                    self.ask(f"as {approver} approve {APP} {version} --env {name}")
                self.fleet.settle()
                self._pass_until_quiet()
            check_all_hold(self.fleet, self.model, name, version)

    def _narrate(self, entry):
        self.log.append(entry)

    def told(self):
        lines = ([one] if isinstance(one, str) else entry_lines(one, with_app=True) for one in self.log)
        return "\n".join(line for some in lines for line in some)

"""One seeded history: random people and faults, and then calm, in which everything must settle."""

import random as jitter
from datetime import timedelta
from functools import partial
from random import Random
from unittest import mock

from tests.rules.commands import configure, document, perform
from tests.rules.fleet import Fleet
from tests.rules.simulation import plans
from tests.rules.simulation.cluster import SimulatedCluster, silent_agents
from tests.rules.simulation.ending import (
    check_all_hold,
    check_diverged_stay,
    check_replay,
    check_settled,
    what_is_held,
)
from tests.rules.simulation.model import Model, promise
from tests.rules.simulation.plans import APP, APPROVERS, CLUSTERS, NEEDED_APP
from tests.rules.transcript import entry_lines

STEPS = 40
_FAULTS = (
    "invalid",
    "slow",
    "retries",
    "crashes",
    "crashes",
    "crashes",
    "hangs",
    "hangs",
    "fails-before",
    "fails-after",
)
_HOLD_UPS = (("stops", "starts"), ("is-held", "is-released"), ("loses-its-cluster", "finds-its-cluster"))
_TICK = timedelta(minutes=1)


class History:
    def __init__(self, seed):
        self._random = random = Random(seed)
        jitter.seed(seed)
        self._fleet = fleet = Fleet(partial(SimulatedCluster, random))
        fleet.model = self._model = Model(fleet, plans.random_plans(random))
        fleet.listeners += [self._narrate, self._model.notice]
        self.log = [str(plan) for plan in self._model.plans.values()]
        """What happened, in the scenarios' language."""
        self._versions, self._answers, self._moments = [], [], 0
        # With two wrong clocks that agree, nobody could tell.
        self._wrong_clock = random.choice(("coordinator", f"agent {random.choice(CLUSTERS)}"))
        self._moves = {
            self._release: 7,
            self._promote: 3,
            self._approve: 3,
            self._stop_it: 1,
            self._overtake_an_order: 1,
            self._roll_back: 2,
            self._freeze: 2,
            self._reconfigure: 1.5,
            self._change_a_cluster: 1,
            self._trouble_an_agent: 4,
            self._trouble_a_connection: 1.5,
            self._roll_back_locally: 0.7,
            self._trouble_the_coordinator: 1,
            self._trouble_an_app: 3,
            self._jump: 1,
            self._repeat: 2,
            self._let_a_moment_pass: 3,
            self._wait: 5,
        }

    def run(self):
        # So few that releases are archived and recalled all the time.
        with mock.patch("towpath.rules.archiving.RECENT_RELEASES", self._pick(1, 3, 20)), silent_agents():
            try:
                self._run()
            finally:
                for agent in self._fleet.agents.values():
                    agent.stop()

    def _run(self):
        fleet, random = self._fleet, self._random
        people = [
            document("Identity", name, {"groups": ["managers"], "roles": ["approve", "release"]})
            for name in APPROVERS
        ]
        clusters = [document("Cluster", name, {}) for name in CLUSTERS]
        fleet.outside.images[None] = ["acme/web:stable"]
        for cluster in CLUSTERS:
            fleet.agent(cluster)
        assert configure(fleet, [*people, *clusters, *plans.pipelines(self._model.plans)]).accepted
        fleet.settle()
        for _ in range(self._pick(0, 1, 1, 2)):
            self._deliver_a_good_release()
        for move in random.choices(list(self._moves), list(self._moves.values()), k=STEPS):
            move()
            self._stir()
        self._calm_down()
        check_settled(fleet, self._model)
        self._deliver_a_good_release()
        check_replay(fleet)
        if random.random() < 0.15:
            self._lose_the_bus()

    def _lose_the_bus(self):
        """An export goes stale and is imported. Nobody asks for anything then, but for one more release."""
        fleet, exported = self._fleet, len(self._fleet.journal)
        in_export = what_is_held(fleet)
        for move in self._random.choices((self._release, self._roll_back, self._promote, self._approve), k=4):
            move()
            fleet.settle()
        self._calm_down()
        # The model follows one journal, and this is another.
        fleet.listeners.remove(self._model.notice)
        self.log.append(f"> journal import, of the first {exported} entries")
        in_truth = what_is_held(fleet)
        fleet.restore(exported)
        self._pass(20 * _TICK, tick=10 * _TICK)
        promise(what_is_held(fleet) == in_truth, "recovery: an import changes no target")
        self._ask(f"release {APP} 99 --origin-ref main --annotation ticket=1")
        self._pass(20 * _TICK, tick=10 * _TICK)
        check_diverged_stay(fleet, in_export, in_truth)

    def _do(self, command):
        fleet = self._fleet
        self.log.append(f"> {command}")
        answer = perform(fleet, command)
        if answer:
            self.log.append(f"{'ok' if answer.accepted else 'refused'}: {answer.message}")
        if answer and answer.accepted:
            self._answers.append((*fleet.requests[-1], answer))
            self._model.accepted(fleet.requests[-1][0], fleet.requests[-1][1].data)
        return answer is not None and answer.accepted

    def _ask(self, command):
        if not self._fleet.is_up:
            return False
        is_accepted = self._do(command)
        self._fleet.listen()
        return is_accepted

    def _stir(self):
        """Some agents move, and some statuses arrive, in any order. The others are delayed."""
        fleet, random = self._fleet, self._random
        self._fleet.listen()
        for _ in range(random.randrange(5)):
            for agent in fleet.agents.values():
                if (luck := random.random()) < 0.7:
                    agent.work()
                elif luck < 0.85 and agent.work(most=random.randrange(1, 30)) and luck < 0.75:
                    self._do(f"agent {agent.name} starts")
            random.shuffle(fleet.unread)
            if fleet.is_up and fleet.unread:
                while fleet.unread and random.random() < 0.9:
                    fleet.take_status(fleet.unread.pop())
                fleet.decide()

    def _pick(self, *choices):
        return self._random.choice(choices)

    def _visit(self):
        """Mostly one that waits, so that requests are not all refused."""
        waiting = [(one.version, one.environment) for one in self._fleet.ledger.app(APP).open_rollouts()]
        anywhere = (self._pick(*self._versions[-3:] or ["1"]), self._pick(*self._model.plans))
        return "{} {} --env {}".format(APP, *self._pick(anywhere, *waiting[-2:]))

    def _release(self):
        if self._random.random() < 0.1:
            self._ask(f"release {NEEDED_APP} {self._pick(1, 1, 2)}")
            return
        version, ref = (
            str(len(self._versions) + 1),
            self._pick(*["main"] * 6, "contrib", "contrib", "feature"),
        )
        self._do(self._pick("push", "push acme/web:stable"))
        ticket, commit = self._pick("", "--annotation ticket=1"), version.rjust(40, "0")
        command = f"release {APP} {version} --origin-ref {ref} --origin-commit {commit} {ticket}"
        if self._ask(f"as {self._pick('admin', 'admin', 'ann')} {command}"):
            self._versions.append(version)
            if self._random.random() < 0.6:
                cluster = self._pick(*self._pick(*self._model.plans.values()).clusters)
                self._do(f"fault {version} {self._pick(*_FAULTS)} {cluster}")
        if ref == "contrib" and self._pick(True, False):
            self._ask(f"as ann trust {APP} {commit}")

    def _promote(self):
        flags = (
            "--override --reason urgent",
            "--prepare-only",
            "--annotation ticket=2",
            f"--cluster {self._pick(*CLUSTERS)}",
        )
        self._ask(f"promote {self._visit()} {self._pick('', '', '', *flags)}")

    def _approve(self):
        visit = self._visit()
        for name in self._random.sample(APPROVERS, self._pick(1, 2)):
            self._ask(f"as {name} approve {visit}")
        if self._random.random() < 0.2:
            self._reconfigure()

    def _stop_it(self):
        self._ask(f"{self._pick('abort', 'as ann reject')} {self._visit()}")

    def _overtake_an_order(self):
        """It has been sent, and its rollout is stopped while its agent is held up."""
        fleet = self._fleet
        self._release()
        for agent in fleet.agents.values():
            agent.work()
        sent = {name: len(agent.topic) for name, agent in fleet.agents.items()}
        while fleet.is_up and fleet.unread:
            fleet.take_status(fleet.unread.pop(0))
        fleet.listen()
        for name, agent in fleet.agents.items():
            if applies := [one for _, one in agent.topic[sent[name] :] if one and one.action == "apply"]:
                trouble, cure = self._pick(*_HOLD_UPS)
                self._do(f"agent {name} {trouble}")
                agent.work()
                place = f"--env {applies[0].environment}"
                self._ask(
                    self._pick(f"freeze {APP} {place}", f"abort {APP} {applies[0].release.version} {place}")
                )
                agent.work()
                self._do(f"agent {name} {cure}")
                agent.end_backoffs()
                return

    def _roll_back(self):
        flags = (f"--to {self._pick(*self._versions or ['1'])}", f"--cluster {self._pick(*CLUSTERS)}")
        verb = self._pick(*["rollback"] * 6, "remove")
        flag = self._pick("", "", *flags[verb == "remove" :])
        self._ask(f"{verb} {APP} --env {self._pick(*self._model.plans)} {flag}")

    def _freeze(self):
        scope = self._pick(APP, f"{APP} --env {self._pick(*self._model.plans)}")
        self._ask(self._pick(f"freeze {scope}", f"freeze {scope} --for 10m", *[f"unfreeze {scope}"] * 3))

    def _reconfigure(self):
        changed = plans.changed(self._model.plans, self._random)
        if self._fleet.is_up and configure(self._fleet, plans.pipelines(changed)[:1]).accepted:
            self.log += [
                f"> configure {plan}" for plan in changed.values() if plan not in self._model.plans.values()
            ]
            self._model.plans = changed

    def _change_a_cluster(self):
        if not self._fleet.is_up:
            return
        if self._model.inactive:
            self._bring_back(min(self._model.inactive))
        elif self._do(
            self._pick(
                f"cluster {(cluster := self._pick(*CLUSTERS))} --suspended", f"delete Cluster/{cluster}"
            )
        ):
            self._model.leave(cluster)

    def _bring_back(self, cluster):
        was_deleted = cluster not in self._fleet.configuration.clusters
        if self._do(f"cluster {cluster}"):
            self._model.inactive.remove(cluster)
            if was_deleted:
                # What it said meanwhile was refused.
                self._do(f"agent {cluster} starts")

    def _trouble_an_agent(self):
        agent = self._fleet.agents[self._pick(*CLUSTERS)]
        cures = (
            ["starts"] * (not agent.is_up)
            + ["finds-its-cluster"] * bool(agent.trouble)
            + ["is-released"] * bool(agent.hold)
        )
        event = self._pick(
            *cures or ("stops", "stops", "starts", "is-rebuilt", "is-held", "loses-its-cluster")
        )
        self._do(f"agent {agent.name} {event}")
        agent.end_backoffs()

    def _trouble_a_connection(self):
        agents = self._fleet.agents
        troubled = [one for one in agents.values() if one.is_cut_off or one.is_flaky]
        agent = self._pick(*troubled, agents[self._pick(*CLUSTERS)])
        state = "works" if agent in troubled else self._pick("is cut", "loses messages")
        self.log.append(f"> the connection of {agent.name} {state}")
        agent.is_cut_off, agent.is_flaky = state == "is cut", state == "loses messages"
        agent.end_backoffs()

    def _roll_back_locally(self):
        plan, to = self._pick(*self._model.plans.values()), self._pick("1", "1", *self._versions[:3])
        cluster = self._pick(*plan.clusters)
        self.log.append(f"> rollback {APP} --env {plan.name} --local --context {cluster} --to {to}")
        self._fleet.agents[cluster].ask_for_rollback(plan.name, to)
        if self._pick(True, False):
            self._fleet.settle()
            self._do(f"agent {cluster} is-released")

    def _trouble_the_coordinator(self):
        self._do(f"coordinator {self._pick('starts', 'stops')}")
        if not self._fleet.is_up:
            self._trouble_an_app()
            self._wait()
            self._do("coordinator starts")

    def _trouble_an_app(self):
        cluster = self._pick(*CLUSTERS)
        healed = [
            key for key, fault in self._fleet.outside.faults.items() if fault in ("slow", "retries", "hangs")
        ]
        cures = [f"fault {version} none {where}" for version, where in healed]
        self._do(
            self._pick(
                *cures, f"health {cluster}/{self._pick(*self._model.plans)} {self._pick('lost', 'back')}"
            )
        )

    def _jump(self):
        is_wrong = self._fleet.skew or any(agent.skew for agent in self._fleet.agents.values())
        self._do(f"{self._wrong_clock} clock {'right' if is_wrong else self._pick('+90m', '-90m')}")

    def _repeat(self):
        fleet, entries = self._fleet, len(self._fleet.journal)
        if fleet.is_up and self._answers:
            by, event, first = self._pick(*self._answers[-8:])
            again = fleet.take_request(by, event)
            promise(len(fleet.journal) == entries, "a request takes effect once")
            promise(again == first or "check the clock" in again.message, "a duplicate gets the first answer")
        fleet.unread += self._random.sample(fleet.statuses, min(5, len(fleet.statuses)))

    def _let_a_moment_pass(self):
        """With statuses still under way."""
        if self._moments < 2:
            self._moments += 1
            self._fleet.time += timedelta(seconds=5)
            self.log.append("> wait 5s")

    def _wait(self):
        self._pass(self._pick(1, 2, 4, 6, 10) * _TICK)

    def _pass(self, duration, tick=_TICK):
        self.log.append(f"> wait {duration}")
        self._moments = 0
        self._fleet.settle()
        for _ in range(duration // tick):
            self._fleet.time += tick
            for agent in self._fleet.agents.values():
                if agent.is_watching:
                    self._model.look(agent)
            self._fleet.tick()

    def _calm_down(self):
        fleet = self._fleet
        self._do(f"{self._wrong_clock} clock right")
        for key, fault in fleet.outside.faults.items():
            fleet.outside.faults[key] = fault if fault == "invalid" else None
        for agent in fleet.agents.values():
            agent.sick, agent.hold, agent.trouble = set(), None, ""
            agent.is_cut_off = agent.is_flaky = False
            agent.end_backoffs()
            if not agent.is_up:
                agent.start()
        for cluster in sorted(self._model.inactive):
            self._bring_back(cluster)
        for freeze in fleet.configuration.freezes_at(fleet.now):
            self._ask(f"unfreeze {APP}" + (f" --env {freeze.environment}" if freeze.environment else ""))
        self._ask(f"release {NEEDED_APP} 3")
        # Long enough for retries, and for what was timed by a clock that ran ahead.
        self._pass(timedelta(hours=3), tick=30 * _TICK)
        self._pass_until_quiet()

    def _pass_until_quiet(self):
        for _ in range(50):
            rollouts = self._fleet.ledger.app(APP).open_rollouts()
            if not any(one.phase == "running" or any(wait.until for wait in one.waits) for one in rollouts):
                return
            self._pass(10 * _TICK, tick=10 * _TICK)
        promise(False, "every rollout ends")

    def _deliver_a_good_release(self):
        version = str(len(self._versions) + 1)
        self._versions.append(version)
        if any(plan.depends for plan in self._model.plans.values()):
            self._ask(f"release {NEEDED_APP} 2.{version}")
        assert self._ask(f"release {APP} {version} --origin-ref main --annotation ticket=1")
        for name, plan in self._model.plans.items():
            self._fleet.settle()
            if self._model.current.get(name) != version:
                self._ask(f"promote {APP} {version} --env {name}")
                self._fleet.settle()
                for approver in APPROVERS[: plan.approvals]:
                    self._ask(f"as {approver} approve {APP} {version} --env {name}")
                self._fleet.settle()
                self._pass_until_quiet()
            check_all_hold(self._fleet, self._model, name, version)

    def _narrate(self, entry):
        self.log.append(entry)

    def told(self):
        lines = ([one] if isinstance(one, str) else entry_lines(one, with_app=True) for one in self.log)
        return "\n".join(line for some in lines for line in some)

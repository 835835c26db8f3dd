"""One seeded history of a product whose members have coordinators of their own, which lag, die and forget."""

from copy import copy
from dataclasses import replace
from datetime import timedelta
from random import Random
from unittest import mock

from tests.rules.commands import configure, document, perform
from tests.rules.fleet import Fleet
from tests.rules.transcript import entry_lines
from tests.simulation.final_checks import check_replay
from tests.simulation.model import promise
from tests.simulation.product_model import PRODUCT, Member, ProductModel
from towpath.views.status.recalls import view_recalls

APPS = ("db", "api", "web")
CLUSTERS = ("us", "eu")
STEPS = 30
_IMAGE = "acme/base:stable"
_WINDOWS = {
    None: [],
    "early": [{"allow": "*/10 * * * *", "duration": "6m"}],
    "late": [{"allow": "7-59/10 * * * *", "duration": "6m"}],
    "local": [{"allow": "*/10 * * * *", "duration": "6m", "timezone": "${{ labels.timezone }}"}],
}


class ProductHistory:
    def __init__(self, seed):
        self.random = random = Random(seed)
        plans = {
            app: Member(
                clusters=CLUSTERS[: random.choice((1, 1, 2))],
                needs=tuple(one for one in APPS[:index] if random.random() < 0.6),
                approval=random.random() < 0.5,
                on_failure=random.choice(("rollback", "rollback", "halt")),
            )
            for index, app in enumerate(APPS)
        }
        # Only every other history, so that the rest keep their share of rollouts that get far.
        self._has_more_gates = seed % 2 == 1
        for app in APPS if self._has_more_gates else ():
            window, check, when = self._pick(None, None, *_WINDOWS), *(random.random() < 0.4 for _ in "12")
            approval = plans[app].approval or when
            plans[app] = replace(plans[app], window=window, check=check, when=when, approval=approval)
        self.fleet = Fleet()
        self.model = ProductModel(self.fleet, plans)
        self.log = [f"{app}: {plan}" for app, plan in plans.items()]
        self.fleet.listeners += [self.log.append, self.model.notice]
        self._versions, self._releases, self._heard_earlier = {app: [] for app in APPS}, [], None
        self._moves = {
            self._release_the_product: 4,
            self._promote: 4,
            self._approve: 5,
            self._see_it_through: 3,
            self._change_something_at_the_last_gate: 2,
            self._stop_it: 1,
            self._act_on_a_member: 3,
            self._shut_or_open_a_gate: 4,
            self._reconfigure: 2,
            self._trouble_a_coordinator: 5,
            self._trouble_an_agent: 1,
            self._wait: 3,
        }
        if self._has_more_gates:
            self._moves |= {self._give_a_check: 2, self._recall: 2, self._wait_for_all_windows: 2}

    def run(self):
        with mock.patch("towpath.rules.decide.RECENT_RELEASES", self._pick(1, 20)):
            if self._has_more_gates:
                self._do("cluster us timezone=UTC")
                self._do("cluster eu timezone=Asia/Kathmandu")
                self._do(f"images {_IMAGE}")
            self._configure(*APPS)
            self._do("identity ann\n  roles: [approve]")
            self._do(f"product {PRODUCT}\n  apps: [{', '.join(APPS)}]")
            self._deliver_a_good_release()
            for move in self.random.choices(list(self._moves), list(self._moves.values()), k=STEPS):
                move()
                self._stir()
            self._calm_down()
            self._deliver_a_good_release()
            self._go_back_over_failures()
            check_replay(self.fleet)

    def told(self):
        lines = ([one] if isinstance(one, str) else entry_lines(one, with_app=True) for one in self.log)
        return "\n".join(line for some in lines for line in some)

    def _pick(self, *choices):
        return self.random.choice(choices)

    def _do(self, command):
        self.log.append(f"> {command}")
        if answer := perform(self.fleet, command):
            self.log.append(f"{'ok' if answer.accepted else 'refused'}: {answer.message}")
        request = self.fleet.requests[-1][1].data
        if answer and answer.accepted:
            self.model.accepted(request)
        self.fleet.listen()
        return answer and answer.accepted

    def _configure(self, *apps):
        def pipeline(app, plan):
            prod = {
                "name": "prod",
                "targets": [f"{cluster}/{app}" for cluster in plan.clusters],
                "values": {"size": plan.size},
                "start": "manual",
                "approval": {"when": "plan.deletes > 0"} if plan.when else {} if plan.approval else None,
                "windows": _WINDOWS[plan.window],
                "requireChecks": ["e2e"] if plan.check else [],
                "dependsOn": [{"app": one} for one in plan.needs],
                "rollout": {"waves": ["1"], "onFailure": plan.on_failure, "timeout": "5m"},
            }
            return document(
                "Pipeline", app, {"environments": [{"name": "qa", "targets": [f"lab/{app}"]}, prod]}
            )

        assert configure(self.fleet, [pipeline(app, self.model.plans[app]) for app in apps]).accepted

    def _stir(self):
        fleet, random = self.fleet, self.random
        for _ in range(random.randrange(6)):
            for agent in fleet.agents.values():
                if random.random() < 0.7:
                    agent.work()
            while fleet.unread and random.random() < 0.9:
                fleet.take_status(fleet.unread.pop(0))
            fleet.hear_bulletins(random.randrange(5))
            fleet.listen()

    def _release_in_qa(self, apps):
        """Their coordinators are up for as long as that takes, and only the cluster of qa moves."""
        self.fleet.stalled -= set(apps)
        pushes = self.fleet.outside.pushes
        if self._has_more_gates:
            self._do(f"push {_IMAGE}")
        for app in apps:
            self._versions[app].append(version := f"{app}{len(self._versions[app]) + 1}")
            self.model.built[version] = app, f"sha256:stable.{pushes.total() + 1}"
            if self.model.plans[app].when and self._pick(True, False):
                self.model.risky.add(version)
                self._do(f"effects {version} {self._pick('pruned:Secret', 'cut')} on us")
            self._do(f"release {app} {version}")
        lab = self.fleet.agents["lab"]
        while lab.work() or self.fleet.unread:
            while self.fleet.unread:
                self.fleet.take_status(self.fleet.unread.pop(0))
            self.fleet.listen()

    def _release_the_product(self):
        self._release_in_qa(changed := self.random.sample(APPS, self._pick(1, 2, 2, 3)))
        if self.random.random() < 0.5:
            app, fault = self._pick(*changed), self._pick("crashes", "crashes", "hangs", "invalid", "slow")
            self._do(f"fault {self._versions[app][-1]} {fault} {self._pick(*self.model.plans[app].clusters)}")
        if self._do(f"release {PRODUCT} {len(self._releases) + 1} --from qa"):
            self._releases.append(len(self._releases) + 1)
            self._do(f"promote {PRODUCT} {self._releases[-1]} --env prod")

    def _waiting(self):
        rollout = self.fleet.partition_state.app(PRODUCT).product.open_in("prod")
        return f"{PRODUCT} {rollout.version if rollout else self._pick(*self._releases[-3:])} --env prod"

    def _promote(self):
        flag = self._pick("", "", "", "--prepare-only", "--override --reason urgent")
        self._do(f"promote {self._waiting()} {flag}")

    def _approve(self):
        self._do(f"as ann approve {self._waiting()} {self._pick('', '--plan current')}")

    def _give_a_check(self):
        app = self._pick(*APPS)
        self._check(app, self._pick(*self._versions[app][-2:]), self._pick("--pass", "--pass", "--fail"))

    def _check(self, app, version, result):
        if self.model.plans[app].check:
            self._do(f"check {app} {version} e2e --env prod {result}")

    def _pass_the_checks(self):
        for app in APPS:
            self._check(app, self._versions[app][-1], "--pass")

    def _recall(self, app=None):
        if self.model.recalls and not app and self.random.random() < 0.3:
            self._ask_to_recall(self._pick(*self.model.recalls), "--lift")
            return
        # Where the last two are recalled, there may be no way back.
        latest = self._versions[app or self._pick(*APPS)][-2:]
        for version in self._pick(latest[:1], latest[-1:], latest, latest):
            self._ask_to_recall(self._pick(version, version, self.model.built[version][1]))

    def _ask_to_recall(self, subject, flag=""):
        owner = self.model.built[subject][0] if subject in self.model.built else None
        self.fleet.stalled.discard(owner)
        self._do(f"recall {owner or '--image'} {subject} --reason flaw {flag}")

    def _wait_for_all_windows(self):
        if minutes := -self.fleet.time.minute % 10 * self._has_more_gates:
            self._wait(minutes)

    def _see_it_through(self):
        """Random moves alone seldom let a rollout get far."""
        self._open_all_gates()
        self.fleet.stalled, self.fleet.is_lagging = set(), False
        if self._has_more_gates and self._pick(True, False):
            self._wait_for_all_windows()
        self._release_the_product()
        self._pass_the_checks()
        self.fleet.settle()
        self._approve()
        if self._pick(True, False):
            self.fleet.settle()

    def _change_something_at_the_last_gate(self):
        """It is approved and waits only for one member's freeze, when something happens to another."""
        frozen, other = self.random.sample(APPS, 2)
        self._open_all_gates()
        self.fleet.stalled, self.fleet.is_lagging = set(), False
        self._do(f"freeze {frozen} --env prod")
        self._wait_for_all_windows()
        self._release_the_product()
        self._pass_the_checks()
        self.fleet.settle()
        self._approve()
        match self._pick("plan", "silence", "alone", *["check", "recall", "recall"] * self._has_more_gates):
            case "check":
                self._check(other, self._versions[other][-1], "--fail")
            case "recall":
                self._recall(other)
            case "plan":
                self._resize(other)
            case "silence":
                self._do(f"partition {other} stops")
                self._do(f"suspend {other} --env prod --reason repairs")
            case "alone":
                self._do(f"abort {self._waiting()}")
                self._do(f"promote {other} {self._versions[other][-1]} --env prod")
        self._wait(2)
        self._do(f"unfreeze {frozen} --env prod --all")

    def _stop_it(self):
        back = f"rollback {PRODUCT} --env prod"
        self._do(
            self._pick(f"abort {self._waiting()}", f"as ann reject {self._waiting()}", back, f"{back} --to 1")
        )

    def _act_on_a_member(self):
        app = self._pick(*APPS)
        self.fleet.stalled.discard(app)
        visit = f"{app} {self._pick(*self._versions[app][-2:])} --env prod"
        promote, abort = f"promote {visit}", f"abort {visit}"
        removal = [] if self.model.plans[app].approval else [f"remove {app} --env prod"]
        choices = (
            [promote],
            [promote],
            [abort, promote],
            [f"as ann approve {visit}"],
            [f"rollback {app} --env prod"],
            removal,
        )
        for command in self._pick(*choices):
            self._do(command)

    def _shut_or_open_a_gate(self):
        place = f"{self._pick(*APPS)} --env prod"
        if self.random.random() < 0.5:
            self._do(self._pick(f"freeze {place}", f"suspend {place} --reason repairs"))
        else:
            self._open_all_gates()

    def _open_all_gates(self):
        for freeze in self.fleet.configuration.freezes:
            self._do(f"unfreeze {freeze.app} --env prod --all")
        for app in APPS:
            if self.fleet.partition_state.app(app).environment("prod").suspensions:
                self._do(f"resume {app} --env prod --all")

    def _reconfigure(self):
        if self.random.random() < 0.2:
            self._list(self.random.sample(APPS, self._pick(2, 3)))
        else:
            self._resize(self._pick(*APPS))

    def _resize(self, app):
        self.model.plans[app] = replace(self.model.plans[app], size=self.model.plans[app].size + 1)
        self.log.append(f"> configure {app}: {self.model.plans[app]}")
        self._configure(app)

    def _list(self, apps):
        self.model.listed = set(apps)
        self._do(f"product {PRODUCT}\n  apps: [{', '.join(apps)}]")

    def _trouble_a_coordinator(self):
        fleet, luck = self.fleet, self.random.random()
        if luck < 0.3:
            self._do(f"partition {self._pick(PRODUCT, *APPS)} stops")
        elif luck < 0.6:
            self.log.append("> every partition starts")
            fleet.stalled = set()
        elif luck < 0.8:
            fleet.is_lagging = not fleet.is_lagging
            self.log.append(f"> bulletins {'lag' if fleet.is_lagging else 'no longer lag'}")
        elif self._heard_earlier is None:
            heard = fleet.bulletins
            self._heard_earlier = replace(heard, products=copy(heard.products), members=copy(heard.members))
        else:
            self.log.append("> a coordinator takes over that has read fewer bulletins")
            fleet.unheard[:0] = fleet.bulletins.members.values()
            fleet.bulletins, fleet.is_lagging, self._heard_earlier = self._heard_earlier, True, None
            self._do("coordinator starts")

    def _trouble_an_agent(self):
        self._do(
            f"agent {self._pick(*self.model.plans['web'].clusters)} {self._pick('stops', 'starts', 'starts')}"
        )

    def _wait(self, minutes=None):
        self.log.append(f"> wait {(minutes := minutes or self._pick(2, 6))}m")
        self.fleet.settle()
        self.fleet.wait(timedelta(minutes=minutes), most_ticks=2)

    def _calm_down(self):
        fleet = self.fleet
        fleet.stalled, fleet.is_lagging = set(), False
        fleet.outside.faults.clear()
        for agent in (one for one in fleet.agents.values() if not one.is_up):
            agent.start()
        self._open_all_gates()
        self._list(APPS)
        self._wait_for_all_windows()
        self._wait(40)
        promise(not self.model.owed, "all go back")
        if rollout := fleet.partition_state.app(PRODUCT).product.open_in("prod"):
            is_explained = any(one.needs_person or one.gate == "dependsOn" for one in rollout.waits)
            promise(is_explained, "every wait explains itself")
            self._do(f"abort {self._waiting()}")
        self._wait(20)
        promise(
            not any(fleet.partition_state.app(app).open_memberships() for app in APPS),
            "every member is let go",
        )
        self._check_the_exposed()

    def _check_the_exposed(self):
        views = view_recalls(self.fleet.partition_state.apps, self.fleet.world()).recalls
        listed = {target for view in views for one in view.exposed for target in one.targets}
        for cluster, agent in self.fleet.agents.items():
            for (_, _, namespace, _), record in agent.records.items():
                if record.holds and self.model.recalls_of(record.holds.version):
                    promise(f"{cluster}/{namespace}" in listed, "whatever runs it is listed as exposed")

    def _go_back_over_failures(self):
        """Whatever failed in between, a rollback leads to the set that last went in whole."""
        good = dict(self.model.current["prod"])
        for _ in range(self._pick(0, 1, 1, 2)):
            self._release_in_qa(changed := self.random.sample(APPS, self._pick(1, 2, 3)))
            self._do(f"fault {self._versions[self._pick(*changed)][-1]} crashes us")
            self._releases.append(version := len(self._releases) + 1)
            assert self._do(f"release {PRODUCT} {version} --from qa")
            for _ in range(self._pick(1, 2)):
                self._let_in(version)
        self._deliver_a_good_release()
        assert self._do(f"rollback {PRODUCT} --env prod")
        self.fleet.settle()
        promise(self.model.current["prod"] == good, "a rollback leads to the last whole set")

    def _let_in(self, version):
        self._pass_the_checks()
        is_risky = any(self.model.needs_approval(app, self._versions[app][-1]) for app in APPS)
        for verb in ("promote", *["as ann approve"] * is_risky):
            self._do(f"{verb} {PRODUCT} {version} --env prod")
            self.fleet.settle()

    def _deliver_a_good_release(self):
        self._release_in_qa(APPS)
        self._releases.append(version := len(self._releases) + 1)
        assert self._do(f"release {PRODUCT} {version} --from qa")
        self._let_in(version)
        for app, plan in self.model.plans.items():
            for cluster in plan.clusters:
                record = self.fleet.agents[cluster].records.get((app, "prod", app, "target"))
                is_there = record and record.complete and record.holds.version == self._versions[app][-1]
                promise(is_there, "a good release of the product goes in whole")

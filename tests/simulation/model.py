"""The promises, kept as naively as possible and without a look at the state or the rules.

It knows what people asked for, the true time, and what really happens in the clusters. The journal only tells
it when a rollout claims to start or to succeed, and which orders are that rollout's.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from tests.rules.agents import ClusterEvent
from tests.simulation.gate_model import GateModel
from tests.simulation.plans import APP, PAUSE, SOAK, WINDOW_MINUTES, Plan
from towpath.model.events import facts, requests
from towpath.model.events.status import rollback_behind

LAG = timedelta(seconds=15)
"""The longest that a status is under way while the coordinator is up."""
_ENDS = ("succeeded", "failed", "void")


class BrokenPromise(AssertionError):
    pass


def promise(holds, what):
    if not holds:
        raise BrokenPromise(what)


@dataclass
class Run:
    """A rollout that has started."""

    kind: str
    version: str
    plan: Plan
    clusters: set
    is_whole: bool
    has_ended: bool = False
    owed: set | None = None
    """The clusters that must end on the current release if no rollout follows. None stands for all."""
    returnable: set = field(default_factory=set)
    began: dict = field(default_factory=lambda: defaultdict(list))
    succeeded: dict = field(default_factory=lambda: defaultdict(dict))
    """By stage and cluster, when."""


@dataclass
class Stop:
    """A freeze or a suspension."""

    by: str
    id: int
    environment: str | None
    end: datetime | None
    number: int = 0
    """Of its request."""
    clusters: list = field(default_factory=list)

    def repeats(self, other):
        """Each person always gives the same reason."""
        lasts_as_long = self.end is None or (other.end is not None and other.end <= self.end)
        return (self.by, self.environment) == (other.by, other.environment) and lasts_as_long

    def is_lifted_by(self, by, request):
        is_meant = request.all or (self.id in request.ids if request.ids else self.by == by)
        return is_meant and self.environment == request.environment


class Model:
    def __init__(self, fleet, plans):
        self._fleet, self.plans = fleet, plans
        self._gates = GateModel(self, fleet, promise)
        self.inactive = set()
        """Suspended and deleted clusters."""
        self.needed_version = {}
        self.current = {}
        self.last_run = {}
        self._releases, self._trusted, self._freezes = {}, set(), []
        self._suspensions, self._removal_approvals = [], defaultdict(set)
        self._held, self._planned_against, self._prepared = {}, defaultdict(dict), defaultdict(dict)
        self._good, self._last_order, self._gone_back = defaultdict(list), {}, set()
        self._promotes, self._tickets, self._approvals = {}, set(), defaultdict(dict)
        self._passed, self._tried, self._ran = set(), set(), set()
        self._newest, self._barrier, self._rolled_back = defaultdict(int), defaultdict(int), set()
        self._opened, self._runs, self._run_of, self._pins = {}, {}, {}, {}
        self._known_undone, self._ordered_before = {}, {}
        self._healthy_since, self._soaked = {}, defaultdict(timedelta)

    def accepted(self, by, request, answer):
        self._gates.accepted(by, request)
        visit = (getattr(request, "version", None), getattr(request, "environment", None))
        match request:
            case requests.ReleaseRequest(app="shop"):
                self._releases[request.version] = (by, request)
            case requests.TrustRequest():
                self._trusted.add(request.commit)
            case requests.FreezeRequest():
                end = request.duration and self._fleet.time + request.duration
                made = Stop(by, answer.revision, request.environment, end, len(self._fleet.requests))
                self._freezes = [*(one for one in self._freezes if not made.repeats(one)), made]
            case requests.UnfreezeRequest():
                self._freezes = [one for one in self._freezes if not one.is_lifted_by(by, request)]
            case requests.SuspendRequest():
                end = request.duration and self._fleet.time + request.duration
                self._suspensions.append(Stop(by, 0, request.environment, end, clusters=request.clusters))
            case requests.ResumeRequest():
                self._suspensions = [one for one in self._suspensions if not one.is_lifted_by(by, request)]
            case requests.ApproveRequest(removal=True):
                self._removal_approvals[answer.rollout].add(by)
            case requests.ApproveRequest():
                shown = frozenset(self._planned_against[visit].items())
                self._approvals[visit][by, self._what_would_run(*visit), shown] = True
            case requests.PromoteRequest(prepare_only=False):
                overridden = len(self._fleet.requests) if request.override else self._promotes.get(visit, 0)
                self._promotes[visit] = overridden
                self._tickets |= {visit} if request.annotations else set()

    def look(self, agent):
        """Call it when the agent looks at its cluster, and as time passes while it can."""
        for name in self.plans:
            if (order := agent.whole(name)) and agent.is_healthy((APP, name, name, "target")):
                known, since = self._healthy_since.get((agent.name, name), (None, None))
                since = since if known == order.id else self._fleet.time
                self._healthy_since[agent.name, name] = (order.id, since)
                key = (order.release.version, name, agent.name)
                self._soaked[key] = max(self._soaked[key], self._fleet.time - since)
            else:
                self._healthy_since.pop((agent.name, name), None)

    def is_reverted(self, cluster, name):
        """The last change there was a local rollback."""
        record = self._fleet.agents[cluster].records.get((APP, name, name, "target"))
        return bool(record and record.holds and record.local_rollbacks) and any(
            one.outcome != "refused" and one.sequence == record.holds.sequence
            for one in record.local_rollbacks
        )

    def earlier(self, name):
        return {one for before in self.plans[name].after for one in (before, *self.earlier(before))}

    def active(self, plan):
        return set(plan.clusters) - self.inactive

    def notice(self, event):
        if not isinstance(event, ClusterEvent) and event.key == APP:
            self._gates.notice(event.fact)
        if isinstance(event, ClusterEvent):
            if event.order.release.app == APP:
                self._witness(event)
        elif isinstance(fact := event.fact, facts.TargetReported) and event.key == APP:
            self._note_report(fact)
            if undone := rollback_behind(fact.report.holds, fact.report.local_rollbacks or []):
                known, self._known_undone[fact.target] = self._known_undone.get(fact.target), undone
                if (known is None or known.id != undone.id) and undone.left != undone.to:
                    self._rolled_back.add(undone.left)
        elif isinstance(fact, facts.RolloutFact) and event.key == APP:
            match fact:
                case facts.RolloutOpened():
                    self._opened[fact.rollout] = fact
                case facts.RolloutStarted():
                    self._start(fact)
                case facts.TargetsOrdered(action="prepare", kind="release"):
                    shown = self._planned_against[fact.version, fact.environment]
                    shown |= {target: self._held.get(target) for target in fact.targets}
                case facts.TargetsOrdered(action="apply" | "remove"):
                    self._gates.check_order(fact, self._overridden(self._runs[fact.rollout]))
                    numbers = range(fact.sequence, fact.sequence + len(fact.targets))
                    self._run_of |= dict.fromkeys(numbers, self._runs[fact.rollout])
                    if fact.stage == "target":
                        self._last_order |= {
                            one: f"{fact.epoch}-{n}" for one, n in zip(fact.targets, numbers, strict=True)
                        }
                case facts.RolloutEnded():
                    self._end(fact, self._opened.pop(fact.rollout))
        elif isinstance(fact, facts.RolloutEnded) and fact.outcome == "succeeded":
            self.needed_version[fact.environment] = fact.version

    def _note_report(self, fact):
        report = fact.report
        if report.phase == "prepared":
            self._prepared[fact.version, fact.environment].setdefault(fact.target, set()).add(
                report.preparation.render
            )
        elif fact.promotion == self._last_order.get(fact.target) and (report.holds or report.phase in _ENDS):
            self._held[fact.target] = report.holds and report.holds.render

    def is_suspended(self, name, clusters):
        return any(
            one.environment == name
            and (one.end is None or self._fleet.time < one.end)
            and clusters & set(one.clusters or clusters)
            for one in self._suspensions
        )

    def _start(self, fact):
        plan, opened = self.plans[fact.environment], self._opened[fact.rollout]
        clusters = self.active(plan) & set(opened.clusters or plan.clusters)
        run = Run(fact.kind, fact.version, plan, clusters, is_whole=not opened.partial)
        others = [one for one in self._runs.values() if one.plan.name == plan.name and not one.has_ended]
        promise(all(one.kind == run.kind == "catch-up" for one in others), "one rollout applies at a time")
        if run.kind == "release":
            self._check_admission(run)
            self._check_turn(run)
            self._check_sign_off(run)
            self._check_soak(run)
            self._newest[plan.name] = max(self._newest[plan.name], int(run.version))
        if run.kind == "catch-up":
            promise(run.version == self.current.get(plan.name), "a catch-up brings the current release")
            self._check_not_undone(run)
        else:
            self._ordered_before[plan.name] = max(self._run_of, default=0)
            if run.kind == "rollback":
                self._check_values(run, opened)
                self._roll_back(run)
            if run.kind == "remove":
                promise(
                    len(self._removal_approvals[fact.rollout]) >= plan.approvals, "a removal needs approval"
                )
                promise(not self._is_frozen(run), "a removal obeys freezes")
            run.owed = self._owed_after(run)
            self.last_run[plan.name] = run
        if run.kind in ("release", "catch-up"):
            self._check_circumstances(run)
        if run.kind != "rollback":
            touched = (
                {target.cluster for target in opened.definition.targets}
                if run.kind in ("restore", "remove")
                else clusters
            )
            promise(not self.is_suspended(plan.name, touched), "suspension")
        self._runs[fact.rollout] = run

    def _check_values(self, run, opened):
        """Right after a release was promoted again under other values, where nobody could doubt that."""
        name, last, asked = run.plan.name, self.last_run.get(run.plan.name), self._fleet.requests[-1][1].data
        good, size = self._good[name], opened.definition.recipe.values["size"]
        promise((run.version, size) in good, "only values that succeeded come back")
        if (
            last is None
            or (last.kind, last.owed) != ("release", None)
            or len(good) < 2
            or self._has_gone_back(name)
        ):
            return
        (version, before), (latest, since) = good[-2:]
        is_whole = run.clusters == last.clusters == set(last.succeeded["target"])
        if version == latest and before != since and is_whole and asked.to in (None, version):
            promise((run.version, size) == (version, before), "a rollback restores the last good rollout")

    def _has_gone_back(self, name):
        return name in self._gone_back or any(target.endswith(f"/{name}") for target in self._known_undone)

    def _check_not_undone(self, run):
        """Unless someone has asked for a rollout since the order that was undone."""
        name = run.plan.name
        for cluster in run.clusters:
            undone = self._known_undone.get(f"{cluster}/{name}")
            if undone and undone.sequence > self._ordered_before[name] and self.is_reverted(cluster, name):
                promise(run.version != undone.left or undone.left == undone.to, "a local rollback sticks")

    def _owed_after(self, run):
        """Only a restore keeps the claim of the rollout before, and only where there is a way back."""
        name, last = run.plan.name, self.last_run.get(run.plan.name)
        if run.kind == "restore":
            return {one for one in last.returnable & last.clusters if not self.is_suspended(name, {one})}
        if last and last.owed is None and not self._fleet.unread:
            records = {
                one: self._fleet.agents[one].records.get((APP, name, name, "target")) for one in run.clusters
            }
            # What a cluster's admin has rolled back to is what a restore returns to, and no catch-up follows.
            run.returnable = {
                cluster
                for cluster, record in records.items()
                if record and record.complete and not self.is_reverted(cluster, name)
            }
        return set()

    def _check_admission(self, run):
        plan, origin = run.plan, self._releases[run.version][1].origin
        promise(origin.ref == "main" or (origin.ref == "contrib" and not plan.main_only), "ref")
        promise(origin.ref == "main" or origin.commit in self._trusted, "trust")
        passed = [name for name in plan.after if (run.version, name) in self._passed]
        excused = [
            name for name in plan.after if self.plans[name].advisory and (run.version, name) in self._tried
        ]
        if plan.after_any:
            running = {one.plan.name for one in self._runs.values() if self._is_running(one, run.version)}
            promise(passed and running & set(plan.after) <= set(passed), "after")
        else:
            promise({*passed, *excused} == set(plan.after), "after")

    def _check_turn(self, run):
        number, name = int(run.version), run.plan.name
        if (run.version, name) not in self._promotes:
            promise(not run.plan.manual and (run.version, name) not in self._tried, "start")
            promise(number >= self._newest[name], "an older release never follows a newer one by itself")
            promise(
                number > self._barrier[name] and run.version not in self._rolled_back, "a rollback sticks"
            )

    def _check_sign_off(self, run):
        visit, (maker, request) = (run.version, run.plan.name), self._releases[run.version]
        now = self._what_would_run(*visit)
        given = [
            (by, dict(shown)) for by, seen, shown in self._approvals[visit] if seen == now and by != maker
        ]
        needed = 0 if self._gates.is_harmless(run, self._held) else run.plan.approvals
        promise(len({by for by, _ in given}) >= needed, "approval")
        fresh = {by for by, shown in given if self._is_still_so(run, shown)}
        promise(len(fresh) >= needed, "an approval covers the changes that were shown")
        promise(not run.plan.ticket or request.annotations or visit in self._tickets, "annotations")

    def _is_still_so(self, run, shown):
        """Each target holds what it did when the plan was made, or what a first attempt left."""
        prepared = self._prepared[run.version, run.plan.name]
        targets = (f"{cluster}/{run.plan.name}" for cluster in run.clusters)
        return all(self._held.get(one) in (shown.get(one), *prepared.get(one, ())) for one in targets)

    def _check_soak(self, run):
        def has_soaked(name):
            longest = max(self._soaked[run.version, name, cluster] for cluster in self._fleet.agents)
            return longest >= SOAK - LAG

        if run.plan.soak and not self._overridden(run):
            binding = [name for name in run.plan.after if not self.plans[name].advisory]
            promise(
                any(map(has_soaked, run.plan.after)) if run.plan.after_any else all(map(has_soaked, binding)),
                "soak",
            )

    def _check_circumstances(self, run):
        fleet, plan = self._fleet, run.plan
        promise(not self._is_frozen(run), "freeze")
        is_open = not plan.window or plan.zones or fleet.time.minute < WINDOW_MINUTES
        promise(is_open or self._overridden(run), "window")
        promise(not plan.depends or self.needed_version.get(plan.name, "0") >= "2", "dependsOn")
        for agent in map(fleet.agents.get, run.clusters):
            is_heard = agent.is_heard and not (agent.trouble or agent.skew)
            is_invalid = fleet.outside.faults.get((run.version, agent.name)) == "invalid"
            promise(not (is_heard and is_invalid), "what a dry run reveals stops the rollout")

    def _roll_back(self, run):
        name, last = run.plan.name, self.last_run.get(run.plan.name)
        promise((run.version, name) in self._passed, "a rollback goes to a release that succeeded there")
        self._barrier[name] = max(map(int, self._releases))
        self._gone_back.add(name)
        # Only where nobody could doubt which release is being undone.
        is_plain = last and last.kind == "release" and last.version != run.version
        if is_plain and any(
            self._holds(one, name) == last.version for one in run.clusters & set(last.succeeded["target"])
        ):
            self._rolled_back |= {last.version} if not self._fleet.unread else set()
        self._promotes = {visit: one for visit, one in self._promotes.items() if visit[1] != name}

    def _end(self, fact, opened):
        self._gates.ended(fact, is_whole=not opened.partial)
        visit, run = (fact.version, fact.environment), self._runs.get(fact.rollout)
        if fact.kind == "release":
            self._promotes.pop(visit, None)
            self._tried |= set() if opened.partial else {visit}
        if run is None:
            return
        run.has_ended = True
        if run.kind == "release" and fact.outcome == "succeeded":
            share = 0.5 if run.plan.half_quorum and run.is_whole else 1
            needed = max(1, math.ceil(len(run.clusters) * share))
            promise(len(run.succeeded["target"]) >= needed, "no false green")
            promise(not run.plan.afterwards or run.succeeded["after"], "no false green")
            self._approvals.pop(visit, None)
            self._good[fact.environment] += [(run.version, run.plan.size)] * run.is_whole
        if run.kind == "remove" and run.is_whole and fact.outcome in ("succeeded", "failed"):
            self.current.pop(fact.environment, None)
        outcomes = {"release": ["succeeded"], "rollback": ["succeeded", "failed"]}.get(run.kind, [])
        if run.is_whole and fact.outcome in outcomes:
            self._passed.add(visit)
            self.current[fact.environment], run.owed = run.version, None
            self._rolled_back.discard(run.version)

    def leave(self, cluster):
        self.inactive.add(cluster)
        for run in self._runs.values():
            run.clusters = run.clusters - {cluster} if not run.has_ended else run.clusters

    def _witness(self, act):
        order, cluster = act.order, act.order.target.cluster
        if act.what == "reverted":
            promise(
                (order.release.version, order.environment, cluster) in self._ran,
                "only what succeeded comes back",
            )
            return
        run = self._run_of[order.sequence]
        if act.what == "succeeded":
            run.succeeded[order.stage].setdefault(cluster, self._fleet.time)
            self._ran.add((order.release.version, run.plan.name, cluster))
        if act.what != "began":
            return
        promise(self._fleet.time + act.skew < order.deadline + LAG, "nothing begins after its deadline")
        if act.is_informed:
            promise(not run.has_ended, "nothing begins for a rollout that has ended")
            promise(cluster not in self.inactive, "nothing begins in a suspended or deleted cluster")
            promise(run.kind not in ("release", "catch-up") or not self._is_frozen(run), "freeze")
            is_suspended = self.is_suspended(run.plan.name, {cluster})
            promise(run.kind not in ("release", "catch-up") or not is_suspended, "suspension")
        promise(
            self._pins.setdefault(order.release.version, act.pins) == act.pins if act.pins else True,
            "same bits",
        )
        if order.rollback:
            there = (order.release.version, run.plan.name)
            promise(there in self._passed or (*there, cluster) in self._ran, "only what succeeded comes back")
        if run.kind == "release" and order.stage == "target":
            self._check_wave(run, order)
        promise(
            order.stage == "target"
            or not run.succeeded[order.stage]
            or self._fleet.agents[cluster].was_rebuilt,
            "the steps before and after run once",
        )
        run.began[order.stage].append(order)

    def _check_wave(self, run, order):
        promise(not run.plan.before or run.succeeded["before"], "the steps before come first")
        cluster = order.target.cluster
        # A first wave that was cut off and replaced may still begin the order that it had.
        if cluster not in run.clusters and all(order.sequence <= one.sequence for one in run.began["target"]):
            return
        others = {one.target.cluster for one in run.began["target"]} & run.clusters - {cluster}
        if run.plan.canary and others:
            first = min(run.succeeded["target"].values(), default=None)
            promise(first is not None, "a wave waits for the one before")
            promise(not run.plan.pause or self._fleet.time - first >= PAUSE, "pause")

    def _is_running(self, run, version):
        return (run.kind, run.version, run.has_ended) == ("release", version, False)

    def _overridden(self, run):
        return self._promotes.get((run.version, run.plan.name), 0) if run.kind == "release" else 0

    def _is_frozen(self, run):
        return any(
            one.environment in (None, run.plan.name)
            and (one.end is None or self._fleet.time < one.end)
            and one.number > self._overridden(run)
            for one in self._freezes
        )

    def _what_would_run(self, version, name):
        plan = self.plans[name]
        opened = (one for one in self._opened.values() if (one.kind, one.version) == ("release", version))
        narrowed = next((one.clusters for one in opened if one.environment == name), None)
        return plan.size, frozenset(self.active(plan) & set(narrowed or plan.clusters))

    def _holds(self, cluster, name):
        record = self._fleet.agents[cluster].records.get((APP, name, name, "target"))
        return record.holds.version if record and record.holds else None

"""The model's promises about outside checks, conditional approval and each target's window."""

from tests.simulation.plans import TESTER, WINDOW_MINUTES
from towpath.model.events import facts, requests

_OPENS_AT = {"UTC": 0, "Asia/Kathmandu": 15, "Asia/Kolkata": 30}
"""The minute, in UTC, at which each zone has its full hour."""


class GateModel:
    def __init__(self, model, fleet, promise):
        self._model, self._fleet, self._promise = model, fleet, promise
        self._passed, self._digests, self._planned = set(), {}, {}

    def accepted(self, by, request):
        if isinstance(request, requests.CheckRequest):
            self._promise(by == TESTER, "checks: only from an Identity that may give them")
            (self._passed.add if request.passed else self._passed.discard)(
                (request.version, request.environment)
            )

    def notice(self, fact):
        match fact:
            case facts.TargetReported() if fact.report.phase == "prepared":
                preparation = fact.report.preparation
                self._digests[preparation.render] = {use.digest for use in preparation.images}
                self._planned[fact.version, fact.target] = preparation.render
            case facts.TargetsOrdered(action="prepare", kind="release"):
                self._planned |= {(fact.version, target): None for target in fact.targets}
            case facts.RolloutStarted(kind="release") if self._model.plans[fact.environment].check:
                self._promise((fact.version, fact.environment) in self._passed, "checks")

    def ended(self, fact, is_whole):
        if fact.kind == "release" and is_whole and fact.outcome in ("succeeded", "rejected"):
            self._passed.discard((fact.version, fact.environment))

    def is_harmless(self, run, held):
        """Every target has a plan, which deletes nothing and keeps the images that are there."""

        def has_no_risk(cluster):
            target = f"{cluster}/{run.plan.name}"
            planned, there = self._planned.get((run.version, target)), held.get(target)
            deletes = (run.version, cluster) in self._fleet.outside.effects
            return planned and there and not deletes and self._digests[planned] == self._digests.get(there)

        return run.plan.when and all(map(has_no_risk, run.clusters))

    def check_order(self, fact, is_overridden):
        plan = self._model.plans[fact.environment]
        if (
            fact.kind in ("release", "catch-up")
            and fact.stage != "after"
            and plan.window
            and not is_overridden
        ):
            for target in fact.targets:
                labels = self._fleet.configuration.clusters[target.partition("/")[0]].metadata.labels
                opens = _OPENS_AT.get(labels.get("timezone")) if plan.zones else 0
                is_open = opens is not None and 0 <= self._fleet.time.minute - opens < WINDOW_MINUTES
                self._promise(is_open, "window: no target is ordered outside its own")

"""The same histories and promises, while people also ask for plans of commits."""

import pytest

from tests.rules.fleet import through_json
from tests.simulation.history import History
from tests.simulation.model import BrokenPromise, promise
from tests.simulation.plans import APP, CLUSTERS
from tests.support.seeds import seeds
from towpath.rules.auth.access import Principal
from towpath.rules.requests import plan as plan_rules
from towpath.views.plans import result


class PlanningHistory(History):
    def __init__(self, seed):
        super().__init__(seed)
        self._moves[PlanningHistory._plan] = 8
        self._asked = []

    def _plan(self):
        fleet, commit = self.fleet, f"pull-{len(self._asked)}-{len(self.fleet.requests)}"
        if not fleet.is_up:
            return
        names = self.pick(list(self.model.plans), [self.pick(*self.model.plans)])
        fault, cluster = self.pick(None, "invalid", "slow", "retries"), self.pick(*CLUSTERS)
        if fault:
            self.do(f"fault {commit} {fault} {cluster}")
        # Or a request would first let the rules catch up, and that would be journaled.
        fleet.listen()
        by, entries = self.pick("admin", "admin", "admin", "ann"), len(fleet.journal)
        before = through_json(fleet.partition_state.app(APP))
        if self.do(f"as {by} plan {APP} --commit {commit} --env {','.join(names)}"):
            # A copy of it gets an answer of the moment, since none is kept.
            self.answers.pop()
            promise(by == "admin", "a plan takes its own role")
            is_as_before = through_json(fleet.partition_state.app(APP)) == before
            promise(is_as_before and len(fleet.journal) == entries, "a plan leaves nothing behind")
            targets = {f"{one}/{name}" for name in names for one in self.model.active(self.model.plans[name])}
            refusing = {one for one in targets if fault == "invalid" and one.startswith(f"{cluster}/")}
            self._asked.append((*fleet.plans[-1], targets, refusing))

    def stir(self):
        super().stir()
        self._check_verdicts()

    def deliver_a_good_release(self):
        self._check_verdicts(has_settled=True)
        super().deliver_a_good_release()

    def _check_verdicts(self, *, has_settled=False):
        for request, answered, targets, refusing in self._asked[0 if has_settled else -2 :]:
            judged = self.fleet.result_of(request, answered)
            verdicts = {one.target: one.verdict for there in judged.environments for one in there.targets}
            reports = [one for one in self.fleet.plan_reports if one.plan == answered.plan.id]
            prepared = {one.target for one in reports if one.report.phase == "prepared"}
            promise(verdicts.keys() == targets, "a plan covers every active target")
            if judged.verdict == "accepted":
                promise(prepared == targets and not refusing, "a plan passes only if every target took it")
            refused = {target for target, verdict in verdicts.items() if verdict == "refused"}
            promise(refused <= refusing | _saw_another_digest(reports), "trouble is not taken for a refusal")
            asked = {one.target for one in answered.plan.targets if not one.silence}
            ended = {one.target for one in reports if one.is_final}
            promise(not has_settled or ended == asked, "every target that was asked reports")


def _saw_another_digest(reports):
    """A tag can move between two environments' looks at it. A rollout stops at that, so a plan does too."""
    uses = [
        (one, use)
        for one in reports
        if one.report.phase == "prepared"
        for use in one.report.preparation.images
    ]
    return {
        one.target
        for one, use in uses
        for other, seen in uses
        if other.environment != one.environment and seen.name == use.name and seen.digest != use.digest
    }


def test_no_history_with_plans_breaks_a_promise():
    for seed in seeds(8):
        history = PlanningHistory(seed)
        try:
            history.run()
        except Exception as error:
            error.add_note(f"{history.told()}\n\nTo repeat it: HISTORIES={seed}:{seed + 1}")
            raise


def _only_refusals_count(verdicts):
    return "refused" if "refused" in set(verdicts) else "accepted"


def _yes(*_, **__):
    return True


@pytest.mark.parametrize(
    ("promised", "rule", "broken"),
    [
        ("a plan passes only if every target took it", result.worst, _only_refusals_count),
        ("a plan takes its own role", Principal.may, _yes),
        ("no order is left standing", plan_rules._tombstones, lambda *_: []),
    ],
    ids=["silence", "role", "tombstones"],
)
def test_a_rule_of_plans_that_is_broken_on_purpose_is_caught(promised, rule, broken, monkeypatch):
    monkeypatch.setattr(rule, "__code__", broken.__code__)
    with pytest.raises(BrokenPromise, match=promised):
        for seed in range(100):
            PlanningHistory(seed).run()

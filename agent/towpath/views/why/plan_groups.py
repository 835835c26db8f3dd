"""Which of many distinct diffs a reader sees first, and what is said of the others."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from towpath.model.events.status import Effect
from towpath.model.text.wording import counted, listing
from towpath.views.grouping import MOST_LISTED, alike
from towpath.views.phrases import effects_in_words, group_remark
from towpath.views.why.diff import PlanGroup, plan_likeness

_DESTRUCTIVE = ("pruned", "recreated")


@dataclass(frozen=True)
class ShownPlan:
    group: PlanGroup
    """Its plan is that of the first target."""
    targets: list[str]
    remark: str
    """How the others differ, if they do."""


def arrange_plans(groups: Sequence[PlanGroup]) -> list[ShownPlan]:
    """Of many, one of each set of objects and effects comes first, and first of those what deletes."""
    if sum(len(one.targets) for one in groups) <= MOST_LISTED:
        return [ShownPlan(one, one.targets, group_remark(one)) for one in groups]
    plans = sorted(
        map(_merged, alike(groups, _without_cluster)),
        key=lambda one: (one.group.effects.keys().isdisjoint(_DESTRUCTIVE), -len(one.targets)),
    )
    shapes = alike(plans, _shape)
    return [*(same[0] for same in shapes), *(one for same in shapes for one in same[1:])]


def _without_cluster(group: PlanGroup) -> Hashable:
    """A chart that is given its cluster's name makes as many diffs as there are clusters."""
    clusters = {target.partition("/")[0] for target in group.targets}
    if len(clusters) > 1:
        return id(group)
    return plan_likeness(group, group.targets[0].partition("/")[2], clusters.pop())


def _merged(same: list[PlanGroup]) -> ShownPlan:
    first, targets = same[0], [target for one in same for target in one.targets]
    if len(same) == 1:
        return ShownPlan(first, targets, group_remark(first))
    own = ["cluster's name"]
    own += ["namespace"] if len({one.partition("/")[2] for one in targets}) > 1 else []
    hosts = {tuple(use.runs_as.partition("/")[0] for use in one.images) for one in same}
    own += ["registry"] if len(hosts) > 1 else []
    return ShownPlan(
        first, targets, f"shown for {targets[0]}; the others differ only in their own {listing(own)}"
    )


def _shape(plan: ShownPlan) -> Hashable:
    changes = ((one.kind, one.name, one.effect) for one in plan.group.changes if one.effect != "unchanged")
    return frozenset(changes), frozenset(use.digest for use in plan.group.images)


def plans_in_words(plans: Sequence[ShownPlan]) -> str:
    """For those that are not shown, so that a deletion among them is still told."""
    targets = counted(sum(len(one.targets) for one in plans), "target")
    return f"{counted(len(plans), 'other diff')} on {targets}, in all: {effects_of_all(plans)}"


def effects_of_all(plans: Iterable[ShownPlan]) -> str:
    effects = Counter[Effect]()
    for one in plans:
        effects.update({effect: number * len(one.targets) for effect, number in one.group.effects.items()})
    return effects_in_words(effects) or "no objects"

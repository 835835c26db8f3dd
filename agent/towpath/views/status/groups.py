"""Which targets, clusters, apps, products and findings are alike, and which of them need someone."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple, get_args

from towpath.model.text.wording import counted, listing
from towpath.views.grouping import MOST_LISTED, Group, Traits, alike, grouped, likeness, urgency
from towpath.views.phrases import cluster_remarks, target_remarks
from towpath.views.status.clusters import ClusterView
from towpath.views.status.matrix import Concern, concern_of, concerns_of, foremost_stop, pressing_findings
from towpath.views.status.overview import AppStatus
from towpath.views.status.products import ProductStatus
from towpath.views.status.recalls import Exposure, RecallView
from towpath.views.status.targets import Health, TargetStatus
from towpath.views.why.findings import Finding, shortened
from towpath.views.why.products import MemberView

MOST_APPS = 50
_HEALTH = get_args(Health)
_CLUSTER_STATES = ("unknown", "held", "suspended", "ok")
_ENVIRONMENT = re.compile(r" in ([\w-]+)")
_CONCERNS = (*get_args(Concern), None)


def group_targets(targets: Sequence[TargetStatus], *, everything: bool = False) -> list[Group[TargetStatus]]:
    return grouped(targets, _of_target, everything=everything)


def _of_target(one: TargetStatus) -> Traits:
    is_marked = one.absence or one.left_behind or one.suspended or one.repair == "stopping"
    is_well = one.state in ("healthy", "empty") and not is_marked
    words = "" if is_well else "; ".join([target_remarks(one), *map(str, one.problems[:1])])
    said = likeness(words, *one.target.split("/"))
    return Traits(one.target, urgency(one.state, _HEALTH), one.state, (one.holds, one.ordered, said), is_well)


def group_clusters(clusters: Sequence[ClusterView], *, everything: bool = False) -> list[Group[ClusterView]]:
    return grouped(clusters, _of_cluster, everything=everything)


def _of_cluster(one: ClusterView) -> Traits:
    said = likeness(cluster_remarks(one), one.name)
    return Traits(
        one.name, urgency(one.state, _CLUSTER_STATES), one.state, (one.agent_version, said), one.state == "ok"
    )


class Summary(NamedTuple):
    """An app as the fleet's page needs it."""

    status: AppStatus
    concerns: set[Concern]
    findings: list[Finding]


def most_pressing_first(apps: Sequence[Summary]) -> list[Summary]:
    """After trouble the rarest concern leads, or one silent cluster's apps would bury an approval."""
    counts = Counter(concern for one in apps for concern in one.concerns)

    def place(app: Summary) -> int:
        return min((0 if one == "trouble" else counts[one] for one in app.concerns), default=len(apps) + 1)

    return sorted(apps, key=place)


def summary_of(app: AppStatus) -> Summary:
    hint = listed_by_status(app.app)
    return Summary(app, concerns_of(app), [shortened(one, hint) for one in pressing_findings(app)])


def listed_by_status(app: str) -> str:
    return f"`towpath status {app} --all` lists them"


def group_apps(apps: Sequence[AppStatus], *, everything: bool = False) -> list[Group[AppStatus]]:
    return grouped(apps, _of_app, everything=everything or len(apps) <= MOST_APPS)


def _of_app(app: AppStatus) -> Traits:
    concern = foremost_concern(app)
    return Traits(app.app, _CONCERNS.index(concern), concern, app_in_words(app), concern is None)


def foremost_concern(app: AppStatus) -> Concern | None:
    return min(concerns_of(app), key=_CONCERNS.index, default=None)


def app_in_words(app: AppStatus) -> str:
    """Without its name and versions, so that it is as true of the apps that are like it."""
    return "; ".join(dict.fromkeys(_remarkable(app))) or "healthy"


def _remarkable(app: AppStatus) -> Iterator[str]:
    yield from (f"a subscription is {one.state}" for one in app.findings)
    for there in app.environments:
        stop = foremost_stop(there)
        marks = {
            there.state: there.state != "healthy",
            f"a release is {stop.state}" if stop else "": stop and stop.state not in ("manual", "succeeded"),
            "exposed": any(one.state == "exposed" for one in there.findings),
            "rolled back": there.rolled_back,
            "suspended": there.suspensions,
            "frozen": there.frozen,
        }
        if words := ", ".join(mark for mark, is_so in marks.items() if is_so):
            yield f"{there.name}: {words}"


def group_exposures(view: RecallView, *, everything: bool = False) -> list[Group[Exposure]]:
    """Each silent cluster has a cause of its own, and an image may run in every app."""
    return grouped(view.exposed, _of_exposure, everything=everything)


def _of_exposure(one: Exposure) -> Traits:
    said = likeness(one.cause, one.app, *one.targets[0].split("/"))
    return Traits(one.app, one.is_leaving, (one.is_leaving, one.environment), said)


def other_exposures(group: Group[Exposure]) -> str:
    """Besides its first."""
    targets = counted(sum(len(one.targets) for one in group.members[1:]), "more target")
    apps = listing(dict.fromkeys(group.names[1:]))
    how = "for other causes" if group.is_mixed else "likewise"
    return f"and {how} on {targets} in {group.first.environment}, of {apps}"


def stops_in_words(view: RecallView, *, everything: bool = False) -> list[str]:
    is_short = everything or len(view.stops) <= MOST_LISTED
    return [
        f"{listing(f'{one.app} {one.version}' for one in same)} in {same[0].environment}"
        for same in alike(view.stops, id if is_short else lambda one: one.environment)
    ]


def group_products(
    products: Sequence[ProductStatus], *, everything: bool = False
) -> list[Group[ProductStatus]]:
    return grouped(products, _of_product, everything=everything or len(products) <= MOST_APPS)


def _of_product(product: ProductStatus) -> Traits:
    states = [one.state for there in product.environments for one in there.findings]
    place = min(map(_CONCERNS.index, map(concern_of, states)), default=0)
    return Traits(product.product, place, place, product_in_words(product), not states)


def product_in_words(product: ProductStatus) -> str:
    marks = (f"{there.name}: {one.state}" for there in product.environments for one in there.findings)
    return "; ".join(dict.fromkeys(marks)) or "settled"


def group_members(members: Sequence[MemberView], *, everything: bool = False) -> list[Group[MemberView]]:
    return grouped(members, _of_member, everything=everything or len(members) <= MOST_APPS)


def _of_member(one: MemberView) -> Traits:
    has_it = one.current == one.version
    same = one.step, has_it, likeness(one.message, one.app)
    is_well = has_it and concern_of(one.state) is None and not one.message
    return Traits(one.app, _CONCERNS.index(concern_of(one.state)), one.state, same, is_well)


def urgency_of(finding: Finding) -> int:
    return _CONCERNS.index(concern_of(finding.state))


def group_findings(
    findings: Sequence[tuple[str, Finding]], hint: str, most: int = MOST_LISTED
) -> list[tuple[str, Finding]]:
    """Each comes with its app. The first of a group stands for it, and `hint` says how to see the others."""

    def traits_of(found: tuple[str, Finding]) -> Traits:
        app, one = found
        # With several causes, the headline of a wait names none.
        causes = frozenset(likeness(cause, app) for cause in one.details if one.state == "waiting")
        # `likeness` would take `prod-1`, or a `prod` that is also a namespace, for a place's own name.
        environment = found_in[1] if (found_in := _ENVIRONMENT.search(one.headline)) else ""
        return Traits(app, urgency_of(one), one.state, (environment, likeness(one.headline, app), causes))

    shown = []
    for group in grouped(findings, traits_of, most=most):
        app, first = group.first
        if not group.is_single:
            kind = f"that are {first.state} for other reasons" if group.is_mixed else "like it"
            apps = listing(name for name in dict.fromkeys(group.names) if name != app)
            more = f"and {len(group.members) - 1} more {kind}{apps and ', of '}{apps}; {hint}"
            first = first.model_copy(update={"details": [more, *first.details]})
        shown.append((app, first))
    return shown

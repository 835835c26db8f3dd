"""What each address shows. A page gathers views, and its template lays them out."""

from collections import Counter
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from towpath.client.lookups import coordinator_of
from towpath.model.documents.pipeline import Predecessors
from towpath.model.documents.validation import suggestion
from towpath.model.errors import InputError
from towpath.rules.gates.gate import Candidate
from towpath.rules.products.order import layers
from towpath.rules.rollout.warnings import warnings_before_preparing
from towpath.server.web.context import PER_PAGE, PageContent, PageRequest
from towpath.server.web.products import products_by_columns, products_found
from towpath.views.grouping import MOST_LISTED, Group
from towpath.views.history.events import MILESTONES, Selection
from towpath.views.status.clusters import ClusterView, view_cluster
from towpath.views.status.environments import view_ways_back
from towpath.views.status.groups import (
    Summary,
    group_clusters,
    group_findings,
    group_targets,
    listed_by_status,
    most_pressing_first,
    summary_of,
    urgency_of,
)
from towpath.views.status.matrix import by_columns
from towpath.views.status.overview import narrowed, view_app
from towpath.views.status.targets import TargetStatus
from towpath.views.why.findings import Finding, shortened
from towpath.views.why.gates import Why, view_why
from towpath.views.why.progress import entries_of, stop_at
from towpath.views.why.provenance import view_release
from towpath.views.why.subscriptions import view_subscriptions

_MOST_FINDINGS = 6
_MOST_OF_A_STATE = 3
_MOST_RELEASES = 10
_MOST_EVENTS = 12


async def matrix(page_request: PageRequest) -> PageContent:
    visibility, follower = page_request.visibility, page_request.caches.journal.follower
    words, wanted, only = page_request.asked("q").lower(), page_request.asked("show"), page_request.only
    fleet = await page_request.caches.statuses.fleet(page_request.since)

    async def on_those_targets() -> list[Summary]:
        world = follower.world()
        parts = (narrowed(one.status, follower.app(one.status.app), world, only) for one in fleet.apps)
        return [summary_of(one) for one in parts if one.environments]

    found = await page_request.shared(None, on_those_targets, only) if only else fleet.apps
    named = [one for one in found if words in one.status.app and visibility.shows_app(one.status.app)]
    apps = [one for one in named if not wanted or wanted in one.concerns]
    if len(apps) > PER_PAGE:
        apps = most_pressing_first(apps)
    products = None if wanted or only else await products_found(page_request, words)
    shown, world = page_request.page_of(apps), follower.world()
    findings, more_findings = _foremost(
        [(one.status.app, finding) for one in apps for finding in one.findings]
    )
    views = {
        "total": len(named),
        "counts": Counter(concern for one in named for concern in one.concerns),
        "shown": shown,
        "is_searchable": len(fleet.apps) > PER_PAGE or len(visibility.configuration.clusters) > MOST_LISTED,
        "products": products and products_by_columns(products.items),
        "products_shown": products,
        "tables": by_columns([one.status for one in shown.items]),
        "findings": findings,
        "more_findings": more_findings,
        "recalls": len(world.configuration.recalls)
        + sum(
            len(one.recalls)
            for one in follower.apps.values()
            if one.recalls and visibility.shows_app(one.app)
        ),
        "freezes": visibility.configuration.freezes_at(world.now),
        "silent": list(filter(visibility.shows_cluster, fleet.silent)),
    }
    return PageContent("fleet", views)


def _foremost(findings: list[tuple[str, Finding]]) -> tuple[list[tuple[str, Finding]], int]:
    """With the number of those that are neither shown nor counted in a group."""
    if len(findings) > MOST_LISTED:
        return group_findings(findings, "their apps' pages have them", _MOST_OF_A_STATE), 0
    findings.sort(key=lambda found: urgency_of(found[1]))
    return findings[:_MOST_FINDINGS], len(findings[_MOST_FINDINGS:])


async def app(page_request: PageRequest) -> PageContent:
    name, follower = page_request.app, page_request.caches.journal.follower
    excerpt = await page_request.caches.history.excerpt(
        page_request.visibility, Selection(MILESTONES, name), _MOST_EVENTS
    )

    async def gather() -> dict[str, Any]:
        state, world, hint = follower.app(name), follower.world(), listed_by_status(name)
        status = view_app(state, world, (), coordinator_of(follower).trouble)
        defined = world.configuration.environments(name)
        after = {one.name: Predecessors() for one in status.environments}
        after |= {one.name: one.after for one in defined.values() if one.after}
        newest_first = sorted(state.releases, key=lambda one: -state.releases[one].release.number)
        findings = [*status.findings, *(one for there in status.environments for one in there.findings)]
        return {
            "app": status,
            "findings": [
                shortened(one, hint) for _, one in group_findings([(name, one) for one in findings], hint)
            ],
            "groups": {
                there.name: group_targets(sorted(there.targets, key=lambda one: one.state == "healthy"))
                for there in status.environments
            },
            "freezes": [one for one in world.configuration.freezes_at(world.now) if one.app in (None, name)],
            "defined": defined,
            "after": after,
            "layers": layers({there: earlier.names for there, earlier in after.items()}),
            "subscriptions": view_subscriptions(state, world),
            "ways_back": {there: view_ways_back(state, there) for there in after},
            "losses": {
                there: {
                    one: warnings_before_preparing(Candidate(state, state.releases[one], environment, world))
                    for one in newest_first
                }
                for there, environment in defined.items()
            },
            "releases": [
                (
                    view_release(state.releases[one]),
                    [stop_at(entry, with_targets=False) for entry in entries_of(state, one, world).values()],
                )
                for one in newest_first[:_MOST_RELEASES]
            ],
        }

    views = await page_request.shared([name], gather)
    own = {"excerpt": excerpt, **_targets_asked_for(page_request, views["groups"])}
    return PageContent("app", views | own, excerpt.is_reading)


def _targets_asked_for(
    page_request: PageRequest, groups: dict[str, list[Group[TargetStatus]]]
) -> dict[str, Any]:
    """A search, or a link from a group, puts a list of single targets in place of the groups."""
    only, state, environment = page_request.only, page_request.asked("state"), page_request.asked("all")
    total = sum(len(one.members) for some in groups.values() for one in some)
    views = {"listed": None, "total": total, "is_searchable": total > MOST_LISTED}
    if not (only or state or environment):
        return views
    holds = page_request.asked("holds")
    found = [
        (group.is_well, name, one)
        for name, some in groups.items()
        if environment in ("", name)
        for group in some
        if state in ("", group.first.state)
        for one in group.members
        if only.takes(one.target) and holds in ("", one.holds)
    ]
    listed, rows = (
        page_request.page_of(sorted(found, key=lambda one: one[0])),
        dict[str, list[Group[TargetStatus]]](),
    )
    for _, name, one in listed.items:
        rows.setdefault(name, []).append(Group([one], [one.target]))
    return views | {"listed": listed, "groups": rows}


async def release(page_request: PageRequest) -> PageContent:
    name, version = page_request.app, page_request.request.path_params["version"]
    selection = Selection(MILESTONES, name, versions=[version])
    excerpt = await page_request.caches.history.excerpt(page_request.visibility, selection, 4 * _MOST_EVENTS)

    async def gather() -> Why:
        state = await page_request.caches.archive.state(name, version)
        return view_why(state, version, page_request.caches.journal.follower.world(), [])

    why = await page_request.shared([name], gather)
    views = {
        "release": why.release,
        "stops": {one.environment: one for one in why.environments},
        "layers": layers({one.environment: one.after.names for one in why.environments}),
        "excerpt": excerpt,
    }
    return PageContent("release", views, excerpt.is_reading)


async def clusters(page_request: PageRequest) -> PageContent:
    follower, words = page_request.caches.journal.follower, page_request.asked("q").lower()

    async def gather() -> list[tuple[str, ClusterView]]:
        world = follower.world()
        views = [view_cluster(name, world) for name in sorted(world.configuration.clusters)]
        return [(_searched(one), one) for one in _troubled_first(views)]

    everyone, wanted = await page_request.shared(None, gather), page_request.asked("show")
    readable = page_request.visibility.shows_cluster
    found = [one for searched, one in everyone if words in searched and readable(one.name)]
    views = {
        "shown": page_request.page_of([one for one in found if wanted in ("", one.state)]),
        "total": len(found),
        "counts": Counter(one.state for one in found),
        "has_tiles": bool(wanted) or len(found) > PER_PAGE,
        "coordinator": coordinator_of(follower),
    }
    return PageContent("clusters", views)


def _troubled_first(views: list[ClusterView]) -> Iterable[ClusterView]:
    """Over several pages, the rarest trouble leads, or a region's silence would bury it."""
    troubled = [one for one in views if one.state != "ok"]
    if len(troubled) > PER_PAGE:
        groups = sorted(group_clusters(troubled), key=lambda one: 0 if one.is_mixed else len(one.members))
        troubled = [one for group in groups for one in group.members]
    return [*troubled, *(one for one in views if one.state == "ok")]


def _searched(cluster: ClusterView) -> str:
    return " ".join([cluster.name, *(f"{key}={value}" for key, value in cluster.labels.items())]).lower()


async def history(page_request: PageRequest) -> PageContent:
    views = {"events": sorted(MILESTONES), "mistake": "", "excerpt": None}
    try:
        selection, skip = _selection(page_request), (page_request.page_number - 1) * PER_PAGE
    except InputError as error:
        return PageContent("history", views | {"mistake": str(error)})
    excerpt = await page_request.caches.history.excerpt(page_request.visibility, selection, PER_PAGE, skip)
    return PageContent("history", views | {"excerpt": excerpt}, excerpt.is_reading)


def _selection(page_request: PageRequest) -> Selection:
    if (event := page_request.asked("event").lower()) and event not in MILESTONES:
        raise InputError(f"event: there is no event {event}{suggestion(event, MILESTONES)}")
    since, until = page_request.moment("since"), page_request.moment("until", timedelta(days=1))
    if since and until and since >= until:
        raise InputError("the first day is after the last")
    return Selection(
        events=[event] if event else MILESTONES,
        app=page_request.asked("app") or None,
        environments=page_request.asked("env").split(),
        since=since,
        until=until,
        by=page_request.asked("by").split(),
        by_parts=True,
    )

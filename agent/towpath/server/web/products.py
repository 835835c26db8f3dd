"""The pages of a product. They stand at the addresses that an app's would."""

from collections.abc import Iterable
from typing import Any

from towpath.client.lookups import coordinator_of
from towpath.model.errors import InputError
from towpath.rules.products.order import apps_of
from towpath.rules.products.requests import situation
from towpath.server.web.context import PER_PAGE, ListPage, PageContent, PageRequest, not_found
from towpath.views.history.events import MILESTONES, Selection
from towpath.views.status.groups import group_products, most_pressing_first, summary_of
from towpath.views.status.overview import view_app
from towpath.views.status.products import ProductStatus, view_product, view_products
from towpath.views.why.changes import view_changes
from towpath.views.why.plan_groups import arrange_plans
from towpath.views.why.product_diff import member_plans_cited, product_approval_form, view_product_diff
from towpath.views.why.products import ProductViewer, ProductWhy
from towpath.views.why.progress import entries_of
from towpath.views.why.rollouts import group_progress

_MOST_RELEASES = 10
_MOST_EVENTS = 20


async def products_found(page_request: PageRequest, words: str) -> ListPage[ProductStatus]:
    follower = page_request.caches.journal.follower

    async def gather() -> list[ProductStatus]:
        products = view_products(follower.apps, follower.world())
        if len(products) <= PER_PAGE:
            return products
        return [one.first for one in group_products(products, everything=True)]

    products = await page_request.shared(None, gather) if follower.configuration.products else []
    found = [
        one for one in products if words in one.product and page_request.visibility.shows_app(one.product)
    ]
    return page_request.page_of(found, "products")


def products_by_columns(products: Iterable[ProductStatus]) -> dict[tuple[str, ...], list[ProductStatus]]:
    tables: dict[tuple[str, ...], list[ProductStatus]] = {}
    for status in products:
        tables.setdefault(tuple(one.name for one in status.environments), []).append(status)
    return tables


async def product_page(page_request: PageRequest) -> PageContent:
    name, named, caches = page_request.app, page_request.request.path_params, page_request.caches
    if "number" in named:
        raise not_found(f"{name} is a product; its rollouts are shown with its releases")
    versions, environments = ([named[part]] if part in named else [] for part in ("version", "environment"))
    selection = Selection(MILESTONES, name, environments, versions)
    excerpt = await caches.history.excerpt(page_request.visibility, selection, _MOST_EVENTS)
    follower = caches.journal.follower
    apps = [name, *apps_of(follower.app(name), follower.configuration)]

    async def gather() -> tuple[ProductViewer, dict[str, Any]]:
        # Copies, so that the ballot stands for exactly the diffs that are read below.
        states = {app: follower.app(app).model_copy(deep=bool(environments) or app == name) for app in apps}
        viewer = ProductViewer(name, states, follower.world())
        if not versions:
            return viewer, _overview(viewer, coordinator_of(follower).trouble)
        try:
            why = viewer.why(versions[0], environments)
        except InputError as error:
            raise not_found(str(error).removeprefix("--env: ")) from None
        return viewer, await _decision(page_request, viewer, why) if environments else {"why": why}

    viewer, gathered = await page_request.shared(apps, gather)
    views = {"product": name, "excerpt": excerpt, **gathered}
    if environments:
        views["ballot"] = product_approval_form(viewer, gathered["stop"], page_request.visibility.principal)
    template = "product_promotion" if environments else "product_release" if versions else "product"
    return PageContent(template, views, excerpt.is_reading)


async def _decision(page_request: PageRequest, viewer: ProductViewer, why: ProductWhy) -> dict[str, Any]:
    (stop,) = why.environments
    changes = {
        app: await page_request.caches.plans.changes(app, (why.release.version, stop.environment), prepares)
        for app, prepares in member_plans_cited(viewer, why).items()
    }
    plans = view_product_diff(viewer, why, changes).environments[0]
    return {
        "why": why,
        "stop": stop,
        "plans": plans,
        "member_plans": {
            one.app: (arrange_plans(one.diff.groups), group_progress(one.diff.unprepared))
            for one in plans.members
            if one.diff
        },
        "contents": {
            one.app: view_changes(
                entries_of(viewer.state(one.app), one.version, viewer.world)[stop.environment]
            )
            for one in stop.members
            if one.app in changes
        },
        "annotations": _annotations(viewer, list(why.release.members), stop.environment),
    }


def _overview(viewer: ProductViewer, blindness: str) -> dict[str, object]:
    status, product = view_product(viewer), viewer.product
    names = [one.name for one in status.environments]
    releases = list(reversed(product.releases.values()))[:_MOST_RELEASES]
    members = [view_app(viewer.state(app), viewer.world, names, blindness) for app in status.apps]
    if len(members) > PER_PAGE:
        members = [one.status for one in most_pressing_first(list(map(summary_of, members)))]
    return {
        "status": status,
        "members": members,
        "releases": [(one, [viewer.stop(one, name) for name in names]) for one in releases],
        "places": {name: product.environment(name) for name in names},
        "situations": {name: situation(product, name) for name in names},
        "annotations": {name: _annotations(viewer, status.apps, name) for name in names},
    }


def _annotations(viewer: ProductViewer, apps: list[str], name: str) -> list[str]:
    """Those that any member requires."""
    defined = filter(None, (viewer.world.configuration.environments(app).get(name) for app in apps))
    return list(dict.fromkeys(key for one in defined for key in one.require_annotations))

"""Which release of a product each environment has, and whether its members still are that release."""

from collections.abc import Collection, Mapping
from datetime import datetime

from pydantic import Field

from towpath.model.base import Model
from towpath.model.state.app import AppState
from towpath.rules.products.bulletins import is_settled_on
from towpath.rules.products.order import is_product
from towpath.rules.world import World
from towpath.views.why.findings import Finding
from towpath.views.why.products import ProductViewer


class ProductEnvironmentStatus(Model):
    name: str
    current: str | None = None
    since: datetime | None = None
    differing: dict[str, str | None] = Field(default_factory=dict)
    """The members that do not wholly run their version of it, each with its own current one."""
    attempt: str | None = None
    attempt_state: str | None = None
    """The release whose rollout is open, or was the last and did not succeed, and how that stands."""
    findings: list[Finding] = Field(default_factory=list)


class ProductStatus(Model):
    product: str
    apps: list[str]
    latest: str | None
    environments: list[ProductEnvironmentStatus]


def view_products(
    states: Mapping[str, AppState], world: World, only: str | None = None, environments: Collection[str] = ()
) -> list[ProductStatus]:
    """A product whose document was deleted is shown only to those who name it."""
    configuration = world.configuration
    names = (
        [only] * is_product(states.get(only) or AppState(app=only), configuration)
        if only
        else configuration.products
    )
    return [view_product(ProductViewer(name, states, world), environments) for name in names]


def view_product(viewer: ProductViewer, only: Collection[str] = ()) -> ProductStatus:
    latest = next(reversed(viewer.product.releases.values()), None)
    apps = viewer.world.configuration.members.get(viewer.name) or list(latest.members if latest else ())
    names = viewer.environments(apps)
    return ProductStatus(
        product=viewer.name,
        apps=apps,
        latest=latest.version if latest else None,
        environments=[_environment(viewer, name) for name in names if name in (only or names)],
    )


def _environment(viewer: ProductViewer, name: str) -> ProductEnvironmentStatus:
    product, there = viewer.product, viewer.product.environment(name)
    members = product.releases[there.current].members if there.current else {}
    differing = {
        app: viewer.current(app, name)
        for app, version in members.items()
        if not is_settled_on(viewer.state(app), name, version, viewer.world)
    }
    rollouts = [one for one in product.rollouts.values() if one.environment == name]
    # A restore is told with the failure that it follows.
    rollouts = rollouts[-2:] if rollouts and rollouts[-1].kind == "restore" else rollouts[-1:]
    findings = [one for one in map(viewer.finding, rollouts) if one.state != "succeeded"]
    attempt = {"attempt": rollouts[0].version, "attempt_state": findings[0].state} if findings else {}
    if differing and not product.open_in(name):
        lacking = [app for app in members if name not in viewer.world.configuration.environments(app)]
        findings.append(
            Finding(
                state="diverged",
                headline=f"{name} no longer has exactly {viewer.name} {there.current}",
                details=[
                    f"{app} has no environment {name}"
                    if app in lacking
                    else f"{app} is not wholly on {members[app]}"
                    if current == members[app]
                    else f"{app} has {current or 'no release'}, and not {members[app]}"
                    for app, current in differing.items()
                ],
                next=[] if lacking else [f"towpath promote {viewer.name} {there.current} --env {name}"],
            )
        )
    status = ProductEnvironmentStatus(
        name=name, current=there.current, since=there.since, differing=differing, findings=findings
    )
    return status.model_copy(update=attempt)

"""Looks up what a command or a page names in the followed state, or says what there is instead."""

from collections.abc import AsyncIterator, Callable, Collection, Iterable
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from towpath.client.bus_follower import follow
from towpath.client.follower import Follower
from towpath.client.installation import Installation
from towpath.client.journal.reading import find_entry
from towpath.client.roll_calls import COORDINATOR
from towpath.model.documents.validation import suggestion
from towpath.model.errors import InputError
from towpath.model.events.facts import ChangesListed, Fact
from towpath.model.events.status import Change
from towpath.model.state.app import AppState
from towpath.model.state.rollout import Order
from towpath.rules.gates.gate import Candidate
from towpath.rules.products.order import apps_of
from towpath.views.status.clusters import CoordinatorView, view_coordinator
from towpath.views.why.product_diff import ProductDiff, member_plans_cited, view_product_diff
from towpath.views.why.products import ProductViewer
from towpath.views.why.progress import entries_of

if TYPE_CHECKING:
    from towpath.client.index.questions import ReleaseRecord


@asynccontextmanager
async def follow_with_members(
    installation: Installation, names: Collection[str] | None
) -> AsyncIterator[Follower]:
    """Which names are products is known only once the configuration has been read."""
    async with follow(installation, names) as follower:
        members = {app for name in names or () for app in apps_of(follower.app(name), follower.configuration)}
        if not members:
            yield follower
            return
    async with follow(installation, {*(names or ()), *members}) as follower:
        yield follower


def product_viewer(follower: Follower, name: str) -> ProductViewer:
    return ProductViewer(name, follower.apps, follower.world())


async def product_diff(
    installation: Installation,
    follower: Follower,
    name: str,
    version: str | None,
    environments: Collection[str],
) -> ProductDiff:
    viewer = product_viewer(follower, name)
    why = viewer.why(version, environments)
    cited = member_plans_cited(viewer, why)
    return view_product_diff(
        viewer, why, {app: await changes_cited(installation, app, cited[app]) for app in cited}
    )


def known_app(follower: Follower, app: str, may_name: Callable[[str], bool] = bool) -> AppState:
    pipelines = [*follower.configuration.pipelines, *follower.configuration.products]
    if not follower.knows(app):
        raise InputError(f"there is no pipeline {app}{suggestion(app, filter(may_name, pipelines))}")
    return follower.app(app)


def require_environment(follower: Follower, app: str | None, environment: str, flag: str = "--env") -> None:
    configuration = follower.configuration
    apps = (
        [app, *apps_of(follower.app(app), configuration)]
        if app
        else {*configuration.pipelines, *follower.apps}
    )
    known = {
        name for one in apps for name in (*configuration.environments(one), *follower.app(one).environments)
    }
    if environment not in known:
        owner = f"{app} has" if app else "there is"
        raise InputError(f"{flag}: {owner} no environment {environment}{suggestion(environment, known)}")


def coordinator_of(follower: Follower) -> CoordinatorView:
    return view_coordinator(follower.presence.sightings.get(COORDINATOR), datetime.now(UTC))


async def release_record(installation: Installation, state: AppState, version: str) -> "ReleaseRecord":
    # Most commands never get here, and start sooner without the index.
    from towpath.client.index.questions import record_of

    if version not in state.releases and state.product and not state.last_release:
        raise InputError(f"{state.app} is a product, and that is for one of its apps")
    if version not in state.releases and version not in state.archived:
        raise InputError(f"{state.app} has no release {version}{suggestion(version, state.releases)}")
    return await record_of(installation, state.app, version)


async def state_with(installation: Installation, state: AppState, version: str) -> AppState:
    """A state that has this release, even if it was archived."""
    if version in state.releases:
        return state
    return (await release_record(installation, state, version)).added_to(state)


async def candidate_of(
    installation: Installation, follower: Follower, app: str, version: str, environment: str
) -> Candidate:
    state = await state_with(installation, follower.app(app), version)
    candidates = entries_of(state, version, follower.world())
    if environment not in candidates:
        raise InputError(f"{app} has no environment {environment}{suggestion(environment, candidates)}")
    return candidates[environment]


async def changes_cited(
    installation: Installation, app: str, prepares: Iterable[Order]
) -> dict[str, list[Change]]:
    """By promotion id."""
    cited = {one.id: one.changes.near for one in prepares if one.changes}
    changes: dict[str, list[Change]] = {}

    def completes(fact: Fact) -> bool:
        if isinstance(fact, ChangesListed) and fact.promotion in cited:
            changes[fact.promotion] = fact.changes
        return len(changes) == len(cited)

    if cited:
        await find_entry(installation, app, min(cited.values()), completes)
    return changes

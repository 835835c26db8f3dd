"""An app's releases and documents: why one waits, what it changes and where it came from."""

from pathlib import Path
from typing import Any

from towpath.cli.queries import looking_at
from towpath.cli.terminal.output import tell
from towpath.client.bus_follower import follow
from towpath.client.follower import Follower
from towpath.client.installation import connect
from towpath.client.journal.reading import read_history
from towpath.client.lookups import (
    candidate_of,
    changes_cited,
    coordinator_of,
    product_diff,
    product_viewer,
    release_record,
    state_with,
)
from towpath.model.documents.validation import suggestion
from towpath.model.errors import InputError, PermanentError
from towpath.model.state.product import ProductRelease
from towpath.model.text.wording import listing
from towpath.runtime.settings.loader import load_settings
from towpath.views.grouping import TargetFilter
from towpath.views.history.document_diff import as_written
from towpath.views.status.releases import ReleaseSummary, release_under_way, releases_under_way, view_releases
from towpath.views.why.changes import ReleaseChanges, view_changes
from towpath.views.why.diff import Diff, plans_cited, plans_of, view_diff, view_dry_run
from towpath.views.why.gates import Why, has_used_approvals, view_why
from towpath.views.why.product_diff import ProductDiff
from towpath.views.why.products import ProductWhy
from towpath.views.why.provenance import Stamp, Trace, view_trace
from towpath.views.why.subscriptions import Unreleased, view_subscriptions


async def read_why(
    config: Path | None, app: str, version: str | None, environments: list[str]
) -> Why | Unreleased | ProductWhy:
    async with looking_at(config, app) as (installation, follower):
        if follower.is_product(app):
            _warn_if_stale(follower)
            return product_viewer(follower, app).why(version, environments)
        state, world = follower.app(app), follower.world()
        if not (version or state.last_release) and (subscriptions := view_subscriptions(state, world)):
            return Unreleased(time=world.now, app=app, subscriptions=subscriptions)
        # With a subscription, several often wait. `diff` takes no guess, because an approval follows it.
        if not version and len(several := releases_under_way(state, environments)) > 1:
            *older, version = several
            tell(f"this is the newest; also under way: {listing(older)}")
        version = _release_meant(follower, app, version, environments)
        if version in state.releases and not has_used_approvals(state, version, world, environments):
            return view_why(state, version, world, [], environments)
        record = await release_record(installation, state, version)
        state, world = record.added_to(state), follower.world()
        entries = record.entries if has_used_approvals(state, version, world, environments) else []
        return view_why(state, version, world, entries, environments)


async def read_diff(
    config: Path | None,
    app: str,
    version: str | None,
    environments: list[str],
    only: TargetFilter | None = None,
) -> Diff | ProductDiff:
    async with looking_at(config, app) as (installation, follower):
        if follower.is_product(app):
            _warn_if_stale(follower)
            return await product_diff(installation, follower, app, version, environments)
        version = _release_meant(follower, app, version, environments)
        state = await state_with(installation, follower.app(app), version)
        world = follower.world()
        changes = await changes_cited(installation, app, plans_cited(state, version, world, environments))
        return view_diff(state, version, world, changes, environments, only)


async def read_removal(
    config: Path | None,
    app: str,
    version: str | None,
    environments: list[str],
    only: TargetFilter | None = None,
) -> Diff:
    async with looking_at(config, app, environments) as (installation, follower):
        state = follower.app(app)
        removals = filter(None, map(state.waiting_removal, environments or state.environments))
        if not (waiting := [one for one in removals if version in (None, one.version)]):
            raise PermanentError(
                f"no removal of {app} is waiting there; `towpath remove --dry-run` plans one"
            )
        changes = await changes_cited(installation, app, plans_of(waiting))
        diffs = [view_dry_run(state, one, follower.world(), changes, only) for one in waiting]
        return diffs[0].model_copy(update={"environments": [one.environments[0] for one in diffs]})


def _release_meant(follower: Follower, app: str, version: str | None, environments: list[str]) -> str:
    known = follower.configuration.environments(app)
    for name in (one for one in environments if one not in known):
        raise InputError(f"--env: {app} has no environment {name}{suggestion(name, known)}")
    _warn_if_stale(follower)
    return version or release_under_way(follower.app(app), environments)


def _warn_if_stale(follower: Follower) -> None:
    if trouble := coordinator_of(follower).trouble:
        tell(f"warning: {trouble}, so this may be out of date")


async def read_releases(config: Path | None, app: str) -> list[ReleaseSummary] | list[ProductRelease]:
    async with looking_at(config, app) as (installation, follower):
        if follower.is_product(app):
            return list(reversed(product_viewer(follower, app).product.releases.values()))
        state = follower.app(app)
        if state.archived:
            from towpath.views.history.archive import with_archived

            state = with_archived(
                state, state.archived, [one async for one in read_history(installation, [app])]
            )
        return view_releases(state, follower.world())


async def read_documents(config: Path | None, kind: str, name: str | None) -> list[dict[str, Any]]:
    async with connect(load_settings(config)) as installation, follow(installation, []) as follower:
        documents = {one.name: one for one in follower.configuration.documents.values() if one.kind == kind}
    if name is not None and name not in documents:
        raise InputError(f"there is no {kind} {name}{suggestion(name, documents)}")
    return [as_written(documents[one]) for one in ([name] if name else sorted(documents))]


async def read_trace(config: Path | None, stamp: Stamp) -> Trace:
    async with looking_at(config, stamp.app) as (installation, follower):
        state = follower.app(stamp.app)
        record = await release_record(installation, state, stamp.version)
        return view_trace(record.added_to(state), record.entries, stamp)


async def read_changes(config: Path | None, app: str, version: str, environment: str) -> ReleaseChanges:
    async with looking_at(config, app) as (installation, follower):
        return view_changes(await candidate_of(installation, follower, app, version, environment))

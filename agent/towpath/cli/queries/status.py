"""What is where, and what is recalled."""

from datetime import UTC, datetime
from pathlib import Path

from towpath.cli.queries import looking_at
from towpath.client.lookups import (
    coordinator_of,
    state_with,
)
from towpath.model.errors import InputError
from towpath.model.events.requests import ImageRecallRequest, RecallRequest
from towpath.model.state.recall import Recall
from towpath.model.state.rollout import Attribution
from towpath.views.grouping import TargetFilter
from towpath.views.status.overview import FleetStatus, view_status
from towpath.views.status.recalls import Recalls, RecallView, preview_recall, view_recalls


async def read_status(
    config: Path | None,
    app: str | None,
    environments: list[str],
    at: datetime | None,
    only: TargetFilter | None = None,
) -> FleetStatus:
    if at and at > datetime.now(UTC):
        raise InputError("--at: that is in the future; a date means the end of that day")
    named = None if app and "*" in app else app
    async with looking_at(config, named, environments) as (installation, follower):
        if at is None:
            return view_status(
                follower.apps, follower.world(), coordinator_of(follower), app, environments, only
            )
        from towpath.client.index.questions import read_past

        states, world = await read_past(installation, follower.apps, named, at)
        return view_status(states, world, None, app, environments, only)


async def read_recalls(config: Path | None) -> Recalls:
    async with looking_at(config, None) as (_, follower):
        return view_recalls(follower.apps, follower.world())


async def read_recall_preview(config: Path | None, request: RecallRequest | ImageRecallRequest) -> RecallView:
    named = request.model_dump(include={"app", "version", "digest"})
    async with looking_at(config, named.get("app")) as (installation, follower):
        states, world = follower.apps, follower.world()
        if isinstance(request, RecallRequest):
            states = {request.app: await state_with(installation, follower.app(request.app), request.version)}
        attribution = Attribution(by="you", at=world.now, reason=request.reason)
        return preview_recall(Recall(**named, attribution=attribution), states, world)

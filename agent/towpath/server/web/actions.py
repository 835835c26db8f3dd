"""The buttons. Each sends the request that its command sends, and the coordinator decides."""

import uuid
from datetime import UTC, datetime
from http import HTTPStatus

from fastapi import Request, Response

from towpath.client.lookups import coordinator_of
from towpath.client.requesting import ANSWER_TIMEOUT
from towpath.model import requests
from towpath.model.validation import Invalid, validate_strictly
from towpath.server.envelopes import invalid
from towpath.server.errors import NotSignedIn, TurnedAway
from towpath.server.responses import json_response
from towpath.server.web.guarding import posted_fields, require_own_page
from towpath.server.web.site import Site
from towpath.server.web.viewers import Viewer, viewer_of
from towpath.server.web.visits import not_found
from towpath.views.approving import view_ballot
from towpath.views.journey import entries_of

_ACTIONS: dict[str, type[requests.Request]] = {
    "approve": requests.ApproveRequest,
    "reject": requests.RejectRequest,
    "promote": requests.PromoteRequest,
    "abort": requests.AbortRequest,
    "rollback": requests.RollbackRequest,
    "freeze": requests.FreezeRequest,
    "unfreeze": requests.UnfreezeRequest,
}


async def act(site: Site, request: Request) -> Response:
    require_own_page(request)
    if (kind := _ACTIONS.get(request.path_params["action"])) is None:
        raise not_found(f"the actions are: {', '.join(_ACTIONS)}")
    try:
        viewer = await viewer_of(site, request)
    except NotSignedIn as error:
        raise NotSignedIn(str(error) or "sign in first") from None
    if viewer.caller is None:
        raise NotSignedIn("sign in first")
    site.services.event_rate.take(viewer.account)
    with site.services.event_seats.taken_by(viewer.account):
        fields = await posted_fields(request)
        plan = fields.pop("plan", None)
        try:
            asked = validate_strictly(kind, fields)
        except Invalid as error:
            raise invalid(error.mistakes) from None
        if isinstance(asked, requests.ApproveRequest):
            await _require_as_shown(site, viewer, asked, plan)
        # Once the viewer has been told that no answer came, it must not take effect behind their back.
        expires = datetime.now(UTC) + ANSWER_TIMEOUT
        receipt = await site.services.speaker.ask(
            viewer.caller, asked, uuid.uuid4().hex, expires, ANSWER_TIMEOUT
        )
    return json_response(receipt, HTTPStatus.OK if receipt.accepted else HTTPStatus.UNPROCESSABLE_ENTITY)


async def _require_as_shown(site: Site, viewer: Viewer, asked: requests.ApproveRequest, plan: object) -> None:
    await site.fleet.caught_up([asked.app])
    follower, visibility = site.fleet.follower, viewer.visibility
    visibility.require([asked.app])
    if trouble := coordinator_of(follower).trouble:
        raise TurnedAway(
            HTTPStatus.CONFLICT, f"nothing was approved: {trouble}, so the plan may be out of date"
        )
    state = follower.app(asked.app)
    entries = entries_of(state, asked.version, follower.world()) if asked.version in state.releases else {}
    entry = entries.get(asked.environment)
    ballot = view_ballot(entry, visibility.principal) if entry else None
    if ballot is None or ballot.plan != plan:
        cause = (
            "the plan has changed since it was shown" if ballot else "it is not waiting for approval there"
        )
        raise TurnedAway(HTTPStatus.CONFLICT, f"nothing was approved: {cause}")

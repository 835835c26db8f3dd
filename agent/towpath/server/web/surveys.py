"""The pages that span apps: recalls, where something runs, and delivery figures."""

from datetime import UTC, datetime, timedelta

from towpath.client.lookups import known_app
from towpath.client.surveys import find_whereabouts, measure_delivery
from towpath.model.errors import InputError
from towpath.model.state.app import AppState
from towpath.model.state.recall import Recall
from towpath.model.state.rollout import Attribution
from towpath.model.text.image_reference import is_digest
from towpath.rules.world import World
from towpath.server.web.context import PageContent, PageRequest
from towpath.views.history.whereabouts import Search
from towpath.views.status.placements import group_placements, narrowed
from towpath.views.status.recalls import preview_recall, view_recalls


def _readable(page_request: PageRequest) -> tuple[dict[str, AppState], World]:
    follower = page_request.caches.journal.follower
    return page_request.visibility.survey(follower.apps, follower.world())


def _asked_app(page_request: PageRequest) -> str | None:
    if app := page_request.asked("app"):
        page_request.visibility.require([app])
        known_app(page_request.caches.journal.follower, app, page_request.visibility.shows_app)
    return app or None


async def recalls(page_request: PageRequest) -> PageContent:
    app, digest = _asked_app(page_request), page_request.asked("image")
    states, world = _readable(page_request)
    you, asked = Attribution(by="you", at=datetime.now(UTC)), None
    if app:
        asked = Recall(app=app, version=page_request.asked("version"), attribution=you)
        states[app] = await page_request.caches.archive.state(app, page_request.asked("version"))
    elif digest and not is_digest(digest):
        raise InputError("image: needs a whole digest, like sha256:…")
    elif digest:
        asked = Recall(digest=digest, attribution=you)
    standing = view_recalls(states, world).recalls
    is_new = asked and all(one.recall.subject != asked.subject for one in standing)
    preview = preview_recall(asked, states, world) if asked and is_new else None
    return PageContent("recalls", {"recalls": standing[::-1], "preview": preview})


async def where(page_request: PageRequest) -> PageContent:
    journal, services = page_request.caches.journal, page_request.caches.services
    if not page_request.asked("q"):
        return PageContent("where", {"mistake": "", "found": None})
    try:
        search, at = Search.parse(page_request.asked("q")), page_request.moment("at")
        states, world = _readable(page_request)
        with services.journals_at_once.taken_by(page_request.visibility.principal.name):
            found = await find_whereabouts(journal.installation, states, world, search, at)
        placements = narrowed(found, page_request.only, states).placements
    except InputError as error:
        return PageContent("where", {"mistake": str(error), "found": None})
    groups = group_placements(placements, everything=bool(page_request.only or page_request.asked("all")))
    shown = page_request.page_of(groups)
    images = list(dict.fromkeys(one.first.found for one in shown.items if "@" in one.first.found))
    views = {"found": found, "shown": shown, "images": images, "total": len(placements)}
    return PageContent("where", views | {"mistake": ""})


async def delivery(page_request: PageRequest) -> PageContent:
    installation, services = page_request.caches.journal.installation, page_request.caches.services
    try:
        app, since, until = (
            _asked_app(page_request),
            page_request.moment("since"),
            page_request.moment("until", timedelta(days=1)),
        )
        with services.journals_at_once.taken_by(page_request.visibility.principal.name):
            report = await measure_delivery(installation, *_readable(page_request), app, since, until, ())
    except InputError as error:
        return PageContent("delivery", {"mistake": str(error), "report": None})
    return PageContent("delivery", {"mistake": "", "report": report})

"""The page's addresses, and the answers that they share."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from typing import Literal
from urllib.parse import quote

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from starlette.routing import BaseRoute, Route

from towpath.client.audit.chains import Chains, read_chains
from towpath.client.audit.documents import document_of
from towpath.client.lookups import coordinator_of
from towpath.model.base import canonical_json, content_hash
from towpath.model.errors import InputError, TowpathError
from towpath.model.events.api import START
from towpath.model.events.requests import SYSTEM
from towpath.rules.auth.access import Refusal
from towpath.rules.products.order import apps_of
from towpath.runtime.settings.serve import PageSettings
from towpath.server.auth.provider import CALLBACK
from towpath.server.errors import NotSignedIn, RenewalDue, turned_away
from towpath.server.services import Services
from towpath.server.web import actions, html, pages, rollouts, sign_in, surveys, viewers
from towpath.server.web.caches import PageCaches
from towpath.server.web.context import PageContent, PageRequest, not_found
from towpath.server.web.html import render
from towpath.server.web.products import product_page
from towpath.server.web.protection import PAGE_POLICY, REPORT_POLICY, guarded
from towpath.server.web.viewers import Viewer, viewer_of, without_cookie
from towpath.views.reports.output import write_document

_PAGES = {
    "/": pages.matrix,
    "/clusters": pages.clusters,
    "/history": pages.history,
    "/where": surveys.where,
    "/recalls": surveys.recalls,
    "/delivery": surveys.delivery,
    "/apps/{app}": pages.app,
    "/apps/{app}/releases/{version}": pages.release,
    "/apps/{app}/releases/{version}/{environment}": rollouts.of_release,
    "/apps/{app}/rollouts/{number:int}": rollouts.by_number,
}
_KINDS: dict[str, Literal["plan", "result"]] = {"plan": "plan", "result": "result"}
Gather = Callable[[PageRequest], Awaitable[PageContent]]
SHOWN = "towpath-shown"
PLACE = "towpath-place"
WAIT_SECONDS = 3.0
"""Silence makes no entry, so this is also how long it may take to show."""


def unknown_page(request: Request) -> Response:
    """For a browser that asks for an address which we do not have."""
    path, query = request.url.path, request.url.query
    if path.endswith("/"):
        # Two slashes or a backslash at the start would name another host.
        bare = "/" + quote(request.scope["path"].strip("/"))
        return RedirectResponse(bare + (f"?{query}" if query else ""), HTTPStatus.PERMANENT_REDIRECT)
    return _trouble_page(request, not_found("there is no page at this address"), None)


def page_routes(services: Services, settings: PageSettings) -> list[BaseRoute]:
    caches = PageCaches(services, settings)
    return [
        *(Route(path, partial(answer, caches, page)) for path, page in _PAGES.items()),
        Route("/apps/{app}/reports/{version}/{kind}", partial(report, caches)),
        Route("/actions/{action}", partial(actions.act, caches), methods=["POST"]),
        Route("/sign-in", partial(viewers.sign_in, caches), methods=["POST"]),
        Route(START, partial(sign_in.start, services)),
        Route(CALLBACK, partial(sign_in.callback, services)),
        Route("/sign-in/renewal", partial(sign_in.renew, services), methods=["POST"]),
        Route("/sign-out", partial(sign_in.sign_out, services), methods=["POST"]),
        Route(sign_in.SIGNED_OUT, partial(sign_in.signed_out, services)),
        Route("/static/{edition}/{name}", html.asset),
    ]


async def report(caches: PageCaches, request: Request) -> Response:
    viewer = None
    try:
        viewer = await viewer_of(caches, request)
        caches.services.read_rate.take(viewer.account)
        with caches.services.journals_at_once.taken_by(viewer.account):
            html = await _write(PageRequest(caches, request, viewer.visibility))
    except (TowpathError, Refusal) as error:
        return _trouble_page(request, error, viewer)
    return Response(html, headers=guarded(REPORT_POLICY), media_type="text/html")


async def _write(page_request: PageRequest) -> str:
    app, named = page_request.app, page_request.request.path_params
    if (kind := _KINDS.get(named["kind"])) is None:
        raise not_found("a report is either a plan or a result")
    if not (environments := page_request.request.query_params.getlist("env")):
        raise InputError("env: name at least one environment")

    async def read(name: str, version: str | None) -> Chains:
        page_request.visibility.require([name])
        chains = await read_chains(page_request.caches.journal.installation, name, version)
        if not chains.entries:
            raise not_found(f"the journal has no release of {name}")
        return replace(chains, system=list(filter(None, map(page_request.visibility.entry, chains.system))))

    document = await document_of(read, kind, app, named["version"], environments)
    back = f"/apps/{app}/releases/{quote(named['version'], safe='')}"
    return await asyncio.to_thread(write_document, document, "html", back)


# Answers for every page.
# The script asks for its own address again and again, naming what it shows. The answer waits a little for
# the journal to move, and is empty if the page would look the same. Each answer is whole and nothing is kept
# for a viewer, so one that is slow only sees fewer of them, and any server can give the next.


async def answer(caches: PageCaches, gather: Gather, request: Request) -> Response:
    viewer = None
    try:
        viewer = await viewer_of(caches, request)
        caches.services.read_rate.take(viewer.account)
        if not viewer.caller and "sign-in" in request.query_params:
            raise NotSignedIn("")
        with caches.services.updates_at_once.taken_by(viewer.account):
            return await _answer(caches, gather, request, viewer)
    except (TowpathError, Refusal) as error:
        return _trouble_page(request, error, viewer)


def _trouble_page(request: Request, error: Exception, viewer: Viewer | None) -> Response:
    refusal = turned_away(error)
    is_for_others = refusal.status == HTTPStatus.FORBIDDEN and viewer is not None and not viewer.caller
    link = sign_in.sign_in_link(request.app.state.services, request)
    if isinstance(refusal, RenewalDue):
        html = render("renewing", {"link": link})
    elif isinstance(refusal, NotSignedIn) or is_for_others:
        html = render("sign_in", {"message": "" if is_for_others else str(refusal), "link": link, "then": ""})
    else:
        html = render("trouble", {"status": refusal.status, "message": str(refusal), "viewer": viewer})
    response = HTMLResponse(html, refusal.status, refusal.headers | guarded(PAGE_POLICY))
    return without_cookie(response) if type(refusal) is NotSignedIn and str(refusal) else response


async def _answer(caches: PageCaches, gather: Gather, request: Request, viewer: Viewer) -> Response:
    journal, app = caches.journal, request.path_params.get("app")
    keys = [SYSTEM, app] if app else []
    await journal.caught_up(keys)
    apps = [app] if app else None
    if app and journal.follower.is_product(app):
        gather, keys = product_page, []
        apps = [app, *apps_of(journal.follower.app(app), journal.follower.configuration)]
        await journal.caught_up(keys)
    if request.headers.get(PLACE) == _digest(journal.place(keys)):
        await journal.moved_from(journal.place(keys), WAIT_SECONDS)
    place, page_request = _digest(journal.place(keys)), PageRequest(caches, request, viewer.visibility)
    if SHOWN in request.headers:
        await caches.views.until_due(apps)
        page_request = replace(page_request, visibility=viewer.visibility)
    page_request.visibility.require([])
    page = await gather(page_request)
    frame = {
        "page_request": page_request,
        "viewer": viewer,
        "blindness": coordinator_of(journal.follower).trouble,
    }
    html = await asyncio.to_thread(render, page.template, frame | page.views)
    headers = guarded(PAGE_POLICY) | {SHOWN: _digest(html), PLACE: "" if page.is_unfinished else place}
    if request.headers.get(SHOWN) == headers[SHOWN]:
        return Response(status_code=HTTPStatus.NO_CONTENT, headers=headers)
    return HTMLResponse(html, headers=headers)


def _digest(value: object) -> str:
    return content_hash(canonical_json(value))[:20]

"""The page's addresses."""

from functools import partial

from starlette.routing import BaseRoute, Route

from towpath.runtime.settings.page import PageSettings
from towpath.server.services import Services
from towpath.server.web import actions, assets, reports, viewers
from towpath.server.web.answering import answer
from towpath.server.web.pages import apps, clusters, fleet, history, rollouts
from towpath.server.web.site import Site

_PAGES = {
    "/": fleet.matrix,
    "/clusters": clusters.clusters,
    "/history": history.history,
    "/apps/{app}": apps.app,
    "/apps/{app}/releases/{version}": apps.release,
    "/apps/{app}/releases/{version}/{environment}": rollouts.of_release,
    "/apps/{app}/rollouts/{number:int}": rollouts.by_number,
}


def page_routes(services: Services, settings: PageSettings) -> list[BaseRoute]:
    site = Site(services, settings)
    return [
        *(Route(path, partial(answer, site, page)) for path, page in _PAGES.items()),
        Route("/apps/{app}/reports/{version}/{kind}", partial(reports.report, site)),
        Route("/actions/{action}", partial(actions.act, site), methods=["POST"]),
        Route("/sign-in", partial(viewers.sign_in, site), methods=["POST"]),
        Route("/sign-out", viewers.sign_out, methods=["POST"]),
        Route("/static/{edition}/{name}", assets.asset),
    ]

"""The routes as one application, with one shape for every error."""

from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from towpath.model.errors import TowpathError
from towpath.model.events.api import BUS, UPDATES
from towpath.rules.auth.access import Refusal
from towpath.runtime.settings.serve import PageSettings
from towpath.server.api.openapi import describe
from towpath.server.api.responses import error_response
from towpath.server.api.routers import ROUTERS
from towpath.server.errors import HttpError
from towpath.server.services import Services
from towpath.server.web.routes import page_routes, unknown_page

_EXPECTED = (TowpathError, Refusal, ExceptionGroup, HTTPException, RequestValidationError)


class _Application(FastAPI):
    def openapi(self) -> dict[str, object]:
        return describe()


def build_application(services: Services, page: PageSettings, relay: ASGIApp) -> ASGIApp:
    # FastAPI's own pages load their scripts from elsewhere.
    application = _Application(docs_url=None, redoc_url=None, redirect_slashes=False)
    application.state.services = services
    for router in ROUTERS:
        application.include_router(router)
    application.router.routes += page_routes(services, page)
    for kind in (*_EXPECTED, Exception):
        application.add_exception_handler(kind, _explain)

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        await (relay if scope["path"].startswith(BUS) else application)(scope, receive, send)

    return route


async def _explain(request: Request, error: Exception) -> Response:
    match error:
        case RequestValidationError():
            causes = (f"{one['loc'][-1]}: {one['msg'].removeprefix('Input ')}" for one in error.errors())
            error = HttpError(HTTPStatus.BAD_REQUEST, "; ".join(causes))
        case HTTPException(status_code=HTTPStatus.NOT_FOUND) if _is_for_a_person(request):
            return unknown_page(request)
        case HTTPException():
            message = f"{str(error.detail).lower()}; /openapi.json lists the paths"
            error = HttpError(HTTPStatus(error.status_code), message, error.headers)
    return error_response(request, error)


def _is_for_a_person(request: Request) -> bool:
    is_of_api = request.url.path.split("/")[1] == UPDATES.split("/")[1]
    return request.method == "GET" and not is_of_api

"""Styles, scripts and the icon. Their address changes with their content, so browsers may keep them."""

from functools import cache
from importlib.resources import files

from fastapi import Request, Response

from towpath.model.base import content_hash
from towpath.server.web.guarding import PAGE_POLICY, guarded
from towpath.server.web.visits import not_found

_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


@cache
def _contents() -> dict[str, bytes]:
    return {one.name: one.read_bytes() for one in (files("towpath.server.web") / "static").iterdir()}


@cache
def edition() -> str:
    return content_hash(b"".join(content for _, content in sorted(_contents().items())))[:12]


async def asset(request: Request) -> Response:
    name = request.path_params["name"]
    if name not in _contents():
        raise not_found("there is no such file")
    headers = guarded(PAGE_POLICY)
    # During an upgrade, a page from another server may name another edition.
    if request.path_params["edition"] == edition():
        headers["cache-control"] = "max-age=31536000, immutable"
    return Response(_contents()[name], headers=headers, media_type=_TYPES[name.rpartition(".")[2]])

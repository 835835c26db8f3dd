"""Lays views out as HTML. Every value is escaped, so users' text stays text."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

from fastapi import Request, Response
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from towpath.model.base import content_hash
from towpath.model.text.durations import moment, roughly
from towpath.model.text.wording import counted, harmless, listing
from towpath.server.web.context import not_found
from towpath.server.web.protection import PAGE_POLICY, guarded
from towpath.views import phrases
from towpath.views.reports.delivery import figures_in_words, length_in_words
from towpath.views.status import groups, matrix
from towpath.views.why.changes import commits_in_words, image_in_words, skipped_in_words
from towpath.views.why.diff import hunk_lines
from towpath.views.why.findings import cause_of, fewer_warnings, rollback_in_words, shortened, subject_of
from towpath.views.why.plan_groups import plans_in_words

_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_TONES = {
    "good": "succeeded healthy open ok ready approved passed waived recovered repaired created",
    "bad": "failed failing silent unhealthy diverged refused rejected aborted "
    "pruned recreated exposed recalled",
    "busy": "preparing running applying ordered updating",
    "waiting": "waiting prepared held suspended shut manual",
    "frozen": "frozen",
    "warning": "drifted partial behind overridden warning rolled-back rollback voided edited",
    "unknown": "unknown",
}
_TONE_OF = {state: tone for tone, states in _TONES.items() for state in states.split()}


@cache
def _contents() -> dict[str, bytes]:
    """Styles, scripts and the icon. Their address changes with their content, so browsers may keep them."""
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


_HELPERS = (
    *(counted, listing, moment, roughly, cause_of, subject_of, hunk_lines, edition),
    *(
        matrix.foremost_stop,
        matrix.versions_held,
        matrix.state_in_words,
        matrix.taken_back,
        plans_in_words,
        fewer_warnings,
        shortened,
        rollback_in_words,
        phrases.effects_in_words,
        phrases.rollout_in_words,
    ),
    *(phrases.target_in_words, phrases.remarks_on, phrases.target_remarks, phrases.cluster_remarks),
    *(groups.group_exposures, groups.other_exposures, groups.stops_in_words, groups.group_members),
    *(commits_in_words, image_in_words, skipped_in_words, figures_in_words, length_in_words),
)


def render(template: str, views: Mapping[str, Any]) -> str:
    frame = {"page_request": None, "viewer": None, "blindness": ""}
    return _environment().get_template(f"{template}.html").render(frame | dict(views))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("towpath.server.web"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals |= {helper.__name__: helper for helper in _HELPERS}
    environment.filters["tone"] = lambda state: _TONE_OF.get(state, "plain")
    return environment


def _shown(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return harmless(value)
    return "" if value is None else value

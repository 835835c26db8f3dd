from datetime import UTC, date, datetime, time, timedelta

from towpath.model.errors import InputError
from towpath.server.web.visits import PER_PAGE, Page, Visit
from towpath.views.history import MILESTONES, Selection


async def history(visit: Visit) -> Page:
    selection = Selection(
        events=[event] if (event := visit.asked("event")) else MILESTONES,
        app=visit.asked("app") or None,
        environment=visit.asked("env") or None,
        since=_midnight(visit, "since", timedelta()),
        until=_midnight(visit, "until", timedelta(days=1)),
    )
    skip = (visit.leaf_number - 1) * PER_PAGE
    excerpt = await visit.site.chronicle.excerpt(visit.visibility, selection, PER_PAGE, skip)
    return Page("history", {"excerpt": excerpt, "events": sorted(MILESTONES)}, excerpt.is_reading)


def _midnight(visit: Visit, name: str, later: timedelta) -> datetime | None:
    if not (text := visit.asked(name)):
        return None
    try:
        return datetime.combine(date.fromisoformat(text), time(), UTC) + later
    except (ValueError, OverflowError):
        raise InputError(f"{name}: needs a date like 2026-07-01") from None

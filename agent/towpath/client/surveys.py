"""Questions that take the chains of many apps. The command, the API and the page all ask here."""

from collections.abc import Callable, Collection, Mapping
from datetime import UTC, datetime

from towpath.client.index.replay import replay
from towpath.client.installation import Installation
from towpath.model.errors import InputError
from towpath.model.state.app import AppState
from towpath.rules.products.order import apps_of
from towpath.rules.world import World
from towpath.views.history.segments import Wanted
from towpath.views.history.snapshots import Replayed
from towpath.views.history.whereabouts import Search, Tracker, Whereabouts
from towpath.views.reports.delivery import DEFAULT_PERIOD, DeliveryMeter, DeliveryReport

_FIRST_YEAR = 1970
_LONGEST_PERIOD_DAYS = 36_500


async def find_whereabouts(
    installation: Installation,
    states: Mapping[str, AppState],
    world: World,
    search: Search,
    at: datetime | None,
) -> Whereabouts:
    if at and at > datetime.now(UTC):
        raise InputError("at: that is in the future; a date means the end of that day")
    tracker = Tracker(search, at)
    apps = {app for app, state in states.items() if at or search.may_be_in(state)}
    await _replay(installation, apps, Wanted.at(at, search.commit, search.terms), tracker.take)
    return tracker.view(world)


async def measure_delivery(
    installation: Installation,
    states: Mapping[str, AppState],
    world: World,
    app: str | None,
    since: datetime | None,
    until: datetime | None,
    environments: Collection[str],
) -> DeliveryReport:
    """`states` are all that may be read. `app` narrows them to itself, or to a product's members."""
    until = min(filter(None, (until, datetime.now(UTC))))
    if until.year < _FIRST_YEAR:
        raise InputError(f"until: needs a date from {_FIRST_YEAR} on")
    since = since or until - DEFAULT_PERIOD
    if since >= until or (until - since).days > _LONGEST_PERIOD_DAYS:
        raise InputError("since: should be before the end of the period, and within 100 years of it")
    meter = DeliveryMeter()
    named = [app, *apps_of(states.get(app) or AppState(app=app), world.configuration)] if app else states
    await _replay(installation, states.keys() & named, Wanted(take="onwards", since=since), meter.take)
    return meter.report(app, since, until, environments)


async def _replay(
    installation: Installation, apps: set[str], wanted: Wanted, take: Callable[[Replayed], None]
) -> None:
    if apps:
        await replay(installation, apps, wanted, take)

"""Whether questions about the past can use the journal's index. All else works without it."""

from contextlib import aclosing

from towpath.bus import topics
from towpath.bus.interface import MissingTopic
from towpath.client.index.partition import open_index
from towpath.client.index.store import IndexDamaged
from towpath.client.installation import BusInstallation
from towpath.install.doctor.findings import CheckResult, ok, skipped, warning
from towpath.model.errors import TowpathError
from towpath.runtime.settings.bus import BusSettings

NOTICEABLE_OFFSETS = 10_000
_EFFECT = "so `history`, `trace`, `where` and `status --at` read the whole journal"


async def check_index(settings: BusSettings, installation: BusInstallation) -> CheckResult:
    name, bus = settings.prefix + topics.INDEX, installation.bus
    ends = await bus.ends(await bus.partitions(topics.JOURNAL))
    # An installation that has not begun lacks it as a matter of course.
    tell = warning if any(ends.values()) else skipped
    try:
        await bus.partitions(topics.INDEX)
    except MissingTopic:
        remedy = "have it made as `towpath topics` lists it, or let the coordinator create it"
        return tell("topics", f"there is no {name}, {_EFFECT}", remedy)
    except TowpathError as error:
        remedy = "grant the right to read it; `towpath topics --acls ROLE` lists the rights"
        return warning("topics", f"{name} cannot be read, {_EFFECT}: {error}", remedy)
    behind = max([end - await _indexed_until(installation, one.number) for one, end in ends.items()])
    if behind < NOTICEABLE_OFFSETS:
        return ok("topics", f"{name} keeps up with the journal")
    return warning(
        "topics",
        f"{name} lacks {behind:,} offsets of a journal partition, so questions about the past are slow",
        "if that does not shrink, see the coordinator's log: it needs `towpath topics --acls coordinator`",
    )


async def _indexed_until(installation: BusInstallation, number: int) -> int:
    async with open_index(installation, number) as index:
        if not await index.read_head() or not (anchor := index.head.anchor):
            return 0
        try:
            async with aclosing(index.scan()) as offsets:
                await anext(offsets, None)
        except IndexDamaged:
            return 0
        return anchor.offset

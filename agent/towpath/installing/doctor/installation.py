"""What the journal and the heartbeats say: who is alive, and whether our key is known."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from datetime import UTC, datetime

from towpath.client.following import Follower, follow
from towpath.client.installation import Installation, connect
from towpath.client.presence import COORDINATOR
from towpath.coordinator.process import HEARTBEAT
from towpath.installing.doctor.clock import compare_clocks
from towpath.installing.doctor.findings import Finding, failed, ok, party_of, skipped, warning
from towpath.installing.doctor.keys import public_key
from towpath.model.errors import PermanentError, TowpathError
from towpath.rules.world import Sighting
from towpath.runtime.settings.process import Settings

_COMPARE = "compare `coordinatorKeys` and `installation` with the coordinator's settings"


async def check_server(settings: Settings) -> AsyncIterator[Finding]:
    try:
        async with connect(settings) as installation, follow(installation, apps=()) as follower:
            yield ok("broker", f"{settings.server.url} answers, and accepts the token")
            for finding in await _check_presence(follower):
                yield finding
    except TowpathError as error:
        yield failed(
            "broker", error, "check server.url and server.caFile, and that an Identity has the token"
        )


async def check_installation(
    settings: Settings, installation: Installation, on_clusters: Callable[[Iterable[str]], object]
) -> AsyncIterator[Finding]:
    try:
        async with follow(installation, apps=()) as follower:
            on_clusters(follower.configuration.clusters)
            for finding in [*_check_own_key(settings, follower), *await _check_presence(follower)]:
                yield finding
    except PermanentError as error:
        yield failed("coordinator", error, f"{_COMPARE}, and the ACLs with `towpath topics --acls client`")


def _check_own_key(settings: Settings, follower: Follower) -> Iterator[Finding]:
    if party_of(settings) == "client" and (key := public_key(settings.key)):
        if identity := follower.configuration.identity_by_key.get(key):
            yield ok("keys", f"key belongs to {identity.title}")
        else:
            cause = "no Identity lists the key, and only the coordinator knows its admins"
            yield skipped("keys", cause, "unless it is an admin's, add it to an Identity's `keys`")


async def _check_presence(follower: Follower) -> list[Finding]:
    if (sighting := await _hear_coordinator(follower)) is None:
        return [failed("coordinator", "none sends heartbeats", f"start one, or see its log, or {_COMPARE}")]
    findings = [
        ok("coordinator", f"version {sighting.heartbeat.version} is running"),
        compare_clocks("the coordinator", sighting.sent),
    ]
    world, clusters = follower.world(), follower.configuration.clusters
    for name, cluster in sorted(clusters.items()):
        if cluster.spec.suspended:
            findings.append(ok("clusters", f"{name} is suspended"))
        elif silence := world.silence(name):
            remedy = f"{silence.remedy}; if it runs, look for its key in the Cluster, and run doctor there"
            findings.append(warning("clusters", silence.cause, remedy))
        else:
            findings.append(ok("clusters", f"the agent of {name} is running"))
    if not clusters:
        findings.append(warning("clusters", "there is none yet", "`towpath enrol NAME` adds one"))
    return findings


async def _hear_coordinator(follower: Follower) -> Sighting | None:
    """A heartbeat that looks old comes from a dead coordinator or a wrong clock. The next one tells which."""
    last = follower.world().sightings.get(COORDINATOR)
    if last and abs(datetime.now(UTC) - last.sent) <= 2 * HEARTBEAT:
        return last
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(1.5 * HEARTBEAT.total_seconds()):
            while (latest := follower.world().sightings.get(COORDINATOR)) == last:
                await follower.poll(1)
            return latest
    return None

"""What the journal and the heartbeats say: who is alive, and whether our key is known."""

import asyncio
import contextlib
import stat
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from towpath.bus.keys import PrivateKey
from towpath.client.bus_follower import follow
from towpath.client.follower import Follower
from towpath.client.installation import Installation, connect
from towpath.client.roll_calls import COORDINATOR
from towpath.coordinator.process import HEARTBEAT
from towpath.install.doctor.findings import (
    CheckResult,
    compare_clocks,
    failed,
    ok,
    party_of,
    skipped,
    warning,
)
from towpath.model.errors import InputError, PermanentError, TowpathError
from towpath.model.text.wording import counted
from towpath.rules.world import Sighting
from towpath.runtime.settings.process import Settings
from towpath.views.why.subscriptions import findings_of_subscriptions, without_repeats

_COMPARE = "compare `coordinatorKeys` and `installation` with the coordinator's settings"


async def check_server(settings: Settings) -> AsyncIterator[CheckResult]:
    try:
        async with connect(settings) as installation, follow(installation, apps=()) as follower:
            yield ok("broker", f"{settings.server.url} answers, and accepts the token")
            for finding in [
                *await _check_presence(follower),
                *await _check_discovery(installation, follower),
            ]:
                yield finding
    except TowpathError as error:
        yield failed("broker", error, "check server.url and server.caFile, and the token or `towpath login`")


async def check_installation(
    settings: Settings, installation: Installation, on_clusters: Callable[[Iterable[str]], object]
) -> AsyncIterator[CheckResult]:
    try:
        async with follow(installation, apps=()) as follower:
            on_clusters(follower.configuration.order_readers)
            for finding in [*_check_own_key(settings, follower), *await _check_presence(follower)]:
                yield finding
            for finding in await _check_discovery(installation, follower):
                yield finding
    except PermanentError as error:
        yield failed("coordinator", error, f"{_COMPARE}, and the ACLs with `towpath topics --acls client`")


def _check_own_key(settings: Settings, follower: Follower) -> Iterator[CheckResult]:
    if party_of(settings) == "client" and (key := _public_key(settings.key)):
        if identity := follower.configuration.identity_by_key.get(key):
            yield ok("keys", f"key belongs to {identity.title}")
        elif settings.bus.is_relayed:
            yield ok("keys", "key belongs to one of the server's coordinator.admins")
        else:
            cause = "no Identity lists the key, and only the coordinator knows its admins"
            yield skipped("keys", cause, "unless it is an admin's, add it to an Identity's `keys`")


async def _check_presence(follower: Follower) -> list[CheckResult]:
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
        findings.append(warning("clusters", "there is none yet", "`towpath invite NAME` or `enrol` adds one"))
    return findings


async def _check_discovery(installation: Installation, known: Follower) -> list[CheckResult]:
    if not (apps := known.configuration.subscribers):
        return []
    async with follow(installation, apps) as follower:
        world = follower.world()
        found = [one for app in apps for one in findings_of_subscriptions(follower.app(app), world)]
    return [
        warning("discovery", "; ".join([one.headline, *one.details]), one.next[0])
        for one in without_repeats(found)
    ] or [ok("discovery", f"it follows the subscriptions of {counted(len(apps), 'app')}")]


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


async def check_keys(settings: Settings) -> AsyncIterator[CheckResult]:
    party = party_of(settings)
    files = {"key": settings.key} | ({"agent.sealKey": settings.agent.seal_key} if party == "agent" else {})
    for setting, file in files.items():
        if file is None and party == "client":
            yield warning(
                "keys", "there is no `key`, so only viewing works", "`towpath keygen FILE` makes one"
            )
        else:
            for finding in _check_file(setting, file):
                yield finding
    if (
        party == "agent"
        and (own := _public_key(settings.key))
        and own == _public_key(settings.agent.seal_key)
    ):
        yield warning(
            "keys",
            "agent.sealKey is the same as key, so rotating that would void the stored renders",
            "when you rotate, keep this file as the sealKey",
        )
    if party != "coordinator" and not settings.coordinator_keys:
        yield failed("keys", "there are no `coordinatorKeys`", "copy them from the settings of an admin")


def _public_key(file: Path | None) -> str | None:
    try:
        return PrivateKey.load(file).public
    except InputError:
        return None


def _check_file(setting: str, file: Path | None) -> Iterator[CheckResult]:
    remedy = f"restore the file, or make one with `towpath keygen FILE` and name it as `{setting}`"
    if file is None:
        yield failed("keys", f"`{setting}` is not set", remedy)
        return
    try:
        key = PrivateKey.load(file)
    except InputError as error:
        yield failed("keys", error, remedy)
        return
    if stat.S_IROTH & file.stat().st_mode:
        yield warning("keys", f"every user may read {file}", f"chmod 600 {file}")
    else:
        yield ok("keys", f"{setting} is {key.public}")

"""One process after another is upgraded, in the order of docs/how-to/install.md, with rollouts under way."""

import asyncio

import pytest

from tests.drills.consistency import check_consistency
from tests.drills.former_version import FormerVersion
from tests.drills.traffic import BAD_IMAGE, awaits_approval
from tests.support.waiting import eventually
from towpath import __version__
from towpath.sandbox.startup import start_part

# 0.1.0 has no agents over HTTPS.
FORMER = {"0.1.0": ("7088675", ()), "0.4.0": ("27bd033", ("--agents", "https"))}
BUSY, WAITING, QUIET = "shop", "cart", "users"


async def upgrade(traffic, part):
    """As Kubernetes replaces a pod: by SIGTERM, and with an empty cache."""
    supervisor = traffic.parts.supervisor
    assert "Traceback" not in traffic.sandbox.log(part)
    if process := supervisor.process(part):
        process.terminate()
        await eventually(lambda: supervisor.process(part) is None)
    if (cache := supervisor.home(part) / "cache").exists():
        cache.rename(cache.with_name("former-cache"))
    await start_part(traffic.parts, part)


def agent_versions(follower):
    return {follower.world().sightings[name].heartbeat.version for name in ("lab", "us")}


def has_failed(follower, version):
    state = follower.app(BUSY)
    return not state.open_rollouts() and state.rollout_of(version, "dev").phase == "failed"


@pytest.mark.long
@pytest.mark.parametrize("former_version", FORMER)
async def test_a_rolling_upgrade_breaks_no_promise(start_traffic, tmp_path, former_version):
    commit, flags = FORMER[former_version]
    former = FormerVersion(commit, tmp_path / "former")
    traffic = await start_traffic(
        ["lab", "us"], [BUSY, WAITING, QUIET], "--coordinators", "2", *flags, running=former.running_sandbox
    )
    sandbox, supervisor = traffic.sandbox, traffic.parts.supervisor
    if not flags:
        former.towpath("sandbox", "serve", sandbox.folder)
    first = await traffic.deliver("a")
    await traffic.deliver("b", [QUIET])
    assert agent_versions(await traffic.wait_for(bool)) == {former_version}
    untouched = [traffic.deployment(QUIET, name)["metadata"]["generation"] for name in sandbox.clusters]
    waiting = await traffic.release_for_approval(WAITING, "b")

    applying = await traffic.stall(BUSY, "us", "b")
    await upgrade(traffic, "coordinator")
    await start_part(traffic.parts, "node-us")
    await traffic.arrival_of(**{BUSY: applying})
    applying = await traffic.stall(BUSY, "us", "c")
    for part in ("coordinator-2", "serve", *supervisor.of_kind("discover")):
        await upgrade(traffic, part)
    await start_part(traffic.parts, "node-us")
    await traffic.arrival_of(**{BUSY: applying})
    crashing = await traffic.release(BUSY, BAD_IMAGE)
    await traffic.wait_for(lambda follower: has_failed(follower, crashing))

    await upgrade(traffic, "agent-lab")
    applying = await traffic.stall(BUSY, "us", "d")
    await upgrade(traffic, "agent-us")
    await start_part(traffic.parts, "node-us")
    await traffic.arrival_of(**{BUSY: applying})
    await traffic.wait_for(lambda follower: agent_versions(follower) == {__version__})
    # 0.1.0 named images otherwise, so its release is prepared anew.
    await traffic.wait_for(lambda follower: awaits_approval(follower, WAITING))
    await asyncio.to_thread(sandbox.towpath, "approve", WAITING, waiting, "--env", "prod")
    await traffic.arrival_of(**{WAITING: waiting})

    assert untouched == [
        traffic.deployment(QUIET, name)["metadata"]["generation"] for name in sandbox.clusters
    ]
    traffic.scale(QUIET, "us", 0)
    await eventually(lambda: traffic.deployment(QUIET, "us")["spec"]["replicas"] == 1)
    await check_consistency(traffic, with_plans=False)
    for part in ("git", "registry"):
        supervisor.kill(part)
    await asyncio.to_thread(sandbox.towpath, "rollback", QUIET, "--env", "prod", "--wait")
    assert {traffic.live_version(QUIET, name) for name in sandbox.clusters} == {first[QUIET]}
    assert first[QUIET] in sandbox.towpath("history", QUIET).stdout
    assert not any("Traceback" in sandbox.log(part) for part in supervisor.names())

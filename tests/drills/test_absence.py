"""A cluster, a server and a coordinator are away for longer than the topics keep anything."""

import pytest
import yaml

from tests.drills.consistency import check_consistency
from tests.support.retention import compact, expire
from tests.support.waiting import eventually
from towpath.bus import topics
from towpath.model.events.requests import AbortRequest, RemoveRequest
from towpath.sandbox.startup import start_part
from towpath.views.status.overview import view_status

# Kafka deletes records on request only where it does not compact.
EXPIRING = (topics.REQUESTS, topics.STATUS, topics.REPLIES, topics.CHECKPOINTS)


async def weeks_pass(traffic):
    """Every record that can expire does, and so do replaced orders and tombstones."""
    bus, settings = traffic.installation.bus, traffic.settings.bus
    await expire(settings, bus, *EXPIRING)
    await compact(settings, bus)


def states(follower, app):
    [view] = view_status(follower.apps, follower.world(), None, app).apps
    return [one.state for place in view.environments for one in place.targets]


async def accept(traffic, request):
    answer = await traffic.ask(request)
    assert answer.accepted, answer


async def report_ill_health_at_once(traffic):
    file = traffic.parts.supervisor.home("agent-lab") / "towpath.yaml"
    settings = yaml.safe_load(file.read_text())
    settings["agent"]["kube"]["unhealthyAfter"] = "0s"
    file.write_text(yaml.safe_dump(settings))
    traffic.parts.supervisor.kill("agent-lab")
    await start_part(traffic.parts, "agent-lab")


async def cluster_is_away(traffic, part):
    """Meanwhile a release that it has prepared ends, another is made, and one of its targets is given up."""
    supervisor, only_lab = traffic.parts.supervisor, [{"cluster": "lab", "namespace": "mail-prod"}]
    version = await traffic.release_for_approval("shop", "b")
    # Paused, an agent comes back with its place in the topic and with all that it remembers.
    supervisor.pause(part)
    await accept(traffic, AbortRequest(app="shop", version=version, environment="prod"))
    traffic.in_prod.clear()
    traffic.in_prod["mail"]["targets"] = only_lab
    await traffic.configure()
    await accept(traffic, RemoveRequest(app="mail", environment="prod", clusters=["us"], forget=True))
    version = await traffic.release("shop", "c")
    await weeks_pass(traffic)
    await start_part(traffic.parts, part)

    await traffic.arrival_of(shop=version)
    for app in ("mail", "cart"):
        traffic.scale(app, "us", 0)
    await eventually(lambda: traffic.deployment("cart", "us")["spec"]["replicas"] == 1)
    await traffic.deliver("d", ["shop"])
    assert traffic.deployment("mail", "us")["spec"]["replicas"] == 0, "the agent has let go of it"


async def coordinator_is_away(traffic):
    """Meanwhile an apply succeeds and a healthy target breaks. Their agents say so once, and that expires."""
    sandbox, supervisor = traffic.sandbox, traffic.parts.supervisor
    version = await traffic.stall("shop", "us", "e")
    supervisor.kill("coordinator")
    await start_part(traffic.parts, "node-us")
    supervisor.pause("node-lab")
    sandbox.kubectl("lab", "delete", "pods", "--all", "--namespace=cart-dev", "--force")
    await eventually(lambda: has_reported(traffic, "cart", b'"healthy":false'))
    await eventually(
        lambda: has_reported(
            traffic, "shop", b'"cluster":"us"', b'"healthy":true', f'"version":"{version}"'.encode()
        )
    )
    await weeks_pass(traffic)
    await start_part(traffic.parts, "coordinator")

    await traffic.arrival_of(shop=version)
    await traffic.wait_for(lambda follower: states(follower, "cart") == ["unhealthy", "healthy", "healthy"])
    await start_part(traffic.parts, "node-lab")


async def has_reported(traffic, app, *words):
    bus = traffic.installation.bus
    async with bus.reader(dict.fromkeys(await bus.partitions(topics.STATUS), 0)) as reader:
        statuses = [one.value async for one in reader.drain() if one.key == app]
    return any(all(word in status for word in words) for status in statuses)


@pytest.mark.long
@pytest.mark.parametrize(
    ("bus", "agents", "away"),
    [("kafka", "bus", "agent-us"), ("sqlite", "https", "serve")],
    ids=["kafka", "sqlite"],
)
async def test_whoever_comes_back_after_weeks_catches_up(start_traffic, bus, agents, away):
    traffic = await start_traffic(["lab", "us"], ["shop", "cart", "mail"], "--agents", agents, bus=bus)
    await report_ill_health_at_once(traffic)
    await traffic.deliver()
    await cluster_is_away(traffic, away)
    await coordinator_is_away(traffic)
    traffic.apps = ["shop", "cart"]
    await traffic.deliver()
    await check_consistency(traffic, with_plans=False)

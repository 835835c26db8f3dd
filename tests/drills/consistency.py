"""After a drill: the builds' record, the journal and the clusters must all tell one story."""

import json
from collections import Counter, defaultdict

from tests.drills.traffic import BAD_IMAGE, ENVIRONMENTS, PLANNED_IMAGE
from tests.support.services import run
from tests.support.waiting import PATIENCE, eventually
from towpath.client.journal.reading import read_history
from towpath.coordinator.routes import stored_orders
from towpath.images.addresses import keeping_tag
from towpath.model.events import facts
from towpath.views.status.overview import view_status

_KINDS = ("Deployment", "ReplicaSet", "ConfigMap")


def is_at_rest(follower):
    status = view_status(follower.apps, follower.world(), None)
    targets = [one for app in status.apps for place in app.environments for one in place.targets]
    is_busy = any(state.open_rollouts() for state in follower.apps.values())
    return not is_busy and all(one.state in ("healthy", "empty") for one in targets)


async def check_consistency(traffic, *, with_plans=True):
    """Gives how many rollouts ended in which way."""
    follower = await traffic.wait_for(is_at_rest)
    if with_plans:
        await _check_plans(traffic, follower.configuration)
    assert traffic.sandbox.towpath("journal", "verify", "-o", "json").json["intact"]
    journal = defaultdict(list)
    async for event in read_history(traffic.installation, traffic.apps):
        journal[event.subject].append(event.data)
    live = defaultdict(list)
    for name, cluster in traffic.sandbox.clusters.items():
        found = json.loads(cluster.kubectl("get", ",".join(_KINDS), "--all-namespaces", "-o", "json"))
        for one in found["items"]:
            live[name, one["metadata"]["namespace"], one["kind"]].append(one)
    for app in traffic.apps:
        _check_journal(traffic, app, journal[app])
        for environment in ENVIRONMENTS:
            for cluster in traffic.clusters_of(environment):
                objects = {kind: live[cluster, f"{app}-{environment}", kind] for kind in _KINDS}
                current = follower.app(app).environment(environment).current.version
                _check_present(traffic.digests[traffic.built[app][current]], current, objects)
                _check_past(traffic, app, environment, journal[app], objects["ReplicaSet"])
    endings = (one for some in journal.values() for one in some if isinstance(one, facts.RolloutEnded))
    return Counter(f"{one.kind} {one.outcome}" for one in endings)


async def _check_plans(traffic, configuration):
    """That none has changed an object or made a release shows in the other checks."""

    async def is_answered():
        return await traffic.plan(traffic.apps[0]) in ("accepted", "refused")

    async def no_order_stands():
        routes = {name: name in configuration.relayed for name in traffic.sandbox.clusters}
        orders = stored_orders(traffic.installation.bus, routes)
        last = {(cluster, one.key): one.value async for cluster, one in orders}
        assert last, "the orders are looked for where they are"
        return not any(order for (_, key), order in last.items() if "/prepare/plan-" in key)

    await eventually(is_answered, PATIENCE)
    await eventually(no_order_stands, PATIENCE)
    for cluster in traffic.sandbox.clusters.values():
        for repository in run("crane", "catalog", cluster.registry).split():
            tags = run("crane", "ls", f"{cluster.registry}/{repository}").split()
            assert keeping_tag(traffic.digests[PLANNED_IMAGE]) not in tags, "a plan imports no image"


def _versions(journal, kind, environment, **fields):
    wanted = {"kind": "release", "environment": environment, **fields}
    return [
        one.version
        for one in journal
        if isinstance(one, kind) and all(getattr(one, name) == value for name, value in wanted.items())
    ]


def _check_journal(traffic, app, journal):
    built = traffic.built[app]
    accepted = [one.release.version for one in journal if isinstance(one, facts.ReleaseAccepted)]
    assert accepted == [version for version in built if (app, version) in traffic.accepted], (
        "each request counts once"
    )
    for environment in ENVIRONMENTS:
        started = _versions(journal, facts.RolloutStarted, environment)
        assert started == sorted(set(started), key=int), "releases go in once, and in order"
        for version in _versions(journal, facts.RolloutEnded, environment, outcome="failed"):
            assert built[version] == BAD_IMAGE, f"a fault made {app} {version} fail in {environment}"
    newest = [version for version in accepted if built[version] != BAD_IMAGE][-1]
    is_superseded = newest in _versions(journal, facts.RolloutEnded, "dev", outcome="superseded")
    assert is_superseded or newest in _versions(journal, facts.RolloutEnded, "prod", outcome="succeeded")


def _check_present(digest, version, objects):
    [deployment] = objects["Deployment"]
    pod = deployment["spec"]["template"]
    assert (pod["metadata"]["labels"]["version"], _digest(pod)) == (version, digest)
    assert deployment["status"]["availableReplicas"] == deployment["status"]["updatedReplicas"] == 1
    names = {one["metadata"]["name"] for one in objects["ConfigMap"]}
    assert names == {"kube-root-ca.crt", f"of-{version}"}, "no object is orphaned"


def _check_past(traffic, app, environment, journal, replica_sets):
    built = traffic.built[app]
    ran = {one["metadata"]["labels"]["version"]: _digest(one["spec"]["template"]) for one in replica_sets}
    assert ran == {version: traffic.digests[built[version]] for version in ran}, "the same bits everywhere"
    succeeded = set(_versions(journal, facts.RolloutEnded, environment, outcome="succeeded"))
    assert succeeded <= {version for version in ran if built[version] != BAD_IMAGE}, "no false green"
    assert ran.keys() <= set(_versions(journal, facts.RolloutStarted, environment)), "nothing ran unrecorded"
    if environment == "prod":
        assert ran.keys() <= set(_versions(journal, facts.RolloutEnded, "dev", outcome="succeeded")), (
            "dev comes first"
        )


def _digest(pod):
    return pod["spec"]["containers"][0]["image"].partition("@")[2]

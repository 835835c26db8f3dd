"""Installations of any size, made by the real rules: one app on many clusters, and many apps."""

from datetime import timedelta

from tests.rules.commands import configure, document, perform
from tests.views.conftest import ScenarioState

SILENT, HELD, SICK, PRUNING, SLOW = "store-7", "store-8", "store-9", "store-10", "store-1"


def many_targets(count):
    """shop 1 runs on every store, and 2 waits for approval. One store each is in some kind of trouble."""
    scene = ScenarioState()
    prod = {
        "name": "prod",
        "targets": [{"clusters": {"kind": "store"}, "namespace": "shop"}],
        "approval": {},
        "rollout": {"waves": ["1", "10%", "50%"], "quorum": "50%"},
    }
    clusters = [document("Cluster", f"store-{number}", {}, {"kind": "store"}) for number in range(count)]
    pipeline = document(
        "Pipeline", "shop", {"environments": [{"name": "dev", "targets": ["lab/shop"]}, prod]}
    )
    approver = document("Identity", "ann", {"roles": [{"role": "approve"}]})
    assert configure(scene.fleet, [*clusters, pipeline, approver]).accepted
    scene.do("images registry.example/acme/web:1", "release shop 1", "as ann approve shop 1 --env prod")
    for command in (
        f"agent {SILENT} stops",
        f"agent {HELD} is-held",
        f"health {SICK}/shop lost",
        f"effects 2 changed:Deployment pruned:PersistentVolumeClaim on {PRUNING}",
        f"fault 2 hangs {SLOW}",
    ):
        perform(scene.fleet, command)
    _pass_a_minute(scene)
    scene.do("release shop 2")
    return scene


def recalled(count, silent):
    """shop 2 is recalled while these stores are silent, and one is held."""
    scene = ScenarioState()
    scene.do(f"cluster {' '.join(f'store-{number}' for number in range(count))} kind=store")
    scene.pipeline("name: prod, targets: [{clusters: {kind: store}, namespace: shop}]")
    scene.do("release shop 1", "release shop 2", f"agent {HELD} is-held")
    fall_silent(scene, silent)
    scene.do("recall shop 2 --reason leak")
    return scene


def fall_silent(scene, clusters):
    for name in clusters:
        scene.fleet.agent(name).stop()
    _pass_a_minute(scene)


def _pass_a_minute(scene):
    scene.fleet.wait(timedelta(minutes=1), most_ticks=1)


def many_apps(count):
    """Each runs in dev and prod. The last has failed in prod, and the one before it waits for approval."""
    scene, names = ScenarioState(), [f"app-{number:04}" for number in range(count)]

    def pipeline(app, **more):
        prod = {"name": "prod", "targets": [f"us/{app}", f"eu/{app}"], **more}
        return document("Pipeline", app, {"environments": [{"name": "dev", "targets": [f"lab/{app}"]}, prod]})

    pipelines = [pipeline(app, approval={}) if app == names[-2] else pipeline(app) for app in names]
    assert configure(scene.fleet, pipelines).accepted
    scene.do("fault 2 crashes us")
    for app in names:
        assert perform(scene.fleet, f"release {app} 1").accepted
    scene.fleet.settle()
    scene.do(f"release {names[-1]} 2")
    return scene


def many_products(count):
    """Each app is a product, and `whole` has them all. Its release 2 waits for approval of the last one."""
    scene, names = ScenarioState(), [f"app-{number:04}" for number in range(count)]

    def pipeline(app):
        prod = {"name": "prod", "targets": [f"us/{app}"], "start": "manual"}
        prod |= {"approval": {}} if app == names[-1] else {}
        return document("Pipeline", app, {"environments": [{"name": "dev", "targets": [f"lab/{app}"]}, prod]})

    products = [document("Product", f"of-{app}", {"apps": [app]}) for app in names]
    whole = document("Product", "whole", {"apps": ["app-*"]})
    assert configure(scene.fleet, [*map(pipeline, names), *products, whole]).accepted
    for app in names:
        assert perform(scene.fleet, f"release {app} 1").accepted
    scene.fleet.settle()
    scene.do("release whole 2 --from dev", "promote whole 2 --env prod")
    return scene

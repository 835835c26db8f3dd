from tests.views.drift import report_drift
from towpath.cli.terminal.status import app_lines, fleet_lines
from towpath.views.history.past import Past
from towpath.views.status.clusters import view_coordinator
from towpath.views.status.overview import view_status

DEV = "name: dev, targets: [lab/dev]"
PROD = "name: prod, targets: [us/shop, eu/shop]"


def held(environment):
    return {one.target: (one.state, one.holds) for one in environment.targets}


def headlines(environment):
    return [one.headline for one in environment.findings]


def text(status, lines=fleet_lines, everything=False):
    return "\n".join(line.plain for line in lines(status, everything=everything))


def test_the_matrix_says_what_is_where_and_what_is_stuck(scene):
    scene.pipeline(DEV, f"{PROD}, approval: {{allowSelf: true}}")
    scene.pipeline("name: dev, targets: [lab/cart]", app="cart")
    scene.do("release shop 1", "approve shop 1 --env prod", "release shop 2", "wait 5m")
    assert text(scene.status()).splitlines()[:6] == [
        "APP   DEV      PROD",
        "cart  · empty",
        "shop  ✓ 2      ✓ 1 ○ 2 waiting",
        "",
        "shop 2 is waiting in prod: it has 0 of 1 approval (for 5m)",
        "  next: towpath approve shop 2 --env prod",
    ]


def test_after_a_halt_each_target_shows_what_it_really_holds(scene):
    scene.pipeline(f"{PROD}, rollout: {{waves: [1]}}")
    scene.do("release shop 1", "fault 2 crashes", "release shop 2")
    prod = scene.environment("prod")
    assert (prod.state, prod.current, prod.holds) == ("failed", "1", ["1", "2"])
    assert held(prod) == {"us/shop": ("failed", "2"), "eu/shop": ("healthy", "1")}
    assert headlines(prod) == ["shop 2 failed in prod on us/shop: Deployment/web: its pods crash"]
    scene.do("release shop 3")
    assert (scene.environment("prod").state, headlines(scene.environment("prod"))) == ("healthy", [])


def test_health_lost_after_a_success_names_the_object(scene):
    scene.pipeline(PROD)
    scene.do("release shop 1", "health eu/shop lost")
    prod = scene.environment("prod")
    assert prod.state == "unhealthy"
    assert headlines(prod) == ["shop is unhealthy in prod on eu/shop: Deployment/web: its pods crash"]


def test_a_silent_cluster_is_unknown_and_not_its_last_colour(scene):
    scene.pipeline(PROD)
    scene.do(
        "release shop 1", "health eu/shop lost", "agent eu stops", "agent us loses-its-cluster", "wait 2m"
    )
    assert held(scene.environment("prod")) == {"us/shop": ("unknown", "1"), "eu/shop": ("unknown", "1")}
    assert [one.state for one in scene.status().clusters] == ["unknown", "unknown"]
    assert "shop  ? 1 unknown" in text(scene.status())
    assert "the agent of eu has been silent since 2026-01-05 12:00:00 UTC" in text(scene.status())


def test_without_a_coordinator_everything_is_unknown(scene):
    scene.pipeline(PROD)
    scene.do("release shop 1")
    gone = view_coordinator(None, scene.fleet.now)
    assert scene.environment("prod", coordinator=gone).state == "unknown"
    assert text(scene.status(coordinator=gone)).startswith("? no coordinator has ever been heard from")


def test_a_target_that_missed_a_release_is_behind(scene):
    scene.pipeline(f"{PROD}, rollout: {{quorum: 1}}")
    scene.do("release shop 1", "agent eu is-held", "release shop 2")
    prod = scene.environment("prod")
    assert held(prod) == {"us/shop": ("healthy", "2"), "eu/shop": ("behind", "1")}
    assert headlines(prod) == [
        "shop is behind in prod on eu/shop, and will catch up to 2",
        "shop is neither repaired nor rolled out in prod: eu is held by its operator: maintenance",
    ]
    assert "eu is held by its operator: maintenance" in text(scene.status("shop"), app_lines)


def test_what_the_pipeline_no_longer_names_is_shown_until_it_is_removed(scene):
    scene.pipeline(DEV, PROD)
    scene.do("release shop 1")
    scene.pipeline(DEV)
    assert [one.left_behind for one in scene.environment("prod").targets] == [True, True]
    assert "towpath remove shop --env prod --cluster us --namespace shop" in text(scene.status())
    scene.do("remove shop --env prod")
    assert [one.name for one in scene.status().apps[0].environments] == ["dev"]


def test_changed_values_wait_for_a_rollout_and_a_changed_gate_does_not(scene):
    scene.pipeline(DEV)
    scene.do("release shop 1")
    scene.pipeline(f"{DEV}, requireAnnotations: [], rollout: {{timeout: 1h}}")
    assert not scene.environment("dev").configuration_pending
    scene.pipeline(f"{DEV}, values: {{replicas: 3}}")
    assert scene.environment("dev").configuration_pending
    scene.do("promote shop 1 --env dev")
    assert not scene.environment("dev").configuration_pending


def test_freezes_and_overrides_are_shown_with_who_and_why(scene):
    scene.pipeline(DEV, PROD)
    scene.do("freeze --env prod --reason holidays", "release shop 1")
    scene.do("promote shop 1 --env prod --override --reason outage")
    shown = text(scene.status("shop"), app_lines)
    assert "freeze overridden by admin: outage" in shown
    assert "prod is frozen by admin: holidays" in shown
    assert scene.status(environment="dev").freezes == []


def test_a_partial_rollout_shows_both_versions_and_keeps_the_current_one(scene):
    scene.pipeline(f"{PROD}, start: manual")
    scene.do("release shop 1", "promote shop 1 --env prod", "release shop 2")
    scene.do("promote shop 2 --env prod --cluster us")
    assert scene.environment("prod").current == "1"
    assert "shop  ! 1/2 partial, 1 of 2\n" in text(scene.status())


def test_drift_and_unchecked_objects_are_named(scene):
    scene.pipeline(DEV)
    scene.do("release shop 1")
    report_drift(scene.fleet, unchecked=["Widget/a"])
    shown = text(scene.status("shop"), app_lines)
    assert scene.environment("dev").state == "drifted"
    assert "lab/dev: ConfigMap/settings: data.a (by kubectl-edit)" in shown
    assert "health not checked: Widget/a" in shown


def test_a_large_fleet_lists_only_what_is_not_well(scene):
    scene.pipeline(f"name: prod, targets: [{', '.join(f'c{number}/shop' for number in range(40))}]")
    scene.do("release shop 1", "health c7/shop lost")
    shown = text(scene.status("shop"), app_lines)
    assert len(shown.splitlines()) < 15
    assert all(words in shown for words in ("c7/shop", "39 targets", "40 clusters"))
    assert "c39/shop" in text(scene.status("shop"), app_lines, everything=True)


def test_a_past_moment_shows_what_was_there_then(scene):
    scene.pipeline(DEV)
    scene.do("release shop 1", "wait 1m")
    then = scene.fleet.now
    scene.do("wait 1m", "release shop 2")
    scene.pipeline(DEV, PROD)
    past = Past(then)
    for event in scene.events():
        past.take(event)
    (shop,) = view_status(*past.view(), None).apps
    assert [(one.name, one.state, one.current) for one in shop.environments] == [("dev", "healthy", "1")]

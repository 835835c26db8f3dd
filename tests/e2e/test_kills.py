import pytest

from tests.support.waiting import until


@pytest.mark.parametrize("part", ["agent-lab", "coordinator"])
def test_a_rollout_ends_right_although_a_part_is_killed_in_the_middle(app, sandbox, part):
    dev, prod = app.target("lab", "dev"), app.target("us", "prod")
    app.build("1")
    app.commit(web=app.deployment("1"), old=app.config_map("old"))
    app.configure(dev=[dev], prod=[prod])
    app.release("1")
    app.create(prod, app.config_map("go"))
    digest = app.build("2")
    app.commit(web=app.deployment("2", needs="go"), old=None, new=app.config_map("new"))

    release = app.begin_release("2")
    until(lambda: app.get(dev)["metadata"]["generation"] == 2)
    sandbox.kill(part)
    app.create(dev, app.config_map("go"))
    until(lambda: app.running(dev) == digest)
    assert app.get(prod)["metadata"]["generation"] == 1
    sandbox.start(part)
    release.wait()

    for target in (dev, prod):
        assert app.running(target) == digest
        assert app.versions(target).keys() == {f"Deployment/{app.name}", "ConfigMap/go", "ConfigMap/new"}
        assert app.get(target)["metadata"]["generation"] == 2


def test_an_agent_that_starts_late_deploys_only_the_current_release(app, sandbox):
    dev = app.target("eu", "dev")
    app.configure(dev=[dev])
    sandbox.kill("agent-eu")
    for version in "123":
        digest = app.build(version)
        sandbox.towpath(
            "release", app.name, version, "--commit", commit := app.commit(web=app.deployment(version))
        )

    sandbox.start("agent-eu")
    app.release("3", "--commit", commit)

    assert app.running(dev) == digest
    assert app.get(dev)["metadata"]["generation"] == 1

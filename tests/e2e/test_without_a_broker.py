"""`towpath standalone` and `towpath demo`, which both run on the embedded bus."""

import json
import os
import signal

import psutil

from tests.render.checkouts import config_map
from tests.support.sandbox import Running, towpath
from tests.support.waiting import until


def test_standalone_promotes_with_no_set_up_and_remembers_across_a_restart(
    cluster, build_registry, git_repo, namespace, tmp_path
):
    digest = build_registry.push(f"{namespace}:1")
    pod = {"containers": [{"name": "web", "image": f"{build_registry.address}/{namespace}:1"}]}
    git_repo.commit(
        {
            "pod.yaml": json.dumps(
                {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": pod}
            )
        }
    )
    environments = [{"name": "dev", "targets": [{"cluster": "home", "namespace": namespace}]}]
    spec = {"source": {"repo": git_repo.url}, "environments": environments}
    pipeline = json.dumps(
        {"apiVersion": "towpath/v1", "kind": "Pipeline", "metadata": {"name": "shop"}, "spec": spec}
    )
    here = {"cwd": tmp_path, "variables": os.environ | {"KUBECONFIG": str(cluster.kubeconfig)}}

    def start():
        flags = ["--context", f"home={cluster.context}", "--registry", f"home={cluster.registry}"]
        running = Running(["standalone", *flags], **here)
        assert any(line.startswith("ready: home") for line in running.process.stderr)
        return running

    assert "nowhere" in towpath("standalone", "--context", "nowhere", expect=2, **here).stderr
    running = start()
    try:
        towpath("configure", "-f", "-", stdin=pipeline, **here)
        towpath("release", "shop", "1", "--wait", **here)
        running.process.terminate()
        running.wait()
        running = start()
        assert "already accepted" in towpath("release", "shop", "1", "--wait", **here).text

        subscribed = json.loads(pipeline)
        subscribed["spec"]["subscriptions"] = [{"source": "default"}]
        git_repo.commit({"settings.yaml": config_map("pushed")})
        towpath("configure", "-f", "-", stdin=json.dumps(subscribed), **here)
        until(lambda: cluster.get("configmap", "pushed", namespace))
    finally:
        running.stop()

    image = cluster.get("pod", "web", namespace)["spec"]["containers"][0]["image"]
    assert image.startswith(cluster.registry) and image.endswith(digest)


def processes_in(folder):
    """A sandbox's parts run in it, and commands name it."""
    return [
        one
        for one in psutil.process_iter(["cmdline", "cwd"])
        if str(folder) in " ".join([*(one.info["cmdline"] or ()), one.info["cwd"] or ""])
    ]


def test_an_interrupted_demo_leaves_nothing_behind(tmp_path):
    running = Running(["demo"], os.environ | {"TMPDIR": str(tmp_path)})
    try:
        until(lambda: len(processes_in(tmp_path)) > 2)
    finally:
        running.process.send_signal(signal.SIGINT)

    running.wait(expect=130)
    assert processes_in(tmp_path) == [] and list(tmp_path.iterdir()) == []

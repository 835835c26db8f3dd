"""Builds that keep releasing, and a record of what they pushed and were told."""

import asyncio
import itertools
import json
from collections import defaultdict
from contextlib import suppress
from datetime import timedelta

from tests.support.waiting import PATIENCE, eventually
from towpath.client.bus_follower import follow
from towpath.client.plans import plan
from towpath.client.requests import send, signing_key
from towpath.model.errors import TemporaryError
from towpath.model.events.configure import ConfigureRequest
from towpath.model.events.requests import PlanRequest, ReleaseRequest
from towpath.runtime.retry import retry
from towpath.sandbox.folder import Sandbox
from towpath.sandbox.images import push_image
from towpath.sandbox.processes import Part, free_port
from towpath.sandbox.repository import Repository

GOOD_IMAGES = ("a", "b", "c", "d", "e")
BAD_IMAGE = "crashing"
PLANNED_IMAGE = "planned"
ENVIRONMENTS = ("dev", "prod")


class Traffic:
    """Each app goes to `dev` in the first cluster, and then to `prod` in all."""

    def __init__(self, sandbox, settings, installation, apps):
        self.sandbox, self.installation, self.apps = sandbox, installation, apps
        self.settings, self.parts = settings, Sandbox(sandbox.folder)
        self.digests = {}
        self.built = defaultdict(dict)
        """The image of each version, by app."""
        self.accepted = set()
        self.replicas = 1
        self.in_prod = defaultdict(dict)
        """By app, fields that its `prod` has beside or in place of the usual ones."""
        self._key = signing_key(settings)
        self._numbers, self._pull_requests = itertools.count(1), itertools.count()
        self._repository, self._pushing = Repository(sandbox.repo.path), asyncio.Lock()
        self._git_port = free_port()
        self.repo_url = f"git://127.0.0.1:{self._git_port}/{sandbox.repo.path.name}"
        self.pushes = None
        """Of an app that subscribes, if the drill has one."""

    def clusters_of(self, environment):
        return list(self.sandbox.clusters)[: 1 if environment == "dev" else None]

    async def set_up(self):
        place = ["--listen=127.0.0.1", f"--port={self._git_port}", f"--base-path={self.sandbox.folder}"]
        command = ["git", "daemon", "--reuseaddr", "--export-all", *place, str(self.sandbox.repo.path)]
        await self.parts.supervisor.launch(
            Part("git", command, ready_url=f"tcp://127.0.0.1:{self._git_port}")
        )
        for tag in (*GOOD_IMAGES, PLANNED_IMAGE):
            await self.build(tag)
        await self.build(BAD_IMAGE, "crash")
        await self.configure()

    async def build(self, tag, behaviour=None):
        self.digests[tag] = await push_image(f"{self.sandbox.registry.address}/web:{tag}", behaviour)

    async def configure(self):
        await self.send_documents(*map(self._pipeline, self.apps))

    async def send_documents(self, *documents):
        request = ConfigureRequest(documents=list(documents))
        answer = await retry(lambda: self.ask(request), seconds=PATIENCE)
        assert answer.accepted, answer

    async def ask(self, request, seconds=PATIENCE):
        return (await send(self.installation, self._key, request, timedelta(seconds=seconds))).answer

    async def release(self, app, image):
        """As a build would: it tries again if it hears nothing."""
        version = str(next(self._numbers))
        self.built[app][version] = image
        async with self._pushing:
            commit = await self._repository.commit({f"{app}/all.json": self._manifests(version, image)})
        request = ReleaseRequest(app=app, version=version, commit=commit)
        answer = await retry(lambda: self.ask(request, 10), seconds=PATIENCE)
        assert answer.accepted, answer
        self.accepted.add((app, version))
        return version

    async def keep_releasing(self, app, random, until):
        while not until.is_set():
            await self.release(app, BAD_IMAGE if random.random() < 0.1 else random.choice(GOOD_IMAGES))
            await pause(random.uniform(0, 4 * len(self.apps)), until)

    async def keep_planning(self, app, until):
        """As for pull requests, of which every other one is broken. Faults may leave a plan unanswered."""
        while not until.is_set():
            await self.plan(app, timeout="20s")
            await pause(5, until)

    async def plan(self, app, timeout="3m"):
        number = next(self._pull_requests)
        files = {f"{app}/all.json": self._manifests("Broken" if number % 2 else "planned", PLANNED_IMAGE)}
        async with self._pushing:
            commit = await self._repository.commit(files, f"pull-{number}")
        try:
            result = await plan(
                self.installation, self._key, PlanRequest(app=app, commit=commit, timeout=timeout)
            )
        except TemporaryError:
            return None
        assert result.verdict in ("unanswered", "refused" if number % 2 else "accepted"), result
        return result.verdict

    async def wait_for(self, is_met):
        """Gives the follower for which it holds."""

        async def watch():
            async with follow(self.installation) as follower:
                while not is_met(follower):
                    await follower.poll(1)
                return follower

        try:
            async with asyncio.timeout(PATIENCE):
                return await retry(watch)
        except (TimeoutError, TemporaryError):
            raise AssertionError(self.sandbox.towpath("status", expect=None).text) from None

    async def deliver(self, image="a", apps=None):
        """Releases these apps or all, and waits until production runs that."""
        versions = {app: await self.release(app, image) for app in apps or self.apps}
        await self.arrival_of(**versions)
        return versions

    async def arrival_of(self, **versions):
        await self.wait_for(lambda follower: all(runs(follower, *one) for one in versions.items()))

    async def release_for_approval(self, app, image):
        """Gives a release that is prepared in production, and waits there."""
        self.in_prod[app]["approval"] = {"allowSelf": True}
        await self.configure()
        version = await self.release(app, image)
        await self.wait_for(lambda follower: awaits_approval(follower, app))
        return version

    async def stall(self, app, cluster, image, environment="prod"):
        """Gives a release that is being applied there, until that cluster's node is started again."""
        self.parts.supervisor.pause(f"node-{cluster}")
        version = await self.release(app, image)
        await eventually(lambda: self.live_version(app, cluster, environment) == version)
        return version

    def deployment(self, app, cluster, environment="prod"):
        return self.sandbox.clusters[cluster].get("deployment", "web", f"{app}-{environment}")

    def live_version(self, app, cluster, environment="prod"):
        found = self.deployment(app, cluster, environment)
        return found and found["spec"]["template"]["metadata"]["labels"]["version"]

    def scale(self, app, cluster, replicas):
        """By hand, so that it is drift."""
        place = ("deployment/web", "--namespace", f"{app}-prod")
        self.sandbox.kubectl(cluster, "scale", *place, f"--replicas={replicas}")

    def _pipeline(self, app):
        environments = [
            {
                "name": name,
                "targets": [{"cluster": one, "namespace": f"{app}-{name}"} for one in self.clusters_of(name)],
                "rollout": {"onFailure": "rollback", "waves": [1]},
                **(self.in_prod[app] if name == "prod" else {}),
            }
            for name in ENVIRONMENTS
        ]
        source = {"repo": self.repo_url, "path": app}
        spec = {"source": source, "environments": environments}
        return {"apiVersion": "towpath/v1", "kind": "Pipeline", "metadata": {"name": app}, "spec": spec}

    def _manifests(self, version, image):
        """Each release leaves a ReplicaSet, as the cluster's own record of it, and a ConfigMap to prune."""
        pod = {
            "metadata": {"labels": {"app": "web", "version": version}},
            "spec": {
                "containers": [{"name": "web", "image": f"{self.sandbox.registry.address}/web:{image}"}]
            },
        }
        spec = {"selector": {"matchLabels": {"app": "web"}}, "template": pod, "replicas": self.replicas}
        spec["revisionHistoryLimit"] = 10_000 if self.replicas else 0
        objects = [
            {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec},
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": f"of-{version}"}},
        ]
        return "\n".join(map(json.dumps, objects))


async def pause(seconds, until):
    with suppress(TimeoutError):
        await asyncio.wait_for(until.wait(), seconds)


def awaits_approval(follower, app):
    return any(
        any(wait.gate == "approval" for wait in rollout.waits)
        and all(leg.preparation for leg in rollout.legs.values())
        for rollout in follower.app(app).open_rollouts("prod")
    )


def runs(follower, app, version):
    current = follower.app(app).environment("prod").current
    return current is not None and current.version == version

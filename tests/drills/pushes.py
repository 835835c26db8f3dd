"""Developers who only push to an app that subscribes, and the record of what they pushed."""

import json

from tests.drills.traffic import pause
from towpath.client.journal.reading import read_history
from towpath.model.events.facts import ReleaseAccepted
from towpath.sandbox.processes import Part, python_command
from towpath.sandbox.repository import Repository

APP = "pushed"
BRANCH = "pushed"
"""Its own, so that a force-push takes away no commit of the other apps."""


class Pushes:
    def __init__(self, traffic):
        self._traffic, self._repository = traffic, Repository(traffic.sandbox.repo.path)
        self._commits = []
        """Those that change the app, in the order of their pushes."""

    async def set_up(self, replicas=1):
        supervisor = self._traffic.parts.supervisor
        command = python_command(
            "towpath", "discover", "--config", supervisor.home("discover") / "towpath.yaml"
        )
        for name in (f"discover-{number}" for number in range(2, replicas + 1)):
            await supervisor.launch(
                Part(name, command, {"TOWPATH_DISCOVER_CACHE": str(supervisor.home(name))})
            )
        await self._push()
        spec = {
            "source": {"repo": self._traffic.repo_url, "branch": BRANCH, "path": APP},
            "subscriptions": [{"source": "default"}],
            "environments": [{"name": "dev", "targets": [{"cluster": "lab", "namespace": APP}]}],
        }
        pipeline = {"apiVersion": "towpath/v1", "kind": "Pipeline", "metadata": {"name": APP}, "spec": spec}
        await self._traffic.send_documents(pipeline)

    async def keep_pushing(self, random, until):
        while not until.is_set():
            if len(self._commits) > 1 and random.random() < 0.2:
                await self._repository.git(
                    "update-ref", f"refs/heads/{BRANCH}", random.choice(self._commits[-4:])
                )
            else:
                for _ in range(random.choice((1, 1, 3))):
                    await self._push()
                await self._repository.commit({"README.md": str(random.random())}, BRANCH)
            await pause(random.uniform(0, 8), until)

    async def check(self):
        """One more push arrives, and none was released twice or after a later one."""
        last = await self._push()

        def has_arrived(follower):
            current = follower.app(APP).environment("dev").current
            return current is not None and current.version == last[:12]

        await self._traffic.wait_for(has_arrived)
        live = self._traffic.sandbox.clusters["lab"].get("configmap", APP, APP)
        assert live["data"] == {"push": str(len(self._commits) - 1)}
        entries = [event.data async for event in read_history(self._traffic.installation, [APP])]
        released = [one.release.revisions["default"] for one in entries if isinstance(one, ReleaseAccepted)]
        assert len(set(released)) == len(released)
        assert set(released) <= set(self._commits)
        for number, commit in enumerate(released[:-1]):
            ancestors = (await self._repository.git("rev-list", commit)).split()
            assert set(released[number + 1 :]).isdisjoint(ancestors)

    async def _push(self):
        data = {"push": str(len(self._commits))}
        settings = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": APP}, "data": data}
        self._commits.append(await self._repository.commit({f"{APP}/a.json": json.dumps(settings)}, BRANCH))
        return self._commits[-1]

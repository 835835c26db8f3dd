"""Plays the coordinator for a real agent."""

import asyncio
import itertools
import json
import tempfile
from datetime import UTC, datetime, timedelta

from tests.agent.orders import order
from tests.support.waiting import PATIENCE
from towpath.agent.process import run_agent
from towpath.bus import topics
from towpath.bus.interface import Message, Partition
from towpath.bus.keys import PrivateKey
from towpath.bus.signatures import Signer, open_event
from towpath.client.roll_calls import COORDINATOR
from towpath.model.events.plans import PLAN_EPOCH
from towpath.model.events.status import Heartbeat, Status
from towpath.runtime.settings.process import Settings

ENDS = ("prepared", "succeeded", "failed", "void")
ORDERS = topics.promotions("lab")


def config_map(name="settings", **data):
    return json.dumps({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})


def deployment(image):
    labels = {"app": "web"}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "web", "image": image}]}}
    spec = {"selector": {"matchLabels": labels}, "template": pod}
    return json.dumps(
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}
    )


class Harness:
    def __init__(self, folder, cluster, registry, repo, namespace):
        self.folder = folder
        self.cluster = cluster
        self.registry = registry
        self.repo = repo
        self.namespace = namespace
        self.bus = None
        self.agent_key = PrivateKey()
        PrivateKey().save(folder / "seal.key")
        self.coordinator = Signer(PrivateKey(), "towpath", "/coordinator")
        self._sequence = itertools.count(1)
        self._agent = None
        self._prepares = []
        self._keys_used = set()
        self._opened = {}

    def settings(self, **agent):
        return Settings.model_validate(
            {
                "bus": {"url": f"sqlite:{self.folder}/bus.db"},
                "coordinatorKeys": [self.coordinator.key.public],
                "agent": {
                    "cluster": "lab",
                    "sealKey": str(self.folder / "seal.key"),
                    "kubeconfig": str(self.cluster.kubeconfig),
                    "context": self.cluster.context,
                    "cache": str(self.folder / "cache"),
                    "git": {"waitForPush": "0"},
                    "registry": {"url": self.cluster.registry},
                    **agent,
                    "kube": {"minReady": "0", **agent.get("kube", {})},
                },
            }
        )

    def start(self, **agent):
        self._keys_used.add(self.agent_key.public)
        self._agent = asyncio.create_task(run_agent(self.settings(**agent), self.bus, self.agent_key))

    async def stop(self):
        agent, self._agent = self._agent, None
        if agent:
            agent.cancel()
            await asyncio.wait([agent])
            assert agent.cancelled() or agent.result()

    def lose_cache(self, part=""):
        """Moved at one stroke, since a thread of the agent may still be writing there."""
        (self.folder / "cache" / part).rename(tempfile.mkdtemp(prefix="lost-", dir=self.folder))

    def image(self, tag="1", behaviour=None):
        self.registry.push(f"{self.namespace}/web:{tag}", behaviour)
        return f"{self.registry.address}/{self.namespace}/web:{tag}"

    def order(self, action, seconds=PATIENCE, **fields):
        fields.setdefault("sources", {"default": {"repo": self.repo.url}})
        if action != "prepare":
            fields.setdefault("deadline", datetime.now(UTC) + timedelta(seconds=seconds))
        return order(next(self._sequence), action, namespace=self.namespace, **fields)

    async def send(self, *orders):
        for each in orders:
            await self.bus.publish(self.coordinator.message(ORDERS, each.key, each))
            self._prepares += [each.key] * (each.action == "prepare")

    async def end_prepares(self):
        while self._prepares:
            await self.bus.publish(Message(ORDERS, self._prepares.pop(), None))

    async def ask(self, action, **fields):
        """Sends an order, and gives the status that ends it."""
        await self.send(sent := self.order(action, **fields))
        return await self.end_of(sent)

    async def prepare(self, **fields):
        """Gives the fields of the apply that follows."""
        report = (await self.ask("prepare", **fields)).report
        assert report.phase == "prepared", report.problems
        return {**fields, "render": report.preparation.render, "pins": report.preparation.pins}

    async def plan(self, revision, **fields):
        """Gives the status that ends a plan of it."""
        terms = {"sources": ["default"], "replaced": fields.pop("replaced", {})}
        about = {"epoch": PLAN_EPOCH, "version": f"plan-{next(self._sequence)}", "plan": terms}
        return await self.ask("prepare", revisions={"default": revision}, **about, **fields)

    async def promote(self, **fields):
        return await self.ask("apply", **await self.prepare(**fields))

    async def end_of(self, sent):
        return await self.status_of(sent, lambda status: status.report.phase in ENDS)

    async def status_of(self, sent, fits):
        now, last = asyncio.get_running_loop().time, None
        give_up = now() + PATIENCE
        async with self.bus.reader({Partition(topics.STATUS): 0}) as reader:
            while now() < give_up:
                if self._agent and self._agent.done():
                    raise RuntimeError("the agent has ended") from self._agent.exception()
                for record in await reader.poll(1):
                    if (status := self._open(record, Status)).promotion == sent.id and fits(last := status):
                        return status
        raise AssertionError(f"no status of {sent.id} fitted in {PATIENCE}s; the last was {last!r}")

    async def statuses(self):
        return [self._open(one, Status) for one in await self._read(topics.STATUS)]

    async def heartbeats(self):
        records = await self._read(topics.HEARTBEATS)
        return [self._open(one, Heartbeat) for one in records if one.key != COORDINATOR]

    async def _read(self, topic):
        async with self.bus.reader({Partition(topic): 0}) as reader:
            return [record async for record in reader.drain()]

    def _open(self, record, payload):
        if record.value not in self._opened:
            self._keys_used.add(self.agent_key.public)
            self._opened[record.value] = open_event(record, "towpath", self._keys_used, [payload]).data
        return self._opened[record.value]

    def live(self, kind, name):
        return self.cluster.get(kind, name, self.namespace)

    def running_image(self):
        return self.live("deployment", "web")["spec"]["template"]["spec"]["containers"][0]["image"]

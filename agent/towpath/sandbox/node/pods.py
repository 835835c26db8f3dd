"""A pod's life, from scheduling to deletion. The waits are shorter than a real kubelet's."""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass

from towpath.model.errors import InputError, TemporaryError
from towpath.model.text.image_reference import ImageReference
from towpath.runtime.retry import backoff
from towpath.sandbox.node.api import Api, Controller, Json, now, path_beside
from towpath.sandbox.node.images import CRASH, NEVER_READY, PulledImage, Puller
from towpath.sandbox.node.machine import NODE_NAME
from towpath.sandbox.node.pod_status import ENDED, PodStatus, terminated
from towpath.sandbox.node.volumes import unbound_claim

_LONGEST_RECHECK = 3.0
_FAILED_PULL_SHOWS = 0.5
_LONGEST_PULL_BACK_OFF = 300.0
_FIRST_RESTART = 0.5
_LONGEST_RESTART = 60.0


def duty(api: Api, puller: Puller) -> Controller:
    return Controller("/api/v1/pods", lambda pod: _PodLife(api, puller, pod).live(), _concern)


def _concern(pod: Json) -> object:
    spec = pod["spec"]
    images = [container["image"] for container in (*spec.get("initContainers", []), *spec["containers"])]
    return images, spec.get("schedulingGates"), "deletionTimestamp" in pod["metadata"]


class _PodLife:
    def __init__(self, api: Api, puller: Puller, pod: Json) -> None:
        self._api, self._puller, self._pod = api, puller, pod
        self._path = path_beside(pod, "pods")
        self._status = PodStatus(pod)
        self._reported: Json = {}
        self._reporting = asyncio.Lock()

    async def live(self) -> None:
        spec, has_ended = self._pod["spec"], self._pod["status"].get("phase") in ENDED
        if spec.get("nodeName", NODE_NAME) != NODE_NAME:
            return
        if "deletionTimestamp" in self._pod["metadata"]:
            if not has_ended:
                self._status.stop_containers()
                await self._report(self._status.final_phase())
            await self._api.delete(self._path, self._pod)
        elif not has_ended and not spec.get("schedulingGates"):
            if "nodeName" not in spec:
                await self._schedule()
            await _until_clear(
                lambda: _first_missing(self._api, self._pod, _mounted_by(self._pod)), self._unmounted
            )
            await self._run_containers()

    async def _schedule(self) -> None:
        await _until_clear(lambda: unbound_claim(self._api, self._pod), self._unschedulable)
        metadata = {key: self._pod["metadata"][key] for key in ("name", "uid")}
        await self._api.create(f"{self._path}/binding", {"metadata": metadata, "target": {"name": NODE_NAME}})

    async def _unschedulable(self, cause: str) -> None:
        condition = {
            "type": "PodScheduled",
            "status": "False",
            "reason": "Unschedulable",
            "message": f"0/1 nodes are available: {cause}",
            "lastTransitionTime": now(),
        }
        await self._api.patch(f"{self._path}/status", self._pod, {"status": {"conditions": [condition]}})

    async def _unmounted(self, cause: str) -> None:
        """A kubelet tells of this in an event only."""
        await self._report()
        involved = {key: self._pod["metadata"][key] for key in ("namespace", "name", "uid")}
        event = {
            "metadata": {"generateName": f"{involved['name']}-"},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", **involved},
            "type": "Warning",
            "reason": "FailedMount",
            "message": f"MountVolume.SetUp failed: {cause}",
            "source": {"component": "sandbox-node", "host": NODE_NAME},
            "lastTimestamp": now(),
            "count": 1,
        }
        await self._api.create(f"/api/v1/namespaces/{involved['namespace']}/events", event)

    async def _run_containers(self) -> None:
        for container in self._pod["spec"].get("initContainers", []):
            await self._run(container)
            if not self._status.has_initialized(container):
                return
        async with asyncio.TaskGroup() as tasks:
            for container in self._pod["spec"]["containers"]:
                tasks.create_task(self._run(container))

    async def _run(self, container: Json) -> None:
        """Returns once the container has ended for good, or runs on with nothing more to report."""
        status = self._status.containers[container["name"]]
        is_running = "running" in status["state"]
        if self._status.has_ended(container) or (is_running and status["image"] == container["image"]):
            return
        if is_running:
            status["lastState"] = terminated(0)
        image = await self._pull(container)
        await _until_clear(
            lambda: _first_missing(self._api, self._pod, _read_by(container)),
            lambda cause: self._wait(container, "CreateContainerConfigError", cause),
        )
        status.update(
            image=container["image"], imageID=image.id, restartCount=status["restartCount"] + is_running
        )
        if image.behaviour == CRASH:
            await self._crash(container)
        elif image.behaviour == NEVER_READY or self._status.restart_policy(container) == "Always":
            state = {"running": {"startedAt": now()}}
            await self._set(container, state, ready=image.behaviour != NEVER_READY)
        else:
            is_init = container not in self._pod["spec"]["containers"]
            await self._set(container, terminated(0), ready=is_init)

    async def _pull(self, container: Json) -> PulledImage:
        name = container["image"]
        delays, gaps = backoff(0.5, _LONGEST_RECHECK), backoff(0.5, _LONGEST_PULL_BACK_OFF)
        shown, show_again, clock = "", 0.0, asyncio.get_running_loop().time
        while True:
            try:
                return await self._puller.pull(ImageReference.parse(name))
            except InputError as error:
                await self._wait(container, "InvalidImageName", str(error))
            except TemporaryError as error:
                # A new image is found soon, but the status changes as seldom as under a kubelet.
                if str(error) != shown or clock() >= show_again:
                    shown, show_again = str(error), clock() + next(gaps)
                    await self._show_failed_pull(container, shown)
            await asyncio.sleep(next(delays))

    async def _show_failed_pull(self, container: Json, cause: str) -> None:
        name = container["image"]
        await self._wait(container, "ErrImagePull", f'failed to pull image "{name}": {cause}')
        await asyncio.sleep(_FAILED_PULL_SHOWS)
        await self._wait(container, "ImagePullBackOff", f'Back-off pulling image "{name}": {cause}')

    async def _crash(self, container: Json) -> None:
        status = self._status.containers[container["name"]]
        while True:
            await self._set(container, terminated(1))
            if self._status.has_ended(container):
                return
            delay = min(_FIRST_RESTART * 2 ** min(status["restartCount"], 10), _LONGEST_RESTART)
            status["lastState"] = status["state"]
            message = f"back-off {delay:g}s restarting failed container={container['name']}"
            await self._wait(container, "CrashLoopBackOff", message)
            await asyncio.sleep(delay)
            status["restartCount"] += 1

    async def _wait(self, container: Json, reason: str, message: str) -> None:
        await self._set(container, {"waiting": {"reason": reason, "message": message}})

    async def _set(self, container: Json, state: Json, *, ready: bool = False) -> None:
        self._status.containers[container["name"]].update(
            state=state, ready=ready, started="running" in state
        )
        if self._status.phase() in ENDED:
            self._status.stop_containers()
        await self._report()

    async def _report(self, phase: str | None = None) -> None:
        async with self._reporting:
            status = copy.deepcopy(self._status.describe(phase or self._status.phase()))
            if status != self._reported:
                await self._api.patch(f"{self._path}/status", self._pod, {"status": status})
                self._reported = status


async def _until_clear(
    obstacle: Callable[[], Awaitable[str | None]], report: Callable[[str], Awaitable[None]]
) -> None:
    delays, reported = backoff(0.1, _LONGEST_RECHECK), None
    while cause := await obstacle():
        if cause != reported:
            await report(cause)
            reported = cause
        await asyncio.sleep(next(delays))


@dataclass(frozen=True)
class Reference:
    kind: str
    name: str
    keys: tuple[str, ...] = ()


def _mounted_by(pod: Json) -> Iterator[Reference]:
    for volume in pod["spec"].get("volumes", []):
        for source in (volume, *(volume.get("projected", {}).get("sources") or [])):
            for field, kind in (("configMap", "ConfigMap"), ("secret", "Secret")):
                if (used := source.get(field)) and not used.get("optional"):
                    keys = tuple(item["key"] for item in used.get("items", []))
                    yield Reference(kind, used.get("name") or used["secretName"], keys)


def _read_by(container: Json) -> Iterator[Reference]:
    for source in (
        *container.get("envFrom", []),
        *(item.get("valueFrom", {}) for item in container.get("env", [])),
    ):
        for field, kind in (("configMap", "ConfigMap"), ("secret", "Secret")):
            if (used := source.get(f"{field}Ref") or source.get(f"{field}KeyRef")) and not used.get(
                "optional"
            ):
                yield Reference(kind, used["name"], (used["key"],) if "key" in used else ())


async def _first_missing(api: Api, pod: Json, references: Iterable[Reference]) -> str | None:
    """In the kubelet's words."""
    for reference in references:
        kind, name = reference.kind, reference.name
        found = await api.get(path_beside(pod, f"{kind.lower()}s", name))
        if found is None:
            return f'{kind.lower()} "{name}" not found'
        for key in reference.keys:
            if key not in found.get("data", {}) and key not in found.get("binaryData", {}):
                return f"couldn't find key {key} in {kind} {pod['metadata']['namespace']}/{name}"
    return None

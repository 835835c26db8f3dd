"""A pod's phase and conditions, as a kubelet derives them from its containers."""

from towpath.sandbox.node.api import Json, now
from towpath.sandbox.node.machine import NODE_ADDRESS, address_of

ENDED = ("Succeeded", "Failed")


class PodStatus:
    """Starts from what the pod says, so that a restarted node carries on."""

    def __init__(self, pod: Json) -> None:
        self._pod = pod
        spec, known = pod["spec"], pod["status"]
        self._started = known.get("startTime") or now()
        self._conditions: dict[str, Json] = {
            condition["type"]: condition for condition in known.get("conditions", [])
        }
        self._init, self._main = spec.get("initContainers", []), spec["containers"]
        reason = "PodInitializing" if self._init else "ContainerCreating"
        self.containers: dict[str, Json] = {
            container["name"]: {
                "name": container["name"],
                "image": container["image"],
                "imageID": "",
                "restartCount": 0,
                "ready": False,
                "started": False,
                "state": {"waiting": {"reason": reason}},
            }
            for container in (*self._init, *self._main)
        }
        for status in (*known.get("initContainerStatuses", []), *known.get("containerStatuses", [])):
            self.containers[status["name"]] = status

    def exit_code(self, container: Json) -> int | None:
        code: int | None = self.containers[container["name"]]["state"].get("terminated", {}).get("exitCode")
        return code

    def restart_policy(self, container: Json) -> str:
        policy: str = container.get("restartPolicy") or self._pod["spec"]["restartPolicy"]
        is_plain_init = container in self._init and not is_sidecar(container)
        return "OnFailure" if is_plain_init and policy == "Always" else policy

    def has_ended(self, container: Json) -> bool:
        code, policy = self.exit_code(container), self.restart_policy(container)
        return code is not None and (policy == "Never" or (policy == "OnFailure" and code == 0))

    def has_initialized(self, container: Json) -> bool:
        if is_sidecar(container):
            return bool(self.containers[container["name"]].get("started"))
        return self.exit_code(container) == 0

    def phase(self) -> str:
        if any(self.has_ended(container) and self.exit_code(container) for container in self._init):
            return "Failed"
        if all(map(self.has_ended, self._main)):
            return "Failed" if any(map(self.exit_code, self._main)) else "Succeeded"
        statuses = (self.containers[container["name"]] for container in self._main)
        return (
            "Pending"
            if any("waiting" in s["state"] and not s.get("lastState") for s in statuses)
            else "Running"
        )

    def stop_containers(self) -> None:
        for status in self.containers.values():
            if running := status["state"].get("running"):
                status.update(state=terminated(0, running.get("startedAt")), ready=False, started=False)

    def final_phase(self) -> str:
        """Of a pod that was deleted. Only a server can be said to have ended well."""
        is_server = self._pod["spec"]["restartPolicy"] == "Always"
        return (
            "Succeeded" if is_server and all(self.exit_code(main) == 0 for main in self._main) else "Failed"
        )

    def describe(self, phase: str) -> Json:
        serving = (*filter(is_sidecar, self._init), *self._main)
        unready = [c["name"] for c in serving if not self.containers[c["name"]]["ready"]]
        incomplete = [c["name"] for c in self._init if phase == "Pending" and not self.has_initialized(c)]
        not_ready: tuple[str, str | None]
        if phase in ENDED:
            not_ready = ("PodCompleted" if phase == "Succeeded" else "PodFailed", None)
        else:
            not_ready = ("ContainersNotReady", f"containers with unready status: [{' '.join(unready)}]")
        not_initialized = (
            "ContainersNotInitialized",
            f"containers with incomplete status: [{' '.join(incomplete)}]",
        )
        address = NODE_ADDRESS if self._pod["spec"].get("hostNetwork") else address_of(self._pod)
        return {
            "phase": phase,
            "startTime": self._started,
            "hostIP": NODE_ADDRESS,
            "podIP": address,
            "podIPs": [{"ip": address}],
            "conditions": [
                self._condition("PodScheduled", None),
                self._condition("Initialized", not_initialized if incomplete else None),
                self._condition("ContainersReady", not_ready if unready else None),
                self._condition("Ready", not_ready if unready else None),
            ],
            "initContainerStatuses": [self.containers[container["name"]] for container in self._init],
            "containerStatuses": [self.containers[container["name"]] for container in self._main],
        }

    def _condition(self, kind: str, why_not: tuple[str, str | None] | None) -> Json:
        reason, message = why_not or (None, None)
        status, before = "False" if why_not else "True", self._conditions.get(kind, {})
        since = before.get("lastTransitionTime") if before.get("status") == status else now()
        self._conditions[kind] = {
            "type": kind,
            "status": status,
            "reason": reason,
            "message": message,
            "lastTransitionTime": since,
        }
        return self._conditions[kind]


def is_sidecar(init_container: Json) -> bool:
    return init_container.get("restartPolicy") == "Always"


def terminated(code: int, started: str | None = None) -> Json:
    reason = "Error" if code else "Completed"
    return {
        "terminated": {"exitCode": code, "reason": reason, "startedAt": started or now(), "finishedAt": now()}
    }

"""The Node object."""

import hashlib

from towpath.sandbox.node.api import Api, Json, now

NODE_NAME = "simulated"
NODE_PATH = f"/api/v1/nodes/{NODE_NAME}"
# Addresses are made up, from the ranges that are reserved for documentation and benchmarks.
NODE_ADDRESS = "192.0.2.1"


async def register(api: Api) -> None:
    room = {"cpu": "1000", "memory": "1Ti", "ephemeral-storage": "1Ti", "pods": "10000"}
    labels = {"kubernetes.io/hostname": NODE_NAME, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
    ready = {
        "type": "Ready",
        "status": "True",
        "reason": "Simulated",
        "message": "no container runs on this node",
        "lastHeartbeatTime": now(),
        "lastTransitionTime": now(),
    }
    status = {
        "capacity": room,
        "allocatable": room,
        "conditions": [ready],
        "addresses": [{"type": "InternalIP", "address": NODE_ADDRESS}],
        "nodeInfo": {"operatingSystem": "linux", "architecture": "amd64", "kubeletVersion": "simulated"},
    }
    await api.create("/api/v1/nodes", {"metadata": {"name": NODE_NAME, "labels": labels}, "status": status})


def address_of(known: Json) -> str:
    first, second = hashlib.sha256(known["metadata"]["uid"].encode()).digest()[:2]
    return f"198.18.{first}.{second}"

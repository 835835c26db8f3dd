"""Gives load balancers and ingresses an address, as a cloud would."""

from towpath.sandbox.node.api import Api, Json, path_beside
from towpath.sandbox.node.following import Duty
from towpath.sandbox.node.machine import address_of

_NETWORKING = "/apis/networking.k8s.io/v1"


def duties(api: Api) -> list[Duty]:
    async def assign(known: Json, path: str) -> None:
        balancer = {"ingress": [{"ip": address_of(known)}]}
        await api.patch(f"{path}/status", known, {"status": {"loadBalancer": balancer}})

    async def serve_service(service: Json) -> None:
        if service["spec"]["type"] == "LoadBalancer":
            await assign(service, path_beside(service, "services"))

    async def serve_ingress(ingress: Json) -> None:
        await assign(ingress, path_beside(ingress, "ingresses", group=_NETWORKING))

    return [
        Duty("/api/v1/services", serve_service, lambda service: service["spec"]["type"]),
        Duty(f"{_NETWORKING}/ingresses", serve_ingress, lambda _: None),
    ]

from ipaddress import IPv4Address

from pydantic import Field, IPvAnyAddress

from towpath.model.base import Model


class MonitoringSettings(Model):
    port: int | None = Field(default=None, ge=1, le=65535)
    """Where a service answers probes and `/metrics`. Without it, it opens no such port."""
    address: IPvAnyAddress = IPv4Address("127.0.0.1")
    """To listen on. In a pod, the pod's own."""

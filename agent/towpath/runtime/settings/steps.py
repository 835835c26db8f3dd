from ipaddress import ip_network

from pydantic import Field, IPvAnyNetwork

from towpath.model.base import Model
from towpath.runtime.settings.base import SettingsPath

# Where clouds serve a node's credentials: the link-local ranges, then the two services that lie outside them.
_METADATA_NETWORKS = ("169.254.0.0/16", "fe80::/10", "fd00:ec2::/32", "100.100.100.200/32")


class StepSettings(Model):
    hosts: list[str] = Field(default_factory=lambda: ["*"])
    """The hosts that `http` and `prometheus` steps may call or be redirected to. `*` matches any text."""
    refused_networks: list[IPvAnyNetwork] = Field(
        default_factory=lambda: [ip_network(network) for network in _METADATA_NETWORKS]
    )
    """Addresses that they may never call, under any name. The default has those where clouds serve
    credentials, and setting it replaces them."""
    ca_file: SettingsPath | None = None
    """Authorities to trust besides the system's, in PEM."""
    token_files: dict[str, SettingsPath] = Field(default_factory=dict)
    """Files with a bearer token, by the origin that gets it, like `https://thanos.example.com:9091`."""

"""The section `agent`. Its parts for Git and registries have files of their own."""

from datetime import timedelta
from ipaddress import ip_network
from pathlib import Path
from typing import Annotated

from pydantic import Field, IPvAnyNetwork, SecretStr

from towpath.model.base import NAME_PATTERN, Duration, Model, Name, text_like
from towpath.runtime.files import user_cache
from towpath.runtime.settings.base import SettingsPath
from towpath.runtime.settings.git import GitSettings, Login
from towpath.runtime.settings.registry import RegistrySettings

ServiceAccount = Annotated[
    str, *text_like(rf"({NAME_PATTERN}/)?[a-z0-9][-a-z0-9.]*", "a service account: NAME or NAMESPACE/NAME")
]
# Where clouds serve a node's credentials: the link-local ranges, then the two services that lie outside them.
_METADATA_NETWORKS = ("169.254.0.0/16", "fe80::/10", "fd00:ec2::/32", "100.100.100.200/32")


class KubeSettings(Model):
    """How the agent treats its cluster. No order can widen the limits."""

    namespaces: list[str] | None = None
    """Where targets and their objects may be. `*` matches any text. By default everywhere. The namespace of
    the agent's pod, and a `homeNamespace` that is set, count only if they are named here in full."""
    values_namespaces: list[str] = Field(default_factory=list)
    """Where any pipeline's `valuesFrom` may read Secrets and ConfigMaps, besides the target's own namespace.
    `*` matches any text, but the agent's own namespace counts only if it is named in full."""
    cluster_kinds: list[str] | None = None
    """The cluster-scoped kinds that may be applied, as `Kind` or `Kind.group`. `*` matches any text.
    By default all of them, or none if `namespaces` is set."""
    service_accounts: dict[str, ServiceAccount] = Field(default_factory=dict)
    """Whom to impersonate, by the target's namespace: `{"team-a-*": deployer, "*": towpath/guest}`. The first
    match wins, and with none the agent acts as itself."""
    create_namespaces: bool = True
    """Create a target's namespace if it is missing."""
    home_namespace: Name | None = None
    """Where a hold on the whole cluster is set. By default the namespace of the agent's pod or context."""
    keep_renders: int = Field(default=5, ge=2)
    """How many renders each target stores for rollbacks."""
    status_grace: Duration = timedelta(seconds=3)
    """How long to wait for an operator to write a status that names no generation."""
    min_ready: Duration = timedelta(seconds=5)
    """How long a workload must stay ready in a rollout, if one of its containers has no readiness probe."""
    unhealthy_after: Duration = timedelta(seconds=30)
    """How long an object may be progressing, once its rollout has succeeded, and still count as healthy."""
    concurrency: int = Field(default=16, ge=1)
    """Requests in flight, not counting watches."""
    timeout: Duration = timedelta(seconds=35)
    """For one request. An admission webhook may take 30 seconds."""


class RenderSettings(Model):
    timeout: Duration = timedelta(minutes=2)
    """For one run of a program, or one download."""
    memory_megabytes: int = Field(default=1024, ge=256)
    """The most that one program may allocate. Only Linux enforces this."""
    total_memory_megabytes: int | None = Field(default=None, ge=256)
    """The most that all programs together may allocate. By default the container's memory limit, less a
    quarter or 256 MiB, whichever is more."""
    age_key_file: SettingsPath | None = None
    """For SOPS. Its own variables, like `SOPS_AGE_KEY` or a cloud's credentials, work too."""
    downloads: list[str] = Field(default_factory=lambda: ["*"])
    """Where charts and the files that a kustomization names by URL may come from. Redirects are checked for
    files, but a chart repository's redirects and links are followed unchecked."""
    logins: list[Login] = Field(default_factory=list)
    """For those places. An OCI registry without one is read with the Docker configuration, or the
    agent's identity in its cloud. A loopback registry without `caFile` is read over plain HTTP."""
    mirrors: dict[str, str] = Field(default_factory=dict)
    """The start of such a URL, and what to put in its place."""
    cache_megabytes: int = Field(default=512, ge=0)
    """Above this, the downloads that were used longest ago are dropped."""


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


class AgentSettings(Model):
    cluster: Name | None = None
    """The name in this cluster's Cluster document. An agent requires it, unless it joins by invitation."""
    invitation: SecretStr | None = None
    """From `towpath invite`, in place of `cluster`, `sealKey`, `key` and `coordinatorKeys`. Meant for
    TOWPATH_AGENT_INVITATION. It is not needed once the agent has joined."""
    keys_secret: Name = "towpath-agent-keys"
    """The Secret in the home namespace where an agent that joins keeps its keys."""
    seal_key: SettingsPath | None = None
    """A second key from `towpath keygen`, for render hashes and stored renders. Nobody
    needs its public half, and it outlives `key`."""
    kubeconfig: SettingsPath | None = None
    """By default `KUBECONFIG`, else `~/.kube/config`, else the pod's service account."""
    context: str | None = None
    """Of the kubeconfig. By default the current one."""
    cache: SettingsPath | None = None
    """For Git mirrors, checkouts and prepared renders, in a subfolder per cluster. Prepared renders hold
    secrets, and only their owner can read them. Safe to empty between runs. By default in the user's
    cache."""
    prepared_megabytes: int = Field(default=256, ge=1)
    """How much of the cache prepared renders may take. The least recently used go first."""
    concurrency: int = Field(default=8, ge=1)
    """How many targets are prepared at once. One app gets at most half, and work that has taken 10 seconds
    stops counting. Twice as many are applied at once, not counting rollbacks and those that wait for
    health or a check."""
    plan_concurrency: int = Field(default=2, ge=1)
    """How many targets are planned at once. They do not count towards `concurrency`."""
    heartbeat: Duration = timedelta(seconds=10)
    """How often it tells the coordinator that it is there."""
    git: GitSettings = Field(default_factory=GitSettings)
    """Fetching commits."""
    registry: RegistrySettings = Field(default_factory=RegistrySettings)
    """Pinning and importing images."""
    render: RenderSettings = Field(default_factory=RenderSettings)
    """Running renderers, and their downloads."""
    kube: KubeSettings = Field(default_factory=KubeSettings)
    """Applying and watching objects."""
    steps: StepSettings = Field(default_factory=StepSettings)
    """What `http` and `prometheus` steps may call."""

    @property
    def cache_folder(self) -> Path:
        """One per cluster, because several agents may run on one host."""
        return (self.cache or user_cache() / "agents") / (self.cluster or "_offline")

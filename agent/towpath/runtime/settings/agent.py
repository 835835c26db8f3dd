from datetime import timedelta
from pathlib import Path

from pydantic import Field

from towpath.model.base import Duration, Model, Name
from towpath.runtime.files import user_cache
from towpath.runtime.settings.base import SettingsPath
from towpath.runtime.settings.git import GitSettings
from towpath.runtime.settings.kube import KubeSettings
from towpath.runtime.settings.registry import RegistrySettings
from towpath.runtime.settings.render import RenderSettings
from towpath.runtime.settings.steps import StepSettings


class AgentSettings(Model):
    cluster: Name | None = None
    """The name in this cluster's Cluster document."""
    seal_key: SettingsPath | None = None
    """A second key from `towpath keygen`, for render hashes and stored renders. It outlives `key`."""
    kubeconfig: SettingsPath | None = None
    """By default the pod's service account, or else `KUBECONFIG`."""
    context: str | None = None
    cache: SettingsPath | None = None
    """For Git mirrors and prepared renders. Safe to empty between runs. By default in the user's cache."""
    prepared_megabytes: int = Field(default=256, ge=1)
    """How much of the cache prepared renders may take. The least recently used go first."""
    concurrency: int = Field(default=8, ge=1)
    """How many targets are prepared at once. One app gets at most half of them."""
    heartbeat: Duration = timedelta(seconds=10)
    git: GitSettings = Field(default_factory=GitSettings)
    registry: RegistrySettings = Field(default_factory=RegistrySettings)
    render: RenderSettings = Field(default_factory=RenderSettings)
    kube: KubeSettings = Field(default_factory=KubeSettings)
    steps: StepSettings = Field(default_factory=StepSettings)

    @property
    def cache_folder(self) -> Path:
        """One per cluster, because several agents may run on one host."""
        return (self.cache or user_cache() / "agents") / (self.cluster or "_offline")

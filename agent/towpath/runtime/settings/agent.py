from datetime import timedelta

from towpath.model.base import Duration, Model, Name
from towpath.runtime.settings.base import SettingsPath
from towpath.runtime.settings.git import GitSettings
from towpath.runtime.settings.registry import RegistrySettings
from towpath.runtime.settings.render import RenderSettings


class AgentSettings(Model):
    cluster: Name | None = None
    """The name in this cluster's Cluster document."""
    kubeconfig: SettingsPath | None = None
    """By default the pod's service account, or else `KUBECONFIG`."""
    context: str | None = None
    cache: SettingsPath | None = None
    """For Git mirrors and prepared renders. Safe to empty between runs. By default in the user's cache."""
    create_namespaces: bool = True
    heartbeat: Duration = timedelta(seconds=10)
    git: GitSettings = GitSettings()
    registry: RegistrySettings = RegistrySettings()
    render: RenderSettings = RenderSettings()

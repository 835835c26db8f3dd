from datetime import timedelta

from pydantic import Field

from towpath.model.base import Duration, Model
from towpath.runtime.settings.base import SettingsPath
from towpath.runtime.settings.git import Login


class RenderSettings(Model):
    timeout: Duration = timedelta(minutes=2)
    """For one run of a program, or one download."""
    memory_megabytes: int = Field(default=1024, ge=256)
    """The most that one program may allocate. Only Linux enforces this."""
    age_key_file: SettingsPath | None = None
    """For SOPS. Its own variables, like `SOPS_AGE_KEY` or a cloud's credentials, work too."""
    downloads: list[str] = Field(default_factory=lambda: ["*"])
    """Where charts and the files that a kustomization names by URL may come from. Redirects are checked for
    files, but Helm follows a chart repository's links unchecked."""
    logins: list[Login] = Field(default_factory=list)
    """For those places. An OCI registry without one is read with the Docker configuration. A loopback
    registry without `caFile` is read over plain HTTP."""
    mirrors: dict[str, str] = Field(default_factory=dict)
    """The start of such a URL, and what to put in its place."""
    cache_megabytes: int = Field(default=512, ge=0)
    """Above this, the downloads that were used longest ago are dropped."""

from pydantic import Field

from towpath.model.base import Model


class RegistrySettings(Model):
    url: str | None = None
    """The cluster's own registry, as `host[:port][/folder]`. Without it, images are only pinned."""
    mirrors: dict[str, str] = Field(default_factory=dict)
    """Where to read a host's images instead. `*` stands for every other host, read at `MIRROR/<host>/…`."""

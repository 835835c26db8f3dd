from dataclasses import dataclass

from towpath.model.base import KubeObject


@dataclass
class Manifest:
    """One rendered object on its way to a cluster."""

    object: KubeObject
    file: str
    """Where it came from, for messages, like `shop/dev/web.yaml:12`."""
    encrypted: bool = False
    """Its file was decrypted, so all its values are secret, whatever its kind."""

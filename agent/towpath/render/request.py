"""What goes into a render, and what comes out."""

import secrets
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from towpath.git.cache import GitMirrors
from towpath.kube.objects.lookups import Lookups
from towpath.model.base import KubeObject
from towpath.model.documents.customization import ValuesReference
from towpath.model.documents.objects import FieldSelector
from towpath.model.documents.source import Source
from towpath.model.manifest import Manifest
from towpath.model.state.release_inputs import Pins
from towpath.model.text.redaction import Redactor


@dataclass(frozen=True)
class LiveTarget:
    lookups: Lookups
    is_installed: Callable[[], Awaitable[bool]]
    next_revision: Callable[[], Awaitable[int]]
    generated: dict[str, str]
    """What an earlier render of this target returned as `generated`."""
    read: Callable[[str, str, str], Awaitable[KubeObject | None]]
    """By apiVersion, kind and name, in the target's namespace."""
    files: Collection[str] = ()
    """The `files` of the render that runs there."""


@dataclass(frozen=True)
class RenderRequest:
    app: str
    environment: str
    cluster: str
    namespace: str
    source: str
    sources: dict[str, Source]
    """With their placeholders filled."""
    checkouts: dict[str, Path]
    """The root of the repository, for each source that `sources_needed` names."""
    values: dict[str, Any] = field(default_factory=dict)
    values_from: list[ValuesReference] = field(default_factory=list)
    cluster_objects: list[KubeObject] = field(default_factory=list, repr=False)
    """Offline, the Secrets and ConfigMaps that `values_from` finds."""
    image_fields: list[FieldSelector] = field(default_factory=list)
    pins: Pins = field(default_factory=dict)
    redactor: Redactor = field(default_factory=Redactor)
    """Gains whatever the render decrypts or generates."""
    live: LiveTarget | None = None
    """None renders offline."""
    mirrors: GitMirrors | None = None
    """Fetches a kustomization's remote bases. Without it they are refused."""
    seed: bytes = field(default_factory=secrets.token_bytes, repr=False)
    """Secret. A template's new generated parameters follow from it."""
    decoys: bool = False
    """The commit is not trusted, as in a plan, so no secret may enter the render. `sops.read_plaintext` and
    `live` then give decoys. Any other way to a secret must put one in its place."""


@dataclass(frozen=True)
class ClusterReads:
    """How a render depends on the moment."""

    lookups: dict[str, str] = field(default_factory=dict)
    """By path, a hash of the answer."""
    revision: int = 0
    """Zero unless the chart reads it."""
    inputs: str = ""
    """A hash of the files and values. It stands for the varying fields in the render's hash."""


@dataclass(frozen=True)
class Rendered:
    manifests: list[Manifest]
    files: list[str]
    """The values, parameter and kustomization files that shaped it, in the order they were read."""
    notes: list[str]
    pins: Pins
    """All that it used, given or new."""
    generated: dict[str, str]
    """Secret. To be kept at the target, and given to its next render."""
    cluster_reads: ClusterReads

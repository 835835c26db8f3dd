"""For steps that make one object."""

from typing import Any

from towpath.kube.delivery import Bundle
from towpath.model.base import KubeObject
from towpath.model.errors import InputError
from towpath.model.manifest import Manifest
from towpath.model.scope import Scope
from towpath.model.steps import Step

# A Job's name becomes a label value, of at most 63 characters, and the apply path adds a suffix to it.
_LONGEST_PREFIX = 48


def bundle_of(kube_object: KubeObject, step: Step, scope: Scope, *, kept: bool) -> Bundle:
    """A run gets only a `generateName`: then each promotion makes it once, and the next one deletes it."""
    for required in ("apiVersion", "kind"):
        if not isinstance(kube_object.get(required), str):
            raise InputError(f"its object has no {required}")
    written = kube_object.get("metadata") or {}
    if not isinstance(written, dict):
        raise InputError("the metadata of its object should be a mapping")
    metadata: dict[str, Any] = dict(written)
    given = [metadata.pop(key, None) for key in ("name", "generateName")]
    name = str(given[0] or given[1] or f"{scope.names['app']}-{scope.names['environment']}-{step.title}")
    if kept:
        metadata["name"] = name.rstrip("-")
    else:
        metadata["generateName"] = name[:_LONGEST_PREFIX].rstrip("-.") + "-"
    manifest = Manifest({**kube_object, "metadata": metadata}, f"step {step.title}")
    commit = scope.names["sources"].get("default", {}).get("commit", "")
    return Bundle(step=step.title, manifests=[manifest], commit=commit, observed=kept)

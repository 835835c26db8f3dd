"""A step is drafted in `prepare`, where it may change nothing, and run in `apply`.

The objects in a draft have their images locked and imported, are dry-run and hashed, and are stored in the
cluster. No kind of step has to see to any of that."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import Field

from towpath.git.cache import GitMirrors
from towpath.kube.delivery import Bundle
from towpath.kube.health.verdict import HealthVerdict
from towpath.model.base import KubeObject, Model
from towpath.model.documents.steps import Step
from towpath.model.errors import InputError
from towpath.model.events.promotion import Recipe
from towpath.model.manifest import Manifest
from towpath.model.state.release_inputs import Pins
from towpath.model.state.scope import Scope
from towpath.model.text.redaction import Redactor
from towpath.model.work import OnProgress, Outcome, TallyStore
from towpath.render.request import LiveTarget
from towpath.runtime.settings.agent import AgentSettings, StepSettings

Judgement = Callable[[KubeObject], HealthVerdict]
# A Job's name becomes a label value, of at most 63 characters, and the apply path adds a suffix to it.
_LONGEST_PREFIX = 48


@dataclass(frozen=True)
class DraftContext:
    """What drafting has to work with."""

    recipe: Recipe
    scope: Scope
    pins: Pins
    redactor: Redactor
    settings: AgentSettings
    mirrors: GitMirrors
    checkout: Callable[[str], AbstractAsyncContextManager[Path]]
    """Takes the name of a source."""
    live: Callable[[Step, str], Awaitable[LiveTarget | None]]
    """Takes a step and the name of its Helm release. It gives None where there is no cluster."""
    seed: bytes = field(default_factory=secrets.token_bytes, repr=False)
    """Secret, for whatever a step makes up."""
    decoys: bool = False
    """As in a RenderRequest."""
    cluster_objects: list[KubeObject] = field(default_factory=list, repr=False)
    """Where there is no cluster, what stands in for its Secrets and ConfigMaps."""


@dataclass(frozen=True)
class Draft:
    expected: str
    """What has to be true for the step to succeed, in words."""
    params: dict[str, Any] = field(default_factory=dict)
    """All that `run` needs to know, as JSON."""
    bundle: Bundle | None = None
    files: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    pins: Pins = field(default_factory=dict)
    generated: dict[str, str] = field(default_factory=dict)
    inputs: str = ""
    """A hash of what went into the objects, if some of their fields vary."""
    stands_for: list[KubeObject] | None = None
    """What another program will make of the bundle. Their images are locked and imported in its place."""
    finish: Callable[[], Awaitable[None]] | None = None
    """Fills in the bundle once those images are pinned. It may be called again."""

    @property
    def objects(self) -> list[KubeObject]:
        """Those whose images will run."""
        if self.stands_for is not None:
            return self.stands_for
        return [manifest.object for manifest in self.bundle.manifests] if self.bundle else []


class ReadyStep(Model):
    """What is kept of a draft, beside its bundle."""

    name: str
    kind: str
    expected: str
    params: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True)
class RunContext:
    """What running has to work with."""

    recipe: Recipe
    settings: StepSettings
    on_progress: OnProgress
    deploy: Callable[[Judgement | None], Awaitable[Outcome]]
    """Applies the step's bundle, and waits until it passes the judgement or, without one, is healthy."""
    tally: TallyStore = field(default_factory=TallyStore)


class StepKind(ABC):
    @abstractmethod
    async def draft(self, step: Step, context: DraftContext) -> Draft: ...

    @abstractmethod
    async def run(self, step: ReadyStep, run: RunContext) -> Outcome:
        """Fails by raising a PermanentError. It is called again after a TemporaryError or a restart."""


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

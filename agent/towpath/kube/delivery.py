"""What goes into the apply path, and the plan that it makes of that."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import Field

from towpath.model.compact import Compact
from towpath.model.documents.handover import FormerOwner
from towpath.model.documents.objects import FieldSelector
from towpath.model.documents.steps import HealthRuleSpec
from towpath.model.events.promotion import DriftPolicy
from towpath.model.events.status import Change
from towpath.model.manifest import Manifest


class Bundle(Compact):
    """The objects of one step.

    An object with only `generateName` is made once per promotion, and the next promotion prunes it. So a
    step that runs a Job is a bundle of one such object.
    """

    step: str
    manifests: list[Manifest]
    commit: str = ""
    """Of the step's source. Objects are annotated with it."""
    force_namespace: bool = False
    helm_release: str | None = None
    """If Helm has a record of this release, the first rollout runs upgrade hooks, not install hooks."""
    run_tests: bool = False
    """Run Helm's test hooks once everything is healthy."""
    lookups: dict[str, str] = Field(default_factory=dict)
    """What the render read from the cluster: by path, a hash of the answer."""
    revision: int = 0
    """`.Release.Revision`, if the chart reads it."""
    observed: bool = True
    """Whether health and drift are followed after the rollout."""


class Delivery(Compact):
    """Everything that one render puts on a target. It is stored in the cluster as it is."""

    version: str
    render: str
    bundles: list[Bundle]
    secrets: list[str] = Field(default_factory=list, repr=False)
    """`Redactor.forms` after rendering. They are masked in messages and diffs, also in those of later
    releases, whose diffs show what this one left. The values of Secrets need not be listed."""
    memo: dict[str, Any] = Field(default_factory=dict)
    """The caller's own, kept with the objects."""


@dataclass(frozen=True)
class Policy:
    ignore_fields: list[FieldSelector] = field(default_factory=list)
    health_rules: list[HealthRuleSpec] = field(default_factory=list)
    drift: DriftPolicy = "repair"
    take_from: list[FormerOwner] = field(default_factory=list)
    prune: bool = True


@dataclass(frozen=True)
class Plan:
    changes: list[Change]
    notes: list[str]
    warnings: list[str]

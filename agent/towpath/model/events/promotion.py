"""The coordinator's order to one target."""

from datetime import datetime
from typing import ClassVar, Literal

from pydantic import Field

from towpath.model.base import Duration, Model, Name, Values
from towpath.model.compact import Compact
from towpath.model.documents.customization import Customization
from towpath.model.documents.handover import FormerOwner
from towpath.model.documents.objects import FieldSelector, ImageRule
from towpath.model.documents.steps import HealthRuleSpec, Step, StepTemplateSpec
from towpath.model.events.envelope import Payload
from towpath.model.state.release import Release
from towpath.model.state.release_inputs import Pins, Tags

Action = Literal["prepare", "apply", "remove"]
Stage = Literal["before", "target", "after"]
DriftPolicy = Literal["repair", "report", "ignore"]
Mode = Literal["managed", "suspended", "unmanaged"]
"""Between rollouts, an agent repairs a managed target, only watches a suspended one, and ignores the rest."""

DEPLOYER_TEMPLATES = "step:deployer"
"""A StepTemplate's `alongside`, `omitEmpty` and `${{ rendered.* }}`."""
OCI_SOURCES = "source:oci"
TAKE_FROM = "take-from"
NO_PRUNING = "no-pruning"
FILE_CHOICES = "file-choices"
"""A source without a repository, or one that says which of its files count."""
ANALYSIS = "analysis"
RENAMED_ENVIRONMENTS = "renamed-environments"
"""The feature of an order that has former names."""
DRY_RUNS = "dry-runs"
PLANS = "plans"
PATCHES = "patches"
"""Stands for `kustomize` too."""
VALUES_FROM = "values-from"
SUBSTITUTE = "substitute"


class Target(Compact):
    cluster: Name
    namespace: Name
    labels: dict[str, str] = Field(default_factory=dict)
    """The cluster's."""
    values: Values = Field(default_factory=dict)
    """The target's own, merged over the recipe's."""
    customization: Customization | None = None
    """Likewise."""

    @property
    def name(self) -> str:
        return f"{self.cluster}/{self.namespace}"


class Recipe(Compact):
    """What all targets of a rollout share. Placeholders are still in it: the agent fills them."""

    steps: list[Step]
    before: list[Step] = Field(default_factory=list)
    after: list[Step] = Field(default_factory=list)
    templates: dict[str, StepTemplateSpec] = Field(default_factory=dict)
    values: Values = Field(default_factory=dict)
    customization: Customization | None = None
    images: dict[str, ImageRule] = Field(default_factory=dict)
    image_fields: list[FieldSelector] = Field(default_factory=list)
    ignore_fields: list[FieldSelector] = Field(default_factory=list)
    health_rules: list[HealthRuleSpec] = Field(default_factory=list)
    drift: DriftPolicy = "repair"
    take_from: list[FormerOwner] | None = None
    no_pruning: Literal[True] | None = None
    timeout: Duration
    """How long a prepare retries temporary errors, and the time that an apply is given."""


class FormerName(Model):
    """An environment whose target has passed to another."""

    environment: Name
    until: tuple[int, int]
    """The epoch and sequence of the app's last order then. Later ones under that name are another's."""


class Neighbour(Model):
    environment: Name
    namespace: Name
    values: Values = Field(default_factory=dict)
    """Its environment's and its own."""
    customization: Customization | None = None
    """The pipeline's, its environment's and its own."""
    steps: list[Step]
    """Its `deploy` steps."""


class Neighbours(Model):
    """Other targets of the app in the same cluster."""

    values: Values = Field(default_factory=dict)
    """The pipeline's, which each one's are merged over."""
    targets: list[Neighbour]


class DryRun(Model):
    rollout: int
    of: Literal["rollback", "remove"]

    @property
    def slot(self) -> str:
        """Stands in the order's key for the version, whose own rollout may be preparing too."""
        return f"_{self.rollout}"


class PlanTerms(Model):
    sources: list[str] = Field(min_length=1)
    """Those whose commits are planned. The others' must be fit to deploy."""
    replaced: dict[str, Tags] = Field(default_factory=dict)
    """For each image choice that is carried over, the tags that it has replaced here so far."""


class Promotion(Payload):
    """The coordinator's order to one target. A later one with the same key replaces it."""

    event_type: ClassVar[str] = "towpath.promotion.ordered.v1"

    epoch: int
    sequence: int
    """With `epoch`, rises with every order of the app."""
    action: Action
    stage: Stage = "target"
    """Which of the recipe's steps an apply runs. A prepare covers them all."""
    environment: Name
    target: Target
    release: Release
    recipe: Recipe
    pins: Pins = Field(default_factory=dict)
    """The release's lock. The agent resolves only what is not in it."""
    render: str | None = None
    """For an apply, the hash that the prepare reported. Other objects must not be applied."""
    rollback: bool = False
    """Reapply the stored objects of `render`, or else of this release, and run no other step."""
    exact: bool = False
    """For a rollback: the release has had other renders here, and none will do in place of `render`."""
    no_hooks: bool = False
    """A remove does not run Helm's delete hooks."""
    recalled: list[str] | None = None
    """For a rollback: it does not begin if it would apply an image with one of these digests."""
    dry_run: DryRun | None = None
    """For a prepare of a rollback or a removal."""
    plan: PlanTerms | None = None
    """For a prepare of a commit that is no release, and is not trusted."""
    mode: Mode = "managed"
    amendment: int = 0
    """Rises each time that the target's last order is sent again with another `mode`."""
    deadline: datetime | None = None
    """An apply or remove that has not begun by then is void, and one that has not ended fails."""
    withdrawn: bool = False
    """It may no longer begin. One that has begun goes on."""
    reached: tuple[int, int] | None = None
    """The epoch and sequence of the last apply that began at the target, or removal that succeeded there.
    It may be this order. State in the cluster that is older than that came from a backup."""
    formerly: list[FormerName] = Field(default_factory=list)
    """Oldest first. The agent takes over what they hold at this target, and no longer serves their orders."""
    neighbours: Neighbours | None = None
    """For a prepare, which refuses a cluster-scoped object that would be rendered differently for them."""
    features: list[str] = Field(default_factory=list)
    """An agent that lacks one of these refuses the order."""

    @property
    def id(self) -> str:
        return promotion_id(self.epoch, self.sequence)

    def is_planned(self, source: str) -> bool:
        return self.plan is not None and source in self.plan.sources

    @property
    def key(self) -> str:
        return promotion_key(
            self.release.app,
            self.environment,
            self.target.namespace,
            self.action,
            self.stage,
            self.dry_run.slot if self.dry_run else self.release.version,
        )


def promotion_id(epoch: int, sequence: int) -> str:
    """Unique within an app."""
    return f"{epoch}-{sequence}"


def promotion_key(
    app: str, environment: str, namespace: str, action: Action, stage: Stage, version: str
) -> str:
    slot = f"prepare/{version}" if action == "prepare" else "desired" if stage == "target" else "once"
    return f"{app}/{environment}/{namespace}/{slot}"


def is_prepare_key(key: str) -> bool:
    """Only these orders can be deleted."""
    return key.split("/")[3:4] == ["prepare"]


def features_needed(release: Release, recipe: Recipe, target: Target) -> list[str]:
    steps = (*recipe.before, *recipe.steps, *recipe.after)
    features = {f"step:{'template' if step.use in recipe.templates else step.use}" for step in steps}
    features |= {f"renderer:{source.renderer}" for source in release.sources.values() if source.renderer}
    features |= {"renderer:jsonnet" for source in release.sources.values() if source.jsonnet}
    features |= {
        DEPLOYER_TEMPLATES
        for one in recipe.templates.values()
        if one.alongside or one.omit_empty or one.rendered_paths
    }
    features |= {OCI_SOURCES for source in release.sources.values() if source.artifact}
    customizations = [one for one in (recipe.customization, target.customization) if one]
    uses = {
        PATCHES: any(one.patches or one.kustomize for one in release.sources.values())
        or any(one.patches or one.kustomize for one in customizations),
        VALUES_FROM: any(one.values_from for one in customizations),
        SUBSTITUTE: any(source.substitute for source in release.sources.values()),
    }
    features |= {ANALYSIS for step in steps if step.is_analysis and step.use not in recipe.templates}
    features |= {feature for feature, is_used in uses.items() if is_used}
    features |= {FILE_CHOICES for source in release.sources.values() if source.chooses_files}
    features |= {TAKE_FROM} if recipe.take_from else set()
    features |= {NO_PRUNING} if recipe.no_pruning else set()
    return sorted(features)

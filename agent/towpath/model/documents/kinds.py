"""The documents that `towpath configure` sends."""

from typing import Annotated, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from towpath.model.base import Model, Name, PublicKey
from towpath.model.documents.credentials import OidcRule, TokenHash
from towpath.model.documents.notification import NotificationSpec
from towpath.model.documents.objects import PathText
from towpath.model.documents.pipeline import Environment, PipelineSpec
from towpath.model.documents.pipeline_set import PipelineSetSpec
from towpath.model.documents.steps import HealthRuleSpec, StepTemplateSpec

Role = Literal[
    "read",
    "release",
    "plan",
    "discover",
    "approve",
    "check",
    "operate",
    "promote",
    "abort",
    "rollback",
    "suspend",
    "freeze",
    "remove",
    "recall",
    "override",
    "configure",
    "templates",
    "notifications",
    "identities",
]
OPERATIONS: tuple[Role, ...] = ("promote", "abort", "rollback", "suspend", "freeze", "remove", "recall")
"""The roles for single actions, which `operate` includes."""


class Metadata(Model):
    name: Name
    """Unique among the documents of its kind."""
    labels: dict[str, str] = Field(default_factory=dict)
    """A Cluster's are what `clusters` selects by."""
    annotations: dict[str, str] = Field(default_factory=dict)
    """For your own notes."""
    not_secret: list[PathText] | None = None
    """Values that only look like a password, token or key: `spec.environments[*].values.mapToken`."""


class _Document(Model):
    api_version: Literal["towpath/v1"]
    kind: str
    metadata: Metadata

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def title(self) -> str:
        return f"{self.kind}/{self.name}"


class Pipeline(_Document):
    """How one app's releases travel. Its name is the app's."""

    kind: Literal["Pipeline"]
    spec: PipelineSpec


class PipelineSet(_Document):
    """Stands for one Pipeline for each folder that matches."""

    kind: Literal["PipelineSet"]
    spec: PipelineSetSpec


class ProductSpec(Model):
    apps: list[str] = Field(min_length=1)
    """Its members. `*` matches any text."""


class Product(_Document):
    """Apps that are released, approved and rolled back as one. Commands take it as they take an app."""

    kind: Literal["Product"]
    spec: ProductSpec


class EnvironmentSetSpec(Model):
    environments: list[Environment] = Field(min_length=1)
    """In order."""


class EnvironmentSet(_Document):
    """Environments that many pipelines share."""

    kind: Literal["EnvironmentSet"]
    spec: EnvironmentSetSpec


class StepTemplate(_Document):
    """An operator's reusable step."""

    kind: Literal["StepTemplate"]
    spec: StepTemplateSpec


class HealthRule(_Document):
    """Says when a custom resource is healthy or has failed."""

    kind: Literal["HealthRule"]
    spec: HealthRuleSpec


Via = Literal["https", "bus"]


class ClusterSpec(Model):
    keys: list[PublicKey] = Field(min_length=1)
    """Its agent's. Two overlap while one is rotated."""
    suspended: bool = False
    """Rollouts go on without it, and it catches up afterwards."""
    via: Via | None = None
    """With `https` it needs no topic of its own, and its agent must come through a server. With `bus` it has
    one, and its agent may come either way. Left out, it stays as it is, which at first is `bus`."""


class Cluster(_Document):
    """A cluster whose agent is believed."""

    kind: Literal["Cluster"]
    spec: ClusterSpec


class Grant(Model):
    role: Role
    """What it allows."""
    apps: list[str] = Field(default_factory=lambda: ["*"])
    """`*` matches any text."""
    environments: list[str] = Field(default_factory=lambda: ["*"])
    """For `approve`, `check`, `override`, and `operate` and its parts. `*` matches any text."""
    checks: list[str] | None = None
    """For `check`, the checks that it may give. `*` matches any text. By default any."""

    @model_validator(mode="after")
    def _can_be_kept(self) -> Self:
        if self.checks is not None and self.role != "check":
            raise ValueError(f"`checks` goes with the role `check`, not with `{self.role}`")
        by_environment = ("approve", "check", "operate", *OPERATIONS, "override")
        if self.role not in by_environment and self.environments != ["*"]:
            raise ValueError(f"`{self.role}` is not granted by environment, so it takes no `environments`")
        return self


class IdentitySpec(Model):
    keys: list[PublicKey] = Field(default_factory=list)
    """For requests that it signs itself. Two overlap while one is rotated."""
    tokens: list[TokenHash] = Field(default_factory=list)
    """For `towpath serve`: the hashes that `towpath token` prints."""
    oidc: list[OidcRule] = Field(default_factory=list)
    """For `towpath serve`: an OIDC token that meets one of these is this identity's. A person who signs in
    and meets one has its roles and groups, under their own name."""
    speaks_for: list[str] = Field(default_factory=list)
    """Makes it a `towpath serve`: the identities in whose name it may ask. `*` matches any text."""
    groups: list[Name] = Field(default_factory=list)
    """What `approval.by` and `trust` name."""
    roles: list[
        Annotated[
            Grant,
            BeforeValidator(
                lambda grant: {"role": grant} if isinstance(grant, str) else grant,
                json_schema_input_type=Role | Grant,
            ),
        ]
    ] = Field(default_factory=list)
    """What it may ask for. Anything else is refused."""
    refs: list[str] | None = None
    """The origin refs that its releases may claim. By default any."""


class Identity(_Document):
    """A person, a group of people or a build system."""

    kind: Literal["Identity"]
    spec: IdentitySpec


class Notification(_Document):
    """Which events `towpath serve` tells one receiver of."""

    kind: Literal["Notification"]
    spec: NotificationSpec


AnyDocument = (
    Pipeline | Product | EnvironmentSet | StepTemplate | HealthRule | Cluster | Identity | Notification
)
Document = Annotated[AnyDocument, Field(discriminator="kind")]
KINDS: dict[str, type[AnyDocument]] = {kind.__name__: kind for kind in get_args(AnyDocument)}
WRITTEN_KINDS: dict[str, type[AnyDocument | PipelineSet]] = {**KINDS, "PipelineSet": PipelineSet}
"""What a file may hold. A PipelineSet is never sent: its Pipelines are."""

"""Steps, as a pipeline lists them and as an operator defines them."""

from typing import Literal

from pydantic import Field

from towpath.model.base import Duration, Model, Name, Value, Values
from towpath.model.source import DEFAULT_SOURCE

DEPLOY = "deploy"


class Step(Model):
    use: Name
    """A built-in step or a StepTemplate."""
    name: Name | None = None
    """Unique in its environment. By default the value of `use`."""
    params: Values = Field(default_factory=dict, alias="with")
    """The step's params."""
    sources: list[Name] = Field(default_factory=lambda: [DEFAULT_SOURCE], min_length=1)
    """The first is what `deploy` renders, and what `${{ sources.default }}` means in this step."""

    @property
    def title(self) -> str:
        return self.name or self.use


class Param(Model):
    description: str = ""
    """For the people who use the template."""
    default: Value = None
    """Used when a pipeline gives none. A param with neither `default` nor `value` is required."""
    value: Value = None
    """Fixed by the operator: a pipeline may not override it."""


class StepTemplateSpec(Model):
    params: dict[str, Param] = Field(default_factory=dict)
    """By name. The object reads them as `${{ params.NAME }}`."""
    object: Values
    """The Kubernetes object to create."""
    lifetime: Literal["run", "kept"] = "run"
    """`run` makes a new object for each promotion; `kept` updates one object in place."""
    succeeded: str | None = None
    """CEL on `object`. By default the step succeeds when the object is healthy."""
    failed: str | None = None
    """CEL on `object`."""
    message: str | None = None
    """CEL on `object` that gives the text to show."""


class HealthRuleSpec(Model):
    """CEL on `object`. The first of `paused`, `failed` and `healthy` that holds is the verdict."""

    group: str
    """The API group. `*` matches any text."""
    kind: str
    """`*` matches any kind."""
    healthy: str
    """Until one of the three holds, the object is progressing."""
    failed: str | None = None
    """Ends a rollout at once."""
    paused: str | None = None
    """Neither healthy nor failed."""
    message: str | None = None
    """Gives the text to show."""


class DeployParams(Model):
    """`deploy` takes none: its source says what to do."""


class JobParams(Model):
    image: str
    command: list[str] = Field(default_factory=list)
    args: list[str] = Field(default_factory=list)
    env: dict[str, str] = Field(default_factory=dict)
    env_from_secrets: list[str] = Field(default_factory=list)
    service_account: str | None = None
    retries: int = Field(default=0, ge=0)


class HttpParams(Model):
    url: str
    status: int | None = None
    """The expected status. By default any from 200 to 299."""
    contains: str | None = None
    """Text that the body must hold."""
    within: Duration | None = None
    """How long to keep trying. By default 30 seconds."""


class PrometheusParams(Model):
    url: str
    query: str
    min: float | None = None
    max: float | None = None
    within: Duration | None = None
    """How long to wait for the server and for data. By default 30 seconds."""


BUILT_IN_STEPS: dict[str, type[Model]] = {
    DEPLOY: DeployParams,
    "job": JobParams,
    "http": HttpParams,
    "prometheus": PrometheusParams,
}

"""What the agent keeps in the cluster about one target, so that it can be killed at any moment."""

from typing import Literal

from pydantic import Field

from towpath.model.base import Model
from towpath.model.objects import FieldSelector
from towpath.model.promotion import DriftPolicy, Promotion
from towpath.model.status import Change, Holding, Preparation, Problem, StepResult
from towpath.model.steps import HealthRuleSpec

Rank = tuple[int, int]


def rank(order: "Promotion | Attempt | Holding") -> Rank:
    return order.epoch, order.sequence


class Attempt(Model):
    """How far one order has come. Its texts have been through the redactor."""

    epoch: int
    sequence: int
    phase: Literal["applying", "succeeded", "failed"] = "applying"
    problems: list[Problem] = Field(default_factory=list)
    bad_image: str | None = None
    steps: list[StepResult] = Field(default_factory=list)
    unchecked: list[str] = Field(default_factory=list)
    changes: list[Change] = Field(default_factory=list)


class Installation(Model):
    """One render of one release, and how to watch it."""

    version: str
    preparation: Preparation
    drift: DriftPolicy = "repair"
    ignore_fields: list[FieldSelector] = Field(default_factory=list)
    health_rules: list[HealthRuleSpec] = Field(default_factory=list)


class TargetRecord(Model):
    """Each stage has its own. Only that of the stage `target` holds anything."""

    attempt: Attempt | None = None
    holds: Holding | None = None
    installation: Installation | None = None
    """What `holds` names."""
    complete: bool = False
    """Every step of `holds` succeeded."""
    generated: dict[str, dict[str, str]] = Field(default_factory=dict)
    """Template parameters that were made here, by step. They are secret."""

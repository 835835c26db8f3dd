"""A built-in step is the module of this package that has its name, and its line in BUILT_IN_STEPS."""

import importlib

from towpath.agent.steps.interface import StepKind
from towpath.model.errors import InputError
from towpath.model.promotion import Recipe
from towpath.model.steps import BUILT_IN_STEPS, Step
from towpath.model.validation import suggestion

TEMPLATE = "template"


def kind_name(step: Step, recipe: Recipe) -> str:
    if step.use in recipe.templates:
        return TEMPLATE
    if step.use not in BUILT_IN_STEPS:
        known = [*BUILT_IN_STEPS, *recipe.templates]
        raise InputError(f"{step.use} is neither built in nor a StepTemplate{suggestion(step.use, known)}")
    return step.use


def step_kind(name: str) -> StepKind:
    if name != TEMPLATE and name not in BUILT_IN_STEPS:
        raise InputError(f"this agent has no step {name}")
    kind: StepKind = importlib.import_module(f"{__package__}.{name}").KIND
    return kind
